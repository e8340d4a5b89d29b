"""How much of a host a job could have, in the terms that a layout takes."""

from __future__ import annotations

from typing import Any

from .._gate.admission import judge
from .._gate.budgets import budgets_of, limits
from .._gate.demand import demand_of, ranked
from .._gate.memory import pools
from .._gate.occupants import judged_gpus
from .._gate.reading import Reading
from .._options.request import Request
from .._options.settings import Settings


def capacity(reading: Reading, settings: Settings, request: Request, shares_a_gpu: bool) -> dict[str, Any]:
    """Work out what this host can offer a job.

    `request` is the least that the job could ask here. One that shares a GPU is given the one with the most room.
    """
    room = {pool.gpu: pool.room for pool in pools(reading, settings, request)}
    gpus = sorted((gpu for gpu in judged_gpus(reading, request) if gpu.usable), key=lambda gpu: -room.get(gpu, 0))
    choices = [request._replace(gpu_ids=(str(gpu.index),)) for gpu in gpus if shares_a_gpu] or [request]
    verdicts = [(judge(reading, settings, each), each) for each in choices]
    verdict, chosen = max(verdicts, key=lambda each: (each[0].admitted, each[0].waiting_may_help))

    budgets, bounds = budgets_of(reading, settings), limits(demand_of(reading, settings, chosen), settings)
    # If all are too small, the verdict says so.
    large = [gpu for gpu in gpus if gpu.memory_total is None or gpu.memory_total >= request.need_gpu_memory] or gpus
    most = {"cpus": budgets.get("cpus", 0), "gpus": min(len(large), budgets.get("gpus", 0))}
    unhindered = sum(not any(hindrances) for hindrances, _gpu in ranked(reading, settings, request, None))
    figures = {}
    for kind, free in (("cpus", most["cpus"]), ("gpus", min(most["gpus"], unhindered))):
        figures[kind] = min([most[kind], *(limit.size for limit in bounds if limit.kind == kind)])
        figures[f"{kind}_used"] = figures[kind] - min([free, *(limit.room for limit in bounds if limit.kind == kind)])
    memory = reading.memory.total if reading.memory else 0
    return {
        "candidate": {
            **figures,
            "memory": memory,
            "memory_used": memory - max(0, room.get(None, 0)),
            "load": reading.load / reading.cpus if reading.load is not None and reading.cpus else None,
            "verdict": verdict.verdict,
            "waiting_may_help": verdict.waiting_may_help,
            "msg": verdict.msg,
        },
        "gpu_ids": list(chosen.gpu_ids),
    }
