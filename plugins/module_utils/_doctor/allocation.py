"""Holding a little memory on each GPU of a vacant host, and watching what the readers make of it.

The check is made on each usable GPU in turn, until one shows a problem. It needs room for 2 GiB. The child cannot
outlive the check. The kernel kills it if the doctor dies, and in any case after 92 seconds. That limit grows with
`--read-timeout`, up to five minutes.

- A process that is stuck in the driver can outlast SIGKILL. The doctor then reports it, and does not wait for it to
  end.
- libcuda may load the kernel module `nvidia-uvm`, as it does for any CUDA program.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._core.coerce import stripped
from .._core.errors import ReadError
from .._core.figures import Gpu
from .._core.quantities import parse_timeout
from .._core.spelling import option
from .._gate import messages
from .._gate.admission import judge_occupancy
from .._gate.occupants import processes_on
from .._gate.reading import Reading
from .._gpu.driver import Answer
from .._options.request import Request, parse_name, parse_token
from .._options.settings import Settings
from .._os.children import reap_later
from .._os.machine import Machine
from .._os.proc import read_memory
from .._slurm.reader import read_with_slurm
from .cuda import CudaError
from .findings import PROBLEM, REFUSED, WARNING, Finding, sentence
from .holder import holding
from .sources import ask_both, figures_on
from .trial import SIZE, Look, Trial, has_fallen, has_returned, judge_trial

_NEED = 2 * SIZE  # A context takes some hundred MiB itself.
_PAUSE, _TO_SHOW = 0.2, 2.0
_WAITS, _LONGEST_LIFE = 6, 300.0  # A holder's life has three answers and three looks, each within read_timeout.


class AllocationOptions(NamedTuple):
    request: Request
    settle_timeout: float


def parse_allocation_options(options: Mapping[str, Any]) -> AllocationOptions:
    """Parse the options. The holder's own hold is not in the way, and nor is the vacate whose token they have."""
    caller, token = stripped(parse_name("holder", options["holder"])), parse_token("token", options["token"])
    request = Request(need_gpu_memory=_NEED, token=token, caller=caller)
    return AllocationOptions(request, parse_timeout("settle_timeout", options["settle_timeout"]))


def refusal(code: str, why: str, has_begun: bool = False, **facts: object) -> Finding:
    return Finding("allocation", REFUSED, code, f"Nothing{' more' * has_begun} was allocated. {why}", facts)


def check_allocation(machine: Machine, settings: Settings, asked: AllocationOptions) -> list[Finding]:
    """Try an allocation on one GPU after another, with the host read as vacant anew for each. A problem ends it."""
    findings: list[Finding] = []
    done: list[str] = []
    while True:
        reading = read_with_slurm(machine, settings)
        gpus = [gpu for gpu in reading.gpus or () if gpu.usable and gpu.uuid not in done]
        if refused := _why_not(reading, settings, asked.request, gpus, has_begun=bool(done)):
            return [*findings, refused]
        if reading.memory and gpus[0].unified and reading.memory.free < _NEED:
            findings.append(Finding("allocation", WARNING, "page_cache", messages.page_cache(reading.memory, _NEED)))
        pools = bool(reading.memory and reading.memory.driver_pools and gpus[0].unified)
        findings += _Watch(machine, gpus[0], settings.read_timeout).run(pools, asked.settle_timeout)
        done.append(gpus[0].uuid)
        if not gpus[1:] or any(finding.level == PROBLEM for finding in findings):
            return findings


def _why_not(
    reading: Reading, settings: Settings, request: Request, gpus: list[Gpu], has_begun: bool
) -> Finding | None:
    if settings.gpu_check == "none":
        return refusal("no_gpu", f"The GPUs are not read, since {option('gpu_check')} is none.")
    if reading.gpus is not None and not gpus:
        return refusal("no_gpu", "This host has no GPU that can be used.", has_begun)
    verdict = judge_occupancy(reading, settings._replace(max_load=0), request)
    if not verdict.admitted:
        return refusal("not_vacant", verdict.msg, has_begun, verdict=verdict.verdict, cause=verdict.cause)
    if gpus and gpus[0].compute_mode == "exclusive_process" and processes_on(reading, gpus[:1]):
        # To a gate it is free if MPS shares it out, but the holder does without MPS.
        return refusal("not_vacant", f"GPU {gpus[0].index} takes one process at a time, and has one.", has_begun)
    return None


class _Watch:
    """The trial of one GPU."""

    def __init__(self, machine: Machine, gpu: Gpu, timeout: float) -> None:
        self._machine, self._gpu, self._timeout = machine, gpu, timeout
        self._sources: list[str] = []  # Those that answered at first. Each has to go on answering.

    def run(self, pools: bool, settle_timeout: float) -> list[Finding]:
        facts = {"gpu": self._gpu.index}
        try:
            return judge_trial(self._trial(pools, settle_timeout))
        except CudaError as error:
            msg = sentence(f"GPU {self._gpu.index}: {error.msg}")
            return [Finding("allocation", PROBLEM, error.code, msg, {**facts, **error.facts})]
        except ReadError as error:
            msg = sentence(f"GPU {self._gpu.index} could not be read during the check: {error}")
            return [Finding("allocation", PROBLEM, "not_read", msg, {**facts, "cause": error.cause})]
        finally:
            reap_later()

    def _trial(self, pools: bool, settle_timeout: float) -> Trial:
        machine, idle = self._machine, self._look()
        lifetime = min(_WAITS * self._timeout + _TO_SHOW, _LONGEST_LIFE)
        with holding(machine, self._gpu.uuid, self._timeout, lifetime) as holder:
            holder.take(0)
            context = self._look()
            holder.take(SIZE)
            held = self._look_until(lambda look: has_fallen(context, look), _TO_SHOW)
            holder.take(0)  # Had it died meanwhile, the readers would be right not to see it.
        killed_at = machine.uptime()

        def has_settled(look: Look) -> bool:
            """Tell whether the memory has settled. What a newcomer holds or a pool keeps is not worth waiting for."""
            is_shared = held.lists(holder.pid) and bool(look.pids - idle.pids)
            is_pooled = pools and machine.uptime() - killed_at >= _TO_SHOW
            return not look.lists(holder.pid) and (has_returned(idle, look) or is_shared or is_pooled)

        after = self._look_until(has_settled, settle_timeout)
        return Trial(self._gpu, holder.pid, pools, idle, context, held, after, machine.uptime() - killed_at)

    def _look_until(self, is_enough: Callable[[Look], bool], seconds: float) -> Look:
        end = self._machine.uptime() + seconds
        while not is_enough(look := self._look()) and self._machine.uptime() < end:
            self._machine.sleep(_PAUSE)
        return look

    def _look(self) -> Look:
        found = ask_both(self._machine, self._timeout)
        answers = {name: answer for name, answer in found.items() if isinstance(answer, Answer)}
        self._sources = self._sources or list(answers or found)
        if lost := [str(found[name]) for name in self._sources if name not in answers]:
            raise ReadError("; ".join(lost))
        uuid = self._gpu.uuid
        sizes = [gpu.memory_free for name in self._sources for gpu in answers[name].gpus if gpu.uuid == uuid]
        if not sizes:
            raise ReadError("the driver no longer lists it")
        available = read_memory(self._machine).available if sizes[0] is None else sizes[0]
        return Look(available, {name: figures_on(answers[name], uuid) for name in self._sources})
