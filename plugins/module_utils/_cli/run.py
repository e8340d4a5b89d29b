"""gpufleet run"""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Mapping
from typing import Any

from .._core.commands import split_words
from .._core.errors import OptionError, Refused
from .._core.options import GUARD_OPTIONS, HOST_OPTIONS, POLICY_OPTIONS, REQUEST_OPTIONS, Options
from .._core.quantities import parse_duration
from .._gate.verdict import Verdict
from .._jobs.guard import Guard
from .._jobs.job import COMMAND_OPTIONS, GRANTED_DEVICES, REFUSED
from .._jobs.queued import hand_over
from .._leases.options import BOOKING_OPTIONS
from .._os.machine import Machine
from .bundle import bundle
from .console import Progress, report, warn
from .following import Follower
from .job_code import JOB_CODE
from .queue import main as queue

RUN_FLAGS: Options = {
    **REQUEST_OPTIONS,
    **{name: BOOKING_OPTIONS[name] for name in ("name", "label", "preempt", "partial")},
    "wait": {"type": "raw"},
    "detach": {"type": "bool"},
    **{name: spec for name, spec in COMMAND_OPTIONS.items() if name not in ("argv", "cmd")},
    "env": {"type": "str", "repeats": True},
    **GUARD_OPTIONS,
    **HOST_OPTIONS,
    **POLICY_OPTIONS,
}
_DETACHED_WAIT = "7d"


def run(options: Mapping[str, Any]) -> int:
    machine, asked = Machine(), _as_module_options(options)
    guard = Guard(machine, asked, JOB_CODE)
    wait = parse_duration("wait", options.get("wait", _DETACHED_WAIT if options.get("detach") else 0))
    if machine.uid() != 0:
        raise OptionError("run", "needs root: use sudo, and --user to run the command as somebody else")
    if guard.is_done_already(options.get("creates")):
        report({"rc": 0, "msg": f"Nothing was run, since {options['creates']} exists."}, options["json"])
        return 0
    guard.check_folder()
    if options.get("detach"):
        return _detach(machine, guard, asked, wait)
    terminal = _Terminal(machine, guard, streams=not options["json"])
    try:
        decision = guard.leasing.acquire(wait, waiting=terminal.while_queued)
    except KeyboardInterrupt:
        guard.leasing.withdraw()
        raise
    result = guard.leasing.result(decision)
    if decision.lease is None:
        return _refuse(result, options["json"])
    guard.start(decision.lease)
    ending = guard.wait(terminal.while_running)
    terminal.while_running()
    outcome = guard.report(decision.lease, ending)
    outcome["warnings"][:0] = result["warnings"]
    report({**result, **outcome, **guard.captured()}, options["json"])
    if ending.why and not options["json"]:
        warn(ending.why)
    return ending.rc


def _detach(machine: Machine, guard: Guard, options: Mapping[str, Any], wait: float) -> int:
    until = machine.uptime() + wait
    try:
        decision = guard.leasing.acquire(wait, polled=True)
        result = guard.leasing.result(decision)
        if decision.lease is None and not (wait and decision.verdict.waiting_may_help):
            return _refuse(result, options["json"])
        if decision.lease is None:
            guard.check_logout()
            hand_over(machine, guard, options, until, bundle(queue))
    except (KeyboardInterrupt, Refused):
        guard.leasing.withdraw()
        raise
    if decision.lease:
        guard.start(decision.lease)
    elif not options["json"]:
        warn(f"waiting: {decision.verdict.msg}")
    warnings = [*result["warnings"], *guard.warnings]
    state = "running" if decision.lease else "waiting"
    own = {"job": guard.id, "log": guard.files.logs, "state": state, "warnings": warnings}
    report({**result, **own}, options["json"], guard.id)
    return 0


def _refuse(result: Mapping[str, Any], as_json: bool) -> int:
    if not as_json:
        raise Refused(f"{result['verdict']}: {result['msg']}")
    report(result, as_json=True)
    return REFUSED


def _as_module_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the flags into the module's options.

    The command runs where the caller stands and with the caller's variables, unless it runs as another user.
    """
    if not options["argv"]:
        raise OptionError("run", "needs a command, as in: gpufleet run --need-memory 48GiB -- make")
    env = {} if options.get("user") else {name: text for name, text in os.environ.items() if name != GRANTED_DEVICES}
    for assignment in options.get("env", ()):
        if "=" not in assignment:
            raise OptionError("env", "takes NAME=VALUE")
        env.update([assignment.split("=", 1)])
    folder = options.get("chdir", ".")
    with contextlib.suppress(FileNotFoundError):
        folder = os.path.abspath(folder)
    return {
        **options,
        "holder": options.get("holder") or options.get("subject") or options["caller"],
        "caller": options.get("holder") or options["caller"],
        "env": env,
        "chdir": folder,
        "on_abort": list(split_words("on_abort", options["on_abort"])) if "on_abort" in options else None,
    }


class _Terminal:
    """Handles signals.

    Ctrl-C and SIGTERM end the wait or the job. A hang-up ends only this process, as a lost connection does.

    Ctrl-Z stops this process, once it is in nobody's way.
    """

    def __init__(self, machine: Machine, guard: Guard, streams: bool) -> None:
        self._machine, self._guard = machine, guard
        self._progress = Progress()
        self._follower = Follower(guard.files) if streams else None
        self._interrupted = self._suspended = False
        signal.signal(signal.SIGTSTP, self._suspend)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._interrupt)

    def while_queued(self, verdict: Verdict) -> None:
        if self._interrupted:
            raise KeyboardInterrupt
        if self._suspended:
            self._guard.leasing.step_aside()
            self._stop_if_suspended()
        self._progress.show(verdict, self._machine.uptime())

    def while_running(self) -> None:
        if self._follower:
            self._follower.catch_up()
        if self._interrupted:
            self._interrupted = False
            self._guard.stop()
        self._stop_if_suspended()

    def _stop_if_suspended(self) -> None:
        if self._suspended:
            self._suspended = False
            os.kill(os.getpid(), signal.SIGSTOP)

    def _suspend(self, *_signal: object) -> None:
        self._suspended = True

    def _interrupt(self, *_signal: object) -> None:
        self._interrupted = True
