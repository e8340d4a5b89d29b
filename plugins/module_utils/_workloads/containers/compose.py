"""What takes Compose's files: making its containers again for an upgrade in place, and telling what `up` starts."""

from __future__ import annotations

import contextlib
import graphlib
import json
import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..._core.errors import ReadError, Refused
from ..plans import Service, Stopped, Upgrade
from ..runtime import ANSWER_TIME, START_TIMEOUT
from ..units import INACTIVE, UnitName
from .compose_start import ComposeStart, Config, inline_files, service_of
from .container import COMPLETED, Container
from .owners import mentions, read_commands, services_named
from .reader import member

_YAML_FILE, _COMPOSE_FILE = r"[\w./@+-]+\.ya?ml\b", r"""\b(services|include)["']?\s*:"""
_WAY_BACK = "give its entry a start command that creates it, or give cutover_rollback the commands that do"


class Compose(ComposeStart):
    """The Compose part of the containers' runtime. See Runtime for what each method does."""

    def plan_upgrade(self, units: Sequence[Stopped], files: Sequence[str], undoes: bool) -> Upgrade:
        """Plan it. A project's own files are saved whether they are listed or not, since the rollback reads them."""
        services, own = [], []
        for unit in (each.unit for each in units if not each.scripted):
            container = self.look(unit)[0]
            service = container and service_of(unit, container)
            if service is None and not undoes:
                raise Refused(
                    f"A rollback could not make {unit} again, since Docker Compose did not make it. "
                    f"To upgrade it in place, {_WAY_BACK}."
                )
            if service:
                services.append(self._completed(service))
                own += [*self._with_included(service.files), *(service.env_files or [f"{service.folder}/.env"])]
                own += self._env_files(service)
        return Upgrade(tuple(dict.fromkeys(own)), services=tuple(services))

    def _completed(self, service: Service) -> Service:
        whole, project = self._config_that_made(service), self._project(service)
        config = whole["services"][service.name]
        if not self._has_image(service) and not self.wants_copy(service.unit):
            raise Refused(f"A rollback could not make {service.unit} again: its image is gone, and keep_copy is off.")
        return service._replace(
            image=config.get("image", f"{service.project}-{service.name}") if _is_id(service.image) else service.image,
            checksum=_checksum(config),
            replicas=sum(each.service == service.name for each in project),
            siblings=tuple(sorted({str(each.service) for each in project})),
            needs=tuple(_needs(whole, service.name)),
        )

    def upgrade(self, plan: Upgrade, back: bool, timeout: float | None) -> None:
        projects: dict[object, list[Service]] = {}
        for service in plan.services:
            self.wake([service.unit])
            projects.setdefault((service.project, service.files, service.env_files), []).append(service)
        for services in projects.values():
            if back:
                self._roll_back(services, timeout)
            else:
                self._make(services, [], timeout)

    def with_new_needs(self, plan: Upgrade, units: Sequence[Stopped]) -> list[Stopped]:
        """Add the services that the upgraded ones have come to depend on, each in its place in the start order."""
        known = {each.unit.name: each for each in units if each.unit.is_container}
        before: dict[UnitName, list[Stopped]] = {}
        for service in (each for each in plan.services if each.siblings is not None):
            whole = self._whole_config(service)
            added = [name for name in _needs(whole, service.name) if name not in service.needs]
            project = self._project(service) if added else []
            if missing := [name for name in added if all(each.service != name for each in project)]:
                self._compose(service, ["up", "--no-start", "--no-deps", "--", *missing], START_TIMEOUT)
                project = self._project(service)
            steps = {name for each in whole["services"].values() for name in _depends_on(each, COMPLETED)}
            for each in project:
                if each.service in added and each.service not in steps and each.state == INACTIVE:
                    name = member(service.unit.entry, each)._replace(name=each.name)
                    known.setdefault(each.name, Stopped(name, listed=bool(name.project)))
            for each in (each for each in project if each.name in known and each.service in whole["services"]):
                needs = _needs(whole, str(each.service))
                before[known[each.name].unit] = [
                    known[it.name] for it in project if it.service in needs and it.name in known
                ]
        return list({each.unit: each for last in units for each in _behind_its_needs(last, before)}.values())

    def _roll_back(self, services: Sequence[Service], timeout: float | None) -> None:
        self._remove_added(services[0])
        lost = [each for each in services if not self._has_image(each)]
        with self.engine(services[0].unit) as engine:
            for service in services:
                if service in lost:
                    if self.look(service.unit)[0] and not self._is_as_before(service):
                        engine.call("rm", "--", service.unit.name, timeout=ANSWER_TIME)  # Its copy takes its place.
                elif "@" not in service.image and not service.image_id.startswith(service.image):
                    engine.call("tag", "--", service.image_id, service.image)  # A pull may have moved the tag.
                if _checksum(self._config(service)) != service.checksum:
                    self.warnings.append(
                        f"{service.unit.title} is not rolled back whole: "
                        "Compose reads a file that has changed and is not in cutover_files."
                    )
        if services := [each for each in services if each not in lost]:
            self._make(services, ["--no-build", "--pull=never", *["--no-deps"] * bool(lost)], timeout)
        if not all(map(self._is_as_before, services)):
            self._make(
                services, ["--no-build", "--pull=never", "--force-recreate", *["--no-deps"] * bool(lost)], timeout
            )
            if wrong := next((each for each in services if not self._is_as_before(each)), None):
                raise ReadError(f"Compose did not make {wrong.unit} from the image {wrong.image_id[:19]}")

    def _remove_added(self, service: Service) -> None:
        """Remove the containers of the services that came with the upgrade, and that the old files do not have."""
        added = [each for each in self._project(service) if each.service not in (service.siblings or [each.service])]
        old = self._compose(service, ["config", "--services"], ANSWER_TIME).split() if added else []
        if ids := [each.id for each in added if each.service not in old]:
            with self.engine(service.unit) as engine:
                engine.call("rm", "--force", "--", *ids, timeout=ANSWER_TIME)

    def comes_up_with(self, unit: UnitName, owner: UnitName) -> bool:
        container = self.look(unit)[0]
        if container is None or container.only_waits:
            return False
        command = read_commands(self.machine, [owner], self._timeout).get(owner, "")
        with self.engine(unit) as engine:
            project = engine.project(container.project) if container.project else []
        if named := services_named(command, [each.service for each in project if each.service]):
            return container.service in named
        if service := service_of(unit, container):
            with contextlib.suppress(ReadError):  # The files may need variables that only the unit has.
                if (
                    service.name
                    not in self._compose(service, ["config", "--services"], ANSWER_TIME, profile="").split()
                ):
                    return "--profile" in command and any(
                        mentions(command, each) for each in self._config(service).get("profiles", ())
                    )
        return True

    def _make(self, services: Sequence[Service], flags: Sequence[str], timeout: float | None) -> None:
        """Create the services' containers, and start none.

        With --no-deps a container forgets what it depends on. Without it, Compose could end one that still runs.
        """
        others_run = any(each.state != INACTIVE for each in self._project(services[0], one_offs=True))
        counts = {each.name: each.replicas for each in services}
        scales = [f"--scale={name}={count}" for name, count in counts.items() if count > 1]
        words = ["up", "--no-start", *["--no-deps"] * others_run, *flags, *scales, "--", *counts]
        self._compose(services[0], words, timeout or START_TIMEOUT)

    def _project(self, service: Service, one_offs: bool = False) -> list[Container]:
        with self.engine(service.unit) as engine:
            return [each for each in engine.project(service.project) if one_offs or not each.one_off]

    def _has_image(self, service: Service) -> bool:
        with self.engine(service.unit) as engine:
            return engine.describe("image", service.image_id) is not None

    def _is_as_before(self, service: Service) -> bool:
        container = self.look(service.unit)[0]
        return container is not None and container.image_id == service.image_id

    def _config_that_made(self, service: Service) -> Config:
        """Give the config that made this container. Refuses unless the files, as they are now, would make it."""
        try:
            whole = self._whole_config(service)
            with self.engine(service.unit) as engine:
                container = engine.describe("container", service.unit.name)
            if differs := container and next(differences(whole["services"][service.name], container), None):
                raise ReadError(f"its files now give it another {differs}")
            if unset := self._unset_variables(service, whole):
                raise ReadError(f"a secret or a config of its comes from the variable {unset[0]}, which is not set")
        except ReadError as error:
            raise Refused(
                f"A rollback would not make {service.unit} as it is: {error}. Bring it up from its files and its .env "
                "alone, or list it as a container with the start command that makes it."
            ) from None
        return whole

    def _unset_variables(self, service: Service, whole: Config) -> list[str]:
        names = [each["environment"] for each in inline_files(whole, service.name) if each.get("environment")]
        with contextlib.suppress(ReadError):  # An old Compose does not tell.
            text = self._compose(service, ["config", "--environment"], ANSWER_TIME) if names else ""
            return [name for name in names if f"\n{name}=" not in f"\n{text}"]
        return []

    def _with_included(self, files: Sequence[str]) -> list[str]:
        """Add the Compose files that these name in an `include` or an `extends`, which no output of Compose lists."""
        found = list(files)
        for path in found:  # It grows meanwhile.
            text = self.machine.read_optional(path)
            for word in re.findall(_YAML_FILE, text) if re.search("include|extends", text) else ():
                other = os.path.normpath(os.path.join(os.path.dirname(path), word))
                if other not in found and re.search(_COMPOSE_FILE, self.machine.read_optional(other)):
                    found.append(other)
        return found

    def _env_files(self, service: Service) -> list[str]:
        """List the files of its `env_file`, which Compose shows only where it fills in no variables."""
        entries: Sequence[Any] = ()
        with contextlib.suppress(ReadError):  # Some files are not valid without them.
            entries = self._config(service, "--no-interpolate").get("env_file") or ()
        paths = [each["path"] if isinstance(each, Mapping) else each for each in entries]
        return [path for path in paths if path.startswith("/") and "$" not in path]

    def _config(self, service: Service, *flags: str) -> Config:
        config: Config = self._whole_config(service, *flags)["services"][service.name]
        return config


def _is_id(image: str) -> bool:
    """Tell whether the image is named as it is in a container that was made from a copy after its tag had moved."""
    return image.startswith("sha256:")


def _depends_on(config: Config, condition: str | None = None) -> list[str]:
    return [name for name, each in config.get("depends_on", {}).items() if condition in (None, each["condition"])]


def _needs(whole: Config, name: str) -> list[str]:
    """List the services that it depends on, at any depth, in start order."""
    services = whole["services"]
    graph = {name: _depends_on(services[name])}
    while waiting := [each for needs in graph.values() for each in needs if each not in graph and each in services]:
        graph[waiting[0]] = _depends_on(services[waiting[0]])
    return [each for each in graphlib.TopologicalSorter(graph).static_order() if each != name and each in services]


def _behind_its_needs(stopped: Stopped, before: Mapping[UnitName, Sequence[Stopped]]) -> Iterator[Stopped]:
    for each in before.get(stopped.unit, ()):
        yield from _behind_its_needs(each, before)
    yield stopped


def _checksum(config: Config) -> int:
    """Make a checksum, and a short one, since the files can hold secrets and all can read the record."""
    return zlib.crc32(json.dumps(config, sort_keys=True).encode()) & 0xFFFF


def differences(config: Mapping[str, Any], container: Mapping[str, Any]) -> Iterator[str]:
    """Name what differs between the config and the container.

    A variable of somebody's shell may have gone into the container. No value is named, since it may be a secret.
    """
    made = container["Config"]
    if config.get("image", made["Image"]) != made["Image"] and not _is_id(made["Image"]):
        yield "image"
    variables = {name: value for name, _equals, value in (each.partition("=") for each in made.get("Env") or ())}
    for name, value in (config.get("environment") or {}).items():
        if (variables.get(name) or "").replace("$$", "$") != (value or ""):
            yield f"value of {name}"
    if config.get("command") and config["command"] != [word.replace("$$", "$") for word in made.get("Cmd") or ()]:
        yield "command"
    mounts = {(each["Source"].rstrip("/"), each["Destination"].rstrip("/")) for each in container.get("Mounts") or ()}
    for each in (each for each in config.get("volumes") or () if each["type"] == "bind"):
        if (each["source"].rstrip("/"), each["target"].rstrip("/")) not in mounts:
            yield f"folder for {each['target']}"
