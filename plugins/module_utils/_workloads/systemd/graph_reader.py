"""Walks systemd's dependencies outward from some units."""

from __future__ import annotations

import shlex
from collections.abc import Iterable

from ..._os.system import System
from ..units import UnitName
from .graph import FOLLOWED, Graph, Node, is_vital
from .systemctl import Properties, show_units

_EDGES = (*FOLLOWED, "After")
_TRAITS = ("Job", "Transient", "Type", "RemainAfterExit", "RefuseManualStop", "RefuseManualStart", "StopWhenUnneeded")
_PROPERTIES = (*_EDGES, *_TRAITS)


def read_graph(system: System, seeds: Iterable[UnitName], timeout: float) -> Graph:
    """Read the dependencies. Vital units are included but not followed, as they lead to everything on the host."""
    graph: dict[UnitName, Node] = {}
    front = list(seeds)
    while front:
        for unit, answer in show_units(system, front, _PROPERTIES, timeout).items():
            graph[unit] = _node(unit, answer)
        onward = (other for unit in front for kind in FOLLOWED for other in graph[unit].edges.get(kind, ()))
        front = [unit for unit in dict.fromkeys(onward) if unit not in graph]
    return graph


def related(unit: UnitName, answer: Properties, kind: str) -> tuple[UnitName, ...]:
    return tuple(UnitName(_unquoted(word), unit.user) for word in answer.get(kind, "").split())


def _node(unit: UnitName, answer: Properties) -> Node:
    return Node(
        load=answer["LoadState"],
        state=answer["ActiveState"],
        sub_state=answer["SubState"],
        has_job=bool(answer.get("Job")),
        transient=answer.get("Transient") == "yes",
        runs_once=answer.get("Type") == "oneshot" and answer.get("RemainAfterExit") != "yes",
        refuses_stop=answer.get("RefuseManualStop") == "yes",
        refuses_start=answer.get("RefuseManualStart") == "yes",
        edges={} if is_vital(unit) else {kind: related(unit, answer, kind) for kind in _EDGES},
        is_wrapper=answer.get("Type") == "oneshot" and answer.get("RemainAfterExit") == "yes",
        stops_unneeded=answer.get("StopWhenUnneeded") == "yes",
    )


def _unquoted(word: str) -> str:
    """Undo the quotes that systemctl puts around a name that has an escape in it."""
    return shlex.split(word)[0] if word.startswith('"') else word
