"""Which leases to end so that a request fits."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from .._gate.admission import judge
from .._gate.budgets import held
from .._gate.memory import processes_under, used_by
from .._gate.reading import Reading
from .._options.request import Request
from .._options.settings import Settings
from .._state.ledger import Lease

_SETS_TRIED = 2000

Victims = Sequence[Lease]


def choose_victims(reading: Reading, settings: Settings, request: Request) -> tuple[Lease, ...]:
    """The lowest priorities that will do; among them as few as will do, the newest first. Or none at all."""

    def fits(victims: Victims) -> bool:
        return judge(_without(victims, reading), settings, request).admitted

    def allowed(victims: Victims) -> bool:
        return _keeps_floors(victims, reading, settings)

    # A lease with time left covers work that nothing here can stop.
    stoppable = [each for each in reading.ledger.leases if each.jobs and each.expires <= reading.uptime]
    lower = [each for each in reversed(stoppable) if each.priority < request.priority and allowed([each])]
    lower.sort(key=lambda lease: (lease.priority, -lease.since))
    for ceiling in sorted({lease.priority for lease in lower}):
        candidates = [lease for lease in lower if lease.priority <= ceiling]
        victims = _fewest(candidates, fits, allowed) if fits(candidates) else ()
        if victims:
            return tuple(victims)
    return ()


def _fewest(candidates: Victims, fits: Callable[[Victims], bool], allowed: Callable[[Victims], bool]) -> Victims:
    sets = (each for size in range(len(candidates)) for each in itertools.combinations(candidates, size + 1))
    for victims in itertools.islice(sets, _SETS_TRIED):
        if allowed(victims) and fits(victims):
            return victims
    # Too many to try them all: take what may be taken, and give back each that turns out not to be needed.
    taken: list[Lease] = []
    for lease in candidates:
        taken += [lease] if allowed([*taken, lease]) else []
    if not fits(taken):
        return ()
    for lease in taken[::-1]:
        rest = [each for each in taken if each is not lease]
        taken = rest if fits(rest) else taken
    return taken


def _keeps_floors(victims: Victims, reading: Reading, settings: Settings) -> bool:
    for name, treaty in settings.policy.treaties.items():
        members = [each for each in reading.ledger.leases if each.treaty == name]
        going = [each for each in members if each in victims or any(job.ending for job in each.jobs)]
        for kind, floor in treaty.floor.items():
            taken = held((each for each in members if each in victims), kind)
            if taken and held(members, kind) - held(going, kind) < floor:
                return False
    return True


def _without(victims: Victims, reading: Reading) -> Reading:
    """The host as it would read once they are gone. Only what is known to be theirs comes back."""
    gone = {process.pid for lease in victims for process in processes_under(lease, reading)}
    memory = reading.memory and reading.memory._replace(
        available=reading.memory.available + sum(used_by(lease, reading, None) for lease in victims)
    )
    gpus = reading.gpus and tuple(
        gpu
        if gpu.memory_free is None
        else gpu._replace(memory_free=gpu.memory_free + sum(used_by(lease, reading, gpu) for lease in victims))
        for gpu in reading.gpus
    )
    return reading._replace(
        ledger=reading.ledger._replace(leases=tuple(each for each in reading.ledger.leases if each not in victims)),
        gpu_processes=reading.gpu_processes and tuple(each for each in reading.gpu_processes if each.pid not in gone),
        memory=memory,
        gpus=gpus,
    )
