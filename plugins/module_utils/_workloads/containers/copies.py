"""Keeping a copy of each container that is about to stop, since to a clean-up script a stopped one is garbage.

A prune spares only what a running container uses. So a helper sleeps on the same image, with the same volumes.
Hard links to their files outlast a clean-up that removes the helper too.

A container's copy is made without `docker commit`, whose image would hold the container's variables and labels. Its
helper joins no network, where it could take the model's address. Docker makes the container again from what `inspect`
said. Podman does so from the command that made it, since its own descriptions leave options out.

A helper container, `gpufleet-copy-ID`, sleeps on the image and the volumes. It has no network, no GPU and none of the
model's labels or variables. The host starts it again after a reboot or a `docker rm`. The networks are saved as
definitions, and one that is gone is made again.

- Where a launcher makes the container, the copy keeps the image, the volumes and the networks for that launcher. If the
  launcher runs `docker ps`, the helpers go for a minute before its start, so that it cannot take one for its model.
- The images and volumes of a Compose project's other services are kept too. If your tasks remove a service that the
  vacate had left running, a warning names it.
- A cutover's new container has a copy, without the files that an earlier run of it wrote.
- If a build has taken the image's tag, the container that is made again names its image by id.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..._core.errors import ReadError, Refused, cause_of
from ..._core.quantities import GIB, gib
from ..._os.archives import pack
from ..._os.machine import PRIVATE
from ..runtime import ANSWER_TIME, START_TIMEOUT
from ..units import DOCKER, INACTIVE, UnitName
from . import hard_links
from .cgroups import container_cgroups
from .container import HELPER, Container
from .control import Control
from .copy_file import Copy, files_named, load_copies, save_copy
from .engine import Down, Engine
from .remake import BUILT_IN_NETWORKS, why_not_remade

LARGEST = GIB  # Of the files that a container has written.
_TO_COPY = 120.0
_INSIDE = "/.gpufleet"
_ASIDE_FILE, _ASIDE_FOR = "/run/gpufleet/copies.aside", 60.0
_USE_A_VOLUME = "Keep such files in a volume, or a prune could destroy them."


class Copies:
    """The copies of the open record. Their files list them, and each file is written before what it lists is made."""

    def __init__(self, control: Control) -> None:
        self._control, self._machine, self._warnings = control, control.machine, control.warnings
        self._running: set[str] | None = None  # The containers' cgroups when the helpers were last seen to.

    def of(self, unit: UnitName) -> Copy | None:
        copies = (each for each in load_copies(self._machine) if each.unit.runtime == unit.runtime)
        return next((each for each in copies if each.unit.user == unit.user and unit.names(each.unit.name)), None)

    def check(self, unit: UnitName, container: Container) -> None:
        """Warn of what a copy could not bring back. This changes nothing."""
        with self._control.engine(unit) as engine:
            if engine.describe("image", container.image_id) is None:
                why: str | None = f"{engine.title} no longer has its image, as after a build over its tag"
            else:
                why = why_not_remade(engine, container)
            written = _written(engine, container)
        if why and not container.auto_remove:
            self._warnings.append(f"{unit.title} could not be made again if it were removed, since {why}.")
        elif written > LARGEST and not container.auto_remove:
            self._warnings.append(
                f"{unit.title} has written {gib(written)} of files, and a copy keeps {gib(LARGEST)}. {_USE_A_VOLUME}"
            )

    def keep(self, unit: UnitName, needs_files: Callable[[Container], bool], for_upgrade: bool) -> None:
        """Copy it, unless that has been tried. A failure is a warning, unless a rollback would have no other way."""
        if not self._control.wants_copy(unit) or self.of(unit):
            return
        with self._failing_with_a_warning(unit):
            container = self._control.look(unit)[0]
            if container and container.state != INACTIVE:
                with self._control.engine(unit) as engine:
                    with_files = needs_files(container)
                    copy = self._keep(engine, unit, container, for_upgrade, is_partial=with_files)
                    if copy and with_files:
                        self._save_files(engine, copy, container.pid)

    def keep_stopped(self, unit: UnitName) -> None:
        """Copy one that is down and is about to be needed. The files that it has written cannot be reached."""
        with self._failing_with_a_warning(unit):
            container = self._control.look(unit)[0] if self._control.wants_copy(unit) and not self.of(unit) else None
            if container and not unit.is_pattern:
                with self._control.engine(unit) as engine:
                    self._keep(engine, unit, container, is_partial=container.has_run)

    def keep_rest_of_projects(self) -> None:
        """Keep the images and volumes of the other services, which the start of a copied one's project may need."""
        copies = load_copies(self._machine)
        known = {each.id for each in copies}
        for copy in {(it.unit.runtime, it.unit.user, it.container.project): it for it in copies}.values():
            project = copy.container.project
            with self._failing_with_a_warning(copy.unit), self._control.engine(copy.unit) as engine:
                for other in engine.project(project) if project and not copy.goes_with else ():
                    if not (other.id in known or other.one_off):
                        ran_with = None if other.state == INACTIVE else str(copy.unit)
                        self._keep(engine, copy.unit, other, is_partial=True, goes_with=ran_with)

    @contextlib.contextmanager
    def _failing_with_a_warning(self, unit: UnitName) -> Iterator[None]:
        try:
            yield
        except (OSError, ReadError) as error:
            self._warnings.append(
                f"The copy of {unit} failed, so a prune could destroy it once it stops: {cause_of(error)}."
            )

    def _keep(
        self, engine: Engine, unit: UnitName, container: Container, for_upgrade: bool = False, **more: Any
    ) -> Copy | None:
        """Save the definition and start the helper. Returns the copy if the container's own image is there."""
        copy = save_copy(self._machine, describe(engine, unit, container)._replace(**more))
        if image := engine.describe("image", copy.image):
            if engine.name == DOCKER:  # containerd's image store forgets an image when a build takes its last tag.
                engine.call("tag", "--", copy.image, copy.tag)
            self._start_helper(engine, copy, image)
            return self._linked(engine, copy, image)
        if for_upgrade:
            self._start_helper(engine, self._with_image_of_its_own(engine, copy), {})
        return None

    def _linked(self, engine: Engine, copy: Copy, image: Mapping[str, Any]) -> Copy:
        copy = save_copy(self._machine, copy._replace(links=hard_links.plan(engine, copy, image)))
        try:
            hard_links.make(engine, copy)
        except ReadError as error:
            self._warnings.append(
                f"The image and the volumes of {copy.unit} could not be linked, so a clean-up that also removes "
                f"{copy.helper} could destroy them: {error}."
            )
            return copy
        return save_copy(self._machine, copy._replace(has_links=True))

    def _with_image_of_its_own(self, engine: Engine, copy: Copy) -> Copy:
        """Make an image of all of its files. Unlike a commit, that has none of its variables or labels."""
        export = self._machine.start(engine.argv("export", "--", copy.id), START_TIMEOUT, engine.account)
        try:
            image = engine.call("import", "-", copy.tag, timeout=START_TIMEOUT, stdin=export.output).strip()
            if (done := export.finish()).code:
                raise engine.failure("export", done)
            return save_copy(self._machine, copy._replace(image=image, is_partial=False))
        except (OSError, ReadError) as error:
            raise Refused(
                f"Nothing was stopped, since {engine.title} no longer has the image of {copy.unit}, and none could be "
                f"made for a rollback: {error}."
            ) from None

    def _save_files(self, engine: Engine, copy: Copy, pid: int) -> None:
        changes = re.findall(r"(?m)^([ACD]) (/.+)$", engine.call("diff", "--", copy.id, timeout=_TO_COPY))
        if not changes or copy.described["HostConfig"].get("ReadonlyRootfs"):  # Its only changes are mount points.
            save_copy(self._machine, copy._replace(is_partial=False))
            return
        paths, what = [path for _kind, path in changes], f"the files of {copy.unit}"
        job = {what: lambda: pack(self._machine, pid, paths, copy.archive, LARGEST)}
        left_out = self._machine.side_by_side(job, _TO_COPY)[what]
        if isinstance(left_out, ReadError):
            self._machine.remove(copy.archive)
            raise left_out
        deleted = [path for kind, path in changes if kind == "D"]
        changed = [path for kind, path in changes if kind == "C"]
        copy = copy._replace(has_files=True, deleted=deleted, changed=changed, is_partial=bool(left_out.files))
        save_copy(self._machine, copy)
        if left_out.files:
            self._warnings.append(
                f"The copy of {copy.unit} lacks the largest {left_out.files} of the files that it has written, with "
                f"{gib(left_out.size)}. {_USE_A_VOLUME}"
            )

    def _start_helper(self, engine: Engine, copy: Copy, image: Mapping[str, Any]) -> None:
        self._control.run_detached(
            copy.unit._replace(name=copy.helper), engine, "run", *self._helper_words(engine, copy, image)
        )

    def _helper_words(self, engine: Engine, copy: Copy, image: Mapping[str, Any]) -> Iterator[str]:
        """Describe the helper. It runs this host's `sleep`, since an image need not have one."""
        loader = re.search(r"(?m) (/\S+)/(ld-[^/\s]+)$", self._machine.read("/proc/self/maps"))
        sleep = self._machine.which("sleep")
        if not (loader and sleep):
            raise ReadError("this host has no sleep for a helper container to run")
        yield from ("--detach", f"--name={copy.helper}", "--network=none", "--no-healthcheck", "--log-driver=none")
        yield from ("--user=0", "--workdir=/", "--cap-drop=ALL", "--security-opt=label=disable", "--stop-signal=KILL")
        yield from ("--env=NVIDIA_VISIBLE_DEVICES=void", "--env=LD_PRELOAD=")
        yield "--restart=always" if engine.name == DOCKER else "--image-volume=ignore"
        # With the image's labels, Compose or a launcher would take it for its own.
        yield from (f"--label={label}=" for label in (image.get("Config") or {}).get("Labels") or ())
        # Without the copy's file it cannot start, so one that is left behind is not there for long.
        for name, path in (("lib", loader[1]), ("sleep", os.path.realpath(sleep)), ("copy", copy.path)):
            yield f"--mount=type=bind,source={path},target={_INSIDE}/{name},readonly"
        for name in _volumes_of(copy):
            yield f"--mount=type=volume,source={name},target={_INSIDE}/volumes/{name},readonly"
        yield from (f"--entrypoint={_INSIDE}/lib/{loader[2]}", "--", copy.image)
        yield from ("--library-path", f"{_INSIDE}/lib", f"{_INSIDE}/sleep", "infinity")

    def step_aside(self) -> None:
        """Remove the helpers for a minute. A launcher that searches `ps` for its image would take one for its model."""
        copies = load_copies(self._machine)
        with contextlib.suppress(OSError):
            if copies:
                self._machine.write(_ASIDE_FILE, b"%f" % self._machine.uptime(), PRIVATE)
        for unit in _one_of_each_engine(copies):
            with contextlib.suppress(ReadError), self._control.engine(unit) as engine:
                engine.check_up()
                _remove_helpers(engine, engine.names(f"{HELPER}-"))

    def undo_clean_up(self, engine: Engine, copy: Copy) -> Copy:
        """Make the volumes and the image again from their hard links, if they have been removed."""
        try:
            return self._with_image(engine, self._with_volumes(engine, copy)) if copy.has_links else copy
        except ReadError as error:
            self._warnings.append(f"What a clean-up has taken from {copy.unit} could not be made again: {error}.")
            raise

    def _with_volumes(self, engine: Engine, copy: Copy) -> Copy:
        for name, made_at in ({} if self._has_volumes(copy) else copy.volumes).items():
            now = engine.describe("volume", name) or {}
            if now.get("CreatedAt") != made_at and hard_links.put_back_volume(engine, copy, name):
                self._warnings.append(
                    f"The volume {name} had been removed, and was made again with its files from before the stop."
                )
                copy = copy._replace(volumes={**copy.volumes, name: _ages_of_volumes(engine, copy)[name]})
                save_copy(self._machine, copy)
        return copy

    def _with_image(self, engine: Engine, copy: Copy) -> Copy:
        if engine.describe("image", copy.image) is None and (image := hard_links.rebuild_image(engine, copy)):
            self._warnings.append(
                f"The image {copy.container.image} had been removed, and was made again from its files, with a new id."
            )
            copy = copy._replace(image=image, described={**copy.described, "Image": image})
            save_copy(self._machine, copy)
        return copy

    def _has_volumes(self, copy: Copy) -> bool:
        """Tell, without the time that a question to the engine takes, whether each volume is there and has files."""
        folders = [each["Mountpoint"] for each in copy.links.get("volumes", ())]
        return all(self._machine.exists(each) and self._machine.list_dir(each) for each in folders)

    def losses(self, copy: Copy) -> list[str]:
        """Name the volumes that are no longer those that the container had."""
        with self._control.engine(copy.unit) as engine:
            now = _ages_of_volumes(engine, copy)
        return [
            f"The volume {name} of {copy.unit} had been removed, and all that was in it is lost."
            for name, made_at in copy.volumes.items()
            if now.get(name) != made_at
        ]

    def lacks_helpers(self) -> bool:
        """Tell whether a helper may have ended. No engine is asked while the same containers run as last time."""
        if self._machine.uptime() - float(self._machine.read_optional(_ASIDE_FILE) or "-inf") < _ASIDE_FOR:
            return False
        copies = load_copies(self._machine)
        running, before = set(container_cgroups(self._machine)) if copies else set(), self._running
        self._running = running
        for copy in copies if running != before else ():
            with contextlib.suppress(ReadError), self._control.engine(copy.unit) as engine:
                engine.check_up()
                if all(each.state == INACTIVE for each in engine.inspect([copy.helper])):
                    return True
        return False

    def restart_helpers(self) -> None:
        """Start again those that a reboot or a clean-up has ended. An engine that is down stays down."""
        for copy in load_copies(self._machine):
            with contextlib.suppress(OSError, ReadError), self._control.engine(copy.unit) as engine:
                engine.check_up()
                helper = next(iter(engine.inspect([copy.helper])), None)
                if (helper is None or helper.state == INACTIVE) and (image := engine.describe("image", copy.image)):
                    _remove_helpers(engine, [copy.helper] if helper else [])
                    self._start_helper(engine, copy, image)

    def drop(self) -> None:
        """Remove every copy, and whatever an earlier record has left on the same engines."""
        copies = load_copies(self._machine)
        for unit in _one_of_each_engine(copies):
            try:
                with self._control.engine(unit) as engine:
                    own = [each for each in copies if each.unit[1:3] == unit[1:3]]
                    self._remove_links(engine, own)
                    engine.check_up()
                    self._warnings += _of_removed_services(engine, own)
                    _clear(engine, [each.image for each in copies if each.image != each.described.get("Image")])
            except Down:
                pass  # Its helpers cannot start again, and the next record clears them away.
            except ReadError as error:
                self._warnings.append(f"The helper containers {HELPER}-* could not be removed: {error}.")
        for path in reversed(files_named(self._machine, r"\.?copy-\w+\.(json|tar)(\.partial)?")):
            self._machine.remove(path)
        self._machine.remove(_ASIDE_FILE)

    def _remove_links(self, engine: Engine, copies: list[Copy]) -> None:
        for copy in copies:
            try:
                hard_links.remove(engine, copy)
            except ReadError as error:
                self._warnings.append(f"The folder {copy.helper} among the files of {engine.title} stays: {error}.")


def describe(engine: Engine, unit: UnitName, container: Container) -> Copy:
    """Make a copy that has the container's definition, and none of its files."""
    described = engine.describe("container", container.id) or {"Id": container.id}
    names = set((described.get("NetworkSettings") or {}).get("Networks") or ()) - {*BUILT_IN_NETWORKS}
    networks = [found for name in sorted(names) if (found := engine.describe("network", name))]
    copy = Copy(UnitName(container.name, unit.user, unit.runtime), described, networks, container.image_id)
    return copy._replace(volumes=_ages_of_volumes(engine, copy))


def _one_of_each_engine(copies: list[Copy]) -> list[UnitName]:
    return list({(each.unit.runtime, each.unit.user): each.unit for each in copies}.values())


def _written(engine: Engine, container: Container) -> int:
    with contextlib.suppress(ReadError, ValueError):
        return int(engine.run("container", "inspect", "--size", "--format={{.SizeRw}}", "--", container.id).stdout)
    return 0


def _volumes_of(copy: Copy) -> list[str]:
    return list(dict.fromkeys(each["Name"] for each in copy.described.get("Mounts") or () if each.get("Name")))


def _ages_of_volumes(engine: Engine, copy: Copy) -> dict[str, str]:
    return {
        name: str(found.get("CreatedAt")) for name in _volumes_of(copy) if (found := engine.describe("volume", name))
    }


def _of_removed_services(engine: Engine, copies: list[Copy]) -> list[str]:
    """Warn of the services that were left running, and that somebody has removed meanwhile."""
    others = [each for each in copies if each.goes_with]
    there = engine.names() if others else []
    return [
        f"{each.unit.title} ran beside {each.goes_with}, and has been removed. It is not listed, so nothing has "
        "made it again: run docker compose up -d."
        for each in others
        if each.unit.name not in there
    ]


def _clear(engine: Engine, made_here: list[str]) -> None:
    """Remove the tags while the helpers still run, so that no image goes with its last tag."""
    if engine.name == DOCKER and (tags := engine.call("images", "--format={{.Repository}}:{{.Tag}}", HELPER).split()):
        engine.run("rmi", "--force", "--no-prune", "--", *tags, timeout=ANSWER_TIME)
    _remove_helpers(engine, engine.names(f"{HELPER}-"))
    for image in made_here:
        engine.run("rmi", "--", image, timeout=ANSWER_TIME)  # It fails if a rollback has put the image to use.


def _remove_helpers(engine: Engine, names: list[str]) -> None:
    """Remove them, with the volumes that Docker has made for their image. Those that they were given by name stay."""
    if names:
        engine.call("rm", "--force", *["--volumes"] * (engine.name == DOCKER), "--", *names, timeout=ANSWER_TIME)
