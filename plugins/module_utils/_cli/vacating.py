"""gpufleet hold and switch, and the options of every vacate from the shell."""

from __future__ import annotations

import contextlib
import shlex
import signal
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._core.coerce import as_list
from .._core.errors import OptionError, Refused
from .._core.options import HOST_OPTIONS, SUBJECT_OPTIONS, WATCH_OPTIONS, Options
from .._core.text import printable
from .._options.settings import parse_settings
from .._os.machine import Machine
from .._vacate import caller_file, steps
from .._vacate.alone import Alone
from .._vacate.options import parse_hold
from .._vacate.store import RecordStore
from .._workloads.entries import parse_model
from .._workloads.models import name_models
from .console import Progress, report, warn
from .saved import read_vacating
from .vacate_code import VACATE_CODE

SWITCH_FLAGS: Options = {
    "reason": {"type": "str"},
    "wait": {"type": "raw"},
    **SUBJECT_OPTIONS,
    "holder": {"type": "str"},
}
HOLD_FLAGS: Options = {"duration": {"type": "raw"}, "open": {"type": "bool"}, **SWITCH_FLAGS}
_FAILED = 1


def hold(options: Mapping[str, Any]) -> int:
    if "duration" not in options:
        raise OptionError("duration", "is needed, as in: gpufleet hold --duration 2h")
    own = {"hold": True, "reboot": True, "fence": True, "deadline": parse_hold(options["duration"])}
    variables = {name: options[name] for name in ("duration", "open", "reason") if options.get(name)}
    asked = vacate_options(as_root("hold"), options, "hold", variables)
    return _take({**asked, **own, "open": options.get("open")}, options)


def switch(options: Mapping[str, Any]) -> int:
    machine, known = as_root("switch"), parse_settings(options).models
    choice = name_models(known)
    if len(options["argv"]) != 1:
        raise OptionError("switch", f"takes the name of one model; {choice}")
    model = parse_model("switch", options["argv"][0])
    asked = vacate_options(machine, options, "switch", {"to": model})
    if model not in known:
        raise OptionError("switch", f"{model!r} is no model of this host; {choice}")
    return _take({**asked, "switch_to": model, "cutover": True}, options)


def vacate_options(
    machine: Machine, options: Mapping[str, Any], playbook: str, variables: Mapping[str, object]
) -> dict[str, Any]:
    """Join the inventory's options and the flags. A member of a pair is refused, with the playbook's command."""
    stored = read_vacating(machine)
    if (pair := as_list("pair", stored.get("pair")))[1:]:
        subject = {"subject": options["subject"]} if options.get("subject") else {}
        line = _playbook_line(playbook, {"target": pair[0], **subject, **variables})
        raise Refused(f"This host is one of the pair {', '.join(map(str, pair))}, which only Ansible drives: {line}")
    names = (*HOST_OPTIONS, *WATCH_OPTIONS, *SUBJECT_OPTIONS)
    inherited = {name: options[name] for name in names if name in options}
    flags = {name: value for name, value in options["flags"].items() if name in (*HOST_OPTIONS, "reason")}
    holder = options.get("holder") or options["caller"]
    return {**inherited, **stored, **flags, "holder": holder, "discreet": bool(options.get("is_member"))}


def _playbook_line(playbook: str, variables: Mapping[str, object]) -> str:
    """Ansible splits the value of -e again, so whatever has a space or a quote is quoted twice."""
    words = [f"{name}={shlex.quote(str(it).lower() if it is True else str(it))}" for name, it in variables.items()]
    return shlex.join(
        ["ansible-playbook", f"gpufleet.admission.{playbook}", *(each for word in words for each in ("-e", word))]
    )


def as_root(verb: str) -> Machine:
    machine = Machine()
    if machine.uid() != 0:
        raise OptionError(verb, "needs root: use sudo")
    return machine


def _take(asked: Mapping[str, Any], options: Mapping[str, Any]) -> int:
    machine, progress = Machine(), Progress()
    asked = {**asked, "wait": options.get("wait")}
    alone = Alone(machine, asked, VACATE_CODE, waiting=lambda msg: progress.tell(msg, machine.uptime()))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # A model can take longer to load than a connection lasts.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    caller_file.attend(machine, alone.token)
    failure = None
    with contextlib.suppress(KeyboardInterrupt):  # A handler would keep the step's frames alive, with their locks.
        failure = _joined(alone.go_down(), alone.come_back(), alone.summary)
    if failure is None:
        warn("Interrupted, so what served comes back. If you interrupt this too, the host goes on by itself.")
        RecordStore(machine).disown()
        warn(alone.take(steps.RESTORE)["msg"])
        caller_file.leave(machine, alone.token)
        raise KeyboardInterrupt
    caller_file.leave(machine, alone.token)
    lines = failure or [alone.summary()]
    result = {"done": not failure, "msg": "\n".join(lines), "warnings": alone.warnings}
    report(result, options["json"], None if failure else printable(lines[0]))
    for line in () if options["json"] else failure:
        warn(line)
    return _FAILED if failure else 0


def _joined(going_down: Sequence[str], coming_back: Sequence[str], summary: Callable[[], str]) -> list[str]:
    """Say what has failed, and then what has become of the host."""
    return list(filter(None, [*going_down, *(coming_back or ([summary()] if going_down else ()))]))
