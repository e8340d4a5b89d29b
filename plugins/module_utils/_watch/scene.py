"""What the watcher knows of its host, and how it learns more.

Whatever may block is asked in a fork, so that `meanwhile` can go on reading the gauge.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

from .._core.errors import ReadError
from .._core.figures import Memory, Process
from .._gate.occupants import is_tolerated, memory_on
from .._gpu.gpus import read_gpus
from .._options.settings import Settings
from .._os.cgroups import services_after
from .._os.children import Task
from .._os.lineage import all_pids
from .._os.machine import Machine
from .._os.marks import holders_of, read_marks
from .._os.proc import read_memory
from .._os.system import System
from .._state.job_names import JOB_PREFIX
from .._state.ledger import Ledger
from .._state.ledger_file import read_ledger
from .._state.record import State
from .._state.record_file import VACATES
from .._workloads.units import UnitName
from .census import GPU_DEVICE, take_census
from .choice import LEFTOVER
from .duty import cut_short
from .managers import identify
from .serving import Identities, workloads_of
from .settings_file import WatcherSettings, read_settings
from .work import BODY, Cgroup, Evidence, Work, sort_into_work

_CENSUS, _DRIVER, _MARKS = "the census", "the driver", "the marks"
_BRIEFLY, _IN_FULL = 0.6, 10.0
_TO_IDENTIFY = 3.0
_AFTER_A_HANG, _LONGEST_AFTER_A_HANG = 10.0, 600.0  # Each question may leave a process stuck in the driver.


class Stored(NamedTuple):
    settings: WatcherSettings
    state: State = State()
    ledger: Ledger = Ledger()
    is_whole: bool = False  # All of it could be read, and the ledger has every job that runs.


class GpuFigures(NamedTuple):
    sizes: Mapping[int, int]
    tolerated: frozenset[int] = frozenset()
    are_fresh: bool = True


class Census(NamedTuple):
    cgroups: dict[str, Cgroup]
    memory: Memory
    at: float
    stored: Stored


class Look(NamedTuple):
    census: Census
    gpu: GpuFigures
    tasks: Mapping[int, str]  # BODY or LEFTOVER, by PID.


class Scene:
    def __init__(self, machine: Machine, meanwhile: Callable[[], None]) -> None:
        self._machine, self._meanwhile = machine, meanwhile
        self.memory: Memory = read_memory(machine)
        self.stored = Stored(WatcherSettings({}, unified=True))
        self.listed: tuple[UnitName, ...] = ()
        self.identities = Identities()
        self._use(_read_stored(machine, self.stored))
        self.cgroups: dict[str, Cgroup] = {}
        self.works: dict[str, Work] = {}
        self.gpu, self.at = GpuFigures({}), machine.uptime()
        self.killed: set[int] = set()
        self._is_slow = False  # The last census would not have been done in the driver's time.
        self._tasks: Mapping[int, str] = {}
        self._pauses: dict[str, tuple[float, float]] = {}  # Until when a question is left unasked, and for how long.

    def refresh(self) -> None:
        """Read the settings, the record and the ledger again."""
        self._use(self.ask(partial(_read_stored, self._machine, self.stored), _IN_FULL) or self.stored)

    def look(self) -> Look | None:
        """Read the processes and ask the driver. `accept` takes the answers in."""
        machine, state = self._machine, self.stored.state
        tokens = dict.fromkeys(cut_short(state, machine.clock()), LEFTOVER)
        tokens.update({state.record.token: BODY} if state.record else {})
        may_hang: dict[str, Task] = {_MARKS: partial(_read_tasks, machine, tokens)} if tokens else {}
        may_hang.update({_DRIVER: partial(_read_gpu, machine, self.host)} if self.host.gpu_check != "none" else {})
        count = partial(_take_census, machine, self.cgroups, self.stored)
        answers = self._ask_briefly({**may_hang, **({} if self._is_slow else {_CENSUS: count})})
        census: Census | None = answers.get(_CENSUS)
        if census is None:
            began, census = machine.uptime(), self.ask(count, _IN_FULL)
            self._is_slow = machine.uptime() - began > _BRIEFLY / 2
        if census is None:
            return None
        gpu: GpuFigures | None = answers.get(_DRIVER)
        if gpu is None and _DRIVER in may_hang:
            # Each keeps its last figure, which still tells how large it is.
            pids = [member.pid for cgroup in census.cgroups.values() for member in cgroup.members]
            sizes = {pid: self.gpu.sizes.get(pid, 0) for pid in self.holders(GPU_DEVICE, pids)}
            gpu = self.gpu._replace(sizes=sizes, are_fresh=False)
        return Look(census, gpu or GpuFigures({}), answers.get(_MARKS, self._tasks if tokens else {}))

    def accept(self, look: Look) -> None:
        before, (census, self.gpu, self._tasks) = self.cgroups, look
        self.cgroups, self.memory, self.at, stored = census
        self._use(stored)
        self.killed &= {member.pid for cgroup in self.cgroups.values() for member in cgroup.members}
        evidence = Evidence(self.gpu.sizes, self._tasks, self.killed)
        self.works = sort_into_work(self.cgroups, before, evidence, self.options)

    def identify(self, containers: Collection[str], anew: bool) -> bool:
        """Ask about these containers, and about the units if `anew`. Tells whether all is known now."""
        known = self.identities.containers
        unnamed = [each for each in containers if each not in known]
        if not (unnamed or (anew and self.listed)):
            return True
        found: Identities | None = self.ask(partial(identify, self._machine, self.listed, unnamed), _TO_IDENTIFY)
        if found:
            kept = {cgroup: named for cgroup, named in known.items() if cgroup in self.cgroups}
            self.identities = found._replace(containers={**kept, **found.containers})
        return found is not None

    def holders(self, pattern: str, pids: Collection[int]) -> list[int]:
        return self.ask(partial(holders_of, self._machine, pattern, pids), _BRIEFLY) or []

    def ask(self, job: Task, seconds: float) -> Any:
        """Run it in a fork, and return its answer or None."""
        answer = self._machine.side_by_side({"": job}, seconds, self._meanwhile)[""]
        return None if isinstance(answer, ReadError) else answer

    def _ask_briefly(self, asked: Mapping[str, Task]) -> dict[str, Any]:
        """Give the answers that came in time. A question that has hung is left out for a while."""
        began = self._machine.uptime()
        jobs = {name: job for name, job in asked.items() if began >= self._pauses.get(name, (0, 0))[0]}
        found = self._machine.side_by_side(jobs, _BRIEFLY, self._meanwhile)
        answers, now = {name: it for name, it in found.items() if not isinstance(it, ReadError)}, self._machine.uptime()
        for name in jobs.keys() - {_CENSUS}:
            if name in answers:
                self._pauses.pop(name, None)
            elif (
                self._is_slow or _CENSUS in answers
            ) and now - began > _BRIEFLY / 2:  # Or the whole host is slow, or it failed at once.
                pause = min(_LONGEST_AFTER_A_HANG, 2 * self._pauses.get(name, (0, _AFTER_A_HANG / 2))[1])
                self._pauses[name] = now + pause, pause
        return answers

    def _use(self, stored: Stored) -> None:
        listed = workloads_of(stored.settings.listed, stored.state)
        if listed != self.listed:
            self.identities = self.identities._replace(containers={})
        self.stored, self.listed = stored, listed
        self.host, self.options, self.mode = stored.settings.host, stored.settings.watch, stored.settings.mode
        self.levels = self.options.levels(self.host.headroom_of(self.memory.total))


def _read_stored(system: System, last: Stored) -> Stored:
    """Read each part. One that is damaged stays as it was last read."""
    stored = last._replace(settings=read_settings(system) or last.settings, is_whole=False)
    with contextlib.suppress(ReadError):
        ledger = read_ledger(system)
        stored = stored._replace(ledger=ledger, is_whole=all(map(ledger.job, services_after(system, JOB_PREFIX))))
    try:
        return stored._replace(state=VACATES.read(system)._replace(closed=()))
    except ReadError:
        return stored._replace(is_whole=False)


def _take_census(system: System, before: Mapping[str, Cgroup], last: Stored) -> Census:
    return Census(take_census(system, before), read_memory(system), system.uptime(), _read_stored(system, last))


def _read_gpu(system: System, settings: Settings) -> GpuFigures:
    found = read_gpus(system, settings)
    gpus = [gpu for gpu in found.gpus if gpu.uses_host_memory]
    on_them: list[Process] = [
        each for each in found.processes if {use.gpu for use in each.gpus} & {it.index for it in gpus}
    ]
    tolerated = frozenset(each.pid for each in on_them if is_tolerated(each, settings))
    return GpuFigures({each.pid: memory_on(each, gpus) or 0 for each in on_them}, tolerated)


def _read_tasks(system: System, tokens: Mapping[str, str]) -> dict[int, str]:
    marks = read_marks(system, all_pids(system))
    return {pid: tokens[token] for pid, token in marks.items() if token in tokens}
