"""Starting and stopping Compose's containers. Only Compose itself copies inline files in, and runs hooks."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..._core.errors import ReadError
from ..commands.reader import surroundings
from ..plans import Service
from ..runtime import ANSWER_TIME
from ..units import DOCKER, INACTIVE, UnitName
from .container import COMPLETED, Container
from .copy_file import load_copies
from .policies import Policies

Config = Mapping[str, Any]
_START_HOOKS, _STOP_HOOK = ("pre_start", "post_start"), "pre_stop"


def service_of(unit: UnitName, container: Container) -> Service | None:
    project, name, folder, files = container.project, container.service, container.folder, container.compose_files
    if unit.runtime != DOCKER or not (project and name and folder and files and files[0].startswith("/")):
        return None
    return Service(unit, project, name, container.image, container.image_id, folder, files, container.env_files)


def inline_files(whole: Config, name: str) -> list[Config]:
    """List the service's configs and secrets that are in no file of the host's."""
    used = [
        whole[kind][each["source"]] for kind in ("configs", "secrets") for each in whole["services"][name].get(kind, ())
    ]
    return [each for each in used if "content" in each or "environment" in each]


class ComposeStart(Policies):
    """Has Compose do what the engine alone would leave out."""

    def _start(self, unit: UnitName, container: Container, timeout: float) -> None:
        """Start it, after any set-up steps that are owed. A project that was only ever created has yet to run them."""
        service = service_of(unit, container)
        whole = self._config_if_needed(service, container, _START_HOOKS) if service else None
        needs = whole["services"][container.service].get("depends_on", {}) if whole else {}
        awaited = {*container.awaits_end_of, *(name for name, each in needs.items() if each["condition"] == COMPLETED)}
        with self.engine(unit) as engine:
            project = engine.project(container.project) if container.project and (awaited or whole) else []
            for step in (each for each in project if each.service in awaited and not each.one_off):
                if not step.has_run or (step.exit_code and not container.has_run):
                    self._start(unit._replace(name=step.name), step, timeout)
                    if (code := engine.call("wait", "--", step.id, timeout=timeout).strip()) != "0":
                        raise ReadError(f"its set-up step {step.name} exited {code}")
        if service and whole and _takes_compose(whole, container):
            replicas = sum(each.service == service.name and not each.one_off for each in project)
            if self._start_with_compose(service._replace(replicas=replicas), container, timeout):
                return
        super()._start(unit, container, timeout)

    def _start_with_compose(self, service: Service, container: Container, timeout: float) -> bool:
        """Tell whether that worked. A container that has its files already can start without Compose."""
        flags = ["--detach", "--no-deps", "--no-recreate", "--no-build", "--pull=never"]
        try:
            self._compose(
                service, ["up", *flags, f"--scale={service.name}={service.replicas}", "--", service.name], timeout
            )
        except ReadError as error:
            now = self.look(service.unit)[0]
            has_files = container.has_run or any(each.remade == container.id for each in load_copies(self.machine))
            if not (has_files and now and now.state == INACTIVE and now.last_run == container.last_run):
                raise
            self.warnings.append(f"{service.unit.title} starts without Compose and its hooks, since {error}.")
            return False
        return True

    def _before_stop(self, unit: UnitName, container: Container, grace: Sequence[str], timeout: float) -> None:
        service = service_of(unit, container)
        whole = self._config_if_needed(service, container, [_STOP_HOOK]) if service else None
        if service and whole and whole["services"][service.name].get(_STOP_HOOK):
            try:
                self._compose(service, ["stop", *grace, "--", service.name], timeout)
            except ReadError as error:
                self.warnings.append(f"The {_STOP_HOOK} hook of {unit} has failed: {error}.")

    def _config_if_needed(self, service: Service, container: Container, hooks: Sequence[str]) -> Config | None:
        """Ask Compose, unless the container has run before and its files show that it can have no such hook."""
        text = "\n".join(map(self.machine.read_optional, service.files))
        if container.has_run and not re.search("|".join((*hooks, "extends", "include")), text):
            return None
        try:
            return self._whole_config(service)
        except ReadError as error:
            if re.search("|".join((*hooks, "content", "secrets")), text):
                self.warnings.append(f"{service.unit.title} goes without its hooks and inline files, since {error}.")
            return None

    def _whole_config(self, service: Service, *flags: str) -> Config:
        """Give the project as far as this service needs it, from any profile."""
        text = self._compose(service, ["config", "--format=json", *flags, "--", service.name], ANSWER_TIME)
        try:
            whole: Config = json.loads(text.replace("$$", "$"))
            if service.name in whole["services"]:
                return whole
        except (KeyError, ValueError):
            pass
        raise ReadError(f"its files do not describe the service {service.name}")

    def _compose(self, service: Service, words: Sequence[str], timeout: float, profile: str = "*") -> str:
        """Run it with none of the caller's variables, which the files may refer to and the host's own restore lacks."""
        around = surroundings(self.machine, self.definition(service.unit)._replace(chdir=service.folder))
        around["env"]["PWD"] = service.folder
        flags = [
            f"--project-name={service.project}",
            f"--project-directory={service.folder}",
            *(f"--file={path}" for path in service.files),
            *(f"--env-file={path}" for path in service.env_files),
            *([f"--profile={profile}"] if profile else []),
        ]
        with self.engine(service.unit) as engine:
            done = self.machine.run_with(engine.argv("compose", *flags, *words), timeout, **around)
            if done.code:
                raise engine.failure(f"compose {words[0]}", done)
        return done.stdout


def _takes_compose(whole: Config, container: Container) -> bool:
    has_hooks = any(whole["services"][container.service].get(hook) for hook in _START_HOOKS)
    return has_hooks or bool(not container.has_run and inline_files(whole, str(container.service)))
