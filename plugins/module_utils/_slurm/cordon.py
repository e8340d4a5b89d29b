"""Keeping Slurm's jobs off a node, and letting them back.

A vacate or a lease that still waits has no record and no lease for the health check to see. So it leaves a note,
which lapses by itself if its caller dies.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import NamedTuple

from .._core.errors import ReadError
from .._core.spelling import option
from .._gate.events import Event
from .._gate.reading import Reading, SlurmJob
from .._options.settings import Settings
from .._os.machine import PUBLIC, Machine
from .._state.ledger_file import read_leases
from .._state.record_file import VACATES
from .._state.state_file import RUN_FOLDER
from . import output, rule
from .commands import Slurm
from .reader import read_jobs, read_node, read_with_slurm

BETWEEN_POLLS = 45.0
_NOTES, _LOCK = f"{RUN_FOLDER}/slurm", f"{RUN_FOLDER}/slurm.lock"


class Review(NamedTuple):
    changed: bool
    drained: bool  # Whether it now takes no jobs, for whatever reason.
    msg: str


class Cordon:
    def __init__(self, machine: Machine, settings: Settings) -> None:
        self._machine, self._settings, self._node = machine, settings, settings.slurm_node or ""

    def close_node(self, note: str, why: str, seconds: float = BETWEEN_POLLS) -> tuple[SlurmJob, ...]:
        """Drain now, and keep it so for this long. Returns the jobs that are left, which no new one can join."""
        slurm, until = self._slurm(), self._machine.uptime() + seconds + 2 * self._settings.read_timeout
        try:
            with self._locked():
                self._machine.write(f"{_NOTES}/{note}", json.dumps([until, why]).encode(), PUBLIC)
                node = read_node(slurm, self._node)
                if not rule.is_ours(node):
                    self._change(slurm, node, why)
            return read_jobs(self._machine, slurm, self._node)
        except ReadError:
            self.remove_notes(note)
            raise

    def remove_notes(self, note: str) -> bool:
        """Remove the note, and tell whether there was one. A name that ends in `*` stands for all that begin so."""
        names = [name for name in self._notes() if name == note or (note[-1] == "*" and name.startswith(note[:-1]))]
        for name in names:
            with contextlib.suppress(OSError):
                self._machine.remove(f"{_NOTES}/{name}")
        return bool(names)

    def review(self, unread: str | None = None) -> Review:
        """The health check: drain or resume, as the host is now. `unread` is why its settings cannot be trusted."""
        reading = read_with_slurm(self._machine, self._settings)
        why = f"not read: {unread}" if unread else rule.why_drained(reading, self._settings)
        slurm = self._slurm()
        with self._locked():
            # The notes first: one goes only when its record or its lease is there, or will never be.
            why = why or self._why_awaited() or self._why_promised(reading)
            node = read_node(slurm, self._node)
            if msg := self._change(slurm, node, why):
                return Review(True, why is not None or node._replace(flags=node.flags - {"drain"}).takes_no_jobs, msg)
        state = f"takes no jobs: {node.reason}" if node.takes_no_jobs else "is open to jobs"
        return Review(False, node.takes_no_jobs, f"The Slurm node {self._node} {state}.")

    def review_quietly(self) -> list[str]:
        """Review the node and return warnings, since Slurm must not make the end of a vacate or a lease fail."""
        try:
            self.review()
        except ReadError as error:
            return [f"The Slurm node {self._node} may still be drained, until its next health check: {error}."]
        return []

    def warnings(self) -> list[str]:
        with contextlib.suppress(ReadError):
            if not output.has_health_check(self._slurm().ask("scontrol", "show", "config")):
                return [
                    f"Slurm runs no health check, so nothing resumes the node {self._node} when a lease expires or a "
                    "workload stops. Run the role gpufleet.admission.slurm_node, and add its lines to slurm.conf."
                ]
        return []

    def _change(self, slurm: Slurm, node: output.NodeState, why: str | None) -> str | None:
        change = rule.change_for(node, why)
        if not change:
            return None
        slurm.ask("scontrol", "update", f"NodeName={self._node}", *change)
        event = "drained" if why else "resumed"
        msg = f"{event.title()} the Slurm node {self._node}{f': {why}' if why else ''}."
        if not (why and rule.is_ours(node)):  # Another reason for the same drain is no event.
            self._machine.log(Event(event, msg, "the host").entry())
        return msg

    def _why_awaited(self) -> str | None:
        for name in self._notes():
            with contextlib.suppress(OSError, TypeError, ValueError):
                until, why = json.loads(self._machine.read(f"{_NOTES}/{name}"))
                if until > self._machine.uptime():
                    return str(why)
            self.remove_notes(name)
        return None

    def _why_promised(self, reading: Reading) -> str | None:
        """Look for a record or a lease that came after the reading. A placement's lease had the node from Slurm."""
        record = VACATES.read(self._machine).record
        ledger = read_leases(self._machine).ledger
        ledger = ledger._replace(leases=tuple(lease for lease in ledger.leases if not lease.slurm_job))
        return rule.why_promised(reading._replace(vacate=record, ledger=ledger))

    def _notes(self) -> list[str]:
        return sorted(self._machine.list_dir(_NOTES)) if self._machine.exists(_NOTES) else []

    def _slurm(self) -> Slurm:
        return Slurm(self._machine, self._settings.read_timeout)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the node's lock, or a health check could resume a node that somebody has just found drained."""
        end = self._machine.uptime() + self._settings.read_timeout

        def give_up_in_time() -> None:
            if self._machine.uptime() > end:
                raise ReadError(f"Slurm did not answer another caller within {option('read_timeout')}")

        try:
            with self._machine.lock(_LOCK, give_up_in_time):
                yield
        except OSError as error:
            raise ReadError(f"{RUN_FOLDER} could not be written: {error.strerror}") from None
