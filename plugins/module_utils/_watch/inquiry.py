"""What follows a look at the host: who has grown, who is to blame, and who is ended."""

from __future__ import annotations

from collections.abc import Collection

from .._core.figures import NOTABLE
from .._core.quantities import GIB
from .._os.machine import SHRINKERS, Machine
from .._state.watcher_files import JOBS_ONLY
from .brake import Brake
from .census import list_cgroups
from .choice import JOB, NOBODY, PROTECTED, SERVING, STRANGER, Choice, Levels, Suspect, choose, next_line
from .ending import Case, Words, end, name_of, report, tell_of_parking, warn_of
from .gauge import Gauge
from .grace import Grace
from .options import KILL
from .roles import Roles
from .scene import Scene
from .serving import only_launches
from .suspects import suspects_of, with_only_jobs
from .tracer import Tracer
from .trends import UNEXPLAINED, Sample, Trend, Trends, advance
from .victims import Victims
from .work import VITAL, Work, has_run

_TO_EMPTY_THE_POOL, _TO_SHOW = 0.4, 0.03
_BETWEEN_REPORTS, _LATELY = 600.0, 30.0
_UNKNOWN = "something unknown"


class Inquiry:
    def __init__(self, machine: Machine, scene: Scene, gauge: Gauge, brake: Brake) -> None:
        self._machine, self._scene, self._gauge, self._brake = machine, scene, gauge, brake
        self._roles, self._tracer, self._victims = Roles(machine, scene), Tracer(scene, brake), Victims(machine)
        self.sample = self._before = Sample(gauge.at, gauge.available, {}, gauge.swapped)
        self._unfrozen_at = gauge.at, gauge.at  # The times of those two, on a clock that stands during a freeze.
        self._trends: dict[str, Trend] = {}
        self._is_one_of_several = False  # The unexplained fall is some work's, so no job makes way for it yet.
        self._reported_at: dict[str, float] = {}
        self.grace = Grace(machine, gauge)

    def line(self) -> int:
        """Give how much will be available when the next look is urgent. A job may have begun since the last."""
        floors = [job.floor for lease in self._scene.stored.ledger.leases for job in lease.jobs]
        suspects = [*self._suspects(self._trends), *(Suspect("", JOB, abort_below=floor) for floor in floors)]
        return next_line(suspects, self.sample.available, self._levels)

    def stop_the_fall(self, rate: float) -> None:
        """Freeze what has run since the last look. What serves comes last, unless it was a culprit then."""
        scene, spared, serving = self._scene, set(), set()
        for key, work in scene.works.items():
            role = self._roles.of(work)
            if role == PROTECTED and work.is_whole:
                spared.update(work.paths)
            elif role == SERVING and not self._trends[key].streak:
                serving.update(work.paths)
        in_reach = (
            it for it in list_cgroups(self._machine).values() if it.kind != VITAL and (it.job or scene.mode == KILL)
        )
        running = {it.freezes or it.path for it in in_reach if has_run(it.cpu_time, scene.cgroups.get(it.path))}
        self._brake.stop(running - spared - serving, serving if scene.mode == KILL else (), rate)

    def take_in(self) -> None:
        """Compare what the scene has just accepted with the last look."""
        scene, gauge, memory = self._scene, self._gauge, self._scene.memory
        uses = {key: work.use for key, work in scene.works.items()}
        accounted = (memory.accounted or 0) + gauge.swapped
        now = Sample(scene.at, memory.available, uses, gauge.swapped, memory.shared, accounted, scene.gpu.are_fresh)
        self._before, self.sample = self.sample if self._trends else now, now
        self._unfrozen_at = self._unfrozen_at[1], now.at - self._brake.time_on(now.at)
        self.grace.heed_the_look(self._before, now)
        self._victims.follow(scene.works, self._trends)
        self._trends = advance(self._trends, self._before, now)
        self._roles.give(self._trends)
        self._is_one_of_several = False

    def judge(self, rate: float) -> None:
        """End whoever has to be."""
        if not self._brake.is_on:
            culprits = self._culprits()  # They are asked about ahead of need, while there is time.
            self._roles.ask_about(
                culprits, self._trends, anew=any(self._trends[work.key].streak == 1 for work in culprits)
            )
        self._trace(rate)
        for work in self._culprits():
            trend = self._trends[work.key]
            at_rest = self._victims.set_aside(work.key, trend.growth, self._tracer.holders)
            self._trends[work.key] = trend._replace(taken=max(trend.growth, trend.taken - at_rest))
        choice = self._checked_choice(rate)
        if choice is None:
            return self._warn_if_helpless()
        if self._has_freed_the_pool() or (choice.culprit.role == SERVING and self._can_wait(choice.culprit)):
            return
        case = self._case(choice, rate)
        end(self._machine, case, self._victims.is_back(case.words.victim))
        self._scene.killed.update(case.work.members if case.work.is_whole or case.work.job else case.pids)
        self._trends[choice.victim.key] = Trend(room=self._gauge.room)
        if choice.culprit.role == SERVING and choice.victim.key != choice.culprit.key:
            self.grace.begin(choice.victim.key, choice.victim.size)

    def unpark(self) -> None:
        """Thaw what was parked. The time since the last look is no part of its rate."""
        self._brake.unpark()
        self._unfrozen_at = self._unfrozen_at[0], self._gauge.at - self._brake.time_on(self._gauge.at)

    def is_running_out(self) -> bool:
        """Tell whether memory is all but gone, or is short and has just fallen. A large model may rest there."""
        available, levels = self._gauge.available, self._scene.levels
        has_fallen = self._gauge.at - self.sample.at < _LATELY and self.sample.room < self._before.room
        return available < levels.last_resort or (available < levels.abort_below and has_fallen)

    def name_of_culprit(self) -> str | None:
        work = max(self._culprits(), key=lambda each: self._trends[each.key].taken, default=None)
        return work and name_of(self._machine, work, (), self._scene.identities)

    @property
    def _levels(self) -> Levels:
        """Give the levels. A model for which room has been made gets time for that to show."""
        levels = self._scene.levels
        return levels._replace(last_resort=levels.last_resort // 2) if self.grace.lasts else levels

    def _culprits(self) -> list[Work]:
        return [work for key, work in self._scene.works.items() if self._trends[key].streak]

    def _suspects(self, trends: Trends) -> list[Suspect]:
        scene = self._scene
        ledger, abort_below = scene.stored.ledger, scene.levels.abort_below
        roles = {**self._roles.given, UNEXPLAINED: PROTECTED if self._is_one_of_several else NOBODY}
        return suspects_of(scene.works, roles, trends, self.sample, ledger, scene.gpu.tolerated, abort_below)

    def _choose(self, trends: Trends, only_jobs: bool = False) -> Choice | None:
        suspects, only_jobs = self._suspects(trends), only_jobs or self._scene.mode == JOBS_ONLY
        return choose(with_only_jobs(suspects) if only_jobs else suspects, self.sample.available, self._levels)

    def _trace(self, rate: float) -> None:
        """Find the work behind a fall that no figure explains, once that matters."""
        rest, *others = self._suspects(self._trends)
        left = self.sample.available - rest.swapped_out
        if rest.is_culprit and left < max((self._levels.abort_below, *(each.abort_below for each in others))):
            self._tracer.find_holders(self._before, self.sample, self._trends[UNEXPLAINED].growth)
            self._trends, self._is_one_of_several = self._tracer.trace(
                self._trends,
                self._roles.given,
                left,
                left < self._levels.last_resort,
                rate,
                lambda it: bool(self._choose(it)),
            )

    def _checked_choice(self, rate: float) -> Choice | None:
        """Choose. Before that stands, freeze the culprit, and ask the managers who serves."""
        scene, choice = self._scene, self._choose(self._trends)
        if choice is None or scene.mode == JOBS_ONLY or choice.culprit.role == JOB == choice.victim.role:
            return choice
        if scene.mode == KILL and choice.culprit.role != PROTECTED and choice.culprit.key in scene.works:
            self._brake.freeze(scene.works[choice.culprit.key].paths)
        on_gpu = [work for work in scene.works.values() if work.on_gpu]
        self._roles.ask_about([*self._culprits(), *on_gpu], self._trends, anew=True)
        choice = self._choose(self._trends)
        if choice is None or scene.mode == KILL or choice.victim.role == JOB:
            return choice
        if self._is_news(choice.victim.key):
            report(self._machine, self._case(choice, rate))
        return self._choose(self._trends, only_jobs=True)

    def _warn_if_helpless(self) -> None:
        """Leave word of a culprit that may not be ended, since the host may now wedge."""
        if self.sample.available < self._levels.last_resort // 2:
            for each in self._suspects(self._trends):
                if each.is_certain and each.role in (PROTECTED, NOBODY) and self._is_news(each.key):
                    work = self._scene.works.get(each.key)
                    name = name_of(self._machine, work, (), self._scene.identities) if work else _UNKNOWN
                    warn_of(self._machine, name, each.taken, self.sample.available)

    def _is_news(self, key: str) -> bool:
        now = self._machine.uptime()
        self._reported_at = {each: at for each, at in self._reported_at.items() if now - at < _BETWEEN_REPORTS}
        return self._reported_at.setdefault(key, now) == now

    def _has_freed_the_pool(self) -> bool:
        """Empty the driver's pool, which may have all that the last victim held. Tells whether that was enough."""
        scene, before = self._scene, self._gauge.available
        if not (scene.memory.driver_pools and scene.host.reclaim_pool):
            return False
        scene.ask(lambda: self._machine.drop_caches(SHRINKERS), _TO_EMPTY_THE_POOL)
        self._machine.sleep(_TO_SHOW)
        self._gauge.read()
        return self._gauge.available > before + NOTABLE

    def _can_wait(self, model: Suspect) -> bool:
        """Tell whether memory has come back since the look. If some is still owed, park a model at its last resort."""
        if self._gauge.available > self.sample.available + NOTABLE:
            return True
        is_due = self.grace.lasts and self.sample.available < self._levels.last_resort
        work = self._scene.works[model.key]
        is_news = self._brake.holds(work.paths)
        if not (is_due and self._brake.park(work.paths)):
            return False
        if is_news:
            name = name_of(self._machine, work, (), self._scene.identities)
            tell_of_parking(self._machine, name, self.sample.available, self.grace.seconds_left)
        return True

    def _case(self, choice: Choice, rate: float) -> Case:
        works = self._scene.works

        def name(work: Work, pids: Collection[int] = ()) -> str:
            return name_of(self._machine, work, pids, self._scene.identities)

        work, culprit = works[choice.victim.key], works.get(choice.culprit.key)
        pids = self._victims.pick(choice, self._trends[work.key].growth, self._tracer.holders)
        kept = (each for each in self._suspects(self._trends) if each.role in (SERVING, JOB) and each.size >= NOTABLE)
        spared = [name(works[each.key]) for each in sorted(kept, key=lambda it: -it.size) if each.key != work.key]
        trend = self._trends[choice.culprit.key]
        if rate < GIB and trend.streak > 1:  # MemAvailable moves in lumps, so a slow fall takes a while to measure.
            rate = trend.growth / max(self._unfrozen_at[1] - self._unfrozen_at[0], _TO_SHOW)
        blamed = name(culprit) if culprit else _UNKNOWN
        named = self._scene.identities.containers.get(work.cgroups[0].path)
        clients = (it for it in works.values() if named and it.paths == [named.client] and it.role == STRANGER)
        launchers = [each.cgroups[0] for each in clients if each.is_whole and only_launches(each)]
        words = Words(name(work, pids), blamed, spared, trend.is_guess)
        return Case(choice, work, pids, launchers, words, self.sample.available, rate, self._scene.levels)
