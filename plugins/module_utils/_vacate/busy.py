"""Telling a busy server from a hung one. A probe that gets no answer in time proves neither.

While it waits for a probe, the member reads the server's metrics, at `/metrics`, `/v1/metrics` or `/prometheus/metrics`
of the probe's URL, or at the drain's `idle.url`.

- Its token counters move. It is busy, which counts as ready. A drain waits for it.
- A counter that moves with each step stands still: vLLM, NIM, llama.cpp with `--metrics`, and SGLang with
  `realtime_tokens_total`. It is hung after two minutes.
- It does not even serve its metrics, and its processes use no processor time. It is hung after two minutes.
- It has no counters, or only such as stand still during a prefill. It is hung after the probe's whole `timeout`. The
  other pairs of the round wait meanwhile.

A shorter `timeout` shortens each of these.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from .._core.errors import ReadError
from .._core.quantities import span
from .._gate.host import read_host
from .._options.settings import Settings
from .._os.cgroups import read_cgroup
from .._os.lineage import cpu_seconds
from .._os.system import System
from .gauges import Figures, progress, shows_each_step
from .probe import TO_ANSWER, MayBeBusy, NoAnswer, attempt, fetch, name_of, on_the_same_server
from .probe_options import Probe

HUNG_AFTER = 120.0
_PAGES = ("/metrics", "/v1/metrics", "/prometheus/metrics")
_BETWEEN_LOOKS, _TO_SHOW_A_PAGE = 2.0, 5.0
_AT_REST = 0.02  # Of one core. A server that computes on a GPU uses far more.


class Condition(NamedTuple):
    why_unready: str | None = None
    is_busy: bool = False  # It has not answered, but its tokens move.
    is_hung: bool = False  # Its counters stand still above 0, so it is past loading.


class Server:
    """A host's model server, as its probes and its metrics show it. `page` has the metrics, if the inventory says."""

    def __init__(self, system: System, settings: Settings, page: Probe | None = None) -> None:
        self._system, self._settings, self._page = system, settings, page

    def condition(self, probe: Probe, patience: float | None = None) -> Condition:
        """Ask once, and watch the metrics until the answer comes. Without `patience` the probe has its whole time."""
        own = [on_the_same_server(probe, path) for path in _PAGES] if probe.url else []
        pages = [*filter(None, [self._page]), *own]
        seconds = min(probe.timeout, patience or probe.timeout)
        signs = _Signs(self._system, self._settings, pages, min(_BETWEEN_LOOKS, seconds / 4))
        try:
            attempt(self._system, probe, seconds, signs.watch if pages else None)
        except _Settled as error:
            return Condition(is_busy=True) if signs.have_moved else signs.hung(f"{name_of(probe)} {error}")
        except MayBeBusy as error:
            return Condition(is_busy=True) if signs.move_now() else Condition(str(error))
        except ReadError as error:
            return Condition(str(error))
        return Condition()


class _Settled(ReadError):
    """There is no need to wait for the probe's answer."""


class _Signs:
    """The signs that a server is at work."""

    def __init__(self, system: System, settings: Settings, pages: Sequence[Probe], interval: float) -> None:
        self._system, self._settings, self._pages, self._interval = system, settings, list(pages), interval
        self._began = system.uptime()
        self._next_look = self._began + interval  # A server that answers at once is not asked for more.
        self._figures: Figures | None = None
        self._silent_at: tuple[float, float] | None = None  # Since when no page has come, and the processor time then.
        self.have_moved = False

    def watch(self) -> None:
        """Raise _Settled once the server is seen to be busy, or is known to be hung."""
        if self._system.uptime() < self._next_look:
            return
        self._look()
        waited = self._system.uptime() - self._began
        # The probe's own tokens move the counters too, so its answer gets some time to come and be judged.
        if waited >= TO_ANSWER if self.have_moved else waited >= HUNG_AFTER and self._would_have_shown():
            raise _Settled(f"gave no answer, and made no progress, for {span(HUNG_AFTER)}")

    def hung(self, why: str) -> Condition:
        return Condition(why, is_hung=any((self._figures or {}).values()))

    def move_now(self) -> bool:
        """Look again, and twice at a server that has turned the probe away at once."""
        has_looked = self._figures is not None
        if not self._silent_at:
            self._look()
        if self._figures and not has_looked:
            self._system.sleep(self._interval)
            self._look()
        return self.have_moved

    def _would_have_shown(self) -> bool:
        """Tell whether work would have left a sign. A server with no thread free for its metrics still computes."""
        if self._silent_at is None:
            return shows_each_step(self._figures or {})
        since, used = self._silent_at
        seconds = self._system.uptime() - since
        return bool(self._pids) and seconds > HUNG_AFTER / 2 and 0 <= self._cpu_seconds() - used < _AT_REST * seconds

    def _look(self) -> None:
        try:
            if figures := self._read():
                self.have_moved |= self._figures not in (None, figures)
                self._figures = figures
            self._silent_at = None
        except NoAnswer:
            self._silent_at = self._silent_at or (self._system.uptime(), self._cpu_seconds())
        self._next_look = self._system.uptime() + self._interval

    def _read(self) -> Figures:
        """Read the first page that has counters, and forget those that have none."""
        while self._pages:
            try:
                if figures := progress(fetch(self._system, self._pages[0], _TO_SHOW_A_PAGE)):
                    return figures
            except NoAnswer:
                raise
            except ReadError:
                if self._figures:
                    return {}
            del self._pages[0]
        return {}

    def _cpu_seconds(self) -> float:
        return sum(cpu_seconds(self._system, pid) for pid in self._pids)

    @cached_property
    def _pids(self) -> set[int]:
        reading = read_host(self._system, self._settings._replace(max_load=0))
        pids = {each.pid for each in reading.gpu_processes or ()}
        with contextlib.suppress(ReadError):
            pids.update(pid for unit in reading.units for it in unit.cgroups for pid in read_cgroup(self._system, it))
        return pids
