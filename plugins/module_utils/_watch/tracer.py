"""Finding the work behind a fall that no figure explains, as from managed memory or a driver that does not answer."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from .brake import SLOWEST_TO_TEST, Brake
from .census import SHARED_FILE
from .choice import PROTECTED, SERVING
from .options import KILL
from .scene import Scene
from .trends import UNEXPLAINED, Sample, Trend, Trends, blame
from .work import Work

_AFTER_A_DOUBT = 8  # A test that blames nobody is repeated once this part of what is left has gone.


class Tracer:
    def __init__(self, scene: Scene, brake: Brake) -> None:
        self._scene, self._brake = scene, brake
        self._blamed: str | None = None  # By the last test.
        self._holds_down_to = float("inf")
        self.holders: Collection[int] = ()  # The processes that have the means for this kind of fall.

    def find_holders(self, before: Sample, now: Sample, unexplained: int) -> None:
        """Tell from the host's own figures where the memory has gone: to a tmpfs, to the driver, or to the kernel."""
        works = self._scene.works.values()
        if 2 * (now.shared - before.shared) > unexplained:
            self.holders = self._scene.holders(
                SHARED_FILE, [pid for it in works if it.use.has_run for pid in it.members]
            )
        elif 2 * (before.room - now.room - (now.accounted - before.accounted)) > unexplained:
            self.holders = [pid for work in works for pid in work.on_gpu]
        else:
            self.holders = ()

    def trace(
        self,
        trends: Trends,
        roles: Mapping[str, str],
        left: int,
        is_last_resort: bool,
        rate: float,
        ends_somebody: Callable[[Trends], bool],
    ) -> tuple[dict[str, Trend], bool]:
        """Lay the fall on somebody. Returns the trends, and whether it is one of several who cannot be told apart.

        A test freezes, so its result stands for a while. But nobody is ended on an old one.
        """
        candidates = self._candidates(roles, trends)
        holders = [work for work in candidates if not work.members.keys().isdisjoint(self.holders)]

        # Beside a culprit that its figures show, one such reading may only mean that they were read a moment apart.
        is_sure = trends[UNEXPLAINED].streak > 1 or sum(each.streak > 0 for each in trends.values()) == 1

        def laid_on(key: str | None) -> dict[str, Trend]:
            if key is None and is_sure and holders and (len(holders) == 1 or is_last_resort):
                return blame(trends, holders[0].key, is_guess=len(holders) > 1)
            return blame(trends, key) if key else dict(trends)

        is_standing = left > self._holds_down_to and self._blamed in (
            None,
            UNEXPLAINED,
            *(work.key for work in candidates),
        )
        if not is_standing or ends_somebody(laid_on(self._blamed)):
            self._blamed = self._test(candidates, roles, rate)
            self._holds_down_to = left // 2 if self._blamed else left - left // _AFTER_A_DOUBT
        result = laid_on(self._blamed)
        return result, bool(holders) and result == trends

    def _candidates(self, roles: Mapping[str, str], trends: Trends) -> list[Work]:
        """List the work that has run, the likeliest first.

        That is what does not serve, has the means, ran with them, ran throughout the fall, and is new.
        """

        def rank(work: Work) -> tuple[bool, bool, bool, int, int]:
            holders, serves = work.members.keys() & self.holders, roles.get(work.key) == SERVING
            share = trends[work.key].unexplained + trends[work.key].taken
            return serves, not holders, not holders & work.awake, -share, -max(work.members)

        running = (work for work in self._scene.works.values() if work.use.has_run)
        return sorted((work for work in running if roles.get(work.key, work.role) != PROTECTED), key=rank)

    def _test(self, candidates: Collection[Work], roles: Mapping[str, str], rate: float) -> str | None:
        """Freeze them, and see with whom the fall resumes. It is UNEXPLAINED if it goes on without any of them."""
        in_reach = [work for work in candidates if work.job or self._scene.mode == KILL]
        if rate < SLOWEST_TO_TEST or not in_reach:
            return None
        serving = [work for work in in_reach if roles.get(work.key) == SERVING]
        others = [work for work in in_reach if roles.get(work.key) != SERVING]
        if self._brake.stop(_paths(others), _paths(serving), rate) and not self._brake.is_still(rate):
            return UNEXPLAINED if len(in_reach) == len(candidates) else None
        in_turn = [work for work in (*serving, *others) if self._brake.holds(work.paths)]
        place = self._brake.find_cause([work.paths for work in in_turn], rate)
        return None if place is None else in_turn[place].key


def _paths(works: Collection[Work]) -> list[str]:
    return [path for work in works for path in work.paths]
