"""Moving hosts from one model to the next, as far as systemd decides it."""

import pytest

from support.cutting import assert_serving, install_models
from support.direct_vacate import DirectRunner, once_told
from support.serving import IDLE, WORKER, as_user, http_server, install, serve, stray
from support.vacating import running, started_at, stopped_at


def prepare(direct):
    for name, host in direct.hosts.items():
        install_models(host, name)
        direct.own[name]["cutover_units"] = f"{name}-2"
    return DirectRunner(direct, "cutover")


@pytest.fixture
def alone(direct, spark):
    return prepare(direct)


@pytest.fixture
def pair(direct, boot):
    boot("head", "worker")
    return prepare(direct)


def test_refused_before_anything_stops(pair, direct):
    head, worker = pair.hosts
    install(head, "needy", unit="Requires=vllm.service")
    serve(worker, "proxy", IDLE, "Requires=vllm.service")
    failures = []
    for head_units, worker_units in (
        ("head-2", "wroker-2"),
        ("head-2", None),
        ("needy", "worker-2"),
        ("head-2", "worker-2"),
    ):
        direct.own["head"]["cutover_units"], direct.own["worker"]["cutover_units"] = (
            head_units,
            worker_units,
        )
        failures.append(pair.run().failure[-1])
    assert failures == [
        "worker: Unit wroker-2.service of cutover_units does not exist. Nothing was stopped.",
        "worker: cutover_units: must name this member's new serving units, unless cutover_workloads does",
        "head: Unit needy.service would start vllm.service, which is being retired. "
        "List it in cutover_units to keep it.",
        "worker: Unit proxy.service would start vllm.service again after the cutover. "
        "Remove that dependency, or list it in gpufleet_units so that it is retired too.",
    ]
    pair.assert_never_stopped()


def test_successor_that_fails_on_one_member_rolls_both_back(pair):
    head, worker = pair.hosts
    install(head, "head-2", "ExecStart=sh -c 'echo no such model; exit 1'")
    run = pair.run(stable_for=1)
    assert run.failure[:3] == [
        "worker: Started worker-2.service.",
        "head: The new workloads did not stay up: head-2.service is failed.",
        "The last log lines of head-2.service:",
    ]
    assert "no such model" in run.failure
    assert stopped_at(worker, "worker-2") < started_at(worker, "vllm")
    pair.assert_as_before()


@pytest.mark.long
def test_probe_that_hangs_on_a_posted_request_rolls_back_though_health_answers(pair, direct):
    head = pair.hosts[0]
    install(head, "api", http_server(head))
    probe = {"url": "http://localhost:8000/v1/completions", "body": {"max_tokens": 1}, "timeout": 5}
    direct.own["head"].update(cutover_units="head-2 api", cutover_ready=probe)
    head.write("/mode", "hang")
    failure = pair.run().failure
    assert failure[1] == "head: Not ready within 5s: http://localhost:8000 gave no answer within 5s."
    pair.assert_as_before()

    direct.own["head"]["cutover_ready"] = {"url": "http://localhost:8000/health"}
    head.write("/mode", "loading")
    loaded = once_told("left: http://localhost:8000 answered 503.", head, "printf hang >/mode")
    pair.in_body(waiting=loaded).succeeds()
    assert_serving(pair.hosts, "head-2", "worker-2")


def test_leftover_of_the_body_keeps_the_new_units_down(alone, spark):
    run = alone.in_body(settle_timeout=2)
    pid = stray(spark, "500")
    assert (
        run.finish()
        .failure[0]
        .startswith(f"spark: Still occupied 2s after the stop by GPU process gpu-hold (pid {pid},")
    )
    assert started_at(spark, "spark-2") == 0
    alone.assert_as_before()


def test_kept_units_dependents_timers_and_user_units(alone, direct, spark):
    serve(spark, "embedder", IDLE)
    serve(spark, "follower", IDLE, "PartOf=vllm.service")
    serve(spark, "vllm.timer", "OnCalendar=yearly")
    serve(spark, "old", IDLE, user="svc")
    install(spark, "new", user="svc")
    install(spark, "spark-2.timer", "OnCalendar=yearly")
    spark.run(as_user("svc", "systemctl --user enable --no-reload old"))
    before = running(spark)
    direct.options["units"] = ["vllm vllm.timer embedder", {"name": "old", "user": "svc"}]
    alone.in_body(cutover_units=["spark-2 spark-2.timer embedder", {"name": "new", "user": "svc"}]).succeeds()
    assert running(spark) - before == {"spark-2.service", "spark-2.timer", "svc/new.service"}
    assert before - running(spark) == {"vllm.service", "vllm.timer", "svc/old.service"}
    assert spark.run("ls /home/svc/.config/systemd/user/default.target.wants") == "new.service"


def test_second_cutover_works_while_the_inventory_lags_but_not_with_also(alone, spark):
    install(spark, "vllm3", WORKER)
    spark.write("/etc/systemd/system/tied.service", f"[Service]\n{WORKER}\n[Install]\nAlso=spark-2.service\n")
    alone.in_body().succeeds()
    assert alone.run(cutover_units="tied").failure == [
        "spark: Unit tied.service has Also=spark-2.service, which would enable a unit that is being retired."
    ]
    alone.in_body(cutover_units="vllm3").succeeds()
    assert_serving(alone.hosts, "vllm3")


def test_what_a_new_unit_conflicts_with_returns_with_the_rollback(alone, spark):
    install(spark, "spark-2", "ExecStart=false", "Conflicts=exporter.service")
    serve(spark, "exporter", IDLE)
    assert "Unit exporter.service conflicts with the new workloads" in alone.run().warnings
    alone.assert_as_before()
