"""Taking a member out of service, and putting it back whoever closes the record."""

from types import SimpleNamespace

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import OptionError, ReadError
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.drain.options import parse_drain
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.gauges import in_flight
from support.fake_host import BUILD

DRAIN = {"begin": [["out"]], "idle": {"argv": ["idle"]}, "end": [["in"]]}
PAGE = {"url": "http://localhost/metrics"}
FORMS = "must be a list of commands or of requests: [[/opt/lb, drain, pair-a], {url: URL, method: POST}]"
NO_GAUGE = "has no gauge of requests in flight; name the server's own in drain.idle.metrics"


@pytest.fixture
def model(host):
    host.options.update(drain=DRAIN, ready={"argv": ["ready", "model"], "timeout": 100})
    return host.serve(ready_after=30)


@pytest.fixture
def page(host, model, monkeypatch):
    """The drain reads a page, which is answered without a socket. A string is why there is none."""
    page, side_by_side = SimpleNamespace(answer=gauge(0)), host.side_by_side

    def answered(jobs, *more, **named):
        return {"probe": page.answer} if "probe" in jobs else side_by_side(jobs, *more, **named)

    monkeypatch.setattr(host, "side_by_side", answered)
    host.options["drain"] = {**DRAIN, "idle": PAGE}
    return page


def gauge(count):
    return f"vllm:num_requests_running {count}\n".encode()


@pytest.mark.parametrize(
    ("page", "named", "count"),
    [
        ('# HELP vllm:num_requests_running 9\nvllm:num_requests_running{model_name="a"} 0.0\n', (), 0),
        ('vllm:num_requests_running{a="1"} 2\nvllm:num_requests_running{a="2"} 1\nvllm:num_requests_waiting 4', (), 7),
        ('sglang:num_running_reqs{name="a} 5 b"} 1 1700000000\r\nsglang:num_queue_reqs 1e1\r\n', (), 11),
        ("llamacpp:requests_processing 1\nllamacpp:requests_deferred 2\nllamacpp:requests_processing_total 9", (), 3),
        ("tgi_batch_current_size 1\ntgi_queue_size 2", (), 3),
        ("tgi_queue_size 2\n  own 5", ("own",), 5),
    ],
)
def test_the_requests_in_flight(page, named, count):
    assert in_flight(page, named) == count


@pytest.mark.parametrize(
    ("page", "named", "why"),
    [
        ("", (), NO_GAUGE),
        ("# TYPE tgi_queue_size gauge\nup 0", (), NO_GAUGE),
        ("own 0", ("own", "misspelt"), "has no gauge misspelt"),
        *[
            (f"tgi_queue_size {value}", (), "has a value for tgi_queue_size that is no count")
            for value in ("NaN", "+Inf", "-1", "", "none")
        ],
    ],
)
def test_a_page_that_does_not_tell_is_never_idle(page, named, why):
    with pytest.raises(ReadError) as error:
        in_flight(page, named)
    assert (str(error.value), error.value.permanent) == (why, True)


@pytest.mark.parametrize(
    ("drain", "message"),
    [
        ({"begin": [["a"]]}, "drain.end: is needed, or nothing would put back what begin takes out of service"),
        ({"timeout": 5}, "drain: needs idle, or begin and end"),
        ({"end": ["a", "b"]}, f"drain.end: {FORMS}"),
        ({"idle": PAGE, "on_timeout": "wait"}, "drain.on_timeout: 'wait' is not refuse or stop"),
        ({**DRAIN, "metrics": "a"}, "drain.idle: needs a url, since metrics names the gauges of a page"),
        (
            {"idle": {**PAGE, "metrics": ["a{b=1}"]}},
            "drain.idle.metrics: 'a{b=1}' is not the name of a gauge; leave out its labels",
        ),
        ({"end": {"argv": ["a"], "method": "POST"}}, "drain.end.method: goes with url, and is a word such as POST"),
    ],
)
def test_bad_options(drain, message):
    with pytest.raises(OptionError) as error:
        parse_drain(drain)
    assert str(error.value) == message


def test_good_options():
    drain = parse_drain(
        '{"idle": {"url": "http://a/", "metrics": "b,c"}, "end": {"url": "http://d/", "method": "put"}}'
    )
    assert (drain.gauges, drain.timeout, drain.stops_anyway, drain.end[0].method) == (("b", "c"), 600, False, "PUT")
    assert [parse_drain(nothing) for nothing in (None, {}, "")] == [None] * 3


def test_the_stop_waits_until_it_is_idle_and_the_end_until_it_is_ready(host, model):
    host.busy_until = host.now + 200
    host.does("vacated")
    assert (host.ran, host.times("stop")["model"]) == (["out"], host.busy_until + 1)
    host.does("started")
    assert host.call("restored", patience=5)["pending"] is True
    assert host.ran == ["out"]
    host.does("restored")
    assert (host.ran, host.now >= model.since + 30) == (["out", "in"], True)


def test_a_call_with_little_patience_tells_what_it_waits_for(host, model):
    host.busy_until = host.now + 200
    host.does("claimed")
    results = [host.call("drained", patience=10) for _call in range(2)]
    assert [(each["pending"], each["msg"]) for each in results] == [
        (True, f"Draining, with {left} left: idle exited 1.") for left in ("9m50s", "9m40s")
    ]
    assert host.ran == ["out"]


@pytest.mark.parametrize(("on_timeout", "stopped"), [("refuse", []), ("stop", ["model"])])
def test_the_timeout(host, model, on_timeout, stopped):
    host.busy_until, began = host.now + 1000, host.now
    host.does("claimed")
    result = host.call("stopped", drain={**DRAIN, "timeout": 50, "on_timeout": on_timeout})
    assert (result["done"], list(host.times("stop")), round(host.now - began, -1)) == (bool(stopped), stopped, 50)
    host.does("restored")
    assert host.ran == ["out", "in"]


def test_a_server_whose_probe_already_fails_is_not_waited_for(host, model):
    host.busy_until, began, model.ready_after = host.now + 1000, host.now, 1e6
    assert host.does("vacated")["warnings"] == [
        "The server's probe already fails (ready exited 1), so its requests are not waited for."
    ]
    assert (host.now - began < 5, host.ran) == (True, ["out"])


def test_the_wait_ends_if_the_server_dies(host, model):
    host.busy_until, began = host.now + 1000, host.now
    host.after(20, lambda: host.systemd.stop(model))
    host.does("vacated")
    assert round(host.now - began, -1) == 20


@pytest.mark.parametrize("key", ["begin", "idle", "end"])
def test_a_missing_program_is_refused_before_the_claim(host, model, key):
    drain = {**DRAIN, key: {"argv": ["missing"]}}
    assert host.refuses("claimed", drain=drain) == f"The command missing of drain.{key} is no program on this host."
    assert (host.record, host.ran) == (None, [])


def test_a_claim_that_is_withdrawn_before_the_drain_runs_no_end(host, model):
    host.does("claimed", "restored")
    assert host.ran == []


def test_a_begin_that_failed_may_have_worked(host, model):
    host.exits["out"] = 3
    assert host.refuses("vacated") == "The drain could not begin: out exited 3. Withdrawn; nothing had been stopped."
    assert host.ran == ["out", "in"]


@pytest.mark.parametrize("has_probe", [True, False])
def test_a_begin_that_fails_does_not_keep_a_dead_server_from_its_restart(host, model, has_probe):
    host.systemd.stop(model)
    host.exits["out"] = 1
    host.options.update(revive=True, **({} if has_probe else {"ready": None}))
    assert host.does("vacated")["warnings"][-1] == (
        "The drain could not begin: out exited 1. It goes on, since nothing serves."
    )
    host.does("restored")
    assert (host.running, host.ran) == ({"model"}, ["out", "in"])


def test_with_no_stop_the_host_ends_it_and_withdraws_the_claim_within_a_minute_of_the_timeout(host, model):
    host.does("claimed", "drained")
    host.idle(600, pace=5)
    assert host.ran == ["out"]
    host.idle(60)
    assert (host.ran, host.running, host.outcome) == (["out", "in"], {"model"}, ("withdrawn", "no_stop"))
    assert host.events[-1][1:] == (
        "the host",
        "Withdrew the vacate, since no stop followed its claim. Nothing had been stopped.",
    )


def test_a_member_whose_peers_take_their_time_goes_back_in_service_and_keeps_its_claim(host, model):
    host.does("claimed", "drained", peers_take=300)
    host.idle(660, pace=5)
    assert (host.ran, host.journal) == (["out", "in"], ["Back in service, since no stop has followed the drain."])
    host.does("stopped")
    host.idle(600, pace=5)
    assert (host.ran, host.running, host.record.phase) == (["out", "in", "out"], set(), "vacated")


@pytest.mark.parametrize("recover", ["operator", "deadline", "boot"])
def test_the_end_is_on_the_record_whoever_closes_it(host, model, recover):
    host.does("vacated")
    host.options = {"any_token": True}
    {"operator": lambda: host.does("restored"), "deadline": host.pass_the_deadline, "boot": host.reboot}[recover]()
    host.idle(60)
    assert (host.ran, host.outcome) == (["out", "in"], ("restored", recover))


def test_a_member_that_stays_down_stays_out_of_service(host, model):
    host.does("vacated")
    host.spawn("cc", BUILD, anon=60)
    host.pass_the_deadline()
    host.idle(300, pace=5)
    assert host.ran == ["out"]


def test_a_member_that_serves_is_put_back_though_another_of_its_units_has_failed(host, model):
    model.ready_after, exporter = 0, host.add("exporter")
    host.does("vacated", units="model,exporter")
    exporter.dies_after = 1
    assert host.refuses("restored").startswith("Not restored: exporter.service is failed.")
    assert host.ran == ["out", "in"]


def test_an_end_that_fails_is_tried_again_and_the_callers_own_can_correct_it(host, model):
    host.does("vacated")
    host.exits["in"] = 1
    assert host.refuses("restored") == (
        "It is not back in service, since the drain's end failed: in exited 1. The host tries again."
    )
    host.idle(10)
    assert host.ran.count("in") > 1
    host.does("restored", drain={**DRAIN, "end": [["corrected"]]})
    assert (host.ran[-2:], host.record) == (["in", "corrected"], None)


def test_after_a_cutover_the_end_waits_for_the_probe_of_the_new_side(host, model):
    new = host.serve("new", running=False, ready_after=50)
    host.options.update(cutover_units="new", cutover_ready={"argv": ["ready", "new"]})
    host.does("claimed", "stopped", "tried", "proven", "committed")
    assert host.ran == ["out"]
    host.does("restored")
    assert (host.ran, host.running, host.now >= new.since + 50) == (["out", "in"], {"new"}, True)


def test_an_ordinary_drain_warns_of_nothing(host, model):
    assert host.does("vacated")["warnings"] == []


@pytest.mark.parametrize("ready_after", [0, 1e6], ids=["serving", "dead"])
def test_without_idle_nothing_is_waited_for_or_warned_of(host, model, ready_after):
    host.busy_until, began, model.ready_after = host.now + 1000, host.now, ready_after
    assert host.does("vacated", drain={"begin": [["out"]], "end": [["in"]]})["warnings"] == []
    assert (host.ran, host.times("stop")) == (["out"], {"model": began})


def test_one_idle_look_is_not_enough(host, model):
    began = host.now
    host.after(0.5, lambda: setattr(host, "busy_until", began + 40))
    host.does("vacated")
    assert host.times("stop") == {"model": began + 41}


def test_an_idle_command_that_hangs_counts_as_busy_until_the_timeout(host, model):
    host.failing.add("idle")
    host.options["drain"], began = {**DRAIN, "timeout": 50}, host.now
    host.does("claimed")
    assert host.refuses("drained") == (
        "Not idle within 50s: idle did not end within 10s. Raise drain.timeout, or set drain.on_timeout to stop."
    )
    assert (host.now - began, host.running) == (50, {"model"})


@pytest.mark.parametrize(("other", "waited"), [("second.service", 101), ("nightly.timer", 20)])
def test_the_wait_goes_on_while_any_listed_program_lives(host, model, other, waited):
    host.add(other)
    host.busy_until, began = host.now + 100, host.now
    host.after(20, lambda: host.systemd.stop(model))
    host.does("claimed", "drained", units=["model", other])
    assert host.now - began == waited


@pytest.mark.parametrize(("count", "told"), [(1, "1 request"), (0.2, "1 request"), (7, "7 requests")])
def test_the_stop_waits_for_the_requests_on_the_page(host, page, count, told):
    page.answer = gauge(count)
    host.does("claimed")
    result = host.call("drained", patience=10)
    assert (result["pending"], result["msg"]) == (True, f"Draining, with 9m50s left: {told} in flight.")
    page.answer = gauge(0)
    host.does("drained", "stopped")
    assert host.running == set()


@pytest.mark.parametrize(("answer", "why"), [("answered 404", "answered 404"), (b"up 1\n", NO_GAUGE)])
def test_a_server_whose_page_does_not_tell_is_refused_before_the_claim(host, page, answer, why):
    page.answer = answer
    assert (
        host.refuses("claimed") == f"There is no telling when it is idle: http://localhost {why}. Nothing was stopped."
    )
    assert (host.record, host.ran) == (None, [])
    page.answer = gauge(0)
    host.does("claimed")


def test_a_server_that_hangs_needs_no_page_to_be_stopped(host, model, page):
    page.answer, model.ready_after = 503, 1e6
    host.does("vacated")
    assert host.running == set()


def test_a_member_that_runs_nothing_needs_no_page(host, model, page):
    host.systemd.stop(model)
    page.answer, began = "failed: Connection refused", host.now
    host.does("claimed", "drained", ready=None)
    assert (host.now, host.ran) == (began, ["out"])


def test_a_page_that_loses_its_gauge_in_the_drain_is_refused_at_once(host, page):
    host.does("claimed")
    page.answer, began = b"up 1\n", host.now
    assert host.refuses("stopped") == f"There is no telling when it is idle: http://localhost {NO_GAUGE}."
    assert (host.now, host.running) == (began, {"model"})


def test_a_page_that_fails_for_a_while_is_waited_for_while_the_server_is_ready(host, page):
    host.does("claimed")
    page.answer, began = 503, host.now
    host.after(30, lambda: setattr(page, "answer", gauge(0)))
    assert (host.does("stopped")["warnings"], host.times("stop")) == ([], {"model": began + 31})


def test_the_wait_for_a_page_ends_if_the_server_dies(host, model, page):
    host.options["ready"] = None
    host.does("claimed")
    page.answer, began = 503, host.now
    host.after(20, lambda: host.systemd.stop(model))
    assert (host.does("drained")["warnings"], host.now - began) == ([], 20)


def test_the_wait_for_a_page_ends_with_a_warning_if_the_probe_fails_too(host, model, page):
    host.does("claimed")
    page.answer, began = 503, host.now
    host.after(20, lambda: setattr(model, "ready_after", 1e6))
    assert (host.does("drained")["warnings"], host.now - began) == (
        ["The server's probe already fails (ready exited 1), so its requests are not waited for."],
        20,
    )


def test_an_end_that_fails_is_told_to_a_caller_that_has_no_drain_of_its_own(host, model):
    host.does("vacated")
    host.exits["in"] = 1
    assert host.refuses("restored", drain=None) == (
        "It is not back in service, since the drain's end failed: in exited 1. The host tries again."
    )
    host.exits.clear()
    host.does("restored", drain=None)
    assert (host.ran, host.record) == (["out", "in", "in"], None)
