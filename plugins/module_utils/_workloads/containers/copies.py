"""Keeping a copy of each container that is about to stop, since to a clean-up script a stopped one is garbage.

A prune spares only what a running container uses. So a helper sleeps on the same image, with the same volumes.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..._core.errors import ReadError, Refused
from ..._core.quantities import GIB, gib
from ..._os.archives import pack
from ..runtime import ANSWER_TIME, START_TIMEOUT
from ..units import DOCKER, INACTIVE, UnitName
from .cgroups import container_cgroups
from .container import HELPER, Container
from .control import Control
from .copy_file import Copy, files_named, load_copies, save_copy
from .engine import Down, Engine
from .remake import BUILT_IN_NETWORKS, why_not_remade

LARGEST = GIB  # Of the files that a container has written.
_TO_COPY = 120.0
_INSIDE = "/.gpufleet"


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
        if why and not container.auto_remove:
            self._warnings.append(f"{unit.title} could not be made again if it were removed, since {why}.")

    def keep(self, unit: UnitName, needs_files: Callable[[Container], bool], for_upgrade: bool) -> None:
        """Copy it, unless that has been tried. A failure is a warning, unless a rollback would have no other way."""
        if not self._control.wants_copy(unit) or self.of(unit):
            return
        try:
            container = self._control.look(unit)[0]
            if container and container.state != INACTIVE:
                with self._control.engine(unit) as engine:
                    self._keep(engine, unit, container, needs_files(container), for_upgrade)
        except (OSError, ReadError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            self._warnings.append(f"The copy of {unit} failed, so a prune could destroy it once it stops: {cause}.")

    def _keep(self, engine: Engine, unit: UnitName, container: Container, with_files: bool, for_upgrade: bool) -> None:
        described = engine.describe("container", container.id) or {"Id": container.id}
        names = set((described.get("NetworkSettings") or {}).get("Networks") or ()) - {*BUILT_IN_NETWORKS}
        networks = [found for name in sorted(names) if (found := engine.describe("network", name))]
        copy = Copy(UnitName(container.name, unit.user, unit.runtime), described, networks, container.image_id)
        save_copy(self._machine, copy)
        if image := engine.describe("image", copy.image):
            if engine.name == DOCKER:  # containerd's image store forgets an image when a build takes its last tag.
                engine.call("tag", "--", copy.image, _tag(copy))
            self._start_helper(engine, copy, image)
            if with_files:
                self._save_files(engine, copy, container.pid)
        elif for_upgrade:
            self._start_helper(engine, self._with_image_of_its_own(engine, copy), {})

    def _with_image_of_its_own(self, engine: Engine, copy: Copy) -> Copy:
        """Make an image of all of its files. Unlike a commit, that has none of its variables or labels."""
        export = self._machine.start(engine.argv("export", "--", copy.id), START_TIMEOUT, engine.account)
        try:
            image = engine.call("import", "-", _tag(copy), timeout=START_TIMEOUT, stdin=export.output).strip()
            if (done := export.finish()).code:
                raise engine.failure("export", done)
            return save_copy(self._machine, copy._replace(image=image))
        except (OSError, ReadError) as error:
            raise Refused(
                f"Nothing was stopped, since {engine.title} no longer has the image of {copy.unit}, and none could be "
                f"made for a rollback: {error}."
            ) from None

    def _save_files(self, engine: Engine, copy: Copy, pid: int) -> None:
        changes = re.findall(r"(?m)^([ACD]) (/.+)$", engine.call("diff", "--", copy.id, timeout=_TO_COPY))
        if not changes:
            return
        paths, what = [path for kind, path in changes if kind != "D"], f"the files of {copy.unit}"
        job = {what: lambda: pack(self._machine, pid, paths, copy.archive, LARGEST)}
        left_out = self._machine.side_by_side(job, _TO_COPY)[what]
        if isinstance(left_out, ReadError):
            self._machine.remove(copy.archive)
            raise left_out
        save_copy(self._machine, copy._replace(has_files=True, deleted=[path for kind, path in changes if kind == "D"]))
        if left_out.files:
            self._warnings.append(
                f"The copy of {copy.unit} lacks the largest {left_out.files} of the files that it has written, with "
                f"{gib(left_out.size)}. Keep such files in a volume, or a prune could destroy them."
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
        for name in dict.fromkeys(each["Name"] for each in copy.described.get("Mounts") or () if each.get("Name")):
            yield f"--mount=type=volume,source={name},target={_INSIDE}/volumes/{name},readonly"
        yield from (f"--entrypoint={_INSIDE}/lib/{loader[2]}", "--", copy.image)
        yield from ("--library-path", f"{_INSIDE}/lib", f"{_INSIDE}/sleep", "infinity")

    def lacks_helpers(self) -> bool:
        """Tell whether a helper may have ended. No engine is asked while the same containers run as last time."""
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
        for unit in {(each.unit.runtime, each.unit.user): each.unit for each in copies}.values():
            try:
                with self._control.engine(unit) as engine:
                    engine.check_up()
                    _clear(engine, [each.image for each in copies if each.image != each.described.get("Image")])
            except Down:
                pass  # Its helpers cannot start again, and the next record clears them away.
            except ReadError as error:
                self._warnings.append(f"The helper containers {HELPER}-* could not be removed: {error}.")
        for path in reversed(files_named(self._machine, r"\.?copy-\w+\.(json|tar)(\.partial)?")):
            self._machine.remove(path)


def _tag(copy: Copy) -> str:
    return f"{HELPER}:{copy.id[:12]}"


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
