"""Model servers that are known by their names, and so can be found while they have nothing on the GPU."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from .._core.errors import ReadError
from .._core.figures import Process
from .._gate.messages import model_server
from .._os.lineage import all_pids, name_of, parent_of, with_descendants
from .._os.processes import Describer
from .._os.sockets import read_sockets
from .._os.system import System
from .._workloads.containers.attached import find_attached, read_clients
from .._workloads.containers.cgroups import container_cgroups
from .._workloads.on_demand import ON_DEMAND_SERVERS


def find_servers(system: System) -> list[Process]:
    """Find those that listen. Their clients and their workers often have the same names."""
    names = {pid: name_of(system, pid) for pid in all_pids(system)}
    known = [pid for pid, name in names.items() if name in ON_DEMAND_SERVERS or model_server(Process(pid, name))]
    listening = [pid for pid in known if not names[pid].startswith("ray::") and read_sockets(system, [pid]).listening]
    return [Describer(system).describe(pid) for pid in listening if parent_of(system, pid) not in listening]


def server_behind(system: System, servers: Sequence[Process], process: Process) -> Process | None:
    """Find the server that has started this GPU process on demand, by itself or in a container."""
    for server in (each for each in servers if each.name in ON_DEMAND_SERVERS):
        family = with_descendants(system, [server.pid])
        if process.pid in family:
            return server
        with contextlib.suppress(ReadError):
            if process.within(*find_attached(system, container_cgroups(system), read_clients(system, family), True)):
                return server
    return None
