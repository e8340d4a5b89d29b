"""What a caller asks of a vacate."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._core.coerce import as_bool, as_list, decoded
from .._core.errors import OptionError
from .._core.options import (
    HOST_OPTIONS,
    NEED_OPTIONS,
    NOTIFY_OPTIONS,
    POLICY_OPTIONS,
    SUBJECT_OPTIONS,
    TOKEN_OPTIONS,
    WATCH_OPTIONS,
    Options,
    with_defaults,
)
from .._core.quantities import parse_duration, parse_timeout
from .._options.request import parse_name
from .._workloads.entries import parse_workloads
from .._workloads.units import ServingUnit, UnitName, merged, parse_units
from .drain.options import DrainOptions, parse_drain
from .probe_options import UNIT_LISTS
from .restore_plan import COMING_BACK_OPTIONS, RestorePlan, parse_plan

# The inventory can set these.
MEMBER_OPTIONS: Options = {
    **COMING_BACK_OPTIONS,
    "pair": {"type": "raw"},
    "start_order": {"type": "raw"},
    "deadline": {"type": "raw", "default": "4h"},
    "wait": {"type": "raw"},
    "fence": {"type": "bool", "default": True},
    "reboot": {"type": "bool", "default": False},
    "drain": {"type": "raw"},
    "reason": {"type": "str"},
    "keep_copy": {"type": "bool", "default": True},
}
CALL_OPTIONS: Options = {
    "state": {"type": "str", "required": True},
    "any_token": {"type": "bool", "default": False},
    "alone": {"type": "bool", "default": False},
    "force": {"type": "bool", "default": False},
    "holder": {"type": "str"},
    "start_units": {"type": "raw"},
    "cleanup": {"type": "raw"},
    "patience": {"type": "raw"},
}
PUBLIC_OPTIONS: Options = {
    **HOST_OPTIONS,
    **POLICY_OPTIONS,
    **SUBJECT_OPTIONS,
    **TOKEN_OPTIONS,
    **NEED_OPTIONS,
    **WATCH_OPTIONS,
    **NOTIFY_OPTIONS,
    **MEMBER_OPTIONS,
    **CALL_OPTIONS,
}
CUTOVER_OPTIONS: Options = {
    "cutover_units": {"type": "raw"},
    "cutover_workloads": {"type": "raw"},
    "cutover_ready": {"type": "raw"},
    "cutover_rollback": {"type": "raw"},
    "cutover_in_place": {"type": "bool", "default": False},
    "cutover_files": {"type": "raw"},
}
# What the roles and the action tell a host.
PROTOCOL_OPTIONS: Options = {
    **{name: {"type": "bool", "default": False} for name in ("await_units", "together", "cutover", "hold", "revive")},
    **{name: {"type": "bool", "default": False} for name in ("unready", "peer_has_booted", "releases", "open")},
    **{name: {"type": "str"} for name in ("login", "last_wait", "member", "model", "switch_to", "why", "mark")},
    **{name: {"type": "float"} for name in ("waited", "peers_take")},
    **{name: {"type": "list", "elements": "str"} for name in ("roll_forward", "members")},
    "peers_stop_scope": {"type": "int"},
}
# These can hold secrets.
SEALED = ("ready", "drain", "cleanup", "cutover_ready", "cutover_rollback", *UNIT_LISTS)

_LONGEST_STAGGER, _SHORTEST_HOLD = 30.0, 60


class VacateOptions(NamedTuple):
    plan: RestorePlan
    deadline: float
    wait: float | None
    force: bool
    start_units: tuple[UnitName, ...]
    successors: tuple[ServingUnit, ...]
    patience: float | None  # How long one call waits for the probe; None is for as long as the probe allows.
    awaits_units: bool
    peers_take: float  # How long the rest of the pair may take between this member's claim and its stop.
    fence: bool
    reboot: bool
    drain: DrainOptions | None
    reason: str | None
    hold: bool
    is_open: bool  # The hold admits everybody.
    revive: bool  # The listed workloads that are down start too.
    in_place: bool
    files: tuple[str, ...]
    switch_to: str | None
    is_unready: bool  # The watchdog has found that, so no request is waited for.

    @property
    def is_cutover(self) -> bool:
        return bool(self.in_place or self.successors or self.switch_to)

    def delay_of(self, position: int, is_paired: bool) -> float:
        """How long after the deadline a member starts by itself.

        Members cannot see each other, so these keep the start order. A fenced pair first lifts all of its fences.
        """
        return (position + 0.5 * (self.fence and is_paired)) * min(_LONGEST_STAGGER, self.deadline / 4)


def parse_vacate_options(given: Mapping[str, Any]) -> VacateOptions:
    options = with_defaults(given, MEMBER_OPTIONS, CALL_OPTIONS, CUTOVER_OPTIONS, PROTOCOL_OPTIONS)
    new, switch_to = parse_workloads("cutover_workloads", options["cutover_workloads"]), options["switch_to"]
    if switch_to:
        new = [each for each in parse_workloads("workloads", given.get("workloads")) if each.serving.model == switch_to]
    successors = merged((*parse_units("cutover_units", options["cutover_units"]), *(each.serving for each in new)))
    in_place = options["cutover_in_place"]
    if in_place and successors:
        raise OptionError("cutover_in_place", "keeps the workloads, so leave out cutover_units and cutover_workloads")
    if options["cutover"] and not (successors or in_place or switch_to):
        raise OptionError("cutover_units", "must name this member's new serving units, unless cutover_workloads does")
    wait, patience = (
        None if options[name] is None else parse_duration(name, options[name]) for name in ("wait", "patience")
    )
    return VacateOptions(
        plan=parse_plan(given),
        deadline=parse_timeout("deadline", options["deadline"]),
        wait=wait,
        force=options["force"],
        start_units=tuple(entry.unit for entry in parse_units("start_units", options["start_units"])),
        successors=successors,
        patience=patience,
        awaits_units=options["await_units"],
        peers_take=options["peers_take"] or 0,
        fence=_fence(options),
        reboot=as_bool("reboot", options["reboot"]),
        drain=parse_drain(options["drain"]),
        reason=parse_name("reason", options["reason"]),
        hold=options["hold"],
        is_open=options["open"],
        revive=options["revive"],
        in_place=in_place,
        files=_files(options["cutover_files"]),
        switch_to=switch_to,
        is_unready=options["unready"],
    )


def parse_hold(duration: object) -> float:
    seconds = parse_timeout("duration", duration)
    if seconds < _SHORTEST_HOLD:
        hint = "; give it a unit, as in 30m or 4h" if str(duration).strip()[-1].isdigit() else ""
        raise OptionError("duration", f"{duration!r} is under a minute{hint}")
    return seconds


def _fence(options: Mapping[str, Any]) -> bool:
    fence = as_bool("fence", options["fence"])
    if as_bool("reboot", options["reboot"]) and not fence:
        raise OptionError("fence", "cannot be off where the body may reboot, since the boot would start the model")
    return fence


def _files(value: object) -> tuple[str, ...]:
    """Parse the paths of `cutover_files`. An entry of a list is one path, whatever spaces it has."""
    paths = decoded("cutover_files", value)
    for path in (paths := paths if isinstance(paths, list) else as_list("cutover_files", paths)):
        if not (isinstance(path, str) and path.startswith("/")) or "\0" in path:
            raise OptionError("cutover_files", f"{path!r} is not the full path of a file")
        if "*" in path or "?" in path:
            raise OptionError("cutover_files", f"{path!r} is a pattern; name each file")
    return tuple(dict.fromkeys(paths))


def parse_pair(given: Mapping[str, Any], host: str | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The members in stop order and in start order. Without a pair the host stands alone."""
    pair = tuple(map(str, as_list("pair", given.get("pair")))) or ((host,) if host else ())
    if len(set(pair)) != len(pair):
        raise OptionError("pair", f"{', '.join(pair)} names a member twice")
    if host and host not in pair:
        raise OptionError("pair", f"{', '.join(pair)} leaves out {host} itself")
    start_order = tuple(map(str, as_list("start_order", given.get("start_order")))) or pair[::-1]
    if sorted(start_order) != sorted(pair):
        raise OptionError("start_order", f"must name each member of the pair once: {', '.join(pair)}")
    return pair, start_order
