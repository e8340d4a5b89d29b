"""Which work serves and which is protected, as far as the managers have told."""

from __future__ import annotations

from collections.abc import Sequence

from .._os.lineage import started_at
from .._os.system import System
from .._state.watcher_files import JOBS_ONLY
from .choice import JOB, PROTECTED, SERVING
from .scene import Scene
from .serving import find_workloads, is_fenced, room_needed
from .suspects import size_of
from .trends import Trends
from .work import CONTAINER, Work


class Roles:
    def __init__(self, system: System, scene: Scene) -> None:
        self._system, self._scene = system, scene
        self.given: dict[str, str] = {}  # By key, where it is not the work's own.
        self._refused: dict[str, int] = {}  # The workloads that have started without the room that they need.

    def of(self, work: Work) -> str:
        return self.given.get(work.key, work.role)

    def give(self, trends: Trends) -> None:
        """Give them anew, from what is known already."""
        protected = (key for key, work in self._scene.works.items() if self._is_a_protected_container(work))
        self.given = {**dict.fromkeys(self._serving(trends), SERVING), **dict.fromkeys(protected, PROTECTED)}

    def ask_about(self, works: Sequence[Work], trends: Trends, anew: bool) -> None:
        """Ask the managers first. What they do not answer for is taken to serve."""
        scene = self._scene
        if scene.mode == JOBS_ONLY:
            return
        containers = [work.cgroups[0].path for work in works if work.cgroups[0].kind == CONTAINER and not work.job]
        is_known = scene.identify(containers, anew)
        self.give(trends)
        if scene.listed and not is_known:
            in_doubt = (work for work in works if work.is_whole and self.of(work) not in (JOB, PROTECTED))
            self.given.update({work.key: SERVING for work in in_doubt})

    def _serving(self, trends: Trends) -> list[str]:
        scene, record, boot = self._scene, self._scene.stored.state.record, self._system.boot_id()
        in_pair = scene.stored.settings.in_pair or bool(record and record.start_order[1:])
        began = {pid: started_at(self._system, pid) or 0 for pid in scene.gpu.sizes}
        workloads = find_workloads(scene.works.values(), scene.listed, in_pair, scene.identities, began)
        held = sum(max(size_of(scene.works[key], trends[key]), trends[key].taken) for key in workloads)
        room = scene.memory.available + held + scene.levels.abort_below
        # A restore takes a unit that somebody has started for one that is back, so its need is remembered here.
        needs = {key: room_needed(record) or self._refused.get(key, 0) for key in workloads}
        self._refused = {key: need for key, need in needs.items() if need > room}
        return [key for key, unit in workloads.items() if not (key in self._refused or is_fenced(unit, record, boot))]

    def _is_a_protected_container(self, work: Work) -> bool:
        options, named = self._scene.options, self._scene.identities.containers.get(work.cgroups[0].path)
        if named is None or work.role == JOB:
            return False
        return options.protects(named.name) or options.protects_unit((named.client or "").rpartition("/")[2])
