"""What was stopped comes back: without a controller, after a power cut, on a full disk, and when it is safe."""

import json
import os
import signal

import pytest

from lab.host import wait_for
from support.serving import IDLE, WORKER, gpu_pids, http_server, install, serve, stray
from support.vacating import outcomes, running, started_at, state


def test_killed_controller_leaves_the_hosts_to_restore_themselves_in_start_order(pair):
    head, worker = pair.hosts
    run = pair.in_body(deadline=20)
    os.killpg(run.process.pid, signal.SIGKILL)
    pair.resume()
    assert "vllm.service" not in running(head) | running(worker)
    head.run("pkill python3")
    pair.assert_as_before(in_time=True)
    assert [outcomes(host) for host in pair.hosts] == [[("restored", "deadline")]] * 2
    assert started_at(worker, "vllm") < started_at(head, "vllm")


def test_interrupted_controller_is_followed_by_the_restore_playbook(pair, controller):
    head, worker = pair.hosts
    run = pair.in_body()
    os.killpg(run.process.pid, signal.SIGINT)
    assert run.process.wait(60) != 0
    pair.resume()

    controller.env["SUDO_USER"] = "another"
    assert controller.playbook("restore").ends(2).failure == "target: is needed, as in -e target=spark-1"
    assert controller.playbook("restore", "-e", "target=haed").ends(2).failure == "target: haed matches no host"
    refused = controller.playbook("restore", "-e", "target=head").ends(2).failure
    assert refused[0].startswith("worker: This vacate is root's and is open until 20")
    controller.playbook("restore", "-e", "target=head steal=true", "--check").ends(0)
    assert "vllm.service" not in running(head) | running(worker)

    del controller.variables["gpufleet_pair"]  # The record has it.
    controller.playbook("restore", "-e", "target=head steal=true").ends(0)
    assert started_at(worker, "vllm") < started_at(head, "vllm")
    assert "last vacate restored by an operator, 20" in controller.playbook("status").ends(0).result["msg"][2]
    assert "changed=0" in controller.playbook("restore", "-e", "target=head").ends(0).output
    pair.assert_as_before()


def test_power_cut_restores_units_that_are_not_enabled_and_fails_the_play(alone, controller, spark):
    serve(spark, "vllm")
    serve(spark, "model", IDLE, user="svc")
    controller.variables["gpufleet_units"] = ["vllm", {"name": "model", "user": "svc"}]
    run = alone.in_body()
    assert "gpufleet" not in spark.run("systemctl show -p After multi-user.target")
    spark.cut_power()
    spark.power_on()
    spark.wait_until_up()
    alone.assert_as_before(in_time=True)
    assert "gpufleet" not in spark.run("systemctl show -p After multi-user.target")
    alone.resume()
    assert run.ends(2).failure == [
        "spark: This vacate was restored by the host after a reboot, so the work did not have the host to itself."
    ]


def test_full_disk_refuses_a_claim_but_never_a_restore(alone, controller, spark):
    serve(spark, "vllm")
    fill = "cat /dev/zero >/var/lib/gpufleet/fill || true"
    spark.run(f"mount --mkdir -t tmpfs -o size=1m,mode=755 small /var/lib/gpufleet; {fill}")
    alone.remember()
    assert alone.module("state=vacated", 2)["msg"] == (
        "The host's own restore could not be armed: No space left on device. Nothing was stopped."
    )
    alone.assert_as_before()
    spark.run("rm /var/lib/gpufleet/fill")

    run = alone.run(f"- ansible.builtin.raw: {fill}").ends(0)
    assert "/var/lib/gpufleet/vacate.json could not be written: No space left" in run.output
    assert ("vllm.service" in running(spark), outcomes(spark)) == (True, [("restored", "bracket")])
    spark.run("rm /var/lib/gpufleet/fill")
    alone.assert_as_before(in_time=True)
    assert spark.run("ls /run/gpufleet").split() == ["leases.lock", "vacate.lock"]
    assert outcomes(spark) == [("restored", "bracket")]


def test_leftover_blocks_the_restore_until_it_is_gone(alone, controller, spark):
    serve(spark, "vllm")
    serve(spark, "vllm.timer", "OnCalendar=*:*:*")
    run = alone.in_body(settle_timeout=2)
    pid = stray(spark, "40000")
    alone.resume()
    problem = (
        "The units stay down: they need 97.4 GiB plus 6.1 GiB of headroom, and the host has 74.0 GiB available. "
        f"Memory is held by gpu-hold (pid {pid}, user root, unit stray.scope) with 39.1 GiB. "
        "The host starts them by itself once they fit; force overrides."
    )
    assert run.ends(2).failure == [f"spark: {problem}"]
    table = controller.playbook("status").ends(0).result["msg"]
    assert problem in " ".join(" ".join(table).split())
    assert (gpu_pids(spark), {"vllm.service", "vllm.timer"} & running(spark)) == ({pid}, set())
    spark.run(f"kill {pid}")
    alone.assert_as_before(in_time=True)


def test_force_starts_over_a_leftover(alone, controller, spark):
    serve(spark, "vllm")
    alone.remember()
    token = alone.module("state=vacated")["token"]
    stray(spark, "40000")
    assert alone.module(f"state=restored token={token} settle_timeout=1", 2)["restored"] == []
    assert alone.module(f"state=restored token={token} force=true")["restored"] == ["vllm.service"]
    alone.assert_as_before()


def test_failed_probe_fails_with_the_log_starts_the_triggers_and_leaves_the_record_open(pair, controller):
    head, worker = pair.hosts
    serve(head, "api", http_server(head), "PartOf=vllm.service")
    serve(head, "vllm.timer", "OnCalendar=yearly")
    probe = {"url": "http://localhost:8000/v1/completions?key=abc", "body": {"max_tokens": 1}, "timeout": 12}
    controller.hosts["head"]["gpufleet_ready"] = {
        **probe,
        "headers": {"Authorization": "Bearer s3cret", "X-Version": "2"},
    }
    run = pair.run("- ansible.builtin.raw: echo loading >/mode", "--limit", "head", "-v").ends(2)
    assert run.failure[:2] == [
        "worker: Restored vllm.service.",
        "head: Not ready within 12s: http://localhost:8000/v1/completions answered 503. The record stays open.",
    ]
    assert any('"POST /v1/completions' in line for line in run.failure)
    assert "waiting: [head] Not ready yet, with " in run.output
    assert json.loads(head.run("cat /posted")) == [{"max_tokens": 1}, "Bearer s3cret"]
    assert "s3cret" not in run.output + head.run("journalctl; cat /var/lib/gpufleet/vacate.json")
    assert ("vllm.timer" in running(head), state(head)["record"] is None, state(worker)["record"]) == (
        True,
        False,
        None,
    )
    head.run("rm /mode")
    pair.assert_as_before(in_time=True)


def test_command_probe_is_awaited_before_the_timers_start(alone, controller, spark):
    serve(spark, "vllm")
    serve(spark, "vllm.timer", "OnCalendar=yearly")
    controller.variables["gpufleet_ready"] = {"argv": ["sh", "-c", "touch /asked; test -e /ready"]}
    run = alone.run()
    wait_for(lambda: spark.run("ls /asked", check=False), "the probe")
    assert {"vllm.service", "vllm.timer"} & running(spark) == {"vllm.service"}
    spark.run("touch /ready")
    run.ends(0)
    alone.assert_as_before(in_time=True)


def test_tokens(alone, controller, spark):
    serve(spark, "vllm")
    install(spark, "late")
    controller.variables["gpufleet_units"] = "vllm late"
    alone.remember()
    assert alone.module("state=vacated pair=spark,other", 2)["msg"].startswith(
        "This host is one of the pair spark, other,"
    )
    first = alone.module("state=vacated pair=spark,other alone=true deadline=1h")
    token, due = first["token"], state(spark)["record"]["due"]
    assert first["ansible_facts"]["pair_vacated"] == {
        "token": token, "phase": "vacated", "stopped": ["vllm.service"], "restored": [],
        "units": [{"name": "vllm.service", "user": None, "state": "inactive"}],
    }  # fmt: skip
    assert controller.adhoc("all", "admit", f"token={token}").ends(0).result["verdict"] == "unoccupied"

    spark.run("systemctl start late")
    assert alone.module(f"state=vacated token={token} units=late")["stopped"] == ["vllm.service", "late.service"]
    assert state(spark)["record"]["due"] > due + 10000

    foreign = alone.module("state=restored token=other")
    assert (foreign["changed"], foreign["msg"]) == (
        False,
        "There is no vacate to restore; the open one has another token.",
    )
    assert (
        alone.module("state=restored", 2)["msg"]
        == "token: is needed; to end whichever vacate is open, pass any_token: true"
    )
    assert "vllm.service" not in running(spark)

    results = [alone.module(f"state=restored token={token}") for _twice in range(2)]
    assert [(each["changed"], each["restored"]) for each in results] == [
        (True, ["vllm.service", "late.service"]), (False, ["vllm.service", "late.service"]),
    ]  # fmt: skip
    spark.run("systemctl stop late")
    assert alone.module(f"state=vacated token={token}", 2)["msg"] == (
        f"The vacate with the token {token} has closed, and a closed token never reopens."
    )
    alone.assert_as_before()


def test_module_alone_restores_when_the_host_does_not_come_vacant_and_can_abandon(alone, controller, spark):
    serve(spark, "vllm", f"{WORKER}\nExecStop=true")  # So the stray may be its own.
    pid = stray(spark, "100")
    alone.remember()
    assert alone.module("state=vacated settle_timeout=1", 2)["msg"].endswith(
        "Nothing was killed. Restored vllm.service."
    )
    alone.assert_as_before()
    spark.run(f"kill {pid}")
    alone.module("state=vacated")
    assert alone.module("state=abandoned any_token=true owned_by=other", 2)["msg"].startswith("This host is owned")
    assert alone.module("state=abandoned any_token=true")["msg"] == "Abandoned; nothing was started."
    assert (gpu_pids(spark), outcomes(spark)[0]) == (set(), ("abandoned", "operator"))


@pytest.mark.parametrize("moved_aside", [False, True])
def test_damaged_state_is_never_overwritten_and_the_units_still_return(alone, controller, spark, moved_aside):
    serve(spark, "vllm")
    path = "/var/lib/gpufleet/vacate.json"
    token = alone.module(f"state=vacated deadline={'1h' if moved_aside else 15}")["token"]
    spark.run(f"sleep 1; sed -i s/vllm/vlln/ {path}")
    damaged = spark.run(f"cat {path}")
    cause = f"{path} is damaged; move it aside, and check that the serving units are as they should be"
    assert controller.adhoc("all", "admit").ends(2).result["cause"] == cause
    assert cause in alone.module(f"state=restored token={token}", 2)["msg"]
    if moved_aside:
        spark.run(f"mv {path} /aside")
        wait_for(lambda: state(spark)["record"], "the record to be put back")
        assert alone.module(f"state=restored token={token}")["restored"] == ["vllm.service"]
    else:
        wait_for(
            lambda: "vllm.service" in running(spark) and not spark.run("pgrep -f 'pyz [k]eep'", check=False),
            "a restore",
        )
        assert spark.run(f"cat {path}") == damaged


def test_the_restore_unit_survives_isolate_and_signals_and_runs_roots_own_python(alone, controller, spark):
    serve(spark, "vllm")
    spark.run("runuser -u svc -- python3 -m venv --without-pip --system-site-packages /home/svc/venv")
    controller.hosts["spark"]["ansible_python_interpreter"] = "/home/svc/venv/bin/python"
    unit = f"gpufleet-restore-{alone.module('state=vacated deadline=20')['token']}"
    assert "path=/usr/bin/python3 ;" in spark.run(f"systemctl show -p ExecStart {unit}")
    spark.run(f"systemctl isolate multi-user.target; systemctl is-active {unit}; systemctl kill --signal=TERM {unit}")
    wait_for(
        lambda: spark.run(f"systemctl show --value -p NRestarts -p SubState {unit}").split() == ["1", "running"], "it"
    )
    spark.run(f"systemctl kill --signal=STOP {unit}")
    wait_for(lambda: outcomes(spark), "the restore", 120)
    assert (outcomes(spark), "vllm.service" in running(spark)) == ([("restored", "deadline")], True)
    assert "Watchdog timeout" in spark.run(f"journalctl --unit={unit}")


def test_with_run_and_the_disk_both_full_the_cleanup_runs_once(alone, spark):
    serve(spark, "vllm")
    folders = "/var/lib/gpufleet /run/gpufleet"
    spark.run(f"for dir in {folders}; do mount --mkdir -t tmpfs -o size=1m,mode=755 small $dir; done")
    fill = f"- ansible.builtin.raw: for dir in {folders}; do cat /dev/zero >$dir/fill; done; true"
    alone.run(fill, cleanup=[["sh", "-c", "echo once >>/cleaned"]]).ends(0)
    assert (outcomes(spark), "vllm.service" in running(spark)) == ([("restored", "bracket")], True)
    spark.run("sleep 2; rm /var/lib/gpufleet/fill /run/gpufleet/fill")
    alone.assert_as_before(in_time=True)
    assert spark.run("cat /cleaned") == "once"
