"""Each flag of each verb, and whether a member of cli_group may use it."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._cli.caller import Caller
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.flags import Verb
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.members import Members
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.more_verbs import MORE_VERBS
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.verbs import (
    QUICK_VERBS,
    all_verbs,
    flags_of,
    take_verb,
)
from ansible_collections.gpufleet.admission.plugins.module_utils._os.system import Account

ANA = Caller("ana", {}, "/", 0o022, Account("ana", 1500, 1500, "/home/ana"))
NEEDS = "need_memory need_gpu_memory resources exclusive wait"
HOST = """
    units optional_units workloads owned_by tolerate gpu_check gpu_source gpu_count reclaim_pool trust_pid_namespace
    headroom max_load read_timeout slurm_node
"""
POLICY = "max_concurrent budgets max_share treaties"
IDENTITY = "subject holder priority treaty token lease gpu_ids"
GUARD = "watch abort_below last_resort protect max_log_size"
# For each verb: the flags that are open, those that cli_group_may_vacate opens, and those that are closed.
FLAGS = {
    "status": ("json help need_memory", "", f"{HOST} {POLICY}"),
    "admit": (f"json help {NEEDS}", "", f"{HOST} {POLICY} {IDENTITY} occupancy"),
    "run": (
        f"json help {NEEDS} name max_runtime env chdir detach interactive",
        "vacate",
        f"{HOST} {POLICY} {IDENTITY} {GUARD} label preempt partial user creates on_abort containers",
    ),
    "jobs": ("json help all", "", ""),
    "logs": ("json help follow", "", ""),
    "cancel": ("json help", "", ""),
    "switch": ("", "json help", "reason wait subject holder"),
    "hold": ("", "", "json help duration open reason wait subject holder"),
    "restore": ("", "", f"json help steal force token holder {HOST}"),
    "history": ("", "", "json help since before"),
    "metrics": ("", "", f"json help dest {HOST} {POLICY}"),
    "doctor": ("", "", f"json help allocate settle_timeout holder token need_memory need_gpu_memory {HOST} {POLICY}"),
    "slurm-health": ("", "", f"json help {HOST}"),
}


@pytest.fixture
def taken(monkeypatch):
    """Tells whether a member's words reach the verb's own code, or its help."""
    monkeypatch.setattr(f"{take_verb.__module__}.read_saved", lambda system: {})
    for verbs in (QUICK_VERBS, MORE_VERBS):
        for name, verb in verbs.items():
            monkeypatch.setitem(verbs, name, verb._replace(take=lambda options: 0))
    return lambda words, may_vacate=False: take_verb(words, ANA, Members("research", may_vacate)) == 0


def as_typed(name, spec):
    return f"--{name}={spec.get('choices', ['true' if spec['type'] == 'bool' else '1'])[0]}"


def test_every_flag_of_every_verb_is_listed_here():
    assert {verb: sorted(flags_of(verb)) for verb in all_verbs()} == {
        verb: sorted(" ".join(lists).split()) for verb, lists in FLAGS.items()
    }


@pytest.mark.parametrize("verb", FLAGS)
@pytest.mark.parametrize("may_vacate", [False, True])
def test_a_member_may_use_just_the_open_flags(taken, verb, may_vacate):
    passed = [name for name, spec in flags_of(verb).items() if taken([verb, as_typed(name, spec)], may_vacate)]
    assert sorted(passed) == sorted(" ".join(FLAGS[verb][: 1 + may_vacate]).split())


def test_a_new_flag_or_verb_is_refused_until_it_is_listed(taken, monkeypatch, capfd):
    code, flags = MORE_VERBS["run"]
    monkeypatch.setitem(MORE_VERBS, "run", Verb(code, {**flags, "nice": {"type": "str"}}))
    monkeypatch.setitem(MORE_VERBS, "reboot", Verb(code, {}))
    assert [taken(words, True) for words in (["run", "--name=5"], ["run", "--nice=5"], ["reboot"], [])] == [
        True,
        False,
        False,
        False,
    ]
    assert capfd.readouterr().err.splitlines()[:2] == [
        "gpufleet: --nice: needs root: it is not open to the members of research",
        "gpufleet: reboot: needs root: it is not open to the members of research",
    ]


def test_a_member_is_who_the_kernel_says_whatever_the_inventory_has(monkeypatch):
    saved, seen = {"holder": "ci", "owned_by": "lab"}, {}
    monkeypatch.setattr(f"{take_verb.__module__}.read_saved", lambda system: saved)
    monkeypatch.setitem(QUICK_VERBS, "admit", QUICK_VERBS["admit"]._replace(take=seen.update))
    take_verb(["admit"], ANA, Members("research", False))
    assert [seen[key] for key in ("holder", "caller", "subject")] == ["ana", "ana", "lab"]
