"""Restart policies: set to `no` while a record is open, and otherwise what starts a container at boot."""

from __future__ import annotations

import contextlib

from ..._core.errors import ReadError
from ..plans import SavedPolicy
from ..runtime import ANSWER_TIME
from ..units import DOCKER, INACTIVE, UnitName
from .container import ALWAYS, NO_RESTART, UNLESS_STOPPED, Container
from .control import Control


class Policies(Control):
    """The containers' restart policies. See Runtime for what each method does."""

    def disable_restarts(self, saved: SavedPolicy) -> None:
        container = self._saved_container(saved, wake=False)
        if container and container.policy != NO_RESTART:
            self._set(saved.unit, container, NO_RESTART)

    def put_back_policy(self, saved: SavedPolicy, may_wake: bool) -> None:
        """Put the saved restart policy back.

        A container that was recreated has another id, and one whose policy somebody has set since keeps that.
        """
        container = self._saved_container(saved, may_wake)
        if container is None or container.policy != NO_RESTART:
            return
        if container.name != saved.unit.name:
            self._warnings.append(
                f"{saved.unit.title} was renamed to {container.name}. That keeps the restart policy no, "
                f"where it had {saved.policy}, so that no boot starts it."
            )
        else:
            self._set(saved.unit, container, saved.policy)

    def stays_down_with(self, saved: SavedPolicy) -> bool:
        """Tell whether a boot would leave it down with this policy.

        Docker leaves down what has never run, and under `unless-stopped` what a stop has ended.
        """
        with contextlib.suppress(ReadError):
            container = self._saved_container(saved, wake=False)
            if container is None:
                return True
            stopped_by_us = saved.policy == UNLESS_STOPPED and container.state != INACTIVE
            return saved.unit.runtime == DOCKER and (stopped_by_us or not container.has_run)
        return False

    def starts_at_boot(self, unit: UnitName) -> bool | None:
        container = self.look(unit, wake=False)[0]
        if container is None or container.auto_remove:
            return None
        if container.policy != NO_RESTART:
            return True
        return None if self.definition(unit).start or not self.can_set_policy(unit) else False

    def check_can_boot(self, unit: UnitName) -> None:
        if self.look(unit) == (None, True) and not self.definition(unit).start:
            raise ReadError(f"{unit} is gone")

    def set_boot(self, unit: UnitName, starts: bool) -> None:
        """Set whether a boot starts it. Podman's service for the boot starts only those that restart `always`."""
        container = self.look(unit, wake=starts)[0]
        if container and self.starts_at_boot(unit) is (not starts):
            at_boot = UNLESS_STOPPED if unit.runtime == DOCKER else ALWAYS
            self._set(unit, container, at_boot if starts else NO_RESTART)

    def can_set_policy(self, unit: UnitName) -> bool:
        """Tell whether the engine can change a restart policy. Podman can from 5.1 on."""
        with self.engine(unit) as engine:
            return engine.name == DOCKER or "--restart" in engine.run("update", "--help").stdout

    def _saved_container(self, saved: SavedPolicy, wake: bool) -> Container | None:
        with self.engine(saved.unit, wake) as engine:
            engine.check_up()
            return next(iter(engine.inspect([saved.id])), None)

    def _set(self, unit: UnitName, container: Container, policy: str) -> None:
        with self.engine(unit) as engine:
            engine.call("update", f"--restart={policy}", "--", container.id, timeout=max(self._timeout, ANSWER_TIME))
