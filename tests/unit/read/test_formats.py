"""State that a release has written opens, whole, in every later one."""

import json

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._act.arming import Arming
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.saved import read_saved
from ansible_collections.gpufleet.admission.plugins.module_utils._model.bracket import parse_bracket
from ansible_collections.gpufleet.admission.plugins.module_utils._model.quantities import GIB
from ansible_collections.gpufleet.admission.plugins.module_utils._model.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._model.shapes import plain
from ansible_collections.gpufleet.admission.plugins.module_utils._read.ledger import LEASES
from ansible_collections.gpufleet.admission.plugins.module_utils._read.state import VACATES
from lab.image import ROOT


class Samples:
    def read(self, path):
        return (ROOT / "tests/data/v1" / path.rpartition("/")[2]).read_text()


def covers(found, written):
    """Everything that was written is there. A later release may add keys."""
    if isinstance(written, dict):
        return all(covers(found[key], value) for key, value in written.items())
    if isinstance(written, list):
        return len(found) == len(written) and all(map(covers, found, written))
    return found == written


@pytest.mark.parametrize("file", [VACATES, LEASES], ids=["vacate", "leases"])
def test_version_1_opens_whole(file):
    assert covers(plain(file.read(Samples())), json.loads(Samples().read(file.on_disk))["state"])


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


def test_version_1_of_the_kept_options_and_the_commands_settings():
    bracket = parse_bracket(Arming(Samples(), "sample").kept_options())
    assert (bracket.ready.url, bracket.cleanup) == ("http://localhost:8000/health", (("docker", "rm", "-f", "build"),))
    settings = parse_settings(read_saved(Samples()))
    assert (settings.units[0].memory, settings.policy.budgets) == (98 * GIB, {"disk": 100 * GIB})
