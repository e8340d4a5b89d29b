"""Models by name: which one serves, and a switch between them."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._gate.host import read_host
from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.models import serving_model
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.units import Run, ServingUnit
from support.readings import unit

SWITCH = ("claimed", "stopped", "tried", "proven", "committed", "restored")
ENTRIES = [{"unit": "chat", "model": "chat"}, {"unit": "coder", "model": "coder"}, {"unit": "proxy"}]


@pytest.fixture
def models(host):
    host.options.update(units=None, workloads=ENTRIES)
    chat, coder = host.serve("chat"), host.serve("coder", running=False, enablement="disabled")
    host.add("proxy")
    return chat, coder


def serving(host):
    reading = read_host(host, parse_settings(host.options))
    return reading.model, [unit.name for unit in reading.units if unit.expected], reading.failures


def restart(host, **options):
    host.does("claimed", token="r", revive=True, **options)
    return host.does("stopped", token="r", revive=True, **options)["warnings"], host.does("restored", token="r")


def test_a_switch_replaces_the_model_keeps_the_rest_and_is_timed(host, models):
    chat, coder = models
    assert [host.does("compared", switch_to=name)["current"] for name in ("chat", "coder")] == [True, False]
    assert host.does(*SWITCH, switch_to="coder")["msg"] == "Switched to coder."
    assert (host.running, chat.enablement, coder.enablement) == ({"coder", "proxy"}, "disabled", "enabled")
    assert serving(host) == ("coder", ["coder.service", "proxy.service"], ())
    assert host.does("compared", switch_to="chat", token="u")["last_start"] is None
    host.does(*SWITCH, switch_to="chat", token="u")
    (_chats, coders) = host.state.start_times
    assert host.does("compared", switch_to="coder", token="v")["last_start"] == coders.seconds > 0
    assert host.call("stopped", True, switch_to="coder", token="v")["last_start"] == coders.seconds
    assert host.lowest > 10


def test_a_restart_keeps_to_the_model_that_was_switched_to_and_says_nothing_of_the_other(host, models):
    host.does(*SWITCH, switch_to="coder")
    host.systemd.stop(models[1])
    assert (restart(host)[0], host.running) == ([], {"coder", "proxy"})


def test_the_one_that_runs_serves_whatever_was_switched_to(host, models):
    chat, coder = models
    host.does(*SWITCH, switch_to="coder")
    host.systemd.stop(coder)
    host.systemd.start(chat)
    host.sleep(5)
    assert serving(host) == ("chat", ["chat.service", "proxy.service"], ())
    compared = host.does("compared", switch_to="chat", token="u")
    warning = "A boot would start coder.service, of the model coder. Disable it, or switch to that model and back."
    assert (compared["current"], compared["warnings"]) == (True, [warning])
    host.does("seen", holder="the watchdog", token="u")
    host.systemd.stop(chat)
    assert (restart(host)[0], host.running) == ([], {"chat", "proxy"})


def test_where_nothing_tells_none_is_started_unless_a_peer_knows(host):
    host.options.update(units=None, workloads=ENTRIES[:2])
    for name in ("chat", "coder"):
        host.serve(name, running=False)
    unknown = "Nothing shows which model served. Run gpufleet.admission.switch with one of chat, coder."
    assert (host.does("examined")["msg"], host.does("examined")["health"]) == (unknown, "stuck")
    assert (restart(host, model="coder")[0], host.running) == ([], {"coder"})


def test_a_model_that_is_gone_leaves_the_host_read_and_cannot_be_switched_to(host, models):
    host.options["workloads"] = [*ENTRIES, {"unit": "old", "model": "old"}]
    assert serving(host) == ("chat", ["chat.service", "proxy.service"], ())
    assert host.refuses("claimed", switch_to="old") == (
        "Unit old.service of the model old does not exist. Nothing was stopped."
    )


def test_a_switch_is_refused_beside_a_model_that_has_no_name(host, models):
    host.options["workloads"] = [{"unit": "chat"}, ENTRIES[1]]
    assert host.refuses("claimed", switch_to="coder") == (
        "Nothing was stopped, since unit chat.service has no model, and so would run beside coder. "
        "Give its entry a model, or declare the memory of coder if both fit."
    )
    assert (restart(host)[1]["msg"], host.running) == ("Restored chat.service.", {"chat", "proxy"})


def test_a_serving_model_that_is_gone_is_told_and_a_switch_is_the_way_out(host, models):
    host.does(*SWITCH, switch_to="coder")
    host.systemd.stop(models[1])
    host.options["workloads"] = [ENTRIES[0], {"unit": "removed", "model": "coder"}, ENTRIES[2]]
    gone = (
        "Unit removed.service of the model coder no longer exists. "
        "Make it again, or run gpufleet.admission.switch with another model."
    )
    assert [host.does("examined", token="u")[key] for key in ("health", "msg")] == ["stuck", gone]
    assert (host.refuses("claimed", token="u", revive=True), host.running) == (
        f"Nothing was stopped. {gone}",
        {"proxy"},
    )
    host.does(*SWITCH, switch_to="chat", token="v")
    assert host.running == {"chat", "proxy"}


@pytest.mark.parametrize("how", ["switch", "cutover"])
def test_a_workload_that_has_left_the_inventory_is_not_started_again(host, how):
    host.serve("old")
    first, second = (host.serve(name, running=False, enablement="disabled") for name in ("first", "second"))
    entries = [{"unit": name, "model": name} for name in ("old", "first")]
    host.options.update(units=None, workloads=entries if how == "switch" else [{"unit": "old"}])
    host.does(*SWITCH, **({"switch_to": "first"} if how == "switch" else {"cutover_units": "first"}))
    host.systemd.stop(first)
    assert serving(host)[1] == ["first.service"]
    host.systemd.start(second)
    host.sleep(5)
    host.options["workloads"] = [entries[0], {**entries[1], "unit": "second"}] if how == "switch" else "unit=second"
    assert (serving(host)[1], host.does("examined", token="u")["health"]) == (["second.service"], "ready")
    assert (restart(host)[0], host.running) == ([], {"second"})


def down_since(end):
    return {"state": "inactive", "processes": 0, "last_run": Run(0, end)}


@pytest.mark.parametrize(
    ("chat", "coder", "known", "retired", "model"),
    [
        ({"state": "activating"}, {}, "chat", (), "coder"),
        ({}, {}, "coder", (), "coder"),
        ({}, {}, "chat", (), "chat"),
        (down_since(2), down_since(1), "coder", (), "coder"),
        (down_since(1), down_since(2), None, (), "coder"),
        (down_since(1), down_since(2), None, ("coder",), "chat"),
        (down_since(1), down_since(2), None, ("chat", "coder"), None),
    ],
)
def test_which_of_two_models_serves(chat, coder, known, retired, model):
    units = {"chat": unit("chat.service", **chat), "coder": unit("coder.service", **coder)}
    entries = [ServingUnit(each.key, model=name) for name, each in units.items()]
    found = {each.key: [each] for each in units.values()}
    assert serving_model(entries, found, known, [units[name].key for name in retired]) == model


class TestAModelServesAlready:
    @pytest.fixture(autouse=True)
    def three(self, host, models):
        more = [{"unit": "chat-api", "model": "chat"}, {"unit": "vision", "model": "vision"}]
        host.options["workloads"] = [*ENTRIES, *more]
        host.add("chat-api")
        host.serve("vision", 10, running=False)

    def compared(self, host):
        result = host.does("compared", switch_to="chat")
        return result["current"], result["msg"]

    def test_if_all_of_it_is_up_and_no_other(self, host):
        assert self.compared(host) == (True, "Already serves chat.")

    def test_not_if_a_part_is_down(self, host):
        host.systemd.stop(host.systemd.units["chat-api.service"])
        assert self.compared(host) == (False, "To cut over to chat.")

    def test_not_if_one_of_the_others_runs_beside_it(self, host):
        host.does("seen", holder="the watchdog")
        host.systemd.start(host.systemd.units["vision.service"])
        assert self.compared(host) == (False, "To cut over to chat.")
