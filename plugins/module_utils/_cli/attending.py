"""The command beside its job: it waits for the job's turn, shows its output, and waits for the model to be back.

None of that needs the command. Ctrl-C and SIGTERM end the wait or the job, and a hang-up ends only this process.
"""

from __future__ import annotations

import contextlib
import signal
from typing import Any

from .._core.errors import ReadError, Refused
from .._core.quantities import counted
from .._jobs.files import Grant
from .._jobs.guard import Guard
from .._jobs.job import Ending
from .._jobs.queue.outage import ending_of
from .._jobs.queue.requests import count_vacating, is_queued, take_request
from .._jobs.queue.service import UNIT
from .._os.machine import Machine
from .._state.ledger_file import read_ledger
from .._state.record import FOR_JOBS
from .._state.record_file import VACATES
from .console import Progress, warn
from .following import Follower
from .relay import Relay

_POLL, _BETWEEN_LOOKS = 0.1, 1.0
_TO_BE_TOLD = 240.0  # From when the queue has taken the request. It may be a restore that comes first.


class Attendant:
    def __init__(self, machine: Machine, guard: Guard, relay: Relay, streams: bool) -> None:
        self._machine, self._guard, self._files, self._relay = machine, guard, guard.files, relay
        self._progress = Progress()
        self._follower = Follower(guard.files) if streams else None
        self._interrupted = False
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._interrupt)

    def check_signals(self, *_news: object) -> None:
        if self._interrupted:
            raise KeyboardInterrupt

    def say_why(self, msg: str) -> None:
        self._progress.tell(msg, self._machine.uptime())

    def await_turn(self) -> Grant:
        machine, job_id = self._machine, self._guard.id
        next_look, queued_at = machine.uptime() + _BETWEEN_LOOKS, machine.uptime()
        while not (grant := self._files.told()):
            now = machine.uptime()
            if self._interrupted and take_request(machine, job_id):
                self._guard.leasing.withdraw()
                self._files.forget()
                self._tell_of_outage()
                raise KeyboardInterrupt
            if is_queued(machine, job_id):
                queued_at = now
            elif (ending := self._files.kept_result()) and not self._files.is_closed() and not self._files.ending():
                self._files.forget()
                raise Refused(ending.msg)
            elif now > queued_at + _TO_BE_TOLD:
                raise Refused(f"The queue has not said what became of the job; see journalctl -u {UNIT.name}.")
            if now >= next_look:
                next_look = now + _BETWEEN_LOOKS
                self._show_place()
            machine.sleep(_POLL)
        if grant.lease is None:
            self._files.forget()
        return grant

    def await_end(self) -> Ending:
        ending = self._guard.wait(self._while_running)
        self._while_running(0)
        self._relay.close()
        return ending

    def await_model(self, token: str) -> dict[str, Any]:
        """Wait until the outage is over, unless it goes on for other jobs. `restored` is None if that is not known."""
        self._interrupted, next_look = False, 0.0
        while not (ending := ending_of(self._machine, token)):
            if self._interrupted:
                return {"restored": None, "msg": "The host goes on by itself; gpufleet status shows how far it is."}
            if self._machine.uptime() >= next_look:
                next_look = self._machine.uptime() + _BETWEEN_LOOKS
                if news := self._news_of_outage(token):
                    return ending_of(self._machine, token) or news
            self._machine.sleep(_POLL)
        return {key: ending[key] for key in ("restored", "msg", "warnings")}

    def _news_of_outage(self, token: str) -> dict[str, Any] | None:
        machine = self._machine
        record = VACATES.read(machine).record
        if not (record and record.token == token):
            # The queue clears up for a moment before it tells, and leaves only after that.
            is_there = machine.exists(UNIT.file) and (record is None)
            return None if is_there else {"restored": True, "msg": "The outage is over."}
        if record.restored_by:
            self.say_why(record.problem or f"Starting {', '.join(record.names)}.")
            return None
        others = len(read_ledger(machine).leases) + count_vacating(machine)
        msg = f"The model stays down for {counted(others, 'more job')}, and then comes back by itself."
        return {"restored": None, "msg": msg} if others else None

    def _tell_of_outage(self) -> None:
        with contextlib.suppress(ReadError):
            record = VACATES.read(self._machine).record
            if record and record.token.startswith(FOR_JOBS):
                warn(f"The job has left the queue. The host brings back {', '.join(record.names)} by itself.")

    def _show_place(self) -> None:
        with contextlib.suppress(ReadError):
            own = next((each for each in read_ledger(self._machine).waiters if each.entry == self._guard.id), None)
            if own and own.note:
                self.say_why(own.note.msg)

    def _while_running(self, seconds: float) -> None:
        if self._follower:
            self._follower.catch_up()
        if self._interrupted:
            self._interrupted = False
            self._guard.stop()
        self._relay.pump(seconds)

    def _interrupt(self, *_signal: object) -> None:
        self._interrupted = True
