"""Each option, declared once. Sizes, durations and lists are `raw`: the parsers here read more than Ansible's do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

Options = Mapping[str, Mapping[str, Any]]

HOST_OPTIONS: Options = {
    "units": {"type": "raw", "default": []},
    "optional_units": {"type": "raw", "default": []},
    "workloads": {"type": "raw", "default": []},
    "owned_by": {"type": "str"},
    "tolerate": {"type": "raw", "default": []},
    "gpu_check": {"type": "str", "default": "auto", "choices": ["auto", "required", "none"]},
    "gpu_source": {"type": "str", "default": "auto", "choices": ["auto", "nvml", "nvidia-smi"]},
    "gpu_count": {"type": "raw"},
    "reclaim_pool": {"type": "bool", "default": True},
    "trust_pid_namespace": {"type": "bool", "default": False},
    "headroom": {"type": "raw"},
    "max_load": {"type": "raw", "default": 1.0},
    "read_timeout": {"type": "raw", "default": "15s"},
    "slurm_node": {"type": "str"},
}

POLICY_OPTIONS: Options = {
    "max_concurrent": {"type": "raw"},
    "budgets": {"type": "raw"},
    "max_share": {"type": "raw"},
    "treaties": {"type": "raw"},
}

SUBJECT_OPTIONS: Options = {
    "subject": {"type": "str"},
}

TOKEN_OPTIONS: Options = {
    "token": {"type": "str", "no_log": False},
}

NEED_OPTIONS: Options = {
    "need_memory": {"type": "raw"},
    "need_gpu_memory": {"type": "raw"},
}

SHARING_OPTIONS: Options = {
    "gpu_ids": {"type": "raw"},
    "exclusive": {"type": "bool", "default": True},
}

CLAIM_OPTIONS: Options = {
    "holder": {"type": "str"},
    "priority": {"type": "raw", "default": 0},
    "treaty": {"type": "str"},
    "resources": {"type": "raw"},
}

CALLER_OPTIONS: Options = {
    "caller": {"type": "str"},
    "last_wait": {"type": "str"},
}

WITHIN_OPTIONS: Options = {
    "lease": {"type": "str"},
}

GATE_OPTIONS: Options = {
    "on_refusal": {"type": "str", "default": "fail", "choices": ["fail", "report"]},
    "wait": {"type": "raw", "default": 0},
}

OCCUPANCY_OPTIONS: Options = {
    "occupancy": {"type": "bool", "default": True},
}


WATCH_OPTIONS: Options = {
    "watch": {"type": "raw", "default": "kill"},
    "abort_below": {"type": "raw"},
    "last_resort": {"type": "raw"},
    "protect": {"type": "raw", "default": []},
}
NOTIFY_OPTIONS: Options = {
    "notify": {"type": "raw"},
}
GUARD_OPTIONS: Options = {
    **WATCH_OPTIONS,
    "max_log_size": {"type": "raw", "default": "1GiB"},
}
SEALED_OPTIONS: Options = {
    "sealed": {"type": "str", "no_log": True},
}

# What a job asks for. These, the host's and the policy's are the options that the inventory can set.
ASKING_OPTIONS: Options = {**SUBJECT_OPTIONS, **NEED_OPTIONS, **SHARING_OPTIONS, **CLAIM_OPTIONS}
REQUEST_OPTIONS: Options = {**ASKING_OPTIONS, **TOKEN_OPTIONS, **WITHIN_OPTIONS}


def with_defaults(given: Mapping[str, Any], *groups: Options) -> dict[str, Any]:
    """The options of these groups, with the default wherever one is absent or null."""
    return {
        name: spec.get("default") if given.get(name) is None else given[name]
        for group in groups
        for name, spec in group.items()
    }


def is_absent(name: str, value: object) -> bool:
    """Tell whether an option counts as not given.

    An empty `units` must not blind the gate by hiding the inventory's, nor an empty need pass for none.

    ansible-core 2.16 renders null as an empty string, and so does a shell an unset variable.
    """
    return value is None or (isinstance(value, str) and not value.strip() and name not in NEED_OPTIONS)
