"""State that a release has written opens, whole, in every later one."""

import json
import zlib

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._cli.saved import read_saved
from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB
from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._state.ledger_file import LEASES
from ansible_collections.gpufleet.admission.plugins.module_utils._state.record_file import VACATES, encode_state
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.plan_file import load_plan
from lab.image import ROOT
from support.fake_host import FakeHost


class Samples:
    def __init__(self, version=1):
        self._folder = ROOT / f"tests/data/v{version}"

    def read(self, path):
        return (self._folder / path.rpartition("/")[2]).read_text()


def covers(found, written):
    """Everything that was written is there. A later release may add keys."""
    if isinstance(written, dict):
        return all(covers(found[key], value) for key, value in written.items())
    if isinstance(written, list):
        return len(found) == len(written) and all(map(covers, found, written))
    return found == written


@pytest.mark.parametrize("file", [VACATES, LEASES], ids=["vacate", "leases"])
def test_version_1_opens_whole(file):
    assert covers(
        json.loads(file.encode(file.read(Samples())))["state"], json.loads(Samples().read(file.on_disk))["state"]
    )


def test_version_1_means_what_it_meant():
    state, ledger = VACATES.read(Samples()), LEASES.read(Samples())
    assert (state.record.phase, state.record.names, state.retired[0].name) == (
        "vacated",
        ["v2.service"],
        "vllm.service",
    )
    then = ledger.current(ledger.boot, ledger.waiters[0].since, running=())
    assert [(lease.name, lease.amounts["memory"]) for lease in then.leases] == [("eval", 8 * GIB), ("build", 48 * GIB)]
    assert [waiter.name for waiter in then.waiters] == ["next"]


def test_version_1_of_the_restore_plan_and_the_commands_settings():
    plan = load_plan(Samples(), VACATES.read(Samples()).record._replace(token="sample"), {})
    assert plan.lost == {}
    assert (plan.ready.url, plan.cleanup) == ("http://localhost:8000/health", (("docker", "rm", "-f", "build"),))
    settings = parse_settings(read_saved(Samples()))
    assert (settings.units[0].memory, settings.policy.budgets) == (98 * GIB, {"disk": 100 * GIB})


def test_version_1_is_written_back_exactly_as_it_was():
    assert json.loads(encode_state(VACATES.read(Samples()))) == json.loads(Samples().read(VACATES.on_disk))


def test_version_2_opens_whole_and_means_what_it_meant():
    state = VACATES.read(Samples(2))
    assert covers(json.loads(encode_state(state))["state"], json.loads(Samples(2).read("vacate.json"))["state"])
    levels = state.record.levels
    assert (state.record.format, state.record.units[1].listed) == (2, True)
    assert levels.vacant["host"] - levels.before["host"] == 99700 << 20


def keys_of(data):
    if isinstance(data, list):
        return {key for item in data for key in keys_of(item)}
    return (
        {f"{key}.{inner}" for key, item in data.items() for inner in {"", *keys_of(item)}}
        if isinstance(data, dict)
        else set()
    )


def test_a_record_that_0_1_0_opened_stays_in_format_1_and_goes_by_login_until_it_closes():
    host, sample = FakeHost(), json.loads(Samples().read("vacate.json"))
    record = sample["state"]["record"]
    host.files[VACATES.on_disk] = json.dumps(sample).encode()
    host.boot, host.now, host.options = (
        record["boot"],
        record["due"] - 100,
        {"units": "v2 late", "token": record["token"]},
    )
    host.add(f"gpufleet-restore-{record['token']}")
    host.serve("v2", running=False)
    host.add("late")
    host.does("vacated", subject=record["subject"], owned_by=record["subject"])
    assert (host.file["version"], keys_of(host.file["state"]["record"])) == (1, keys_of(record))

    host.tmpfs["/dev/shm/x"] = 60
    anyone = {"token": None, "any_token": True, "holder": "from-the-inventory"}
    assert host.refuses("restored", login="another", **anyone).startswith(f"This vacate is {record['holder']}'s")
    assert "the file /dev/shm/x" in host.refuses("restored", login=record["holder"], **anyone)
    assert (host.file["version"], keys_of(host.file["state"]["record"])) == (1, keys_of(record))
    host.tmpfs.clear()
    versions = [host.does(step, **options) and host.file["version"] for step, options in (
        ("restored", anyone), ("vacated", {"token": "new"}), ("restored", {"token": "new"}),
    )]  # fmt: skip
    assert versions == [2, 2, 2]


def test_a_key_that_is_not_known_is_passed_over_and_a_missing_one_takes_its_default():
    file = json.loads(Samples(2).read("vacate.json"))
    file["state"]["record"]["newer"] = file["state"]["newer"] = 1
    del file["state"]["record"]["starting"]
    file["crc32"] = zlib.crc32(json.dumps(file["state"], sort_keys=True, separators=(",", ":")).encode())
    assert VACATES.decode(json.dumps(file), "file") == VACATES.read(Samples(2))


@pytest.mark.parametrize(
    ("keys", "undo"),
    [
        ({"has_work": True}, "stop_helpers clean_up"),
        ({"to_undo": True}, "stop_successors undo_upgrade run_rollback reset_boot"),
        ({"to_undo": True, "succession": {"id": "t"}}, "stop_successors undo_upgrade remake_old_version reset_boot"),
        ({"to_switch": True}, "stop_retired switch_boot"),
        ({"holds": [{"unit": {"name": "docker/a"}, "id": "1", "policy": "always"}]}, "put_back_policies"),
        ({"holds": [{"unit": {"name": "docker/a"}, "id": "1", "policy": "always"}], "disturbed": False}, ""),
        ({"drainage": {"until": 9}}, "end_drain"),
    ],
)
def test_the_flags_of_0_2_0_become_undo_steps_and_are_written_again(keys, undo):
    file = json.loads(Samples(2).read("vacate.json"))
    flags = {"has_work": False, "to_undo": False, "to_switch": False}
    file["state"]["record"].update({**flags, **keys})
    file["crc32"] = zlib.crc32(json.dumps(file["state"], sort_keys=True, separators=(",", ":")).encode())
    state = VACATES.decode(json.dumps(file), "file")
    assert (state.record.undo, state.record.planned) == (tuple(undo.split()), None)
    assert covers(json.loads(encode_state(state))["state"], file["state"])
