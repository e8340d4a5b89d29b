import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import ReadError
from ansible_collections.gpufleet.admission.plugins.module_utils._state.record import (
    Outcome,
    State,
    UnattributedProcess,
)
from ansible_collections.gpufleet.admission.plugins.module_utils._state.record_file import VACATES, encode_state
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.plans import Footprint, Stopped
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.units import UnitName
from support.readings import record

MODEL = UnitName("model.service", "svc")
FOOTPRINT = Footprint(5, (("GPU-a0", 7),))
STATE = State(
    3,
    record(
        units=(Stopped(MODEL, footprint=FOOTPRINT),),
        outside_processes=(UnattributedProcess(9, "/x", FOOTPRINT),),
        keep_down=(MODEL,),
    ),
    (Outcome("old", "restored", "boot", None, "me", "then", "later", (MODEL,)),),
    ("old",),
)
TEXT = encode_state(STATE).decode()


def test_state_reads_back_whole():
    assert VACATES.decode(TEXT, "file") == STATE


@given(st.integers(0, len(TEXT)), st.integers(0, 40), st.text(max_size=3) | st.sampled_from(["null", "0", "[]"]))
def test_any_damage_is_noticed_or_harmless(at, length, text):
    with contextlib.suppress(ReadError):
        assert VACATES.decode(TEXT[:at] + text + TEXT[at + length :], "file") == STATE


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is damaged; move it aside, and check that the serving units are as they should be"),
        ('{"version": 3}', "has the newer format 3; use the release of the collection that wrote it"),
        ('{"version": 99}', "has the newer format 99; use the release of the collection that wrote it"),
    ],
)
def test_state_that_cannot_be_used_is_not_read(host, text, cause):
    assert host.verdict().admitted
    host.set(VACATES.on_disk, text)
    verdict = host.verdict()
    assert (verdict.verdict, verdict.cause, verdict.waiting_may_help) == (
        "not_read",
        f"{VACATES.on_disk} {cause}",
        False,
    )


@pytest.mark.parametrize(("revision", "verdict"), [(2, "occupied"), (4, "unoccupied")])
def test_the_newer_of_the_two_copies_counts(host, revision, verdict):
    host.set(VACATES.on_disk, TEXT)
    host.set(VACATES.in_memory, encode_state(State(revision)).decode())
    assert host.verdict().verdict == verdict


def test_a_file_that_cannot_be_opened_is_not_taken_for_an_absent_one(host):
    def read(path, others=host.read):
        if path == VACATES.on_disk:
            raise PermissionError(13, "Permission denied")
        return others(path)

    assert host.verdict().admitted
    host.read = read
    verdict = host.verdict()
    assert (verdict.cause, verdict.waiting_may_help) == (
        f"{VACATES.on_disk} could not be read: Permission denied",
        False,
    )
