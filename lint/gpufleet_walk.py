"""Following a project's plays, roles and includes in the order in which they run, to find what no gate comes before."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpufleet_heavy import why_heavy
from gpufleet_project import Node, Project

_KEYWORDS = """
    name when register vars tags become become_user delegate_to environment args notify listen loop loop_control until
    retries delay changed_when failed_when ignore_errors ignore_unreachable run_once check_mode diff no_log async poll
    timeout throttle become_method become_flags become_exe connection remote_user port delegate_facts any_errors_fatal
    collections module_defaults debugger
"""
_BODY = r"(?:vacate|cutover|cutover_verify|lease|place|maintain)_(tasks|role)"
_INCLUDES, _ROLES = ("include_tasks", "import_tasks"), ("include_role", "import_role")


class Gates(NamedTuple):
    """What has come before a task."""

    passed: frozenset[str] = frozenset()  # Whom a gate has been passed for: "" for the host, or a `delegate_to`.
    verdicts: frozenset[tuple[str, str]] = frozenset()  # The variable and the host of each verdict that is only told.
    in_body: bool = False

    def under(self, condition: object) -> Gates:
        """Give the gates for what runs only if this holds."""
        hosts = {host for name, host in self.verdicts if re.search(rf"\b{re.escape(name)}\b", str(condition))}
        return self._replace(passed=self.passed | hosts)


class Place(NamedTuple):
    file: Path
    playbook: Path  # Its folder.
    above: tuple[Path, ...] = ()  # The files that have included it.
    host: str = ""  # An inherited `delegate_to`.

    @property
    def folders(self) -> list[Path]:
        return [self.file.parent, self.file.parent / "tasks", self.file.parents[1], self.playbook]


class Walk:
    """`ungated` has each heavy task that some path reaches without a gate, by its file and line."""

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
        place = Place(file, file.parent)
        for play in _nodes(self._project.load(file)):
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
                topics = [*_as_list(handler.get("name")), *_as_list(handler.get("listen"))]
                notifiers = [each for topic in topics for each in self._notified.get(str(topic), ())]
                self._task(handler, place, gates._replace(in_body=all(each.in_body for each in notifiers or [gates])))

    def _roles(self, entries: Any, place: Place, gates: Gates) -> Gates:
        for entry in _as_list(entries):
            given = entry if isinstance(entry, Mapping) else {"name": entry}
            after = self._role({"name": given.get("role") or given.get("name")}, place, gates.under(given.get("when")))
            gates = _after(gates, gates.under(given.get("when")), after)
        return gates

    def _role(self, args: Mapping[str, Any], place: Place, gates: Gates, role: Path | None = None) -> Gates:
        name, project = str(args.get("name")), self._project
        role = role or (None if name.startswith("gpufleet.admission.") else project.role(name, place.file))
        if role is None or role in place.above:
            return gates
        place = place._replace(above=(*place.above, role))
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
        return self._tasks(self._project.load(file), place._replace(file=file, above=(*place.above, file)), gates)

    def _tasks(self, tasks: Any, place: Place, gates: Gates) -> Gates:
        for task in _nodes(tasks):
            gates = self._task(task, place, gates)
        return gates

    def _task(self, task: Node, place: Place, gates: Gates) -> Gates:
        module, args = _action(task)
        place, own = place._replace(host=str(task.get("delegate_to", place.host))), gates.under(task.get("when"))
        for topic in _as_list(task.get("notify")):
            self._notified.setdefault(str(topic), []).append(own)
        if "block" in task:
            after = self._tasks(task["block"], place, own)
            self._tasks(task.get("rescue"), place, own)  # It may be the gate that has failed.
            self._tasks(task.get("always"), place, own)
            return gates if "rescue" in task or task.get("ignore_errors") else _after(gates, own, after)
        if module in _ROLES:
            return _after(gates, own, self._role(args, place, own))
        if module in _INCLUDES:
            afters = [self._file(file, place, own) for file in self._included(args, place)]
            return _after(gates, own, min(afters, key=lambda each: len(each.passed), default=own))
        if not (own.in_body or place.host in own.passed) and (why := why_heavy(module, args, self._patterns)):
            self.ungated[place.file, task.line] = why
        return _gated(task, module, args, place.host, gates)

    def _included(self, args: Mapping[str, Any], place: Place) -> list[Path]:
        return self._project.find(args.get("file") or args.get("_raw_params"), place.folders)


def _gated(task: Node, module: str, args: Mapping[str, Any], host: str, gates: Gates) -> Gates:
    """Give the gates after this task."""
    if module in ("assert", "fail") or (module == "meta" and str(args.get("_raw_params")).startswith("end_")):
        return gates.under([task.get("when"), args.get("that")])
    if (module, args.get("state")) in (
        ("lease", "absent"),
        ("pair_vacated", "restored"),
        ("pair_vacated", "abandoned"),
    ):
        return gates._replace(passed=gates.passed - {host})
    if module not in ("admit", "lease", "pair_vacated", "host_occupancy") or _is_off(args.get("occupancy", True)):
        return gates
    goes_on = task.get("ignore_errors") or "failed_when" in task or args.get("on_refusal") == "report"
    if goes_on or module == "host_occupancy":
        names = filter(None, (task.get("register"), module == "host_occupancy" and module))
        return gates._replace(verdicts=gates.verdicts | {(str(name), host) for name in names})
    return gates._replace(passed=gates.passed | {host})


def _after(before: Gates, inside: Gates, after: Gates) -> Gates:
    """Give the gates after something conditional. What only its condition has passed ends with it."""
    return after._replace(passed=after.passed - (inside.passed - before.passed))


def _action(task: Node) -> tuple[str, dict[str, Any]]:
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


def _is_off(value: object) -> bool:
    return str(value).lower() in ("false", "no")


def _is_play(node: Node) -> bool:
    return bool({"hosts", "import_playbook", "ansible.builtin.import_playbook"} & node.keys())


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _nodes(data: Any, deep: bool = False) -> Iterator[Node]:
    """List the mappings of a list or, if `deep`, all that are anywhere in the data."""
    for item in data if isinstance(data, list) else [data] if deep else ():
        if isinstance(item, Node):
            yield item
        if deep and isinstance(item, (Node, list)):
            yield from _nodes(list(item.values()) if isinstance(item, Node) else item, deep)
