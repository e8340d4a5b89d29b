"""Restart policies: set to `no` while a record is open, and otherwise what starts a container at boot.

A change of policy can take the GPU from a running container that has `--memory`, so the policy goes back just before
the start.

What becomes of the policy depends on what happens next:

- The container is about to start, or the record is abandoned: it is put back. If Docker is down when you abandon the
  record, a warning gives the policy to set.
- Your tasks have set a policy, or recreated the container with one: the new one stays.
- Your tasks have recreated the container with none, as a clone of its `docker inspect` has: it gets the saved policy,
  with a warning, unless it is from changed Compose files.
- Its start keeps failing: it is `no` again until the next try.
- Your tasks have renamed the container: it stays `no`, with a warning, since the container's replacement now serves.
- A cutover replaces this container: it stays `no`.
- A cutover commits to this container: it is put back. If it was `no`, it becomes `unless-stopped`, or `always` under
  Podman, so that a boot starts the container.
- A cutover tried this container, and rolls back: it is put back, unless a boot would then start the container beside
  the old model. In that case it stays `no`, with a warning.
"""

from __future__ import annotations

import contextlib

from ..._core.errors import ReadError
from ..plans import SavedPolicy
from ..runtime import ANSWER_TIME
from ..units import DOCKER, INACTIVE, UnitName
from .container import ALWAYS, NO_RESTART, SET_ASIDE, UNLESS_STOPPED, Container
from .control import Control


class Policies(Control):
    """The containers' restart policies. See Runtime for what each method does."""

    def disable_restarts(self, saved: SavedPolicy) -> None:
        container = self._saved_container(saved, wake=False)
        if container is None and (other := self.look(saved.unit)[0]) and other.policy == saved.policy:
            container = other  # It was made in the place of that one.
        if container and container.policy != NO_RESTART:
            self._set(saved.unit, container, NO_RESTART)

    def enable_restarts(self, saved: SavedPolicy) -> None:
        container = None if saved.unit.is_pattern else self.look(saved.unit)[0]
        if container and container.state == INACTIVE:
            self._put_back(saved, container)

    def must_stop_for(self, saved: SavedPolicy) -> bool:
        container = self.look(saved.unit)[0]
        return bool(container and _is_owed(saved, container) and _may_lose_gpu(container))

    def put_back_policy(self, saved: SavedPolicy, may_wake: bool) -> None:
        """Give the saved policy to the container that has the name now, unless somebody has given that another."""
        own = self._saved_container(saved, may_wake)
        if own and own.policy == NO_RESTART and not (saved.unit.names(own.name) or own.name.startswith(SET_ASIDE)):
            self.warnings.append(
                f"{saved.unit.title} was renamed to {own.name}. That keeps the restart policy no, "
                f"where it had {saved.policy}, so that no boot starts it."
            )
        if own and own.name == saved.unit.name:
            self._put_back(saved, own)
            return
        # Of a pattern's containers, the earlier launches must not start at boot beside the one that runs.
        matches = self.matches(saved.unit)
        running = [each for each in matches if each.state != INACTIVE]
        for container in running or [each for each in matches if each.id == saved.id or not saved.unit.is_pattern]:
            self._put_back(saved, container)

    def retire_stopped_matches(self, unit: UnitName) -> None:
        """Keep a pattern's earlier launches from starting at boot, beside the one that is about to be made."""
        for container in (each for each in self.matches(unit) if each.state == INACTIVE and each.policy != NO_RESTART):
            self._set(unit, container, NO_RESTART)

    def _put_back(self, saved: SavedPolicy, container: Container) -> None:
        if not _is_owed(saved, container):
            return
        if _may_lose_gpu(container):
            self.warnings.append(
                f"{saved.unit.title} keeps the restart policy no, since a change could take its GPU. "
                f"Set it to {saved.policy} when the container is next stopped."
            )
            return
        self._set(saved.unit, container, saved.policy)
        if container.id != saved.id:
            self.warnings.append(
                f"{saved.unit.title} was made anew with no restart policy, and was given {saved.policy}."
            )

    def prepare_boot(self, unit: UnitName) -> None:
        container = self.look(unit)[0]
        if container and container.has_memory_limit and container.state == INACTIVE:
            self.set_boot(unit, True)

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
            if starts:
                self._put_back(SavedPolicy(unit, container.id, at_boot), container)
            else:
                self._set(unit, container, NO_RESTART)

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
            limits = () if engine.name == DOCKER else container.limits  # Podman before 5.4 forgets what it is not told.
            seconds = max(self._timeout, ANSWER_TIME)
            engine.call("update", f"--restart={policy}", *limits, "--", container.id, timeout=seconds)


def _is_owed(saved: SavedPolicy, container: Container) -> bool:
    """Tell whether it lacks the policy. A clone has copied `no`, but where Compose's files have changed they decide."""
    is_alike = container.id == saved.id or (container.made_as == saved.made_as and not container.auto_remove)
    return is_alike and container.policy == NO_RESTART


def _may_lose_gpu(container: Container) -> bool:
    """Tell whether an update could take its GPU: runc sends a memory limit to systemd, which renews the devices."""
    return container.state != INACTIVE and container.has_memory_limit and not container.is_podmans
