"""What a caller asks of a vacate."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._core.coerce import Argv, as_argv, as_bool, as_list, decoded
from .._core.errors import OptionError
from .._core.options import Options, with_defaults
from .._core.quantities import parse_duration, parse_timeout
from .._options.request import parse_name
from .._workloads.entries import parse_workloads
from .._workloads.runtime import SETTLE_TIMEOUT
from .._workloads.units import ServingUnit, UnitName, merged, parse_units
from .drain.options import DrainOptions, parse_drain
from .probe_options import PROBE, UNIT_LISTS, WORKLOAD_LISTS, Probe, parse_probe, unit_probes

MEMBER_OPTIONS: Options = {
    "pair": {"type": "raw"},
    "start_order": {"type": "raw"},
    "ready": PROBE,
    "deadline": {"type": "raw", "default": "4h"},
    "wait": {"type": "raw"},
    "settle_timeout": {"type": "raw"},
    "start_timeout": {"type": "raw"},
    "stable_for": {"type": "raw", "default": "3s"},
    "drop_caches": {"type": "bool", "default": False},
    "fence": {"type": "bool"},
    "reboot": {"type": "bool", "default": False},
    "drain": {"type": "raw"},
    "reason": {"type": "str"},
}

CUTOVER_OPTIONS: Options = {
    "cutover_units": {"type": "raw"},
    "cutover_workloads": {"type": "raw"},
    "cutover_ready": PROBE,
    "cutover_rollback": {"type": "raw"},
    "cutover_in_place": {"type": "bool", "default": False},
    "cutover_files": {"type": "raw"},
}

# These can hold secrets.
SEALED = ("ready", "drain", "cleanup", "cutover_ready", "cutover_rollback", *UNIT_LISTS)

GOING_DOWN = ("vacated", "examined", "cordoned", "checked", "claimed", "draining", "drained", "stopped", "working")
CUTTING_OVER = ("compared", "cleared", "tried", "proven", "committed")
COMING_BACK = ("read", "prepared", "fenced", "started", "restored", "abandoned")

STEP_OPTIONS: Options = {
    "state": {
        "type": "str",
        "required": True,
        "choices": [*GOING_DOWN, *CUTTING_OVER, *COMING_BACK],
    },
    "any_token": {"type": "bool", "default": False},
    "alone": {"type": "bool", "default": False},
    "force": {"type": "bool", "default": False},
    "holder": {"type": "str"},
    "await_units": {"type": "bool", "default": False},
    "together": {"type": "bool", "default": False},
    "login": {"type": "str"},
    "waited": {"type": "float"},
    "last_wait": {"type": "str"},
    "peers_stop_scope": {"type": "int"},
    "start_units": {"type": "raw"},
    "cleanup": {"type": "raw"},
    "patience": {"type": "raw"},
    "cutover": {"type": "bool", "default": False},
    "hold": {"type": "bool", "default": False},
    "revive": {"type": "bool", "default": False},
    "roll_forward": {"type": "list", "elements": "str"},
    "member": {"type": "str"},
    "members": {"type": "list", "elements": "str"},
}

_LONGEST_STAGGER = 30.0


class VacateOptions(NamedTuple):
    ready: Probe | None
    deadline: float
    unit_probes: Mapping[UnitName, Probe]
    wait: float | None
    stop_timeout: float | None  # These two are None where they were not given, and a unit's own may be longer.
    start_timeout: float | None
    stable_for: float
    drop_caches: bool
    force: bool
    start_units: tuple[UnitName, ...]
    cleanup: tuple[Argv, ...]
    successors: tuple[ServingUnit, ...]
    successor_ready: Probe | None
    rollback: tuple[Argv, ...]
    patience: float | None  # How long one call waits for the probe; None is for as long as the probe allows.
    fence: bool
    reboot: bool
    drain: DrainOptions | None
    reason: str | None
    hold: bool
    revive: bool  # The listed workloads that are down start too.
    in_place: bool
    files: tuple[str, ...]

    @property
    def is_cutover(self) -> bool:
        return self.in_place or bool(self.successors)

    @property
    def settle_timeout(self) -> float:
        return self.stop_timeout or SETTLE_TIMEOUT

    def delay_of(self, position: int, is_paired: bool) -> float:
        """How long after the deadline a member starts by itself.

        Members cannot see each other, so these keep the start order. A fenced pair first lifts all of its fences.
        """
        return (position + 0.5 * (self.fence and is_paired)) * min(_LONGEST_STAGGER, self.deadline / 4)


def parse_vacate_options(given: Mapping[str, Any]) -> VacateOptions:
    options = with_defaults(given, MEMBER_OPTIONS, CUTOVER_OPTIONS, STEP_OPTIONS)
    ready = parse_probe("ready", options["ready"])
    new = parse_workloads("cutover_workloads", options["cutover_workloads"])
    successors = merged((*parse_units("cutover_units", options["cutover_units"]), *(each.serving for each in new)))
    in_place = options["cutover_in_place"]
    if in_place and successors:
        raise OptionError("cutover_in_place", "keeps the workloads, so leave out cutover_units and cutover_workloads")
    if options["cutover"] and not (successors or in_place):
        raise OptionError("cutover_units", "must name this member's new serving units, unless cutover_workloads does")
    return VacateOptions(
        ready=ready,
        deadline=parse_timeout("deadline", options["deadline"]),
        unit_probes=unit_probes(given),
        wait=_if_given(parse_duration, "wait", options),
        stop_timeout=_if_given(parse_timeout, "settle_timeout", options),
        start_timeout=_if_given(parse_timeout, "start_timeout", options),
        stable_for=parse_duration("stable_for", options["stable_for"]),
        drop_caches=options["drop_caches"],
        force=options["force"],
        start_units=tuple(entry.unit for entry in parse_units("start_units", options["start_units"])),
        cleanup=_commands("cleanup", options["cleanup"]),
        successors=successors,
        successor_ready=parse_probe("cutover_ready", options["cutover_ready"])
        or (ready if successors or in_place else None),
        rollback=_commands("cutover_rollback", options["cutover_rollback"]),
        patience=_if_given(parse_duration, "patience", options),
        fence=_fence(given),
        reboot=as_bool("reboot", options["reboot"]),
        drain=parse_drain(options["drain"]),
        reason=parse_name("reason", options["reason"]),
        hold=options["hold"],
        revive=options["revive"],
        in_place=in_place,
        files=_files(options["cutover_files"]),
    )


def _fence(given: Mapping[str, Any]) -> bool:
    """A playbook for 0.1.0, which knew neither workloads nor reboots, may start the model in its own body."""
    reboot = as_bool("reboot", given.get("reboot") or False)
    if given.get("fence") is None:
        return reboot or any(parse_workloads(name, given.get(name)) for name in WORKLOAD_LISTS)
    if reboot and not as_bool("fence", given["fence"]):
        raise OptionError("fence", "cannot be off where the body may reboot, since the boot would start the model")
    return as_bool("fence", given["fence"])


def _files(value: object) -> tuple[str, ...]:
    """An entry of a list is one path, whatever spaces it has."""
    paths = decoded("cutover_files", value)
    for path in (paths := paths if isinstance(paths, list) else as_list("cutover_files", paths)):
        if not (isinstance(path, str) and path.startswith("/")) or "\0" in path:
            raise OptionError("cutover_files", f"{path!r} is not the full path of a file")
        if "*" in path or "?" in path:
            raise OptionError("cutover_files", f"{path!r} is a pattern; name each file")
    return tuple(dict.fromkeys(paths))


def _if_given(parse: Callable[[str, object], float], name: str, options: Mapping[str, Any]) -> float | None:
    return None if options[name] is None else parse(name, options[name])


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


def _commands(option: str, value: object) -> tuple[Argv, ...]:
    commands = decoded(option, value) or []
    if not isinstance(commands, list) or not all(isinstance(command, list) for command in commands):
        raise OptionError(option, "must be a list of commands, each a list of words: [[docker, rm, -f, build]]")
    return tuple(as_argv(option, command) for command in commands)
