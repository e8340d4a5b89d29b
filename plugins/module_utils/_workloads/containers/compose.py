"""What takes Compose's files: making its containers again for an upgrade in place, and telling what `up` starts."""

from __future__ import annotations

import contextlib
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..._core.errors import ReadError, Refused
from ..commands.reader import surroundings
from ..plans import Service, Stopped, Upgrade
from ..runtime import ANSWER_TIME, START_TIMEOUT
from ..units import DOCKER, UnitName
from .container import PROJECT_LABEL
from .owners import mentions, read_commands, services_named
from .policies import Policies

_WAY_BACK = "give its entry a start command that creates it, or give cutover_rollback the commands that do"


class Compose(Policies):
    """The Compose part of the containers' runtime. See Runtime for what each method does."""

    def plan_upgrade(self, units: Sequence[Stopped], files: Sequence[str], undoes: bool) -> Upgrade:
        """Plan it. A project's own files are saved whether they are listed or not, since the rollback reads them."""
        services, own = [], []
        for unit in (each.unit for each in units if not each.scripted):
            container = self._inspect(unit)
            service = _service(unit, container)
            if service is None and not undoes:
                raise Refused(
                    f"A rollback could not make {unit} again, since Docker Compose did not make it. "
                    f"To upgrade it in place, {_WAY_BACK}."
                )
            if service:
                services.append(service._replace(checksum=_checksum(self._config_that_made(service, container))))
                own += [*service.files, *(service.env_files or [f"{service.folder}/.env"]), *self._env_files(service)]
        return Upgrade(tuple(dict.fromkeys(own)), services=tuple(services))

    def upgrade(self, plan: Upgrade, back: bool, timeout: float | None) -> None:
        projects: dict[object, list[Service]] = {}
        for service in plan.services:
            projects.setdefault((service.project, service.files, service.env_files), []).append(service)
            with self.engine(service.unit, wake=True) as engine:
                if back and "@" not in service.image and not service.image_id.startswith(service.image):
                    engine.call("tag", "--", service.image_id, service.image)  # A pull may have moved the tag.
            if back and _checksum(self._config(service)) != service.checksum:
                self._warnings.append(
                    f"{service.unit.title} is not rolled back whole: "
                    "Compose reads a file that has changed and is not in cutover_files."
                )
        for services in projects.values():
            self._make(services, ["--no-build", "--pull=never"] * back, timeout)
            if back and not all(map(self._is_as_before, services)):
                self._make(services, ["--no-build", "--pull=never", "--force-recreate"], timeout)
                if wrong := next((each for each in services if not self._is_as_before(each)), None):
                    raise ReadError(f"Compose did not make {wrong.unit} from the image {wrong.image_id[:19]}")

    def comes_up_with(self, unit: UnitName, owner: UnitName) -> bool:
        container = self.look(unit)[0]
        if container is None or container.only_waits:
            return False
        command = read_commands(self._machine, [owner], self._timeout).get(owner, "")
        with self.engine(unit) as engine:
            project = engine.project(container.project) if container.project else []
        if named := services_named(command, [each.service for each in project if each.service]):
            return container.service in named
        if service := _service(unit, self._inspect(unit)):
            with contextlib.suppress(ReadError):  # The files may need variables that only the unit has.
                if service.name not in self._compose(service, ["config", "--services"], ANSWER_TIME).split():
                    return "--profile" in command and any(
                        mentions(command, each) for each in self._config(service).get("profiles", ())
                    )
        return True

    def _make(self, services: Sequence[Service], flags: Sequence[str], timeout: float | None) -> None:
        """Create the services' containers, and start none.

        With --no-deps a container forgets what it depends on. Without it, Compose could end one that still runs.
        """
        first = services[0]
        with self.engine(first.unit) as engine:
            others_run = bool(engine.call("ps", "--quiet", f"--filter=label={PROJECT_LABEL}={first.project}").strip())
        names = dict.fromkeys(each.name for each in services)
        words = ["up", "--no-start", *["--no-deps"] * others_run, *flags, "--", *names]
        self._compose(first, words, timeout or START_TIMEOUT)

    def _is_as_before(self, service: Service) -> bool:
        return self.look(service.unit)[0] is not None and self._inspect(service.unit)["Image"] == service.image_id

    def _inspect(self, unit: UnitName) -> Mapping[str, Any]:
        with self.engine(unit) as engine:
            engine.check_up()
            container: Mapping[str, Any] = json.loads(engine.call("container", "inspect", "--", unit.name))[0]
        return container

    def _config_that_made(self, service: Service, container: Mapping[str, Any]) -> Mapping[str, Any]:
        """Give the config that made this container. Refuses unless the files, as they are now, would make it."""
        try:
            config = self._config(service)
            if differs := next(differences(config, container), None):
                raise ReadError(f"its files now give it another {differs}")
        except ReadError as error:
            raise Refused(
                f"A rollback would not make {service.unit} as it is: {error}. Bring it up from its files and its .env "
                "alone, or list it as a container with the start command that makes it."
            ) from None
        return config

    def _env_files(self, service: Service) -> list[str]:
        """List the files of its `env_file`, which Compose shows only where it fills in no variables."""
        entries: Sequence[Any] = ()
        with contextlib.suppress(ReadError):  # Some files are not valid without them.
            entries = self._config(service, "--no-interpolate").get("env_file") or ()
        paths = [each["path"] if isinstance(each, Mapping) else each for each in entries]
        return [path for path in paths if path.startswith("/") and "$" not in path]

    def _config(self, service: Service, *flags: str) -> Mapping[str, Any]:
        text = self._compose(service, ["config", "--format=json", *flags, "--", service.name], ANSWER_TIME)
        try:
            config: Mapping[str, Any] = json.loads(text.replace("$$", "$"))["services"][service.name]
        except (KeyError, ValueError):
            raise ReadError(f"its files do not describe the service {service.name}") from None
        return config

    def _compose(self, service: Service, words: Sequence[str], timeout: float) -> str:
        """Run it with none of the caller's variables, which the files may refer to and the host's own restore lacks."""
        around = surroundings(self._machine, self.definition(service.unit)._replace(chdir=service.folder))
        around["env"]["PWD"] = service.folder
        flags = [
            f"--project-name={service.project}",
            f"--project-directory={service.folder}",
            *(f"--file={path}" for path in service.files),
            *(f"--env-file={path}" for path in service.env_files),
        ]
        with self.engine(service.unit) as engine:
            done = self._machine.run_with(engine.argv("compose", *flags, *words), timeout, **around)
        if done.code:
            raise self._machine.failure(f"docker compose {words[0]}", done)
        return done.stdout


def _checksum(config: Mapping[str, Any]) -> int:
    """Make a checksum, and a short one, since the files can hold secrets and all can read the record."""
    return zlib.crc32(json.dumps(config, sort_keys=True).encode()) & 0xFFFF


def _service(unit: UnitName, container: Mapping[str, Any]) -> Service | None:
    labels = container["Config"].get("Labels") or {}
    names = (
        PROJECT_LABEL,
        "com.docker.compose.service",
        f"{PROJECT_LABEL}.working_dir",
        f"{PROJECT_LABEL}.config_files",
    )
    project, name, folder, files = (labels.get(each, "") for each in names)
    if unit.runtime != DOCKER or not (project and name and folder and files.startswith("/")):
        return None
    env_files = tuple(filter(None, labels.get(f"{PROJECT_LABEL}.environment_file", "").split(",")))
    image, image_id = container["Config"]["Image"], container["Image"]
    return Service(unit, project, name, image, image_id, folder, tuple(files.split(",")), env_files)


def differences(config: Mapping[str, Any], container: Mapping[str, Any]) -> Iterator[str]:
    """Name what differs between the config and the container.

    A variable of somebody's shell may have gone into the container. No value is named, since it may be a secret.
    """
    made = container["Config"]
    if config.get("image", made["Image"]) != made["Image"]:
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
