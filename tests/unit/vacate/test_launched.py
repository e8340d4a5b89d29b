"""The unlisted containers that a unit has put on the GPU go down with it, and nobody else's do."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.registry import Workloads
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.units import DOCKER, UnitName
from support.fake_docker import Docker
from support.fake_host import WRAPPER

MODEL, SECOND = UnitName("model.service"), UnitName("second.service")
LLM = UnitName("llm", None, DOCKER)


@pytest.fixture
def docker(host, monkeypatch):
    docker = Docker(host, monkeypatch)
    host.options["units"] = "model second"
    host.add(**WRAPPER)
    host.add("second")
    return docker


@pytest.fixture
def asked(monkeypatch):
    """What the engine is asked about. It says that the first unit has launched llm."""
    calls = []

    def launched_by(_self, units, processes):
        calls.append(([each.key for each in units], [each.name for each in processes]))
        return {LLM: MODEL} if "llm" in calls[-1][1] else {}

    monkeypatch.setattr(Workloads, "launched_by", launched_by)
    return calls


def test_a_container_goes_on_record_with_the_unit_that_launched_it(host, docker, asked):
    docker.add("llm", listed=False)
    host.does("claimed")
    assert {each.unit: each.ends for each in host.record.units} == {MODEL: (LLM,), SECOND: ()}


def test_only_what_is_neither_listed_nor_tolerated_is_asked_about_and_only_for_what_runs(host, docker, asked):
    host.systemd.stop(host.systemd.units["second.service"])
    for name in ("llm", "monitor"):
        docker.add(name, listed=False)
    docker.add("listed")
    host.does("claimed", tolerate=[{"name": "monitor", "max_memory": "2GiB"}])
    assert asked[0] == ([MODEL, UnitName("listed", None, DOCKER)], ["llm"])
