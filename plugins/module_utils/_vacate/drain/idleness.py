"""Whether a server has requests in flight."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from ..._core.errors import ReadError
from ..._core.quantities import counted
from ..._os.system import System
from ..gauges import Figures, has_tokens_in_use, hides_prefills, in_flight, progress
from ..probe import fetch, name_of, on_the_same_server, why_not_ready
from ..probe_options import Probe

_TO_ANSWER = 10.0
# A request that has just passed the load balancer is not counted yet, and SGLang shows one only after its first batch.
_IDLE_LOOKS, _IDLE_LOOKS_AT_SGLANG = 2, 10


class Idleness:
    """Looks at one server, again and again. Where `gauges` are named, those alone count."""

    def __init__(self, system: System, idle: Probe, gauges: Sequence[str]) -> None:
        self._system, self._idle, self._gauges = system, idle, gauges
        self._looks, self._needed = 0, _IDLE_LOOKS
        self._progress: Figures | None = None

    @property
    def is_certain(self) -> bool:
        """Whether it has been idle at enough looks in a row."""
        return self._looks >= self._needed

    def why_busy(self) -> str | None:
        """Look once, or raise ReadError."""
        looks, self._looks = self._looks, 0
        if self._idle.argv:
            why = why_not_ready(self._system, self._idle, _TO_ANSWER)
        else:
            why = self._why_busy_by(fetch(self._system, self._idle, _TO_ANSWER))
        self._looks = 0 if why else looks + 1
        return why

    def _why_busy_by(self, page: str) -> str | None:
        try:
            if count := in_flight(page, self._gauges):
                return f"{counted(max(1, round(count)), 'request')} in flight"
            if self._gauges or not hides_prefills(page):
                return None
            before, self._progress, self._needed = self._progress, progress(page), _IDLE_LOOKS_AT_SGLANG
            return "a prompt is being read" if has_tokens_in_use(page) or before not in (None, self._progress) else None
        except ReadError as error:
            if self._is_an_unused_tgi():
                return None
            raise ReadError(f"{name_of(self._idle)} {error}", permanent=True) from None

    def _is_an_unused_tgi(self) -> bool:
        """TGI has no gauges until its first request."""
        with contextlib.suppress(ReadError):
            if not self._gauges and self._idle.url.endswith("/metrics"):
                info = fetch(self._system, on_the_same_server(self._idle, "/info"), _TO_ANSWER)
                return "text-generation-router" in info
        return False
