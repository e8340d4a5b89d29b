"""What was stopped comes back: after a power cut, on a full disk, from a damaged record, and when it is safe."""

import pytest

from lab.host import wait_for
from support.direct import age
from support.serving import IDLE, WORKER, gpu_pids, install, serve, stray, suspend
from support.vacating import outcomes, running, state, wait_until_closed


def test_power_cut_restores_units_that_are_not_enabled_and_fails_the_vacate(alone, direct, spark):
    serve(spark, "vllm")
    serve(spark, "model", IDLE, user="svc")
    direct.options["units"] = ["vllm", {"name": "model", "user": "svc"}]
    run = alone.in_body()
    assert "gpufleet" not in spark.run("systemctl show -p After multi-user.target")
    spark.power_cycle()
    alone.assert_as_before(in_time=True)
    assert "gpufleet" not in spark.run("systemctl show -p After multi-user.target")
    assert run.finish().failure == [
        "spark: This vacate was restored by the host after a reboot, so the work did not have the host to itself."
    ]


def test_full_disk_refuses_a_claim_but_never_a_restore(alone, direct, spark):
    serve(spark, "vllm")
    fill = "cat /dev/zero >/var/lib/gpufleet/fill || true"
    spark.run(f"mount --mkdir -t tmpfs -o size=4m,mode=755 small /var/lib/gpufleet; {fill}")
    alone.remember()
    assert alone.module("state=vacated", fails=True)["msg"] == (
        "The host's own restore could not be armed: No space left on device. Nothing was stopped."
    )
    alone.assert_as_before()
    spark.run("rm /var/lib/gpufleet/fill")

    vacate = alone.in_body()
    spark.run(fill)
    assert "/var/lib/gpufleet/vacate.json could not be written: No space left" in vacate.succeeds().warnings
    assert ("vllm.service" in running(spark), outcomes(spark)) == (True, [("restored", "bracket")])
    spark.run("rm /var/lib/gpufleet/fill")
    alone.assert_as_before(in_time=True)
    assert spark.run("ls -I 'watcher.*' /run/gpufleet").split() == ["leases.lock", "vacate.lock"]
    assert outcomes(spark) == [("restored", "bracket")]


def test_leftover_blocks_the_restore_until_it_is_gone(alone, direct, spark):
    serve(spark, "vllm")
    serve(spark, "vllm.timer", "OnCalendar=*:*:*")
    run = alone.in_body(settle_timeout=2)
    pid = stray(spark, "40000")
    problem = (
        "The workloads stay down: they need 97.4 GiB plus 6.1 GiB of headroom, and the host has 74.0 GiB available. "
        f"Memory is held by gpu-hold (pid {pid}, user root, unit stray.scope) with 39.1 GiB. "
        "The host starts them by itself once they fit; force overrides."
    )
    assert run.finish().failure == [f"spark: {problem}"]
    table = direct.table()
    assert problem in " ".join(" ".join(table).split())
    assert (gpu_pids(spark), {"vllm.service", "vllm.timer"} & running(spark)) == ({pid}, set())
    spark.run(f"kill {pid}")
    alone.assert_as_before(in_time=True)


def test_force_starts_over_a_leftover(alone, direct, spark):
    serve(spark, "vllm")
    alone.remember()
    token = alone.module("state=vacated")["token"]
    stray(spark, "40000")
    assert alone.module(f"state=restored token={token} settle_timeout=1", fails=True)["restored"] == []
    assert alone.module(f"state=restored token={token} force=true")["restored"] == ["vllm.service"]
    alone.assert_as_before()


def test_command_probe_is_awaited_before_the_timers_start(alone, direct, spark):
    serve(spark, "vllm")
    serve(spark, "vllm.timer", "OnCalendar=yearly")
    direct.options["ready"] = {"argv": ["sh", "-c", "touch /asked; test -e /ready"]}

    def come_ready(_msg):
        if spark.run("ls /asked /ready", check=False) == "/asked":
            assert {"vllm.service", "vllm.timer"} & running(spark) == {"vllm.service"}
            spark.run("touch /ready")

    alone.in_body(waiting=come_ready).succeeds()
    assert spark.run("ls /ready") == "/ready"
    alone.assert_as_before(in_time=True)


def test_tokens(alone, direct, spark):
    alone.direct.options["fence"] = False  # A listed unit starts in the body.
    serve(spark, "vllm")
    install(spark, "late")
    direct.options["units"] = "vllm late"
    alone.remember()
    assert alone.module("state=vacated pair=spark,other", fails=True)["msg"].startswith(
        "This host is one of the pair spark, other,"
    )
    first = alone.module("state=vacated pair=spark,other alone=true deadline=1h")
    token, due = first["token"], state(spark)["record"]["due"]
    assert first["ansible_facts"]["pair_vacated"] == {
        "token": token, "phase": "vacated", "stopped": ["vllm.service"], "restored": [],
        "units": [{"name": "vllm.service", "user": None, "state": "inactive"}],
        "workloads": [{"kind": "unit", "name": "vllm.service", "user": None, "engine": None, "project": None,
                       "state": "inactive", "stopped": True, "restored": False}],
    }  # fmt: skip
    assert direct.succeeds("admit", f"token={token}")["verdict"] == "unoccupied"

    spark.run("systemctl start late")
    assert alone.module(f"state=vacated token={token} units=late")["stopped"] == ["vllm.service", "late.service"]
    assert state(spark)["record"]["due"] > due + 10000

    foreign = alone.module("state=restored token=other")
    assert (foreign["changed"], foreign["msg"]) == (
        False,
        "There is no vacate to restore; the open one has another token.",
    )
    assert (
        alone.module("state=restored", fails=True)["msg"]
        == "token: is needed; to end whichever vacate is open, pass any_token: true"
    )
    assert "vllm.service" not in running(spark)

    results = [alone.module(f"state=restored token={token}") for _twice in range(2)]
    assert [(each["changed"], each["restored"]) for each in results] == [
        (True, ["vllm.service", "late.service"]), (False, ["vllm.service", "late.service"]),
    ]  # fmt: skip
    spark.run("systemctl stop late")
    assert alone.module(f"state=vacated token={token}", fails=True)["msg"] == (
        f"The vacate with the token {token} has closed, and a closed token never reopens."
    )
    alone.assert_as_before()


def test_module_alone_restores_when_the_host_does_not_come_vacant_and_can_abandon(alone, direct, spark):
    serve(spark, "vllm", f"{WORKER}\nExecStop=true")  # So the stray may be its own.
    pid = stray(spark, "100")
    alone.remember()
    assert alone.module("state=vacated settle_timeout=1", fails=True)["msg"].endswith(
        "Nothing was killed. Restored vllm.service."
    )
    alone.assert_as_before()
    spark.run(f"kill {pid}")
    alone.module("state=vacated")
    assert alone.module("state=abandoned any_token=true owned_by=other", fails=True)["msg"].startswith(
        "This host is owned"
    )
    assert alone.module("state=abandoned any_token=true")["msg"] == "Abandoned; nothing was started."
    assert (gpu_pids(spark), outcomes(spark)[0]) == (set(), ("abandoned", "operator"))


@pytest.mark.parametrize("moved_aside", [False, True])
def test_damaged_state_is_never_overwritten_and_the_units_still_return(alone, direct, spark, moved_aside):
    serve(spark, "vllm")
    path = "/var/lib/gpufleet/vacate.json"
    token = alone.module(f"state=vacated deadline={'1h' if moved_aside else 8}")["token"]
    spark.run(f"sleep 1; sed -i s/vllm/vlln/ {path}")
    damaged = spark.run(f"cat {path}")
    cause = f"{path} is damaged; move it aside, and check that the serving units are as they should be"
    assert direct.fails("admit")["cause"] == cause
    assert cause in alone.module(f"state=restored token={token}", fails=True)["msg"]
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


@pytest.mark.long
def test_the_restore_unit_survives_isolate_and_signals_and_runs_roots_own_python(alone, direct, spark):
    serve(spark, "vllm")
    spark.run("runuser -u svc -- python3 -m venv --without-pip --system-site-packages /home/svc/venv")
    direct.python = "/home/svc/venv/bin/python"
    unit = f"gpufleet-restore-{alone.module('state=vacated')['token']}"
    assert "path=/usr/bin/python3 ;" in spark.run(f"systemctl show -p ExecStart {unit}")
    spark.run(f"systemctl isolate multi-user.target; systemctl is-active {unit}; systemctl kill --signal=TERM {unit}")
    wait_for(
        lambda: spark.run(f"systemctl show --value -p NRestarts -p SubState {unit}").split() == ["1", "running"], "it"
    )
    suspend(spark, unit)
    age(spark)
    wait_until_closed(spark)
    assert (outcomes(spark), "vllm.service" in running(spark)) == ([("restored", "deadline")], True)
    assert "Watchdog timeout" in spark.run(f"journalctl --unit={unit}")


def test_with_run_and_the_disk_both_full_the_cleanup_runs_once(alone, spark):
    serve(spark, "vllm")
    folders = "/var/lib/gpufleet /run/gpufleet"
    spark.run(f"for dir in {folders}; do mount --mkdir -t tmpfs -o size=4m,mode=755 small $dir; done")
    vacate = alone.in_body(cleanup=[["sh", "-c", "echo once >>/cleaned"]])
    spark.run(f"for dir in {folders}; do cat /dev/zero >$dir/fill || true; done")
    vacate.succeeds()
    assert (outcomes(spark), "vllm.service" in running(spark)) == ([("restored", "bracket")], True)
    spark.run("sleep 2; rm /var/lib/gpufleet/fill /run/gpufleet/fill")
    alone.assert_as_before(in_time=True)
    assert spark.run("cat /cleaned") == "once"
