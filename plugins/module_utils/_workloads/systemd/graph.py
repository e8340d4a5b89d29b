"""How systemd ties the serving units to others."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from ..units import DOWN_STATES, UnitName

STOPS = ("RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf", "PropagatesStopTo")
PULLS = ("Wants", "Requires", "BindsTo", "Upholds")
CONFLICTS = ("Conflicts", "ConflictedBy")
NEEDED_BY = ("RequiredBy", "RequisiteOf", "BoundBy", "WantedBy", "UpheldBy")
FOLLOWED = (*STOPS, *PULLS, *CONFLICTS, "WantedBy", "UpheldBy", "TriggeredBy", "Triggers")

# What a host needs in order to stay reachable and to restore itself.
_VITAL = """
    ssh.service ssh.socket ssh@* sshd.service sshd.socket sshd@* dbus.service dbus.socket dbus-broker.service
    systemd-journald* systemd-logind.service systemd-networkd.* NetworkManager.service networking.service user@*
    default.target graphical.target multi-user.target basic.target sysinit.target network*.target local-fs*.target
    remote-fs*.target sockets.target timers.target paths.target slices.target shutdown.target umount.target
    rescue.* emergency.*
    -.mount -.slice system.slice user.slice user-*.slice app.slice session.slice init.scope *.device
"""


class Node(NamedTuple):
    load: str
    state: str
    sub_state: str
    has_job: bool
    transient: bool
    runs_once: bool  # A oneshot that does not remain active.
    refuses_stop: bool
    refuses_start: bool
    edges: Mapping[str, tuple[UnitName, ...]]
    is_wrapper: bool = False  # A oneshot that does remain active, and so stands for what it has started elsewhere.
    stops_unneeded: bool = False

    @property
    def running(self) -> bool:
        return self.state not in DOWN_STATES or self.has_job


Graph = Mapping[UnitName, Node]


def is_vital(unit: UnitName) -> bool:
    return any(fnmatchcase(unit.name, pattern) for pattern in _VITAL.split())


def neighbours(graph: Graph, units: Iterable[UnitName], *kinds: str) -> list[UnitName]:
    return [other for unit in units for kind in kinds for other in graph[unit].edges.get(kind, ()) if other in graph]


def closure(graph: Graph, start: Iterable[UnitName], *kinds: str) -> list[UnitName]:
    """These units and all that they lead to, the nearest first. Like systemd, it goes on through inactive ones."""
    found = dict.fromkeys(start)
    front = list(found)
    while front:
        front = [unit for unit in dict.fromkeys(neighbours(graph, front, *kinds)) if unit not in found]
        found.update(dict.fromkeys(front))
    return list(found)
