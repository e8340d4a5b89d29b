"""Changing the ledger, under its lock.

The files of leases and jobs, with their modes:

- `/var/lib/gpufleet/leases.json` (0644): `version` (1), `crc32` and `state`: the boot id, leases, waiters and counters.
- `/run/gpufleet/leases.json` (0644): the same, always. The higher `revision` counts. A grant must reach the disk;
  anything else may reach either.
- `/run/gpufleet/jobs/ID/` (0700): a job's command, its supervisor's code, and its ending. For a command that waits,
  also the queue's answer.
- `/var/log/gpufleet/ID/` (0700): `stdout`, `stderr`, `job.json` (whose it is) and `result.json`.
- `/run/gpufleet/waiting/` (0644): for each waiter of 0.2.0, its last answer and who has cancelled it. Any other waiter
  has those in the ledger.
- `/run/gpufleet/containers-ID.json` (0644): the cgroups of a job's containers.
- `/etc/gpufleet/metrics.env` (0644): the file that `gpufleet-metrics.service` writes. So the unit itself never changes,
  and needs no reload.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from .._core.errors import ReadError, Refused
from .._core.quantities import span
from .._os.machine import PUBLIC, Machine
from .._state.ledger import Ledger
from .._state.ledger_file import LEASES, read_ledger
from .._state.state_file import RUN_FOLDER

LOCK_WITHIN = 120.0
_LOCK = f"{RUN_FOLDER}/leases.lock"


class LedgerStore:
    """Reads and saves the ledger.

    What is saved must have been read under the same lock, so a ledger that cannot be read is never overwritten.
    """

    def __init__(self, machine: Machine, patience: float = LOCK_WITHIN) -> None:
        self._machine, self._patience = machine, patience

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        end = self._machine.uptime() + self._patience

        def give_up_in_time() -> None:
            if self._machine.uptime() > end:
                raise ReadError(f"another process has held {_LOCK} for {span(self._patience)}")

        with self._machine.lock(_LOCK, give_up_in_time):
            yield

    def save_durably(self, ledger: Ledger) -> None:
        """Save what others must be able to rely on, or change nothing."""
        data = LEASES.encode(ledger._replace(revision=ledger.revision + 1))
        try:
            self._machine.write(LEASES.on_disk, data, PUBLIC)
        except OSError as error:
            raise Refused(
                f"Nothing was granted, since {LEASES.on_disk} could not be written: {error.strerror}."
            ) from None
        with contextlib.suppress(OSError):
            self._machine.write(LEASES.in_memory, data, PUBLIC)

    def save_best_effort(self, ledger: Ledger) -> None:
        """Save the ledger to either copy, so that a full disk keeps nobody from giving a lease back."""
        data, errors = LEASES.encode(ledger._replace(revision=ledger.revision + 1)), []
        for path in (LEASES.on_disk, LEASES.in_memory):
            try:
                self._machine.write(path, data, PUBLIC)
            except OSError as error:
                errors.append(error)
        if errors[1:]:
            raise Refused(f"{LEASES.on_disk} could not be written: {errors[0].strerror}.")

    def amend(self, change: Callable[[Ledger, float], Ledger]) -> tuple[Ledger, Ledger]:
        """Apply `change(ledger, uptime)`, and return the ledger before and after it."""
        with self.locked():
            before = read_ledger(self._machine)
            after = change(before, self._machine.uptime())
            if after != before:
                self.save_best_effort(after)
        return before, after
