"""The unit of the one process that keeps the queue. It is there, also at boot, for as long as a job waits."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Mapping
from typing import Any

from ..._core.errors import ReadError, Refused
from ..._core.options import HOST_OPTIONS, POLICY_OPTIONS, REQUEST_OPTIONS
from ..._core.version import VERSION
from ..._leases.store import LedgerStore
from ..._os.interpreter import trusted_python
from ..._os.lineage import start_time
from ..._os.machine import PRIVATE, Machine
from ..._state.ledger_file import read_ledger
from ..._state.state_file import FOLDER, RUN_FOLDER
from ..._workloads.systemd.own_unit import OwnUnit, file_word
from ..._workloads.systemd.systemctl import manager_of
from ..guard import Guard
from .places import Wait, with_places
from .requests import QUEUE, QueuedJob, Request, queued_ids, save_request, take_request

LIMIT, OF_A_MEMBER = 1000, 250
IS_EMPTY = 3  # After that exit code it is not restarted.
_CODE_FILE, _RELEASE_FILE, _LOCK = f"{FOLDER}/queue.pyz", f"{QUEUE}/release", f"{RUN_FOLDER}/queue.lock"
UNIT = OwnUnit("gpufleet-queue.service")
_TO_ANSWER = 90.0
_TERMS = (*HOST_OPTIONS, *POLICY_OPTIONS, *REQUEST_OPTIONS, "caller", "preempt", "partial", "abort_below")
_UNIT_TEXT = f"""\
[Unit]
Description=Start each waiting job when its turn comes (gpufleet.admission)
RequiresMountsFor={FOLDER}
IgnoreOnIsolate=yes
StartLimitIntervalSec=0

[Service]
ExecStart={{python}} -I {_CODE_FILE}
Restart=always
RestartSec=1
RestartPreventExitStatus={IS_EMPTY}
SuccessExitStatus={IS_EMPTY}
OOMScoreAdjust=-1000
"""


def submit(
    machine: Machine,
    guard: Guard,
    options: Mapping[str, Any],
    vacate: Mapping[str, Any] | None,
    *,
    wait: float,
    why: Wait,
    code: Callable[[], bytes],
) -> None:
    """Hand the job to the queue, or raise Refused. Unless it is detached, it leaves the queue with this process."""
    job = _describe(machine, guard, options, wait)._replace(vacates=vacate is not None)
    try:
        with machine.lock(_LOCK, tuple):
            if len(queued_ids(machine)) >= LIMIT:
                raise Refused(f"The queue is full, with {LIMIT} jobs. Wait for some to start, or cancel some.")
            waiters = read_ledger(machine).waiters if options.get("is_member") else ()
            if sum(each.holder == job.holder and each.key != job.key for each in waiters) >= OF_A_MEMBER:
                raise Refused(f"{job.holder} has {OF_A_MEMBER} jobs in the queue, which is the most for one member.")
            guard.files.prepare(guard.info())
            os.makedirs(QUEUE, 0o700, exist_ok=True)
            is_new = _set_up(machine, code, guard.warnings)
            LedgerStore(machine).amend(lambda ledger, now: with_places(ledger, now, [job], {job.id: why}))
            save_request(machine, Request(job, options, vacate))
            manager_of(machine, None, _TO_ANSWER).call(["restart" if is_new else "start", "--no-block"], [UNIT.name])
    except (OSError, ReadError) as error:
        take_request(machine, job.id)
        guard.files.forget()
        raise Refused(f"The job could not be queued: {error}.") from None


def remove_if_empty(machine: Machine) -> bool:
    """Take the unit away, unless a job has just come. Tells whether it has."""
    with machine.lock(_LOCK, tuple):
        if queued_ids(machine):
            return False
        UNIT.remove(machine)
        machine.remove(_CODE_FILE)
        with contextlib.suppress(OSError):
            machine.remove_folder(QUEUE)
        return True


def _describe(machine: Machine, guard: Guard, options: Mapping[str, Any], wait: float) -> QueuedJob:
    request, booking, now, pid = guard.request, guard.leasing.booking, machine.moment(), os.getpid()
    terms = json.dumps([options.get(name) for name in (*_TERMS, "vacate")], sort_keys=True)
    return QueuedJob(
        id=guard.id,
        name=booking.name,
        holder=request.holder,
        entry=booking.entry,
        label=booking.label,
        caller=request.caller or request.holder,
        priority=request.priority,
        boot=now.boot,
        since=now.uptime,
        queued=now.clock,
        until=now.clock + wait,
        terms=hashlib.sha256(terms.encode()).hexdigest()[:16],
        passes=bool(request.token or request.lease or booking.preempt),
        served=guard.leasing.serving,
        client=None if options.get("detach") else (pid, start_time(machine, pid) or ""),
        last_wait=guard.leasing.last_wait,
    )


def _set_up(machine: Machine, code: Callable[[], bytes], warnings: list[str]) -> bool:
    """Put this release's code and the unit in place, and tell whether a process that runs has to make way."""
    if all(map(machine.exists, (_CODE_FILE, UNIT.boot_link))) and machine.read_optional(_RELEASE_FILE) == VERSION:
        return False
    python = file_word(trusted_python(machine, warnings))
    machine.write(_CODE_FILE, code(), PRIVATE)
    UNIT.write(machine, _UNIT_TEXT.format(python=python))
    machine.write(_RELEASE_FILE, VERSION.encode(), PRIVATE)
    UNIT.enable(machine)
    return True
