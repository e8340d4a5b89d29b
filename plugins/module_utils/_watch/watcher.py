"""The watcher's loop. It reads one figure, the more often the less room there is, and looks closer when that moves.

gauge -> brake -> scene -> work -> trends -> suspects -> choice -> ending

The loop reads only MemAvailable, and takes a look when that has moved by a sixteenth or crosses the line, which is
where the next choice may fall due. `scene.py` reads the cgroups, the driver and the stored state in forks, while the
loop goes on reading and can apply the brake. `work.py` sorts processes into work, `roles.py` says which of it is a
workload's, `trends.py` who has grown, and `choice.py` who is ended. `tracer.py` finds the cause of a fall that no
figure explains. A cgroup that has used no processor time since the last look is neither read nor frozen.

It reads MemAvailable at least four times a second, and every 2 ms as a fall nears a level or has just been thawed.
Memory that has gone to swap for a culprit's sake counts as gone, so a runaway is caught while MemAvailable hovers.

- A fast fall is frozen first. It freezes all work that has just run, and serving work only if the fall goes on. It then
  kills the culprit and thaws the rest, within two seconds. If it dies meanwhile, systemd starts the next watcher, which
  thaws them.
- The driver gets 0.6 seconds. Without its figures, and for managed memory, which they leave out, the watcher thaws one
  piece of work at a time, and sees with which the fall resumes. A fall under 60 MiB/s is too slow for that, and points
  to the work that has the GPU open. Of several it takes the likeliest, at `last_resort`, and says so.
- The driver's pool is emptied before each ending, and if that frees memory, nobody is ended. After unlisted GPU
  processes have made way for a model, `last_resort` is halved until their memory is back, for a minute at most. A model
  that reaches that level is parked: it stays frozen for the rest of that time, and nobody else is ended for it.
"""

from __future__ import annotations

import contextlib
import os
import signal
from typing import NamedTuple

from .._core.errors import Refused
from .._core.quantities import MIB
from .._core.version import VERSION
from .._os.machine import Machine
from .._state.watcher_files import HEARTBEAT, HEARTBEAT_FILE, JOBS_ONLY, Heartbeat
from .brake import Brake
from .duty import Duty
from .gauge import FASTEST, Gauge
from .inquiry import Inquiry
from .last_sight import LastSight
from .notes import write_note
from .scene import Scene
from .service import NO_MORE_WORK, nobody_sets_it_up, remove_watcher
from .trends import EMPTY

SIGNALS = (signal.SIGHUP, signal.SIGTERM)  # The first says that there is new work, or new settings.
_WHILE_FALLING, _SHORTEST_REST, _LONGEST_REST = 0.002, 0.02, 0.25
_USUAL_REST = 0.05  # However near the line is, as long as the fastest fall would leave half of what is available.
_BETWEEN_BEATS, _BETWEEN_REFRESHES, _WHILE_EMPTY = 1.0, 10.0, 0.5
_SMALLEST_STEP, _STEPS_TO_ZERO, _STEPS_TO_THE_LINE = 16 * MIB, 16, 3
_A_LOOK = 0.2  # A fall that would take a whole step in this time is frozen before the look.
_TO_FREEZE = 0.1  # And so is one that would empty the host in this time, wherever the line is.
_AFTER_A_THAW = 0.1  # A fall that was frozen has no rate yet, and is expected back for this long.


class _Stop(NamedTuple):
    """A fall that has been frozen."""

    rate: float
    room: int


class Watcher:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._gauge = machine, Gauge(machine)
        self._scene, self._brake = Scene(machine, self._meanwhile), Brake(machine, self._gauge, self._keep_time)
        self._inquiry = Inquiry(machine, self._scene, self._gauge, self._brake)
        self._duty, self._last_sight = Duty(machine.uptime()), LastSight(machine)
        self._line = self._step = 0
        self._next_beat = self._next_refresh = self._thawed_at = 0.0
        self._stop: _Stop | None = None

    def run(self) -> int:
        """Watch until told to stop or no longer needed, and return the exit code."""
        self._draw_the_line()
        self._look()  # What the last watcher left frozen stays so until this one knows the host.
        self._keep_time()
        self._machine.notify("READY=1")
        self._last_sight.begin(self._gauge.available)
        self._scene.identify((), anew=True)
        while True:
            self._meanwhile()
            if self._is_time_to_look():
                self._look()
            self._note_sight()
            number = self._machine.await_signal(SIGNALS, self._pause())
            if number == signal.SIGTERM:
                write_note(self._machine, HEARTBEAT_FILE, None)
                self._last_sight.end()
                return 0
            if number or (self._gauge.at >= self._next_refresh and not self._is_near()):
                self._refresh()
                if self._has_left():
                    return NO_MORE_WORK

    def _note_sight(self) -> None:
        gauge, inquiry = self._gauge, self._inquiry
        if not self._is_near() or gauge.available < self._line:  # Just before the line there is no time for a fork.
            self._last_sight.note(gauge.at, gauge.available, inquiry.is_running_out(), inquiry.name_of_culprit)

    def _pause(self) -> float:
        if self._is_near():
            return _WHILE_FALLING
        available = self._gauge.available
        at_least = max(_SHORTEST_REST, min(_USUAL_REST, available / 2 / FASTEST))
        return max(at_least, min(_LONGEST_REST, (available - self._line) / FASTEST))

    def _is_near(self) -> bool:
        """Whether the present fall is about to cross the line, or one that was frozen may."""
        gauge = self._gauge
        if gauge.at < self._thawed_at + _AFTER_A_THAW:
            return True
        return gauge.rate * 2 * _USUAL_REST > max(self._step / 4, gauge.available - self._line)

    def _is_time_to_look(self) -> bool:
        gauge, last = self._gauge, self._inquiry.sample
        if self._stop or (gauge.available < EMPTY and gauge.at - last.at > _WHILE_EMPTY):
            return True
        fall = last.room - gauge.room
        if gauge.available < self._line:
            return abs(fall) >= max(_SMALLEST_STEP, self._step / 4)
        # A look that would still be under way at the line only costs time there.
        is_in_time = gauge.available - gauge.rate * _A_LOOK > self._line or fall < 0
        far = 0 if gauge.swapped > last.swapped + self._step else (last.available - self._line) / _STEPS_TO_THE_LINE
        return is_in_time and abs(fall) >= max(self._step, far)

    def _meanwhile(self) -> None:
        """Read the gauge, and freeze a fall that cannot wait. Another may begin while the first is frozen."""
        gauge = self._gauge
        gauge.read()
        self._keep_time()
        self._heed_the_grace()
        if (self._stop.room if self._stop else self._inquiry.sample.room) - gauge.room < self._step / 4:
            return
        is_fast = gauge.rate * _A_LOOK > self._step or gauge.available < self._line - self._step
        if (gauge.available < self._line and is_fast) or gauge.available < gauge.rate * _TO_FREEZE:
            rate = self._rate()
            self._inquiry.stop_the_fall(rate)
            self._stop = _Stop(rate, gauge.room)

    def _heed_the_grace(self) -> None:
        self._inquiry.grace.heed_the_gauge()
        if self._brake.parks_something and not self._inquiry.grace.lasts:
            self._inquiry.unpark()
            self._thawed_at = self._gauge.at

    def _rate(self) -> float:
        gauge, last = self._gauge, self._inquiry.sample
        since_the_look = (last.room - gauge.room) / (gauge.at - last.at) if gauge.at > last.at else 0
        # Over a few milliseconds, a small figure is noise.
        return min(FASTEST, max(since_the_look, gauge.rate if gauge.rate * _A_LOOK > self._step else 0))

    def _keep_time(self) -> None:
        if self._brake.is_on:
            self._brake.keep_time()
        if self._gauge.at >= self._next_beat:
            self._next_beat, settings = self._gauge.at + _BETWEEN_BEATS, self._scene.stored.settings
            beat = Heartbeat(self._gauge.at, os.getpid(), VERSION, self._scene.mode, settings.always)
            write_note(self._machine, HEARTBEAT_FILE, HEARTBEAT.write(beat))
            self._machine.notify("WATCHDOG=1")

    def _look(self) -> None:
        stop, look = self._stop, self._scene.look()
        if self._stop != stop:
            look = self._scene.look()  # The first was read in mid-fall.
        if look:
            self._gauge.read()
            rate = self._stop.rate if self._stop else self._rate()
            self._scene.accept(look)
            self._inquiry.take_in()
            self._draw_the_line()
            self._inquiry.judge(rate)
        if self._brake.is_on:
            self._thawed_at = self._machine.uptime()
        self._brake.let_go()
        self._stop = None
        self._draw_the_line()

    def _draw_the_line(self) -> None:
        self._line = self._inquiry.line()
        self._step = max(_SMALLEST_STEP, self._inquiry.sample.available // _STEPS_TO_ZERO)

    def _refresh(self) -> None:
        self._scene.refresh()
        self._next_beat, self._next_refresh = 0, self._gauge.at + _BETWEEN_REFRESHES
        self._draw_the_line()

    def _has_left(self) -> bool:
        """Remove the unit and its files if there is no more work. A caller that brings some takes the same lock."""
        if not self._is_needed():
            with contextlib.suppress(Refused), nobody_sets_it_up(self._machine):
                self._scene.refresh()
                if not self._is_needed():
                    self._last_sight.end()
                    remove_watcher(self._machine)
                    return True
        return False

    def _is_needed(self) -> bool:
        settings, state, ledger, is_whole = self._scene.stored
        only_jobs, gauge = self._scene.mode == JOBS_ONLY, self._gauge
        goes_on = self._duty.goes_on(state, ledger, only_jobs, gauge.available, gauge.at, self._machine.clock())
        return goes_on or settings.always or not is_whole or self._brake.is_on or self._brake.parks_something
