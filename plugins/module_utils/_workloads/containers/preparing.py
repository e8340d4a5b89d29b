"""Putting a stopped container where its start expects it: made again if it is gone, or out of a launcher's way.

A launcher's `run --name` fails while the stopped container has that name, and its `start` fails without it. Its text
mostly tells which it is. Where the guess fails, the other way is tried.

What the restore does first depends on what `start` runs:

- `docker run --name`: it renames the stopped container to `gpufleet-old-NAME`, and removes that once the new one is
  back.
- `docker start`: it leaves the container in place, or makes it again from its copy.
- Only `docker exec`: it starts the container.
- Something that it cannot read: it guesses from how the container was last started, and tries the other way if the
  start fails.
"""

from __future__ import annotations

import contextlib
import json
import tarfile
from collections.abc import Collection
from typing import NamedTuple

from ..._core.errors import ReadError
from ..._os.machine import PRIVATE
from ..commands.scripts import digest_of
from ..runtime import ANSWER_TIME
from ..units import INACTIVE, OWN_CONTAINER, UnitName
from . import remake
from .container import SET_ASIDE, Container
from .control import Control
from .copies import Copies
from .copy_file import FOLDER, Copy, files_named, load_copies, save_copy
from .engine import Engine
from .launchers import lists_containers, makes_it_anew

_UNFINISHED = f"{OWN_CONTAINER}new-"  # A container has such a name until all of its files are in it.


class _Guess(NamedTuple):
    """How a launcher's container was left for it."""

    unit: UnitName
    is_anew: bool
    last_start: float | None  # Of the container that was stopped.


class Preparer:
    def __init__(self, control: Control, copies: Copies) -> None:
        self._control, self._copies, self._machine = control, copies, control.machine

    def prepare(self, unit: UnitName, launcher: str | None, may_remake: bool) -> None:
        """Make it ready for its start. `launcher` is the text of whatever starts it, if that is not the collection."""
        container, is_up = self._control.look(unit)
        if not is_up or (container and container.state != INACTIVE):
            return
        copy = self._copies.of(unit) if may_remake else None
        if launcher and lists_containers(launcher):
            self._copies.step_aside()
        if copy and not container:
            self._control.warnings += self._copies.losses(copy)
        with self._control.engine(unit) as engine:
            if launcher is not None and self._is_anew(unit, container or (copy and copy.container), launcher):
                if container and not (unit.is_pattern or container.project):
                    self._set_aside(engine, container)
                if copy:
                    remake.put_back_networks(engine, copy)
                    with contextlib.suppress(ReadError):  # The launcher may get the image by itself.
                        remake.put_back_image(engine, copy)
                return
            if container and copy and container.id in (copy.id, copy.remade) and _is_cut_off(engine, container):
                engine.call("rm", "--", container.id, timeout=ANSWER_TIME)
            elif container or _take_back(engine, unit.name):
                return
            if copy and not engine.inspect([copy.id, *filter(None, [copy.remade])]):  # Or somebody has renamed it.
                self.make_again(engine, unit, copy)

    def try_another_way(self, unit: UnitName, launcher: str | None, may_remake: bool) -> bool:
        """Change what may have made its start fail, and tell whether there was anything."""
        container, guess, copy = self._control.look(unit)[0], self._guess(unit), self._copies.of(unit)
        if container and container.state != INACTIVE:
            return False
        with self._control.engine(unit) as engine:
            if (
                container
                and copy
                and container.id in (copy.id, copy.remade)
                and remake.reconnect(engine, copy, container)
            ):
                return True
        if guess is None or (container and container.last_run and container.last_run.start != guess.last_start):
            return False  # The launcher has got as far as starting it.
        self._note(guess._replace(is_anew=not guess.is_anew))
        self.prepare(unit, launcher, may_remake)
        return (self._control.look(unit)[0] is None) != (container is None)

    def put_back_images(self, take_tags: bool, but_for: Collection[UnitName]) -> None:
        """Bring back each copy's image and volumes. The image gets its name, if that is free or with `take_tags`."""
        for copy in load_copies(self._machine):
            with contextlib.suppress(OSError, ReadError), self._control.engine(copy.unit) as engine:
                engine.check_up()
                whole = self._copies.undo_clean_up(engine, copy)
                if not any(unit.names(copy.unit.name) for unit in but_for):
                    remake.put_back_image(engine, whole, take_tags)

    def clear_away(self) -> None:
        """Remove what was set aside, now that a launcher has replaced it. What none has replaced gets its name back."""
        for path in files_named(self._machine, r"\.?launcher-\w+\.json(\.partial)?"):
            if guess := self._read(path):
                with contextlib.suppress(ReadError), self._control.engine(guess.unit) as engine:
                    engine.check_up()
                    old, name = SET_ASIDE + guess.unit.name, guess.unit.name
                    if not _exists(engine, name):
                        _take_back(engine, name)
                    elif _exists(engine, old):
                        engine.call("rm", "--", old, timeout=ANSWER_TIME)
            self._machine.remove(path)

    def _is_anew(self, unit: UnitName, container: Container | None, launcher: str) -> bool:
        if guess := self._guess(unit):
            return guess.is_anew
        if container is None or container.auto_remove or unit.is_pattern:
            return True
        is_anew = makes_it_anew(container, launcher)
        self._note(_Guess(unit, is_anew, container.last_run and container.last_run.start))
        return is_anew

    def _set_aside(self, engine: Engine, container: Container) -> None:
        """Rename it, which loses nothing. If one is set aside already, this one is from a launch that has failed."""
        if _exists(engine, SET_ASIDE + container.name):
            engine.call("rm", "--", container.id, timeout=ANSWER_TIME)
        else:
            engine.call("rename", "--", container.id, SET_ASIDE + container.name)

    def make_again(self, engine: Engine, unit: UnitName, copy: Copy) -> None:
        name = _UNFINISHED + copy.id[:12]
        names = {each.id: each.unit.name for each in load_copies(self._machine, copy.series)}
        try:
            engine.run("rm", "--", name, timeout=ANSWER_TIME)
            new = remake.create(engine, copy, name, names)
            has_all_files = remake.put_back_files(engine, copy, new) and not copy.is_partial
            engine.call("rename", "--", new, copy.unit.name)
        except (KeyError, OSError, TypeError, tarfile.TarError) as error:
            engine.run("rm", "--", name, timeout=ANSWER_TIME)
            raise ReadError(f"its copy {copy.path} is damaged ({type(error).__name__})") from None
        except ReadError:
            engine.run("rm", "--", name, timeout=ANSWER_TIME)
            raise
        with contextlib.suppress(OSError):
            save_copy(self._machine, copy._replace(remade=new))
        lack = "" if has_all_files else " It lacks files that it had written."
        self._control.warnings.append(f"{unit.title} had been removed, and was made again from its copy.{lack}")

    def _guess(self, unit: UnitName) -> _Guess | None:
        return self._read(_path(unit))

    def _read(self, path: str) -> _Guess | None:
        with contextlib.suppress(KeyError, TypeError, ValueError):
            data = json.loads(self._machine.read_optional(path))["guess"]
            return _Guess(**{**data, "unit": UnitName(*data["unit"])})
        return None

    def _note(self, guess: _Guess) -> None:
        with contextlib.suppress(OSError):  # A full disk must not keep it down.
            self._machine.write(
                _path(guess.unit), json.dumps({"version": 1, "guess": guess._asdict()}).encode(), PRIVATE
            )


def _path(unit: UnitName) -> str:
    return f"{FOLDER}/launcher-{digest_of(unit)}.json"


def _exists(engine: Engine, name: str) -> bool:
    return any(each.name == name for each in engine.inspect([name]))


def _take_back(engine: Engine, name: str) -> bool:
    if is_there := _exists(engine, SET_ASIDE + name):
        engine.call("rename", "--", SET_ASIDE + name, name)
    return is_there


def _is_cut_off(engine: Engine, container: Container) -> bool:
    """Tell whether a container whose network it uses is gone. The one that was made in its place has another id."""
    return any(not engine.inspect([other]) for other in container.joins)
