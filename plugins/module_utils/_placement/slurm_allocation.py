"""Asking Slurm for a job's hosts, and giving them back. It runs where Slurm's commands are, and needs no root."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from .._core.errors import OptionError, ReadError
from .._os.system import System, quoted
from .._slurm.commands import Slurm
from . import slurm_nodes, slurm_request
from .layout import lay_out
from .shape import PLACED, QUEUED, REJECTED, Host, Layout, Shape

_TO_SCHEDULE = 5.0  # Even a job that is not to wait gives the scheduler this long.
_TO_GET_READY = 600.0  # For a prolog, or a node that must be powered up.
_FIRST_LOOK, _LONGEST_PAUSE = 1.0, 15.0
# With these reasons Slurm leaves a job in its queue for ever.
_NEVER = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|Invalid(Account|QOS)|(Account|QOS)NotAllowed|QOSMin.*"
    r"|.*Per(Job|Node)(Limit)?"
)


class Order(NamedTuple):
    name: str  # Of the job in Slurm. It is unique, so the job can be cancelled even if its id was never heard.
    comment: str
    hosts: Mapping[str, str]  # The candidates' names in the inventory, by their nodes.
    shape: Shape
    partition: str | None
    account: str | None
    ttl: float
    wait: float


class Allocation(NamedTuple):
    layout: Layout
    job: str | None = None
    gpu_ids: Mapping[str, Sequence[int]] = {}  # By host.


class _GivenUp(ReadError):
    """The job has not started. It is `permanent` if it never would."""


class Allocator:
    def __init__(self, system: System, timeout: float) -> None:
        self._system, self._timeout = system, timeout

    def allocate(self, order: Order, check_mode: bool, caller_is_gone: Callable[[], bool]) -> Allocation:
        """Ask Slurm for the job's allocation.

        Unless the job is placed, nothing of it is left in Slurm. Raises ReadError if Slurm cannot be asked.
        """
        nodes = self._nodes_of(order.partition)
        pool = sorted(node._replace(name=order.hosts[node.name]) for node in nodes if node.name in order.hosts)
        if not pool:
            where = f"the partition {order.partition}" if order.partition else "Slurm's default partition"
            return Allocation(Layout(REJECTED, reason=f"No candidate's gpufleet_slurm_node is in {where}."))
        layout = lay_out(pool, order.shape)
        if layout.state == REJECTED or check_mode:
            return Allocation(layout)
        try:
            job = self._await_job(order, _flags(order, nodes, pool), caller_is_gone)
            allocation = self._laid_out(order, job)
            return allocation._replace(layout=allocation.layout._replace(warnings=layout.warnings))
        except BaseException as error:
            if not isinstance(error, _GivenUp):
                with contextlib.suppress(ReadError):
                    self.release(order.name)
                raise
            self.release(order.name)
            return Allocation(Layout(REJECTED if error.permanent else QUEUED, (), layout.warnings, error.cause))

    def release(self, name: str) -> None:
        self._slurm().ask("scancel", "--me", f"--name={name}")

    def _nodes_of(self, partition: str | None) -> list[Host]:
        pools = slurm_nodes.parse_pool(
            self._slurm().ask("sinfo", "--noheader", "--all", "--Node", slurm_nodes.POOL_FORMAT)
        )
        names = {name.rstrip("*"): name for name in pools}
        wanted = partition.split(",") if partition else [name for name in names if names[name] != name]
        if not wanted or not set(wanted) <= set(names):
            problem = f"Slurm has no partition {partition}" if partition else "is needed, since Slurm has no default"
            raise OptionError("place_partition", f"{problem}; it has {', '.join(sorted(names)) or 'none'}")
        return list({node.name: node for name in wanted for node in pools[names[name]]}.values())

    def _await_job(self, order: Order, flags: Sequence[str], caller_is_gone: Callable[[], bool]) -> str:
        start = self._system.uptime()
        end, next_look = start + max(order.wait, _TO_SCHEDULE), start + _FIRST_LOOK

        def watch() -> None:
            nonlocal next_look
            if caller_is_gone():
                raise _GivenUp("The controller has gone.")
            if (now := self._system.uptime()) >= next_look:
                next_look = now + min(_LONGEST_PAUSE, now - start, end - now if end > now else _FIRST_LOOK)
                self._check_on(order.name, now - end)

        done = self._slurm().start("salloc", "--no-shell", *flags).finish(watch)
        granted = re.search(r"Granted job allocation ([0-9]+)", done.stderr)
        if granted and not done.code:
            return granted[1]
        words = quoted(" ".join(re.findall(r"^salloc: (?:error: )?(.*)", done.stderr, re.MULTILINE)[-2:]))
        # One that is refused at once was never queued.
        is_final = not (granted or re.search(r"Pending job|Unable to contact|[Tt]imed out|busy", done.stderr))
        raise _GivenUp(f"Slurm refused it: {words.rstrip('.') or f'salloc exited {done.code}'}.", is_final)

    def _check_on(self, name: str, overdue: float) -> None:
        """Check on the job, and raise once there is no more reason to wait.

        A slurmctld that restarts meanwhile keeps the job's place.
        """
        try:
            text = self._slurm().ask("squeue", "--noheader", "--all", "--me", f"--name={name}", "--format=%T|%r")
        except ReadError:
            if overdue >= 0:
                raise
            return
        state, _bar, reason = text.strip().partition("|")
        if state == "PENDING" and (overdue >= 0 or _NEVER.fullmatch(reason)):
            raise _GivenUp(f"Slurm has not started it: {quoted(reason)}.", bool(_NEVER.fullmatch(reason)))
        if overdue >= (_TO_GET_READY if state else self._timeout):
            raise _GivenUp("Slurm has not got its nodes ready.")

    def _laid_out(self, order: Order, job: str) -> Allocation:
        slurm, parts = self._slurm(), {}
        for part in slurm_nodes.parse_parts(slurm.ask("scontrol", "--details", "show", "job", job)):
            for node in slurm.ask("scontrol", "show", "hostnames", part.nodes).split():
                if node not in order.hosts:
                    raise _GivenUp(f"Slurm gave it the node {node}, which is no candidate.")
                parts[order.hosts[node]] = part
        hosts = [Host(name, part.cpus, 0, part.gpus, 0, order.shape.mem, 0) for name, part in parts.items()]
        layout = slurm_request.lay_out_within(hosts, order.shape)
        if layout.state != PLACED:
            raise _GivenUp(f"What Slurm gave it does not hold its layout. {layout.reason}")
        return Allocation(layout, job, {name: part.gpu_ids for name, part in parts.items()})

    def _slurm(self) -> Slurm:
        return Slurm(self._system, self._timeout)


def _flags(order: Order, nodes: Sequence[Host], pool: Sequence[Host]) -> list[str]:
    shape, node_of = (
        slurm_request.shape_to_ask_for(pool, order.shape),
        {host: node for node, host in order.hosts.items()},
    )
    required, allowed = ([node_of[host] for host in hosts] for hosts in slurm_request.required_and_allowed(pool, shape))
    minutes, wait = math.ceil(order.ttl / 60), math.ceil(order.wait) + 60
    words = {
        "job-name": order.name,
        "comment": quoted(order.comment),
        "partition": order.partition,
        "account": order.account,
        "nodelist": ",".join(required),
        "exclude": ",".join(sorted({node.name for node in nodes} - set(allowed))),
        "time": minutes,
        "deadline": f"now+{wait + 60 * minutes}",  # If this process is killed, Slurm still drops the waiting job.
    }
    return [*slurm_request.flags_of(shape), *(f"--{name}={value}" for name, value in words.items() if value)]
