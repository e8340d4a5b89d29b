"""One look at the host: who has grown, who is to blame, and who is ended."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from .._core.figures import NOTABLE
from .._os.machine import Machine
from .._state.watcher_files import JOBS_ONLY
from .brake import SLOWEST_TO_TEST, Brake
from .census import SHARED_FILE, list_cgroups
from .choice import JOB, LEFTOVER, PROTECTED, SERVING, Choice, Levels, Suspect, choose, next_line
from .ending import Case, end, name_of, report
from .freezer import Freezer
from .gauge import Gauge
from .options import KILL
from .scene import Scene
from .serving import find_workloads, may_serve
from .suspects import size_of, suspects_of, with_only_jobs
from .trends import UNEXPLAINED, Sample, Trend, advance, blame
from .work import CONTAINER, VITAL, Work, growers, has_run, likeliest_process

_SHRINKERS = 2
_TO_EMPTY_THE_POOL, _TO_SHOW = 0.4, 0.03
_TO_RETURN = 60.0  # The driver can take this long to give back what a dead process held.
_AGAIN_WITHIN, _BETWEEN_REPORTS = 60.0, 600.0


class Inquiry:
    def __init__(self, machine: Machine, scene: Scene, gauge: Gauge, freezer: Freezer, brake: Brake) -> None:
        self._machine, self._scene, self._gauge, self._freezer, self._brake = machine, scene, gauge, freezer, brake
        self.sample: Sample | None = None
        self.suspects: list[Suspect] = []
        self.accused: Collection[str] = ()  # The cgroups that stay frozen for as long as the choice takes.
        self._trends: dict[str, Trend] = {}
        self._roles: dict[str, str] = {}
        self._before: dict[str, Work] = {}
        self._first_sizes: dict[str, dict[int, int]] = {}  # Of each work's processes, when it began to take.
        self._accounted = 0
        self._fall_is_the_gpus = self._fall_is_shared = False
        self._blamed: tuple[str | None, int] = (None, 0)  # Whom the last test blamed, and down to where that holds.
        self._ended_at: dict[str, float] = {}
        self._reported_at: dict[str, float] = {}
        self._made_room_at = -_TO_RETURN

    @property
    def levels(self) -> Levels:
        levels = self._scene.levels
        is_owed = self._machine.uptime() - self._made_room_at < _TO_RETURN
        return levels._replace(last_resort=levels.last_resort // 2) if is_owed else levels

    def line(self) -> int:
        """Give how much will be available when the next look is urgent. A job may have begun since the last."""
        floors = [job.floor for lease in self._scene.stored.ledger.leases for job in lease.jobs]
        suspects = [*self.suspects, *(Suspect("", JOB, abort_below=floor) for floor in floors)]
        return next_line(suspects, self.sample.available if self.sample else self._gauge.available, self.levels)

    def stop_the_fall(self, rate: float) -> None:
        """Freeze what has run since the last look. What serves comes last, unless it was a culprit then."""
        scene, spared, serving = self._scene, set(), set()
        for key, work in scene.works.items():
            role = self._roles.get(key, work.role)
            if role == PROTECTED and work.is_whole:
                spared.update(work.paths)
            elif role == SERVING and not self._trends.get(key, Trend()).streak:
                serving.update(work.paths)
        running = [
            cgroup.freezes or path
            for path, cgroup in list_cgroups(self._machine).items()
            if cgroup.kind != VITAL
            and (cgroup.job or scene.mode == KILL)
            and has_run(cgroup.cpu_time, scene.cgroups.get(path))
        ]
        self._brake.stop([each for each in running if each not in (*spared, *serving)], serving, rate)

    def take_in(self) -> None:
        """Compare what the scene has just accepted with the last look."""
        scene, gauge, before = self._scene, self._gauge, self.sample
        uses = {key: work.use for key, work in scene.works.items()}
        self.sample = Sample(gauge.at, gauge.available, uses, gauge.swapped, scene.memory.shared, scene.has_gpu_figures)
        accounted, self._accounted = self._accounted, (scene.memory.accounted or 0) + gauge.swapped
        if before is None:
            self._trends = advance({}, self.sample, self.sample)
        else:
            self._first_sizes = {
                key: self._first_sizes.get(key, {}) if self._trends.get(key, Trend()).taken else self._sizes_before(key)
                for key in scene.works
            }
            self._trends = advance(self._trends, before, self.sample)
            unexplained, fall = self._trends[UNEXPLAINED].growth, before.room - self.sample.room
            self._fall_is_shared = 2 * (self.sample.shared - before.shared) > unexplained
            self._fall_is_the_gpus = 2 * (fall - (self._accounted - accounted)) > unexplained
        self._sort_out()

    def judge(self, rate: float) -> bool:
        """End whoever has to be, and tell whether anybody was."""
        try:
            if not self._freezer.frozen:
                self._identify(self._culprits(), anew=False)  # Ahead of need, while there is time.
            self._explain(rate)
            choice = self._checked_choice(rate)
            if choice is None or self._has_freed_the_pool():
                return False
            case = self._case(choice, rate)
            end(self._machine, case)
            self._scene.killed.update(case.pids if not (case.work.is_whole or case.work.job) else case.work.members)
            self._ended_at = {
                **_recent(self._ended_at, self._machine.uptime()),
                choice.victim.key: self._machine.uptime(),
            }
            self._trends[choice.victim.key] = Trend(room=self._gauge.room)
            if choice.culprit.role == SERVING and choice.victim.key != choice.culprit.key:
                self._made_room_at = self._machine.uptime()
            return True
        finally:
            self.accused, self._before = (), self._scene.works

    def _sizes_before(self, key: str) -> dict[int, int]:
        return dict(self._before[key].sizes) if key in self._before else {}

    def _culprits(self) -> list[Work]:
        return [work for key, work in self._scene.works.items() if self._trends[key].streak]

    def _sort_out(self, in_doubt: Sequence[Work] = ()) -> None:
        """Give each piece of work its role. What could not be asked about is taken to serve."""
        scene, works = self._scene, self._scene.works
        record = scene.stored.state.record
        in_pair = scene.stored.settings.in_pair or bool(record and record.start_order[1:])
        workloads = find_workloads(works.values(), scene.listed, in_pair, scene.identities)
        taken = sum(max(size_of(works[key], self._trends[key]), self._trends[key].taken) for key in workloads)
        room, boot = self._gauge.available + taken, self._machine.boot_id()
        self._roles = {
            key: SERVING for key, unit in workloads.items() if may_serve(unit, record, boot, room, scene.levels[0])
        }
        self._roles.update(
            {work.key: SERVING for work in in_doubt if work.is_whole and work.role not in (JOB, PROTECTED)}
        )
        for key, work in works.items():
            named = scene.identities.containers.get(work.cgroups[0].path)
            if named and work.role != JOB and scene.options.protects(named.name):
                self._roles[key] = PROTECTED
        self.suspects = self._suspects(self._trends)

    def _suspects(self, trends: dict[str, Trend]) -> list[Suspect]:
        scene = self._scene
        sample = self.sample or Sample(0, 0, {})
        return suspects_of(
            scene.works, self._roles, trends, sample, scene.stored.ledger, scene.gpu.tolerated, scene.levels[0]
        )

    def _choose(self, suspects: Collection[Suspect], only_jobs: bool) -> Choice | None:
        available = self.sample.available if self.sample else 0
        return choose(with_only_jobs(suspects) if only_jobs else list(suspects), available, self.levels)

    def _identify(self, works: Sequence[Work], anew: bool) -> None:
        containers = [work.cgroups[0].path for work in works if work.cgroups[0].kind == CONTAINER and not work.job]
        if self._scene.mode != JOBS_ONLY:
            is_known = self._scene.identify(containers, anew)
            self._sort_out(() if is_known or not self._scene.listed else works)

    def _checked_choice(self, rate: float) -> Choice | None:
        """Choose, and before that stands, freeze the culprit and ask the managers whether the victim serves."""
        scene, mode = self._scene, self._scene.mode
        choice = self._choose(self.suspects, only_jobs=mode == JOBS_ONLY)
        if choice and choice.culprit.role == JOB == choice.victim.role:
            return choice
        if choice and mode != JOBS_ONLY:
            if mode == KILL and choice.culprit.role != PROTECTED and choice.culprit.key in scene.works:
                self.accused = scene.works[choice.culprit.key].paths
                self._freezer.freeze(self.accused)
            self._identify([*self._culprits(), *(work for work in scene.works.values() if work.on_gpu)], anew=True)
            choice = self._choose(self.suspects, only_jobs=False)
        if choice and mode != KILL and choice.victim.role != JOB:
            now = self._machine.uptime()
            if now - self._reported_at.get(choice.victim.key, -_BETWEEN_REPORTS) >= _BETWEEN_REPORTS:
                self._reported_at = {**_recent(self._reported_at, now), choice.victim.key: now}
                report(self._machine, self._case(choice, rate))
            return self._choose(self.suspects, only_jobs=True)
        return choice

    def _explain(self, rate: float) -> None:
        """Find the work behind a fall that no figure explains, once that matters."""
        scene, rest = self._scene, self.suspects[0]
        available = self._gauge.available - rest.swapped_out
        if not rest.is_culprit or available >= max(self.levels[0], *(each.abort_below for each in self.suspects)):
            return
        key, holds_down_to = self._blamed
        is_standing = available > holds_down_to and (key is None or key in scene.works)
        if not is_standing or self._choose(self._suspects(self._blaming(key, available)), scene.mode == JOBS_ONLY):
            key = self._test(rate)
            self._blamed = key, available // 2
        self._trends = self._blaming(key, available)
        self.suspects = self._suspects(self._trends)

    def _blaming(self, key: str | None, available: int) -> dict[str, Trend]:
        """Lay the fall on this work. With no test to go by, it points to the work that has the GPU open."""
        holders = [work for work in self._candidates() if work.on_gpu and self._fall_is_the_gpus]
        self._roles.pop(UNEXPLAINED, None)
        if key is None and (len(holders) == 1 or (holders and available < self.levels.last_resort)):
            key = holders[0].key
        elif key is None and holders:
            self._roles[UNEXPLAINED] = PROTECTED  # It is one of several, and no job makes way for it yet.
        return self._trends if key is None else blame(self._trends, key)

    def _candidates(self) -> list[Work]:
        """List the work that has run, the likeliest first: what does not serve, has the GPU open, and is new."""

        def rank(work: Work) -> tuple[bool, bool, int]:
            return self._roles.get(work.key) == SERVING, bool(work.on_gpu) != self._fall_is_the_gpus, -max(work.members)

        running = (work for work in self._scene.works.values() if work.use.has_run)
        return sorted((work for work in running if self._roles.get(work.key, work.role) != PROTECTED), key=rank)

    def _test(self, rate: float) -> str | None:
        """Freeze all that has run, and see with whom the fall resumes."""
        if rate < SLOWEST_TO_TEST:
            return None
        candidates = [work for work in self._candidates() if work.job or self._scene.mode == KILL]
        others = [work for work in candidates if self._roles.get(work.key) != SERVING]
        serving = [work for work in candidates if work not in others]
        paths = [[path for work in works for path in work.paths] for works in (others, serving)]
        was_stopped = any(path in self._freezer.frozen for path in paths[1])
        if self._brake.stop(paths[0], paths[1], rate) and not self._brake.is_still(rate):
            return None
        if any(path in self._freezer.frozen for path in paths[1]):
            others = [*serving, *others] if was_stopped else serving
        place = self._brake.find_cause([work.paths for work in others], rate)
        return None if place is None else others[place].key

    def _has_freed_the_pool(self) -> bool:
        """Empty the driver's pool, which may have all that the last victim held. Tells whether that was enough."""
        scene, before = self._scene, self._gauge.available
        if not (scene.memory.driver_pools and scene.host.reclaim_pool):
            return False
        scene.ask(lambda: self._machine.drop_caches(_SHRINKERS), _TO_EMPTY_THE_POOL)
        self._machine.sleep(_TO_SHOW)
        self._gauge.read()
        return self._gauge.available > before + NOTABLE

    def _case(self, choice: Choice, rate: float) -> Case:
        scene, works = self._scene, self._scene.works
        work = works[choice.victim.key]

        def name(each: Work, pids: Sequence[int] = ()) -> str:
            return name_of(self._machine, each, pids, scene.identities)

        pids, culprit = self._processes(work, choice), works.get(choice.culprit.key)
        kept = (each for each in self.suspects if each.role in (SERVING, JOB) and each.size >= NOTABLE and each.key)
        spared = [name(works[each.key]) for each in kept if each.key != work.key]
        available = self.sample.available if self.sample else 0
        blamed = name(culprit) if culprit else "something that is in no cgroup"
        return Case(choice, work, pids, name(work, pids), blamed, spared, available, rate, self.levels)

    def _processes(self, work: Work, choice: Choice) -> list[int]:
        """Pick the processes that are to be killed one by one."""
        if work.is_whole:
            return []
        if work.job:
            return [
                each.pid
                for cgroup in work.cgroups
                if not cgroup.job
                for each in cgroup.members
                if each.pid in work.members
            ]
        if not choice.victim.is_culprit or choice.victim.key != choice.culprit.key:
            return sorted(work.on_gpu if work.role != LEFTOVER else work.members)
        last = self._sizes_before(work.key)
        if 3 * (sum(work.sizes.values()) - sum(last.get(pid, 0) for pid in work.sizes)) < self._trends[work.key].growth:
            holders = self._scene.holders(SHARED_FILE, work.members) if self._fall_is_shared else work.on_gpu
            return [likeliest_process(work, self._before.get(work.key), holders)]
        is_again = self._machine.uptime() - self._ended_at.get(work.key, -_AGAIN_WITHIN) < _AGAIN_WITHIN
        return growers(work, last, self._first_sizes.get(work.key, {}), is_again)


def _recent(times: dict[str, float], now: float) -> dict[str, float]:
    return {key: at for key, at in times.items() if now - at < _BETWEEN_REPORTS}
