"""Asking NVML and nvidia-smi the same questions at the same moment, and comparing what they answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, Union

from .._core.errors import ReadError
from .._core.figures import Gpu, total
from .._core.quantities import MIB, counted
from .._gpu.driver import Answer
from .._gpu.nvidia_smi import ask_nvidia_smi
from .._gpu.nvml import NvmlAbsent, ask_nvml
from .._options.settings import Settings
from .._os.system import System
from .findings import OK, PROBLEM, SKIPPED, WARNING, Finding, mib, sentence

NVML, SMI = "NVML", "nvidia-smi"
Answers = Mapping[str, Union[Answer, ReadError]]

_ROUNDS = 3
_ROUNDING = MIB  # nvidia-smi prints whole MiB.
_SIZES = ("memory_total", "memory_free", "process_memory")
_TITLES = {
    "listed": "whether it is there",
    "index": "its index",
    "name": "its name",
    "unified": "whether its memory is unified",
    "memory_total": "its total memory",
    "memory_free": "its free memory",
    "compute_mode": "its compute mode",
    "mig": "whether MIG is on",
    "recovery_action": "its recovery action",
    "process_listed": "whether pid {pid} is on it",
    "process_memory": "the memory of pid {pid}",
}


class _SmiAbsent(ReadError):
    pass


class Difference(NamedTuple):
    gpu: int
    field: str
    nvml: Any
    nvidia_smi: Any
    pid: int | None = None


def ask_both(system: System, timeout: float) -> Answers:
    jobs = {NVML: partial(_untitled, ask_nvml, system), SMI: partial(_untitled, _ask_smi, system)}
    return system.side_by_side(jobs, timeout)


def _ask_smi(system: System) -> Answer:
    if system.which("nvidia-smi") is None:
        raise _SmiAbsent("nvidia-smi is not installed")
    return ask_nvidia_smi(system)


def _untitled(ask: Callable[[System], Answer], system: System) -> Answer:
    answer = ask(system)
    return answer._replace(rows=[row._replace(title=None) for row in answer.rows])


def figures_on(answer: Answer, uuid: str) -> dict[int, int | None]:
    """What each process holds of one GPU, by its PID."""
    rows = [row for row in answer.rows if row.uuid == uuid]
    return {pid: total(row.memory for row in rows if row.pid == pid) for pid in sorted({row.pid for row in rows})}


def compare_sources(system: System, settings: Settings) -> list[Finding]:
    """Compare NVML with nvidia-smi. A busy GPU changes, so only a difference that is the same in every round counts."""
    rounds = []
    for _round in range(_ROUNDS):
        answers = ask_both(system, settings.read_timeout)
        nvml, smi = answers[NVML], answers[SMI]
        if isinstance(nvml, ReadError) or isinstance(smi, ReadError):
            return [_unanswered(name, error) for name, error in answers.items() if isinstance(error, ReadError)]
        rounds.append(list(differences(nvml, smi)))
        if not rounds[-1]:
            pids = len({row.pid for row in nvml.rows})
            msg = (
                f"NVML and nvidia-smi agree on {counted(len(nvml.gpus), 'GPU')} and {pids} process{'es' * (pids != 1)}."
            )
            return [Finding("sources", OK, "agree", msg, {"gpus": len(nvml.gpus), "processes": pids})]
    steady = [each for each in rounds[0] if all(each in others for others in rounds)]
    if steady:
        return [_differing(each) for each in steady]
    msg = "NVML and nvidia-smi differed, but in another way each time. Compare them again when the GPUs are quiet."
    return [Finding("sources", WARNING, "moving", msg)]


def differences(nvml: Answer, smi: Answer) -> Iterator[Difference]:
    ours, theirs = ({gpu.uuid: gpu for gpu in answer.gpus} for answer in (nvml, smi))
    for uuid, gpu in {**theirs, **ours}.items():
        if uuid not in ours or uuid not in theirs:
            yield Difference(gpu.index, "listed", uuid in ours, uuid in theirs)
            continue
        held, shown = figures_on(nvml, uuid), figures_on(smi, uuid)
        pairs = [
            *(Difference(gpu.index, *each) for each in zip(Gpu._fields, gpu, theirs[uuid])),
            *(Difference(gpu.index, "process_listed", pid in held, pid in shown, pid) for pid in {**held, **shown}),
            *(Difference(gpu.index, "process_memory", held[pid], shown[pid], pid) for pid in held if pid in shown),
        ]
        yield from filter(_differs, pairs)


def _differs(pair: Difference) -> bool:
    if pair.field in _SIZES and None not in (pair.nvml, pair.nvidia_smi):
        return bool(abs(pair.nvml - pair.nvidia_smi) > _ROUNDING)
    return bool(pair.nvml != pair.nvidia_smi)


def _differing(difference: Difference) -> Finding:
    def said(value: Any) -> str:
        if value is None or isinstance(value, bool):
            return {None: "nothing", True: "yes", False: "no"}[value]
        return mib(value) if difference.field in _SIZES else str(value)

    msg = (
        f"GPU {difference.gpu}: the sources differ on {_TITLES[difference.field].format(pid=difference.pid)}. "
        f"NVML says {said(difference.nvml)}, and nvidia-smi says {said(difference.nvidia_smi)}."
    )
    return Finding("sources", PROBLEM, "differ", msg, difference._asdict())


def _unanswered(source: str, error: ReadError) -> Finding:
    """Report a source that gave no answer.

    It is no problem in itself. The check of the GPUs says whether the source that a gate asks has answered.
    """
    level, code = (SKIPPED, "absent") if isinstance(error, (NvmlAbsent, _SmiAbsent)) else (WARNING, "failed")
    msg = sentence(f"{source} cannot be compared: {error}")
    return Finding("sources", level, code, msg, {"source": source, "cause": error.cause})
