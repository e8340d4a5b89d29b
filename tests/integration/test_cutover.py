"""Moving a pair from one model to the next."""

import os
import signal

import pytest

from lab.host import wait_for
from support.serving import IDLE, WORKER, as_user, gpu_pids, http_server, install, serve, stray
from support.vacating import NOTHING, RoleRunner, outcomes, running, snapshot, started_at, state, stopped_at

CLOSING = "Outcome: Await readiness and close"
ROLLED_BACK = [("rolled_back", "bracket")]


def prepare(controller, boot, *pairs):
    """Each member serves an enabled `vllm`, and has its own next unit: `head-2`, `worker-2` and so on."""
    hosts = boot(*(name for pair in pairs for name in pair))
    for name, host in zip(controller.hosts, hosts):
        install(host, "vllm", WORKER)
        host.run("systemctl enable --now vllm")
        install(host, f"{name}-2", f"ExecCondition=test ! -e /broken\n{WORKER}")
        controller.hosts[name]["gpufleet_pair"] = next(list(pair) for pair in pairs if name in pair)
    controller.variables["cutover_units"] = "{{ inventory_hostname }}-2"
    return RoleRunner(controller, hosts, "cutover")


@pytest.fixture
def pair(controller, boot):
    return prepare(controller, boot, ("head", "worker"))


def serving(host):
    """The model units that run, and those that are enabled."""
    enabled = host.run("ls /etc/systemd/system/multi-user.target.wants").split()
    return tuple({unit[:-8] for unit in units if "vllm" in unit or "-2" in unit} for units in (running(host), enabled))


def assert_serving(hosts, *names):
    assert [serving(host) for host in hosts] == [({name}, {name}) for name in names]
    assert [state(host)["record"] for host in hosts] == [None] * len(hosts)


def with_api(pair, controller, **probe):
    head = pair.hosts[0]
    install(head, "api", http_server(head))
    controller.hosts["head"].update(cutover_units="head-2 api", cutover_ready=probe)
    return head


def test_cut_over_then_again_then_back(pair, controller):
    head, worker = pair.hosts
    controller.write("verify.yml", "- {name: verify, ansible.builtin.raw: 'systemctl is-active {{ cutover_units }}'}")
    preview = pair.run(NOTHING, "--check", "--limit", "head", verify_tasks="verify.yml").ends(0)
    assert preview.results("Outcome: Commit every member")["head"]["msg"][1] == (
        "worker: Would enable worker-2.service, and disable vllm.service."
    )
    pair.assert_as_before()

    run = pair.run(verify_tasks="verify.yml").ends(0)
    assert run.results(CLOSING)["head"]["msg"] == [
        "worker: Cut over to worker-2.service.",
        "head: Cut over to head-2.service.",
    ]
    assert set(run.results("body")) == set(run.results("verify")) == {"head", "worker"}
    assert_serving(pair.hosts, "head-2", "worker-2")
    assert started_at(worker, "worker-2") < started_at(head, "head-2")

    after, revision = [snapshot(host) for host in pair.hosts], state(head)["revision"]
    again = pair.run().ends(0)
    assert (again.output.count("changed=0"), again.results("body"), state(head)["revision"]) == (2, {}, revision)
    assert [snapshot(host) for host in pair.hosts] == after

    head.run("mv /etc/systemd/system/vllm.service /root")
    gate = controller.adhoc("head", "admit").ends(2).result
    assert (gate["reasons"], gate["occupant"]["kind"], gate["occupant"]["name"]) == (
        ["occupied"],
        "unit",
        "head-2.service",
    )
    head.run("mv /root/vllm.service /etc/systemd/system")

    pair.run(NOTHING, "--limit", "worker", units="vllm").ends(0)
    pair.assert_as_before()


def test_refused_before_anything_stops(pair, controller):
    head, worker = pair.hosts
    install(head, "needy", unit="Requires=vllm.service")
    serve(worker, "proxy", IDLE, "Requires=vllm.service")
    controller.write("bad.yml", "- no_such_module: {}")
    assert (
        pair.run(NOTHING, "--limit", "head", verify_tasks="bad.yml")
        .ends(2)
        .failure.startswith("cutover_verify_tasks: does not parse: ")
    )
    failures = []
    for head_units, worker_units in (
        ("head-2", "wroker-2"),
        ("head-2", None),
        ("needy", "worker-2"),
        ("head-2", "worker-2"),
    ):
        controller.hosts["head"]["cutover_units"], controller.hosts["worker"]["cutover_units"] = (
            head_units,
            worker_units,
        )
        failures.append((run := pair.run(NOTHING, "--limit", "head").ends(2)).failure[-1])
    assert failures == [
        "worker: Unit wroker-2.service of cutover_units does not exist. Nothing was stopped.",
        "worker: cutover_units: must name this member's new serving units",
        "head: Unit needy.service would start vllm.service, which is being retired. "
        "List it in cutover_units to keep it.",
        "worker: Unit proxy.service would start vllm.service again after the cutover. "
        "Remove that dependency, or list it in gpufleet_units so that it is retired too.",
    ]
    pair.assert_nothing_stopped(run)


def test_body_that_fails_on_one_member_rolls_both_back_and_runs_the_rollback(pair, controller):
    controller.hosts["worker"]["cutover_rollback"] = [["sh", "-c", "systemctl is-active vllm >>/undone || true"]]
    run = pair.run("- {ansible.builtin.fail: {msg: no good}, when: inventory_hostname == 'worker'}").ends(2)
    assert run.failures == {"worker": "no good", "head": "worker did not get past the body, so the pair rolls back."}
    assert [host.run("cat /undone", check=False) for host in pair.hosts] == ["", "inactive"]
    assert [outcomes(host) for host in pair.hosts] == [ROLLED_BACK] * 2
    pair.assert_as_before()


def test_successor_that_fails_on_one_member_rolls_both_back(pair):
    head, worker = pair.hosts
    install(head, "head-2", "ExecStart=sh -c 'echo no such model; exit 1'")
    run = pair.run(stable_for=1).ends(2)
    assert run.failure[:3] == [
        "worker: Started worker-2.service.",
        "head: The new units did not stay up: head-2.service is failed.",
        "The last log lines of head-2.service:",
    ]
    assert "no such model" in run.failure
    assert stopped_at(worker, "worker-2") < started_at(worker, "vllm")
    pair.assert_as_before()


def test_probe_that_hangs_on_a_posted_request_rolls_back_though_health_answers(pair, controller):
    head = with_api(pair, controller, url="http://localhost:8000/v1/completions", body={"max_tokens": 1}, timeout=5)
    head.write("/mode", "hang")
    failure = pair.run(NOTHING, "--limit", "head").ends(2).failure
    assert failure[1] == "head: Not ready within 5s: http://localhost:8000/v1/completions gave no answer within 5s."
    pair.assert_as_before()

    controller.hosts["head"]["cutover_ready"] = {"url": "http://localhost:8000/health"}
    head.write("/mode", "loading")
    run = pair.run(NOTHING, "--limit", "head")
    wait_for(lambda: "left: http://localhost:8000/health answered 503." in run.output, "progress", 200)
    head.write("/mode", "hang")
    assert "waiting: [head] Not ready yet, with " in run.ends(0).output
    assert_serving(pair.hosts, "head-2", "worker-2")


def test_checks_that_fail_on_one_member_roll_both_back(pair, controller):
    controller.write("verify.yml", "- {ansible.builtin.fail: {msg: wrong answer}, when: inventory_hostname == 'head'}")
    swap = "- ansible.builtin.raw: systemctl disable --no-reload vllm; systemctl enable --no-reload {{ cutover_units }}"
    run = pair.run(swap, verify_tasks="verify.yml").ends(2)
    assert run.failures == {
        "head": "wrong answer",
        "worker": "head did not get past the checks, so the pair rolls back.",
    }
    pair.assert_as_before()


def test_leftover_of_the_body_keeps_the_new_units_down(controller, boot):
    alone = prepare(controller, boot, ("spark",))
    (spark,) = alone.hosts
    run = alone.in_body(settle_timeout=2)
    pid = stray(spark, "500")
    alone.resume()
    assert (
        run.ends(2)
        .failure[0]
        .startswith(f"spark: Still occupied 2s after the stop by GPU process gpu-hold (pid {pid},")
    )
    assert started_at(spark, "spark-2") == 0
    alone.assert_as_before()


def test_kept_units_dependents_timers_and_user_units(controller, boot):
    alone = prepare(controller, boot, ("spark",))
    (spark,) = alone.hosts
    serve(spark, "embedder", IDLE)
    serve(spark, "follower", IDLE, "PartOf=vllm.service")
    serve(spark, "vllm.timer", "OnCalendar=yearly")
    serve(spark, "old", IDLE, user="svc")
    install(spark, "new", user="svc")
    install(spark, "spark-2.timer", "OnCalendar=yearly")
    spark.run(as_user("svc", "systemctl --user enable --no-reload old"))
    before = running(spark)
    controller.variables["gpufleet_units"] = ["vllm vllm.timer embedder", {"name": "old", "user": "svc"}]
    alone.run(units=["spark-2 spark-2.timer embedder", {"name": "new", "user": "svc"}]).ends(0)
    assert running(spark) - before == {"spark-2.service", "spark-2.timer", "svc/new.service"}
    assert before - running(spark) == {"vllm.service", "vllm.timer", "svc/old.service"}
    assert spark.run("ls /home/svc/.config/systemd/user/default.target.wants") == "new.service"


def test_controller_that_dies_before_the_commit_is_rolled_back_by_deadline_or_boot(pair, controller):
    head, worker = pair.hosts
    controller.write("verify.yml", pair.pause())
    controller.hosts["head"]["gpufleet_deadline"] = 40
    run = pair.run(NOTHING, "--limit", "head", verify_tasks="verify.yml")
    pair.reached()
    os.killpg(run.process.pid, signal.SIGKILL)
    pair.resume()
    assert serving(worker) == ({"worker-2"}, {"vllm"})
    worker.cut_power()
    worker.power_on()
    worker.wait_until_up()
    pair.assert_as_before(in_time=True)
    assert (outcomes(head), outcomes(worker)) == ([("rolled_back", "deadline")], [("rolled_back", "boot")])


@pytest.mark.parametrize("worker_has_rolled_back", [False, True])
def test_split_pair_shows_in_status_and_restore_rolls_it_forward(pair, controller, worker_has_rolled_back):
    """The steps that the role takes, up to the first mark."""
    head, worker = pair.hosts
    controller.play("""
        - hosts: all
          tasks:
            - gpufleet.admission.pair_vacated: {state: "{{ item }}", token: t, cutover: true, alone: true}
              loop: [claimed, stopped, tried, committed]
              when: item != 'committed' or inventory_hostname == 'head'
    """).ends(0)
    head.cut_power()
    head.power_on()
    head.wait_until_up()
    wait_for(lambda: outcomes(head) == [("cut_over", "bracket")], "the head to roll forward")
    if worker_has_rolled_back:
        controller.adhoc("worker", "pair_vacated", "state=restored token=t alone=true").ends(0)
        worker.run("touch /broken")
        assert controller.playbook("restore", "-e", "target=worker").ends(2).failure[0] == (
            "worker: The pair is still split: worker-2.service could not take over here. "
            "Mend that and restore again, or cut the pair back."
        )
        pair.run(NOTHING, "--limit", "head").ends(2)  # Another failed cutover must not hide the split.
        assert serving(worker) == ({"vllm"}, {"vllm"})
        worker.run("rm /broken")
    table = controller.playbook("status").ends(0).result["msg"]
    assert "SPLIT: head has cut over and worker has not; run" in table[1]
    assert table[-1].rstrip() == "2 occupied; SPLIT: head, worker"

    del controller.variables["cutover_units"]  # The hosts know.
    controller.playbook("restore", "-e", "target=worker").ends(0)
    assert_serving(pair.hosts, "head-2", "worker-2")
    assert [len(gpu_pids(host)) for host in pair.hosts] == [1, 1]
    assert "SPLIT" not in controller.playbook("status").ends(0).output


def test_playbook_takes_one_pair_at_a_time_and_stops_at_the_first_failure(controller, boot):
    fleet = prepare(controller, boot, ("a1", "a2"), ("b1",), ("c1",))
    a1, _a2, b1, c1 = fleet.hosts
    b1.run("touch /broken")
    controller.write("verify.yml", "- {name: verify, ansible.builtin.debug: {}}")
    run = controller.playbook("cutover", "-e", "target=all cutover_verify_tasks=verify.yml").ends(2)
    assert set(run.results("verify")) == {"a1", "a2"}
    assert run.failures["c1"] == "Not attempted, because b1 failed."
    assert_serving(fleet.hosts, "a1-2", "a2-2", "vllm", "vllm")
    assert started_at(a1, "a1-2") < stopped_at(b1, "vllm")
    assert (outcomes(b1), outcomes(c1)) == (ROLLED_BACK, [])


def test_second_cutover_works_while_the_inventory_lags_but_not_with_also(controller, boot):
    alone = prepare(controller, boot, ("spark",))
    (spark,) = alone.hosts
    install(spark, "vllm3", WORKER)
    spark.write("/etc/systemd/system/tied.service", f"[Service]\n{WORKER}\n[Install]\nAlso=spark-2.service\n")
    alone.run().ends(0)
    assert alone.run(units="tied").ends(2).failure == [
        "spark: Unit tied.service has Also=spark-2.service, which would enable a unit that is being retired."
    ]
    alone.run(units="vllm3").ends(0)
    assert_serving(alone.hosts, "vllm3")


def test_member_that_failed_earlier_in_the_play_is_not_cut_over_by_its_peer(pair, controller):
    pair.remember()
    run = controller.play("""
        - hosts: all
          tasks:
            - {ansible.builtin.fail: {}, when: inventory_hostname == 'head'}
            - ansible.builtin.include_role: {name: gpufleet.admission.cutover}
    """).ends(2)
    assert run.failures["worker"] == "hosts: head failed earlier in this play, so its pair is not cut over"
    pair.assert_nothing_stopped(run)


def test_a_member_that_loses_power_as_it_commits_takes_its_peer_forward(pair):
    head = pair.hosts[0]
    hang = "! grep -qs committing /var/lib/gpufleet/vacate.json || { rm $0; touch /committed; sleep 999; }"
    head.write("/usr/local/bin/systemctl", f'#!/bin/sh\n{hang}\nexec /usr/bin/systemctl "$@"\n')
    head.run("chmod +x /usr/local/bin/systemctl")
    run = pair.run(NOTHING, "--limit", "worker")
    wait_for(lambda: head.run("ls /committed", check=False), "the commit", 200)
    head.cut_power()
    run.ends(2)
    head.power_on()
    head.wait_until_up()
    wait_for(lambda: outcomes(head), "the head to roll forward")
    assert_serving(pair.hosts, "head-2", "worker-2")


def test_what_a_new_unit_conflicts_with_returns_with_the_rollback(controller, boot):
    alone = prepare(controller, boot, ("spark",))
    (spark,) = alone.hosts
    install(spark, "spark-2", "ExecStart=false", "Conflicts=exporter.service")
    serve(spark, "exporter", IDLE)
    assert "Unit exporter.service conflicts with the new units" in alone.run().ends(2).output
    alone.assert_as_before()
