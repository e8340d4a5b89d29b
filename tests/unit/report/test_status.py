"""SERVING, who has the memory, and the table."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB
from ansible_collections.gpufleet.admission.plugins.module_utils._options.request import Request
from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._report.fleet import fleet_facts
from ansible_collections.gpufleet.admission.plugins.module_utils._report.occupancy import read_occupancy
from ansible_collections.gpufleet.admission.plugins.module_utils._report.probing import host_probes
from ansible_collections.gpufleet.admission.plugins.module_utils._report.table import status_lines
from ansible_collections.gpufleet.admission.plugins.plugin_utils._page import render_page
from support import fleets
from support.fake_host import FakeHost
from support.readings import process, spark


def status(host, probe=False, **options):
    options = {"ready": None, **options}
    settings = parse_settings(options)
    return read_occupancy(host, settings, Request(), host_probes(host, settings, options) if probe else None)


@pytest.fixture
def host():
    host = FakeHost()
    host.serve()
    host.add("proxy")
    for name, traits in {"spare": {}, "check": {"Type": "oneshot"}, "check.timer": {}}.items():
        host.systemd.stop(host.add(name, **traits))
    return host


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({}, "-"),
        ({"units": "model proxy"}, "up"),
        ({"units": "model spare"}, "partial"),
        ({"units": "spare"}, "down"),
        ({"units": "model", "optional_units": "spare ghost"}, "up"),
        ({"optional_units": "model"}, "up"),
        ({"optional_units": "spare"}, "-"),
        ({"units": "model check check.timer"}, "up"),
    ],
)
def test_serving_counts_what_should_be_up(host, options, word):
    assert status(host, **options)["serving"] == word


def test_a_unit_that_is_still_starting_or_unread_is_not_up(host):
    host.systemd.units["proxy.service"].state = "activating"
    assert status(host, units="model proxy")["serving"] == "partial"
    host.failing.add("the units")
    assert status(host, units="model")["serving"] == "unknown"


def test_a_host_is_vacated_from_the_stop_on(host):
    host.does("claimed")
    assert status(host, units="model")["serving"] == "up"
    host.does("stopped")
    assert status(host, units="model")["serving"] == "vacated"


def test_after_a_cutover_the_successor_should_be_up_and_the_retired_unit_need_not(host):
    host.options.update(cutover_units="spare", cutover_ready={"argv": ["idle"]})
    host.does("claimed", "stopped", "tried", "proven", "committed", "restored")
    assert status(host, units="model")["serving"] == "up"
    host.systemd.stop(host.systemd.units["spare.service"])
    assert status(host, units="model")["serving"] == "down"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"units": "model"}, ("up", None)),
        ({"units": "model", "ready": {"argv": ["fine"]}}, ("ready", None)),
        ({"units": "model", "ready": {"argv": ["hung"]}}, ("unready", "hung exited 7")),
        ({"units": [{"name": "model", "ready": {"argv": ["hung"]}}]}, ("unready", "hung exited 7")),
        ({"units": "model", "optional_units": [{"name": "spare", "ready": {"argv": ["hung"]}}]}, ("up", None)),
        ({"units": "model spare", "ready": {"argv": ["fine"]}}, ("partial", None)),
        ({"ready": {"argv": ["fine"]}}, ("ready", None)),
    ],
)
def test_a_probe_turns_up_into_ready_or_unready(host, options, expected):
    host.exits["hung"] = 7
    fact = status(host, probe=True, **options)
    assert (fact["serving"], fact["unready"]) == expected


@pytest.mark.parametrize(
    ("reading", "expected"),
    [
        (fleets.serving(), [("workload", "vllm.service", 99), ("other", None, 8)]),
        (fleets.working(), [("job", "image build", 31), ("other", None, 8)]),
        (fleets.stray(), [("process", "python", 22), ("other", None, 8)]),
        (fleets.discrete(), [("workload", "vllm.service", 2), ("other", None, 122)]),
        (spark(100 * GIB, gpu_processes=(process(30 * GIB),)), [("process", "python", 20)]),
        (spark(100 * GIB, gpu_processes=(process(None),)), [("other", None, 20)]),
    ],
)
def test_the_shares_add_up_to_what_is_in_use(reading, expected):
    shares = fleets.fact_of(reading)["memory_shares"]
    assert [(each["kind"], each["name"], each["memory"] / GIB) for each in shares] == expected


def test_the_table():
    assert "\n".join(status_lines(fleet_facts(fleets.six()))) == (
        """\
HOST     OWNER    SERVING  VERDICT     MEMORY IN USE      AVAILABLE  DETAIL
spark-1  group-a  ready    occupied    [#########.]  89%   13.0 GiB  vllm.service 97.0 GiB
spark-2  group-a  up       occupied    [#########.]  89%   13.0 GiB  vllm.service 97.0 GiB
spark-3  group-a  vacated  occupied    [#.........]   7%  112.0 GiB  hold (group-a, ops) vacated, deadline in 2h40m
                                                                     reason: 'driver upgrade'
                                                                     to bring back: nothing, fenced
spark-4  group-a  vacated  occupied    [#.........]   7%  112.0 GiB  hold (group-a, ops) vacated, deadline in 2h40m
                                                                     reason: 'driver upgrade'
                                                                     to bring back: nothing, fenced
spark-5  anyone   -        occupied    [###.......]  32%   81.0 GiB  python (pid 1, svc) 31.0 GiB
                                                                     job 1 build (ci) 48.0 GiB
                                                                     2 waiting, first research
spark-6  group-b  down     unoccupied  [#.........]   7%  112.0 GiB  vllm.service is failed

5 occupied, 1 unoccupied"""
    )


def test_what_users_have_typed_stays_text():
    facts = fleet_facts(fleets.nasty())
    lines, page = status_lines(facts), render_page(facts)
    assert all(line.isprintable() for line in lines)
    assert lines[1].split("  ")[:2] == [fleets.TAMED] * 2
    assert ("<script" in page, "\x1b" in page, page.count("<h3>&lt;script&gt;alert(1)&lt;/script&gt;")) == (
        False,
        False,
        1,
    )


def test_the_page_shows_each_host_once_whatever_the_inventory_says_of_pairs():
    fact, gone = fleets.fact_of(spark()), {"unreachable": True}
    results = {
        "b": gone,
        "a": fleets.result_of(fact, "ab"),
        "c": fleets.result_of(fact, "cx"),
        "d": fleets.result_of(fact, "ad"),
    }
    page = render_page(fleet_facts(results, need=GIB))
    assert [page.count(f"<h3>{name}</h3>") for name in "abcdx"] == [1, 1, 1, 1, 0]
    assert (page.index("<h3>a<") < page.index("<h3>b<"), page.count('"pair several"')) == (True, 1)
