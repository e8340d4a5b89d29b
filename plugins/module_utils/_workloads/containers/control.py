"""Starting and stopping containers. Nothing here creates or removes one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from ..._core.errors import ReadError
from ..._core.quantities import span
from ..._os.lineage import start_time, started_at
from ..commands.runtime import UNFINISHED_STOP
from ..commands.scripts import Scripts
from ..plans import Stopped
from ..runtime import ANSWER_TIME, LOG_LINES, SETTLE_TIMEOUT, START_TIMEOUT, Status, last_lines
from ..systemd.control import Control as UnitControl
from ..tools import Tools
from ..units import ACTIVE, DOCKER, INACTIVE, WHOLE_PROJECT, Definition, UnitName, definition_of
from .container import NO_RESTART, PAUSED, RESTARTING, USUAL_GRACE, Container
from .engine import DAEMON, Engine, NoAnswer, NotInstalled
from .launchers import foreground_script, only_execs
from .reader import find

_TO_KILL = 10.0
_STILL_HUNG = 3.0  # A step makes many calls in a row, and one timeout must do for them all.
_POLL = 0.05
_RETRIES = 3  # So often a container's restart policy may start it again before its start has failed.
_TO_CLEAN_UP = 5.0


class Control:
    """Reads, stops and starts containers. See Runtime for what each method does."""

    def __init__(self, tools: Tools) -> None:
        self.machine, self._timeout, self._definitions, self.warnings, self._keeps_copies = tools
        self._hung: dict[str | None, tuple[float, NoAnswer]] = {}

    @contextlib.contextmanager
    def engine(self, unit: UnitName, wake: bool = False) -> Iterator[Engine]:
        until, error = self._hung.get(unit.user, (0, None))
        if error and self.machine.uptime() < until:
            raise error
        engine = Engine(self.machine, unit.runtime, unit.user, self._timeout)
        try:
            if wake:
                self._wake(engine)
            yield engine
        except NoAnswer as error:
            self._hung[unit.user] = self.machine.uptime() + _STILL_HUNG, error
            raise

    def wake(self, units: Sequence[UnitName]) -> None:
        for own in by_engine(units):
            with contextlib.suppress(ReadError), self.engine(own[0], wake=True):  # The start meets it again.
                pass

    def _wake(self, engine: Engine) -> None:
        try:
            engine.check_up()
            if engine.name == DOCKER:
                engine.run("version")
        except ReadError as error:
            if engine.name != DOCKER or isinstance(error, NoAnswer):
                raise
            daemon, control = UnitName(DAEMON, engine.account and engine.account.name), UnitControl(self.machine)
            control.start(daemon)
            control.start_and_wait(daemon, SETTLE_TIMEOUT)

    def look(self, unit: UnitName, wake: bool = False) -> tuple[Container | None, bool]:
        """The container, and whether its engine is up. For a project, any one of its containers."""
        return self.look_at_all([unit], wake)[unit]

    def look_at_all(
        self, units: Sequence[UnitName], wake: bool = False
    ) -> dict[UnitName, tuple[Container | None, bool]]:
        """Look at each of these as `look` does. They must all be of one engine."""
        try:
            with self.engine(units[0], wake) as engine:
                found, is_up = find(engine, units)
        except NotInstalled:
            return dict.fromkeys(units, (None, True))
        return {unit: (next(iter(found[unit]), None), is_up) for unit in units}

    def matches(self, unit: UnitName) -> list[Container]:
        """List the containers that it stands for, the running and the newest first."""
        with contextlib.suppress(NotInstalled), self.engine(unit) as engine:
            return find(engine, [unit])[0][unit]
        return []

    def status(self, units: Sequence[UnitName], strict: bool) -> dict[UnitName, Status]:
        found = {}
        for own in by_engine(units):
            try:
                found.update(self.look_at_all(own))
            except ReadError:
                if strict:
                    raise
        return {unit: self._status(unit, *answer) for unit, answer in found.items()}

    def _status(self, unit: UnitName, container: Container | None, is_up: bool) -> Status:
        scripted = self.definition(unit).start
        if container is None:
            why = "does not exist" if is_up else f"cannot be looked up while {unit.runtime.title()} is down"
            status = Status(unit, INACTIVE, True, defect=None if scripted else why, trouble=why)
        else:
            troubles = {RESTARTING: "died and is being restarted", INACTIVE: f"has exited with {container.exit_code}"}
            status = Status(
                own_name=unit,
                state=container.state,
                is_down=container.state == INACTIVE,
                active_since=started_at(self.machine, container.pid) if container.state == ACTIVE else None,
                trouble=troubles.get(container.state),
                health=None if container.health == "healthy" or container.has_ended_itself else container.health,
                asks_for_gpu=container.asks_for_gpu,
                own_exit=container.exit_code if container.project and container.has_ended_itself else None,
                is_retried=container.policy != NO_RESTART
                and container.state != INACTIVE
                and container.restarts <= _RETRIES,
            )
        return self.scripts(unit).with_progress(status) if scripted else status

    def stop(self, units: Sequence[UnitName], timeout: float | None) -> None:
        for unit in (unit for unit in units if unit.project != WHOLE_PROJECT):
            scripts = self.scripts(unit)
            with scripts.stopping():
                try:
                    self._stop(unit, timeout)
                except NoAnswer:
                    raise  # The engine may yet do it.
                except ReadError:
                    scripts.stop_is_over()
                    if self._is_up(unit):
                        raise

    def _stop(self, unit: UnitName, timeout: float | None) -> None:
        if self.definition(unit).stop and self._is_up(unit):
            self.scripts(unit).run_stop(timeout)
        for container in (each for each in self.matches(unit) if each.state != INACTIVE or each.auto_remove):
            script = foreground_script(self.machine, container) if container.may_be_attached else None
            self._stop_container(unit, container, timeout)
            # Its clean-up must be over, or that could remove the container once it has started again.
            end = self.machine.uptime() + _TO_CLEAN_UP
            while script and start_time(self.machine, script.pid) and self.machine.uptime() < end:
                self.machine.sleep(_POLL)

    def _stop_container(self, unit: UnitName, container: Container, timeout: float | None) -> None:
        grace = self.definition(unit).stop_timeout
        allowed = timeout or max(SETTLE_TIMEOUT, container.stop_time + _TO_KILL)
        limit = max(allowed, USUAL_GRACE + _TO_KILL) if grace is None else grace + _TO_KILL
        end = self.machine.uptime() + limit
        with self.engine(unit) as engine:
            engine.check_up()
            if container.state == PAUSED:
                engine.call("unpause", "--", container.id)
            if container.status != "removing":
                flags = [] if grace is None else ["-t", str(round(grace))]
                if grace != 0:
                    self._before_stop(unit, container, flags, limit)
                done = engine.run("stop", *flags, "--", container.id, timeout=limit)
                if done.code and engine.inspect([container.id]):
                    raise engine.failure("stop", done)
            # Until the engine has removed it, its name is not free for the start command.
            while container.auto_remove and container.has_run and engine.inspect([container.id]):
                if self.machine.uptime() >= end:
                    raise ReadError(f"{unit} was not removed within {span(limit)} of its stop")
                self.machine.sleep(_POLL)

    def _before_stop(self, unit: UnitName, container: Container, grace: Sequence[str], timeout: float) -> None:
        """Do nothing. Compose's containers may have a hook."""

    def _is_up(self, unit: UnitName) -> bool:
        container = self.look(unit)[0]
        return container is not None and container.state != INACTIVE

    def in_the_way(self, units: Sequence[Stopped]) -> dict[UnitName, str]:
        found = {each.unit: UNFINISHED_STOP for each in units if self.scripts(each.unit).is_being_stopped}
        for unit, status in self.status([each.unit for each in units if each.scripted], strict=False).items():
            if status.active_since and self.scripts(unit).has_failed_since(status.active_since):
                found[unit] = "was left half started"
        return found

    def start(self, unit: UnitName, timeout: float | None) -> str | None:
        try:
            container = self.look(unit, wake=True)[0]
            status, scripts = self._status(unit, container, True), self.scripts(unit)
            if scripts.is_being_stopped and not status.is_down:
                return "is still being stopped"
            scripts.stop_is_over()
            if container and container.state == PAUSED:
                with self.engine(unit) as engine:
                    engine.call("unpause", "--", container.id)
            elif self.definition(unit).start:
                if container and status.is_down and only_execs(scripts.start_text()):
                    self._start(unit, container, timeout or START_TIMEOUT)
                scripts.start(status, timeout)
            elif container is None:
                return status.trouble
            elif container.state == INACTIVE:
                self._start(unit, container, timeout or START_TIMEOUT)
        except (OSError, ReadError) as error:
            return f"could not be started ({error})"
        return None

    def _start(self, unit: UnitName, container: Container, timeout: float) -> None:
        with self.engine(unit) as engine:
            self.run_detached(unit, engine, "start", "--", container.id, timeout=timeout)

    def run_detached(self, unit: UnitName, engine: Engine, *words: str, timeout: float = ANSWER_TIME) -> None:
        """Run a command that leaves a container running. Podman has no daemon, so its own get a scope."""
        if engine.name == DOCKER:
            engine.call(*words, timeout=min(timeout, 2 * ANSWER_TIME))
        else:
            as_owner = Scripts(self.machine, unit, Definition(user=unit.user))
            as_owner.run_detached(engine.argv(*words), timeout)

    def log_of(self, unit: UnitName) -> list[str]:
        lines = self.scripts(unit).log()
        try:
            with self.engine(unit) as engine:
                engine.check_up()
                done = engine.run("logs", f"--tail={LOG_LINES}", "--", unit.name)
        except ReadError as error:
            return [*lines, f"({error})"]
        return [*lines, *last_lines("" if done.code else done.stdout + done.stderr)]

    def definition(self, unit: UnitName) -> Definition:
        return definition_of(unit, self._definitions)

    def wants_copy(self, unit: UnitName) -> bool:
        own = self.definition(unit).keep_copy
        return self._keeps_copies if own is None else own

    def scripts(self, unit: UnitName) -> Scripts:
        return Scripts(self.machine, unit, self.definition(unit))


def by_engine(units: Iterable[UnitName]) -> list[list[UnitName]]:
    groups: dict[str | None, list[UnitName]] = {}
    for unit in units:
        groups.setdefault(unit.user, []).append(unit)
    return list(groups.values())
