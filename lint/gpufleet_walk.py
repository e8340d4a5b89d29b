"""Following a project's plays, roles and includes in the order in which they run, to find what no gate comes before."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from gpufleet_gates import Gates, conditions_of
from gpufleet_heavy import SERVER, why_heavy
from gpufleet_project import Node, Project, as_list, filled

_KEYWORDS = """
    name when register vars tags become become_user delegate_to environment args notify listen loop loop_control until
    retries delay changed_when failed_when ignore_errors ignore_unreachable run_once check_mode diff no_log async poll
    timeout throttle become_method become_flags become_exe connection remote_user port delegate_facts any_errors_fatal
    collections module_defaults debugger
"""
_BODY = r"(?:vacate|cutover|cutover_verify|lease|place|maintain)_(tasks|role)"
_INCLUDES, _ROLES = ("include_tasks", "import_tasks"), ("include_role", "import_role")


class Place(NamedTuple):
    file: Path
    playbook: Path  # Its folder.
    above: tuple[Path, ...] = ()  # The files that have included it.
    host: str = ""  # An inherited `delegate_to`.
    caller: Path | None = None  # The file that has included it.
    variables: Mapping[str, Any] = MappingProxyType({})

    def knowing(self, variables: object, as_defaults: bool = False) -> Place:
        more = variables if isinstance(variables, Mapping) else {}
        return self._replace(variables={**more, **self.variables} if as_defaults else {**self.variables, **more})

    @property
    def folders(self) -> list[Path]:
        return [self.file.parent, self.file.parent / "tasks", self.file.parents[1], self.playbook]


class Walk:
    """`ungated` has each heavy task that some path reaches without a gate: why, by its file and line."""

    def __init__(self, project: Project, patterns: Sequence[str]) -> None:
        self._project, self._patterns = project, patterns
        self.ungated: dict[tuple[Path, int], str] = {}
        self._reached: set[Path] = set()
        self._notified: dict[str, list[Gates]] = {}
        self._handlers: list[tuple[Any, Place]] = []
        for file in project.files:
            self._bodies_in(project.load(file), Place(file, file.parent))
        playbooks = [file for file in project.files if any(map(_is_play, _nodes(project.load(file))))]
        imported = {
            each for file in playbooks for play in _nodes(project.load(file)) for each in self._imports(play, file)
        }
        for file in (each for each in playbooks if each not in imported):
            self._playbook(file, {}, ())
        # What nothing here includes is taken to be run from elsewhere, with no gate. A role begins at its main.yml.
        included = self._all_included()
        for file in sorted(project.files, key=lambda file: (file in included, file.parent.name == "handlers")):
            self.begin_at(file)

    def begin_at(self, file: Path) -> None:
        if file in self._reached:
            return
        role = self._project.role_of(file)
        if any(map(_is_play, _nodes(self._project.load(file)))):
            self._playbook(file, {}, ())
        elif role and file.parent.name == "tasks" and file.stem == "main":
            self._run_handlers(self._role({"name": role.name}, Place(file, self._project.root), Gates(), role))
        else:
            self._file(file, Place(file, self._project.root), Gates())

    def _all_included(self) -> set[Path]:
        found = set()
        for file in self._project.files:
            for module, args in map(_action, _nodes(self._project.load(file), deep=True)):
                if module in _INCLUDES:
                    found.update(self._included(args, Place(file, self._project.root)))
        return found

    def _bodies_in(self, data: Any, place: Place) -> None:
        """Walk whatever a variable such as `vacate_tasks` names, wherever that is set."""
        for node in _nodes(data, deep=True):
            for key, value in node.items():
                if (kind := re.fullmatch(_BODY, str(key))) and isinstance(value, str):
                    if kind[1] == "role":
                        self._run_handlers(self._role({"name": value}, place, Gates(in_body=True)))
                    for file in self._project.find(value, place.folders) if kind[1] == "tasks" else ():
                        self._file(file, place, Gates(in_body=True))

    def _imports(self, play: Node, file: Path) -> list[Path]:
        name = play.get("import_playbook") or play.get("ansible.builtin.import_playbook")
        return self._project.find(name, [file.parent]) if name else []

    def _playbook(self, file: Path, earlier: dict[str, Gates], above: tuple[Path, ...]) -> None:
        """Walk its plays. A gate holds on in a later play that has the same hosts."""
        self._reached.add(file)
        for play in _nodes(self._project.load(file)):
            place = Place(file, file.parent, variables=self._project.inventory_variables).knowing(play.get("vars"))
            for other in (each for each in self._imports(play, file) if each not in (*above, file)):
                self._playbook(other, earlier, (*above, file))
            if "hosts" in play:
                gates = self._tasks(play.get("pre_tasks"), place, earlier.get(str(play["hosts"]), Gates()))
                gates = self._tasks(play.get("tasks"), place, self._roles(play.get("roles"), place, gates))
                earlier[str(play["hosts"])] = gates = self._tasks(play.get("post_tasks"), place, gates)
                self._handlers.append((play.get("handlers"), place))
                self._run_handlers(gates)

    def _run_handlers(self, gates: Gates) -> None:
        """A body's handlers run inside it, and the others at the end of the play."""
        handlers, self._handlers = self._handlers, []
        for tasks, place in handlers:
            for handler in _nodes(tasks):
                topics = [*as_list(handler.get("name")), *as_list(handler.get("listen"))]
                notifiers = [each for topic in topics for each in self._notified.get(str(topic), ())]
                self._task(handler, place, gates._replace(in_body=all(each.in_body for each in notifiers or [gates])))

    def _roles(self, entries: Any, place: Place, gates: Gates) -> Gates:
        for entry in as_list(entries):
            given = entry if isinstance(entry, Mapping) else {"name": entry}
            name, conditions = given.get("role") or given.get("name"), conditions_of(given)
            inside = place.knowing(given).knowing(given.get("vars"))
            gates = gates.joined(conditions, self._role({"name": name}, inside, gates.under(conditions)))
        return gates

    def _role(self, args: Mapping[str, Any], place: Place, gates: Gates, role: Path | None = None) -> Gates:
        name, project = str(args.get("name")), self._project
        role = role or (None if name.startswith("gpufleet.admission.") else project.role(name, place.file))
        if role is None or role in place.above:
            return gates
        place = place._replace(above=(*place.above, role))
        for folder in ("defaults", "vars"):
            for file in project.part_of(role, folder):
                place = place.knowing(project.load(file), as_defaults=folder == "defaults")
        for meta in map(project.load, project.part_of(role, "meta")):
            gates = self._roles(meta.get("dependencies") if isinstance(meta, Mapping) else None, place, gates)
        for file in project.part_of(role, "tasks", args.get("tasks_from") or "main"):
            gates = self._file(file, place, gates)
        for file in project.part_of(role, "handlers"):
            self._reached.add(file)
            self._handlers.append((project.load(file), place._replace(file=file)))
        return gates

    def _file(self, file: Path, place: Place, gates: Gates) -> Gates:
        if file in place.above:
            return gates
        self._reached.add(file)
        inside = place._replace(
            file=file, above=(*place.above, file), caller=None if file == place.file else place.file
        )
        return self._tasks(self._project.load(file), inside, gates)

    def _tasks(self, tasks: Any, place: Place, gates: Gates) -> Gates:
        for task in _nodes(tasks):
            gates = self._task(task, place, gates)
        return gates

    def _task(self, task: Node, place: Place, gates: Gates) -> Gates:
        module, args = _action(task)
        conditions = conditions_of(task)
        own = gates.under(conditions)
        place = place.knowing(task.get("vars"))._replace(host=str(task.get("delegate_to", place.host)))
        for topic in as_list(task.get("notify")):
            self._notified.setdefault(str(topic), []).append(own)
        if "block" in task:
            after = self._tasks(task["block"], place, own)
            self._tasks(task.get("rescue"), place, own)  # It may be the gate that has failed.
            self._tasks(task.get("always"), place, own)
            return gates if "rescue" in task or task.get("ignore_errors") else gates.joined(conditions, after)
        if module in _ROLES:
            return gates.joined(conditions, self._role(args, place, own))
        if module in _INCLUDES:
            afters = [self._file(file, place, own) for file in self._included(args, place)]
            return gates.joined(conditions, min(afters, key=lambda each: len(each.passed), default=own))
        why = None if own.in_body else self._why_heavy(task, place)
        if why and place.host not in own.passed:
            self._flag(task, place, f"This is {why}, and no gate comes before it")
        elif why and why != SERVER and place.host in own.serving:
            self._flag(task, place, f"This is {why}, and a model server has started since its gate")
        gates = gates._replace(serving=gates.serving | {place.host}) if why == SERVER else gates
        return gates.after(task, module, args, place.host)

    def _why_heavy(self, task: Node, place: Place) -> str | None:
        """Judge the task with the values that the project gives its variables, for each item of its loop."""
        items = filled(task.get("loop", task.get("with_items")), place.variables)
        each_time = [{**place.variables, "item": item} for item in as_list(items)] or [{**place.variables}]
        found = (why_heavy(*_action(filled(task, variables)), self._patterns) for variables in each_time)
        return next(filter(None, found), None)

    def _flag(self, task: Node, place: Place, why: str) -> None:
        way = f" on the way from {os.path.relpath(place.caller, self._project.root)}" if place.caller else ""
        self.ungated[place.file, task.line] = f"{why}{way}."

    def _included(self, args: Mapping[str, Any], place: Place) -> list[Path]:
        return self._project.find(args.get("file") or args.get("_raw_params"), place.folders)


def _action(task: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Give the short name of the task's module, and its arguments in whichever way they are written."""
    key = next((str(key) for key in task if key not in _KEYWORDS.split() and not str(key).startswith("with_")), "")
    value = task.get(key)
    if key in ("action", "local_action"):
        key, value = (str(value.get("module")), value) if isinstance(value, Mapping) else str(value).partition(" ")[::2]
    if not isinstance(value, Mapping):
        text = str(value or "")
        pairs = dict(re.findall(r"""(?<!\S)(\w+)=["']?([^\s"']*)""", text))
        is_a_command = key.rpartition(".")[2] in ("command", "shell", "raw", "script")
        value = {"_raw_params": text, **({} if is_a_command else pairs)}
    more = task.get("args")
    return key.rpartition(".")[2], {**(more if isinstance(more, Mapping) else {}), **value}


def _is_play(node: Node) -> bool:
    return bool({"hosts", "import_playbook", "ansible.builtin.import_playbook"} & node.keys())


def _nodes(data: Any, deep: bool = False) -> Iterator[Node]:
    """List the mappings of a list or, if `deep`, all that are anywhere in the data."""
    for item in data if isinstance(data, list) else [data] if deep else ():
        if isinstance(item, Node):
            yield item
        if deep and isinstance(item, (Node, list)):
            yield from _nodes(list(item.values()) if isinstance(item, Node) else item, deep)
