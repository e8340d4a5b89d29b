"""Copies of the containers of named models, so that a switch can return to one that a prune has removed.

Unlike a record's copies these last. So they have no helper and no hard links, which would keep an image or a volume on
the disk after its owner had removed it. The image only gets a tag, since a plain prune takes one that has lost its own
to a pull. Every claim brings them up to date, and a switch drops those of the models that are no longer listed.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection

from ..._core.errors import ReadError, cause_of
from ..units import DOCKER, INACTIVE, WHOLE_PROJECT, UnitName
from .container import NO_RESTART, Container, services_of
from .control import Control
from .copies import Copies, describe
from .copy_file import OF_A_MODEL, Copy, load_copies, save_copy
from .engine import Down, Engine, NotInstalled
from .launchers import makes_it_anew
from .preparing import Preparer
from .reader import member


class ModelCopies:
    def __init__(self, control: Control, copies: Copies, preparer: Preparer) -> None:
        self._control, self._machine, self._copies, self._preparer = control, control.machine, copies, preparer

    def keep(self, entry: UnitName) -> None:
        """Save the entry's containers. If they are gone already, what was saved of them stays."""
        if entry.is_pattern or not self._control.wants_copy(entry):
            self._remove(self._of(entry))
            return
        try:
            with contextlib.suppress(Down, NotInstalled), self._control.engine(entry) as engine:
                engine.check_up()
                old, containers = self._of(entry), self._containers(entry)
                if containers and not self._without_container(old, containers):
                    ids = [self._keep(engine, entry, each, old) for each in containers if self._is_needed(entry, each)]
                    self._remove([each for each in old if each.id not in ids])
        except (OSError, ReadError) as error:
            self._control.warnings.append(f"{entry.title} could not be saved for a later switch: {cause_of(error)}.")

    def forget_all_but(self, entries: Collection[UnitName]) -> None:
        self._remove([each for each in load_copies(self._machine, OF_A_MODEL) if each.unit.entry not in entries])

    def missing(self, entry: UnitName) -> list[Copy]:
        """List the copies that have to be made again, and raise ReadError if the image of one has gone too."""
        copies = self._of(entry)
        if not (copies and self._control.look(entry)[1]):  # Any question would start an engine that is down.
            return []
        missing = self._without_container(copies, self._containers(entry))
        for copy in missing:
            with self._control.engine(entry) as engine:
                if engine.describe("image", copy.image) is None:
                    raise ReadError(
                        f"its image, {copy.container.image} with the id {copy.image.removeprefix('sha256:')[:12]}, has "
                        f"gone too. Get that back, or create the container anew; {copy.path} has its settings"
                    )
        return missing

    def make_again(self, entry: UnitName) -> None:
        """Create those of its containers that are gone. Nothing starts."""
        for copy in self.missing(entry):
            self._control.warnings += self._copies.losses(copy)
            with self._control.engine(entry) as engine:
                self._preparer.make_again(engine, copy.unit, copy)
            self._control.warnings.append(f"That copy is of {copy.saved_at}, and has no later change to {copy.unit}.")

    def _keep(self, engine: Engine, entry: UnitName, container: Container, old: Collection[Copy]) -> str:
        """Save one, and return the id of its copy. Only the record's copy of one that runs can have its files."""
        for copy in old if container.state == INACTIVE else ():
            if _is_current(copy, engine, container):
                return copy.id
        own = next((each for each in load_copies(self._machine) if each.id == container.id), None)
        copy = own or describe(engine, entry, container)._replace(is_partial=container.has_run)
        # Until a switch to it has been committed, no boot may start it.
        host = {**copy.described["HostConfig"], "RestartPolicy": {"Name": NO_RESTART}}
        kept = copy._replace(
            unit=member(entry, container),
            described={**copy.described, "HostConfig": host},
            series=OF_A_MODEL,
            saved_at=self._machine.timestamp(),
        )
        self._machine.remove(kept.archive)
        if kept.has_files:
            os.link(copy.archive, kept.archive)
        save_copy(self._machine, kept)
        engine.run("tag", "--", kept.image, kept.tag)  # containerd's image store may have forgotten it already.
        return kept.id

    def _is_needed(self, entry: UnitName, container: Container) -> bool:
        """Tell whether its start expects it to be there. To a launcher that makes its own, it would be in the way."""
        if self._control.definition(entry).start:
            return not makes_it_anew(container, self._control.scripts(entry).start_text())
        return not container.auto_remove

    def _without_container(self, copies: Collection[Copy], containers: Collection[Container]) -> list[Copy]:
        """Pick the copies that have no container, the oldest first, unless a container is newer than the copies."""
        there = {each.id for each in containers}
        if not there <= {known for each in copies for known in (each.id, each.remade)}:
            return []
        gone = (each for each in copies if not {each.id, each.remade} & there and not self._is_dropped(each.container))
        return sorted(gone, key=lambda each: each.container.created)

    def _is_dropped(self, container: Container) -> bool:
        """Tell whether it is of a service that its project's files no longer name."""
        text = "".join(map(self._machine.read_optional, container.compose_files))
        return bool(text) and not re.search(rf"include|\b{re.escape(container.service or '')}\b", text)

    def _containers(self, entry: UnitName) -> list[Container]:
        found = self._control.matches(entry)
        return services_of(found, self._control.definition(entry).services) if entry.project == WHOLE_PROJECT else found

    def _of(self, entry: UnitName) -> list[Copy]:
        copies = load_copies(self._machine, OF_A_MODEL)  # A project's container may be listed by itself too.
        return [each for each in copies if entry in (each.unit.entry, each.unit._replace(project=None))]

    def _remove(self, copies: Collection[Copy]) -> None:
        """Remove them, with their tags. One whose engine is down stays for the next time."""
        for copy in copies:
            try:
                with self._control.engine(copy.unit) as engine:
                    engine.check_up()
                    if engine.name == DOCKER:
                        engine.run("rmi", "--force", "--no-prune", "--", copy.tag)
                    else:
                        # Its `rmi --force` would remove containers.
                        engine.run("untag", copy.image, f"localhost/{copy.tag}")
            except NotInstalled:
                pass
            except ReadError:
                continue
            self._machine.remove(copy.archive)
            self._machine.remove(copy.path)


def _is_current(copy: Copy, engine: Engine, container: Container) -> bool:
    """Tell whether the copy is of this stopped container, which has not been started since."""
    if container.id != copy.id:
        return container.id == copy.remade and not container.has_run
    now = engine.describe("container", container.id)
    return bool(now and now["State"]["StartedAt"] == copy.described["State"]["StartedAt"])
