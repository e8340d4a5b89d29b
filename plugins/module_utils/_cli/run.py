"""gpufleet run"""

from __future__ import annotations

import contextlib
import json
import os
import signal
from collections.abc import Mapping
from typing import Any

from .._core.commands import split_words
from .._core.errors import OptionError, Refused
from .._core.options import GUARD_OPTIONS, HOST_OPTIONS, POLICY_OPTIONS, REQUEST_OPTIONS, Options
from .._core.quantities import parse_duration
from .._core.spelling import flag
from .._gate.verdict import QUEUED
from .._jobs.files import Grant
from .._jobs.guard import Guard
from .._jobs.job import COMMAND_OPTIONS, GRANTED_DEVICES, REFUSED
from .._jobs.program import why_it_cannot_run
from .._jobs.queue.outage import why_not
from .._jobs.queue.places import Wait
from .._jobs.queue.service import submit
from .._leases.options import BOOKING_OPTIONS
from .._os.machine import Machine
from .._os.signals import put_off
from .._state.ledger import NOBODY
from .._vacate.alone import Alone
from .attending import Attendant
from .bundle import bundle
from .caller import Caller
from .console import report, warn
from .job_code import JOB_CODE
from .members import needs_root
from .queue import main as queue
from .relay import Relay
from .vacate_code import VACATE_CODE
from .vacating import vacate_options

RUN_FLAGS: Options = {
    **REQUEST_OPTIONS,
    **{name: BOOKING_OPTIONS[name] for name in ("name", "label", "preempt", "partial")},
    "wait": {"type": "raw"},
    "detach": {"type": "bool"},
    "vacate": {"type": "bool"},
    "interactive": {"type": "bool", "short": "i"},
    **{name: spec for name, spec in COMMAND_OPTIONS.items() if name not in ("argv", "cmd")},
    "env": {"type": "str", "repeats": True},
    **GUARD_OPTIONS,
    **HOST_OPTIONS,
    **POLICY_OPTIONS,
}
_DETACHED_WAIT, _NOT_RESTORED = "7d", 69
_AT_ODDS = (("interactive", "detach"), ("interactive", "json"), ("vacate", "token"), ("vacate", "lease"))


def run(options: Mapping[str, Any]) -> int:
    machine, caller = Machine(), options["shell"]
    with contextlib.closing(Relay(listens=bool(options.get("interactive")) and not caller.member)) as relay:
        terminal = (caller.terminal if caller.member else relay.terminal) if options.get("interactive") else None
        asked = {**_as_module_options(options, caller), "terminal": terminal}
        guard = Guard(machine, asked, JOB_CODE)
        wait = parse_duration("wait", options.get("wait", _DETACHED_WAIT if options.get("detach") else 0))
        if machine.uid() != 0:
            raise OptionError("run", needs_root(machine))
        if done := guard.why_needless(options.get("creates")):
            report({"rc": 0, "msg": done}, options["json"])
            return 0
        if not caller.member:
            check_as_the_caller(options, caller)
        attendant = Attendant(machine, guard, relay, streams=not options["json"])
        vacate = _vacate_around(machine, options, guard.request.need_memory) if options.get("vacate") else None
        with put_off(signal.SIGTSTP):  # Until the job has been started or queued, and so is in nobody's way.
            grant, why = _ask(machine, guard, attendant, asked, vacate, wait)
        if why and not (options["json"] or vacate):
            attendant.say_why(why)
        if options.get("detach") and (why or grant.lease):
            own = {"job": guard.id, "log": guard.files.logs, "state": "waiting" if why else "running"}
            report({**grant.result, **own}, options["json"], guard.id)
            return 0
        return _see_through(guard, attendant, attendant.await_turn() if why else grant, options["json"], wait > 0)


def check_as_the_caller(options: Mapping[str, Any], caller: Caller) -> None:
    """Check the folder and, before a model stops for it, the program. Root must not look these up for a member."""
    asked = _as_module_options(options, caller)
    if not os.path.isdir(folder := asked["chdir"]):
        raise OptionError("chdir", f"{folder!r} is not the full path of a folder on this host")
    if options.get("vacate"):
        program = asked["argv"][0]
        if problem := why_it_cannot_run(program, folder, {**os.environ, **asked["env"]}):
            raise OptionError(repr(program), f"{problem}. Nothing was stopped.")


def _vacate_around(machine: Machine, options: Mapping[str, Any], need: int) -> dict[str, Any]:
    """Give the options of the job's vacate, and refuse now what no waiting would mend."""
    needs = {"need_memory": options["need_memory"]} if options.get("need_memory") else {}
    variables = {"vacate": True, **needs, "argv": json.dumps(options["argv"])}
    # What the queue learns goes to the ledger and to members, and so must not have what a program has printed.
    vacate = {**vacate_options(machine, options, "build_image", variables), "discreet": True}
    vacate["reason"] = vacate.get("reason") or "gpufleet run --vacate"
    if why := why_not(Alone(machine, vacate, VACATE_CODE), need):
        raise Refused(why)
    return vacate


def _ask(
    machine: Machine,
    guard: Guard,
    attendant: Attendant,
    asked: Mapping[str, Any],
    vacate: Mapping[str, Any] | None,
    wait: float,
) -> tuple[Grant, str | None]:
    """Start the job, have it refused, or hand it to the queue. In the last case it also says why the job waits."""
    leasing, why = guard.leasing, None
    try:
        decision = leasing.preview() if vacate else leasing.acquire(wait, polled=True, waiting=attendant.check_signals)
        verdict, lease = decision.verdict, None if vacate else decision.lease
        if vacate and (verdict.admitted or verdict.waiting_may_help):
            why = Wait("The queue has yet to look at it.", NOBODY)
        elif wait and verdict.waiting_may_help:
            why = Wait(verdict.msg)
        if why:
            submit(machine, guard, asked, vacate, wait=wait, why=why, code=lambda: bundle(queue))
    except (KeyboardInterrupt, Refused):
        leasing.withdraw()
        raise
    if lease:
        guard.start(lease)
    result = leasing.result(decision._replace(lease=lease))
    return Grant({**result, "warnings": [*result["warnings"], *guard.warnings]}, lease), why and why.msg


def _see_through(guard: Guard, attendant: Attendant, grant: Grant, as_json: bool, has_waited: bool) -> int:
    result = grant.result
    if "rc" in result:  # What it creates has appeared while it waited.
        report(result, as_json)
        return 0
    if grant.lease is None:
        could_wait = result.get("verdict") == QUEUED and result["waiting_may_help"] and not has_waited
        hint = " To wait, pass --wait or --detach." if could_wait else ""
        if not as_json:
            raise Refused(": ".join(filter(None, (result.get("verdict"), result["msg"]))) + hint)
        report(result, as_json=True)
        return REFUSED
    if grant.stopped and not as_json:
        warn(grant.stopped)
    ending = attendant.await_end()
    outcome = guard.report(grant.lease, ending)
    outcome["warnings"] = list(dict.fromkeys([*result["warnings"], *outcome["warnings"]]))
    if not as_json:
        report(outcome, as_json=False)
        if ending.why:
            warn(ending.why)
    back = attendant.await_model(grant.lease.token or "") if grant.is_in_outage else None
    if as_json:
        report({**result, **outcome, **guard.captured(), **({"restore": back} if back else {})}, as_json=True)
    elif back:
        report(back, as_json=False)
        warn(back["msg"])
    return ending.rc or (_NOT_RESTORED if back and back["restored"] is False else 0)


def _as_module_options(options: Mapping[str, Any], caller: Caller) -> dict[str, Any]:
    """Turn the flags into the module's options.

    The command runs where the caller stands and with the caller's variables, unless it runs as another user.
    """
    if not options["argv"]:
        raise OptionError("run", "needs a command, as in: gpufleet run --need-memory 48GiB -- make")
    if odd := next(((one, other) for one, other in _AT_ODDS if options.get(one) and options.get(other)), None):
        raise OptionError(odd[0], f"cannot go with {flag(odd[1])}")
    names = ["TERM"] * bool(options.get("interactive")) if options.get("user") else list(caller.environ)
    env = {name: caller.environ[name] for name in names if name in caller.environ and name != GRANTED_DEVICES}
    env.update(_variable(each, caller) for each in options.get("env", ()))
    folder = os.path.join(caller.folder or "", options.get("chdir", "."))
    if not os.path.isabs(folder):
        raise OptionError("chdir", "is needed as a full path, since the current folder has been removed")
    return {
        **{name: value for name, value in options.items() if name not in ("shell", "flags")},
        "holder": options.get("holder") or options.get("subject") or caller.name,
        "caller": options.get("holder") or caller.name,
        "user": caller.member.name if caller.member else options.get("user"),
        "env": env,
        "chdir": os.path.normpath(folder),
        "umask": None if options.get("user") else caller.umask,
        "on_abort": list(split_words("on_abort", options["on_abort"])) if "on_abort" in options else None,
    }


def _variable(word: str, caller: Caller) -> tuple[str, str]:
    name, has_value, value = word.partition("=")
    if not (has_value or name in caller.environ):
        through = f"; sudo passes it on with --preserve-env={name}" if "SUDO_USER" in caller.environ else ""
        raise OptionError("env", f"{name} is not set{through}")
    return name, value if has_value else caller.environ[name]
