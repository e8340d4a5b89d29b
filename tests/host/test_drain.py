"""No request is cut off, and no member is left out of service while it is healthy."""

import pytest

from lab.host import wait_for
from support.direct import age
from support.direct_vacate import DirectRunner, once_told
from support.draining import DRAIN, READY, fate_of_request, send_slow_request, serve_http, told
from support.vacating import outcomes, state, stopped_at, wait_until_closed

OUT_AND_IN = ["out active", "in active"]


@pytest.fixture
def alone(alone, direct, spark):
    serve_http(spark)
    direct.options.update(ready=READY, drain=DRAIN)
    return alone


@pytest.fixture
def pair(direct, boot):
    for host in boot("head", "worker"):
        serve_http(host)
    direct.options.update(ready=READY, drain=DRAIN)
    return DirectRunner(direct)


def test_all_members_drain_before_any_stops(pair):
    head, worker = pair.hosts
    pair.remember()
    send_slow_request(worker)
    seen = []

    def waiting(msg):
        seen.append((msg.partition("left: ")[2], stopped_at(head, "vllm"), told(head), told(worker)))
        worker.run("touch /finish")

    vacate = pair.in_body(waiting=waiting)
    assert seen == [("1 request in flight.", None, ["out active"], ["out active"])]
    assert fate_of_request(worker) == "answered"
    vacate.succeeds()
    assert [told(head), told(worker)] == [OUT_AND_IN] * 2
    pair.assert_as_before()


def test_the_timeout_both_ways(alone, spark):
    send_slow_request(spark)
    assert alone.run(drain={**DRAIN, "timeout": 1}).failure == [
        "spark: Not idle within 1s: 1 request in flight. Raise drain.timeout, or set drain.on_timeout to stop."
    ]
    assert told(spark) == OUT_AND_IN
    alone.assert_never_stopped()
    vacate = alone.run(drain={**DRAIN, "timeout": 1, "on_timeout": "stop"}).succeeds()
    assert vacate.warnings == (
        "Not idle within 1s: 1 request in flight. It is stopped all the same, as drain.on_timeout says."
    )
    assert (fate_of_request(spark), told(spark)) == ("cut off", OUT_AND_IN * 2)


def test_a_page_with_no_known_gauge_is_never_idle_unless_the_server_is_dead(alone, spark):
    drain = {**DRAIN, "idle": {"url": "http://localhost:8000/other"}}
    assert alone.run(drain=drain).failure == [
        "spark: There is no telling when it is idle: http://localhost:8000 has no gauge of requests in flight; "
        "name the server's own in drain.idle.metrics. Nothing was stopped."
    ]
    assert told(spark) == []
    alone.assert_never_stopped()
    spark.run("pkill -f '^python3 /opt/server'")
    assert alone.run(drain=drain).succeeds().warnings == (
        "The server's probe already fails (http://localhost:8000 failed: Connection refused), "
        "so its requests are not waited for."
    )
    assert told(spark) == OUT_AND_IN


def test_a_begin_that_fails_on_the_second_member_puts_both_back(pair):
    head, worker = pair.hosts
    worker.run("touch /refuse-out")
    assert pair.run().failure[-1] == "worker: The drain could not begin: /opt/lb exited 1."
    assert [told(head), told(worker)] == [OUT_AND_IN, ["in active"]]
    pair.assert_never_stopped()


def test_the_end_waits_for_the_probe_and_is_tried_again(alone, spark):
    vacate = alone.in_body(waiting=once_told("answered 503", spark, "touch /refuse-in; rm -f /mode"))
    spark.run("echo loading >/mode")
    assert vacate.finish().failure == [
        "spark: It is not back in service, since the drain's end failed: /opt/lb exited 1. The host tries again."
    ]
    assert "out of service" in "".join(alone.direct.table())
    spark.run("rm /refuse-in")
    alone.assert_as_before(in_time=True)
    assert told(spark) == OUT_AND_IN


def test_abandoning_skips_the_end(alone, spark):
    vacate = alone.in_body()
    assert alone.module(f"state=abandoned token={vacate.token}")["warnings"] == [
        "The drain's end was skipped, so this member stays out of service."
    ]
    assert told(spark) == ["out active"]


@pytest.mark.parametrize("last", ["stopped", "prepared", "started"])
def test_the_host_ends_the_drain_of_a_controller_that_died_after_the_stop(alone, spark, last):
    for step in dict.fromkeys(("claimed", "draining", "drained", "stopped", last)):
        alone.module(f"state={step} token=t")
    age(spark, 60 if last == "started" else 4 * 3600)
    wait_until_closed(spark)
    assert (told(spark), outcomes(spark)[0][0]) == (OUT_AND_IN, "restored")


@pytest.mark.parametrize("last", ["draining", "drained"])
def test_a_member_whose_peers_are_slow_goes_back_in_service_and_is_drained_again(alone, spark, last):
    for step in ("claimed", last):
        alone.module(f"state={step} token=t peers_take=600")
    age(spark, 11 * 60)
    wait_for(lambda: not state(spark)["record"]["drainage"], "the drain's end")
    assert (told(spark), stopped_at(spark, "vllm")) == (OUT_AND_IN, None)
    alone.module("state=stopped token=t")
    assert told(spark) == [*OUT_AND_IN, "out active"]


def test_the_claims_of_a_controller_that_died_in_a_drain_are_withdrawn(pair):
    def die(_msg):
        raise KeyboardInterrupt

    head, worker = pair.hosts
    send_slow_request(head)
    with pytest.raises(KeyboardInterrupt):
        pair.go_down(waiting=die)
    for host in pair.hosts:
        age(host, 9 * 60)
    assert [state(host)["record"]["phase"] for host in pair.hosts] == ["claimed", "claimed"]
    for host in pair.hosts:
        age(host, 20 * 60)
        wait_until_closed(host)
    assert [(outcomes(host), told(host)) for host in (head, worker)] == [([("withdrawn", "no_stop")], OUT_AND_IN)] * 2
    pair.assert_never_stopped()


def test_the_path_of_a_call_that_fails_is_shown_nowhere(alone, direct, spark):
    direct.options["drain"] = {**DRAIN, "end": [{"url": "http://localhost:9/hooks/s3cret", "method": "POST"}]}
    assert alone.run().failure == [
        "spark: It is not back in service, since the drain's end failed: http://localhost:9 failed: Connection "
        "refused. The host tries again."
    ]
    assert "s3cret" not in spark.run("journalctl; cat /var/lib/gpufleet/vacate.json") + "".join(direct.table())
    assert spark.run("grep -rl s3cret /var/lib/gpufleet /run/gpufleet | xargs stat -c %a") == "600"
