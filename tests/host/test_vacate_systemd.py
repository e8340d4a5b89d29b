"""The ways in which systemd makes a stop not hold, or a start not bring things back."""

from lab.host import wait_for
from support.direct_vacate import once_told
from support.serving import IDLE, WORKER, as_user, gpu_pids, install, serve, stray
from support.vacating import outcomes, running, started_at, state

ONESHOT = "Type=oneshot\nRemainAfterExit=yes"
WRAPPER = f"{ONESHOT}\nExecStart=systemd-run --collect --unit=container gpu-hold 99700"


def stopped_during_body(runner, **options):
    """The units that are down while the body runs. Afterwards everything must be as before."""
    before = running(runner.hosts[0])
    vacate = runner.in_body(**options)
    down = before - running(runner.hosts[0])
    vacate.succeeds()
    runner.assert_as_before()
    return down


def test_dependents_stop_along_and_come_back_in_order_and_nothing_else_starts(alone, direct, spark):
    install(spark, "wanted")
    install(spark, "idle-dependent", unit="Requires=vllm.service")
    serve(spark, "told", IDLE)
    serve(spark, "vllm", f"ExecStartPre=sleep 1\n{WORKER}", "Wants=wanted.service\nPropagatesStopTo=told.service")
    spark.run("ln -s vllm.service /etc/systemd/system/alias.service; systemctl daemon-reload")
    serve(spark, "requires", IDLE, "Requires=vllm.service")
    serve(spark, "binds", IDLE, "BindsTo=requires.service\nAfter=requires.service")
    serve(spark, "part", IDLE, "PartOf=vllm.service\nAfter=vllm.service")
    serve(spark, "beyond-idle", IDLE, "PartOf=idle-dependent.service")
    install(spark, "es\\x2dcaped", IDLE, "PartOf=vllm.service")
    serve(spark, "bystander", IDLE, "Wants=vllm.service")
    spark.run("systemctl start 'es\\x2dcaped'; systemctl stop wanted")
    direct.options["units"] = "alias"
    down = stopped_during_body(alone)
    assert down == {
        f"{name}.service" for name in ("vllm", "told", "requires", "binds", "part", "beyond-idle", "es\\x2dcaped")
    }
    assert started_at(spark, "vllm") < started_at(spark, "part")


def test_triggers_are_stopped_and_timers_start_last(alone, direct, spark):
    serve(spark, "vllm", f"{WORKER} -x 143")
    spark.run("systemctl stop vllm")
    install(spark, "vllm.socket", "ListenStream=/run/vllm.sock")
    install(spark, "vllm.timer", "OnCalendar=*:*:*\nAccuracySec=10ms")
    install(spark, "nightly", "Type=oneshot\nExecStart=true", "Wants=vllm.service")
    install(spark, "nightly.path", "PathExists=/nightly")
    install(spark, "watchdog", "Type=oneshot\nExecStart=sh -c 'sleep 1000; systemctl restart vllm'")
    install(spark, "watchdog.timer", "OnActiveSec=0\nAccuracySec=10ms")
    spark.run("systemctl start vllm.socket; systemctl start vllm vllm.timer nightly.path watchdog.timer")
    wait_for(lambda: "watchdog.service" in running(spark), "the watchdog")
    direct.options["units"] = "vllm watchdog.timer"
    down = stopped_during_body(alone)
    assert down == {"vllm.service", "vllm.socket", "vllm.timer", "nightly.path", "watchdog.timer", "watchdog.service"}
    assert started_at(spark, "vllm.socket") < started_at(spark, "vllm") < started_at(spark, "watchdog.timer")


def test_stops_that_would_not_hold_or_could_not_be_undone_are_refused(alone, direct, spark):
    serve(spark, "vllm", IDLE)
    serve(spark, "upholder", IDLE, "Upholds=vllm.service")
    serve(spark, "stubborn", IDLE, "RefuseManualStop=yes")
    serve(spark, "base", IDLE)
    serve(spark, "lent", IDLE)
    serve(spark, "model", IDLE, user="svc")
    spark.write("/etc/systemd/system/ssh.service.d/base.conf", "[Unit]\nRequires=base.service")
    spark.run("systemctl daemon-reload; systemd-run --unit=transient sleep infinity")
    spark.run("systemd-run --unit=rider -p BindsTo=lent.service sleep infinity; rm /var/lib/systemd/linger/svc")
    alone.remember()
    names = ["vlm", "vllm", "stubborn", "base", "transient", "lent", [{"name": "model", "user": "svc"}]]
    asked = [*({"units": name} for name in names), {"need_memory": "1T"}, {"units": [], "start_units": "nope"}]
    along = ", which would stop along with the serving units,"
    transient = "is transient, so once stopped it could not be started again. Give it a unit file."
    assert [alone.module("state=vacated", fails=True, **options)["msg"] for options in asked] == [
        "Could not read this host: unit vlm.service does not exist; correct the name, or move it to optional_units. "
        "It counts as taken until it can be read.",
        "Unit vllm.service would not stay down, because upholder.service upholds it. "
        "List that unit in gpufleet_units too.",
        "Unit stubborn.service sets RefuseManualStop=, so it cannot be stopped and brought back.",
        f"Unit ssh.service{along} is one that the host needs to stay up and reachable.",
        f"Unit transient.service {transient}",
        f"Unit rider.service{along} {transient}",
        "Unit model.service (user svc) could not be started again once its user logs out. "
        "Run loginctl enable-linger svc.",
        "The need of 1024.0 GiB plus 6.1 GiB of headroom can never fit: this host has 121.7 GiB. "
        "Ask for less, or use a larger host.",
        "Unit nope.service of start_units is not-found.",
    ]
    assert outcomes(spark) == []
    direct.options["units"] = "vllm upholder"
    assert stopped_during_body(alone) == {"vllm.service", "upholder.service"}


def test_user_unit_crash_loop_start_limit_and_a_unit_that_was_down(alone, direct, spark):
    serve(spark, "model", user="svc")
    serve(spark, "proxy", IDLE, "Requires=model.service", user="svc")
    serve(spark, "looping", "ExecStart=false\nRestart=always\nRestartSec=1h")
    serve(spark, "limited", IDLE, "StartLimitBurst=1\nStartLimitIntervalSec=1h")
    serve(spark, "anchor", IDLE, "Wants=limited.service")  # Keeps it loaded, and so its start count.
    install(spark, "retired")
    direct.options["units"] = [{"name": "model", "user": "svc"}, "looping limited retired"]
    assert stopped_during_body(alone) == {
        "svc/model.service",
        "svc/proxy.service",
        "looping.service",
        "limited.service",
    }
    assert spark.run(as_user("svc", "systemctl --user is-active model")) == "active"


def test_wrapper_whose_process_lives_outside_it_and_whose_memory_returns_late(alone, direct, spark):
    serve(spark, "vllm", f"{WRAPPER} -l 4\nExecStop=systemctl stop container")
    vacate = alone.in_body(need_memory="48GiB")
    assert direct.succeeds("admit", "need_memory=48GiB", token=vacate.token)["verdict"] == "unoccupied"
    vacate.succeeds()
    alone.assert_as_before()


def test_stop_that_exits_0_while_the_process_lives_never_starts_a_second_copy(alone, spark):
    pid = serve(spark, "vllm", f"{WRAPPER}\nExecStop=true")
    run = alone.run(settle_timeout=2)
    who = f"gpu-hold (pid {pid}, user root, unit container.service)"
    assert run.refusal == [
        f"spark: Still occupied 2s after the stop by GPU process {who}, which holds 97.4 GiB. Nothing was killed."
    ]
    assert run.failure == [
        "spark: The workloads stay down: they need 97.4 GiB plus 6.1 GiB of headroom, "
        "and the host has 15.7 GiB available. "
        f"Memory is held by {who} with 97.4 GiB. The host starts them by itself once they fit; force overrides."
    ]
    assert (gpu_pids(spark), run.reached_body) == ({pid}, False)
    spark.run(f"kill {pid}")
    alone.assert_as_before(in_time=True)


def test_children_left_by_killmode_process_refuse(alone, spark):
    serve(spark, "vllm", "ExecStart=sh -c 'sleep infinity & exec sleep infinity'\nKillMode=process")
    assert alone.run(settle_timeout=2).failure == [
        "spark: Still occupied 2s after the stop by unit vllm.service (inactive, with processes left in its cgroup). "
        "Nothing was killed."
    ]
    alone.assert_as_before()


def test_failed_stop_refuses_and_leaves_the_peer_running(pair):
    head, worker = pair.hosts
    serve(head, "slow", f"{IDLE}\nExecStop=sleep 6", "Requires=vllm.service\nAfter=vllm.service")
    since = started_at(worker, "vllm")
    run = pair.run(settle_timeout=2)
    assert (run.failure, run.reached_body) == (["head: The stop failed: systemctl did not end within 2s."], False)
    assert (started_at(worker, "vllm"), outcomes(worker)) == (since, [("withdrawn", "bracket")])
    pair.assert_as_before()


def test_stray_on_either_member_is_named_and_left_alive(pair):
    """A stop command on the head may end anything on the pair, so only the stop shows that these are strays."""
    serve(pair.hosts[0], "hook", f"{IDLE}\nExecStop=true", "PartOf=vllm.service")
    for name, host in zip(("head", "worker"), pair.hosts):
        pid = stray(host, "8000", user="svc")
        run = pair.run(settle_timeout=2)
        assert run.failure[-1] == (
            f"{name}: Still occupied 2s after the stop by GPU process gpu-hold "
            f"(pid {pid}, user svc, unit stray.scope), which holds 7.8 GiB. Nothing was killed."
        )
        assert (pid in gpu_pids(host), run.reached_body) == (True, False)
        pair.assert_as_before()
        host.run(f"kill {pid}")


def test_unit_that_dies_after_it_starts_fails_with_its_log_and_keeps_no_other_down(alone, direct, spark):
    serve(
        spark, "vllm", "ExecStart=sh -c 'if [ -e /broken ]; then sleep 1; echo CUDA error; exit 1; fi; sleep infinity'"
    )
    serve(spark, "other", IDLE)
    serve(spark, "other.timer", "OnCalendar=yearly")
    direct.options["units"] = "vllm other"
    vacate = alone.in_body(stable_for=3)
    spark.run("touch /broken")
    failure = vacate.finish().failure
    assert failure[:2] == [
        "spark: Not restored: vllm.service is failed. The record stays open.",
        "The last log lines of vllm.service:",
    ]
    assert "CUDA error" in failure
    assert {"other.service", "other.timer"} <= running(spark)
    assert state(spark)["record"]["problem"] == "Not restored: vllm.service is failed."
    spark.run("rm /broken")
    assert alone.restore().failure == []
    alone.assert_as_before(in_time=True)


def test_failure_handler_that_restarts_the_unit_is_waited_for_and_refuses(alone, spark):
    install(spark, "heal", "ExecStart=sh -c 'sleep 3; systemctl start vllm'")
    serve(spark, "vllm", f"{WORKER} -x 143", "OnFailure=heal.service")
    run = alone.run(settle_timeout=8, fence=False)
    assert run.failure[0].startswith("spark: Still occupied 8s after the stop by unit vllm.service (active)")
    assert not run.reached_body
    alone.assert_as_before()


def test_worker_that_fails_its_first_start_does_not_cut_the_heads_wait_short(pair, direct):
    head, worker = pair.hosts
    serve(worker, "flaky", f"ExecStartPre=sh -c '! rm /once'\n{IDLE}", "PartOf=vllm.service")
    worker.run("touch /once")
    direct.own["head"]["ready"] = {"argv": ["sh", "-c", "test -e /asked || ! touch /asked"]}
    pair.in_body().succeeds()
    assert (head.run("ls /asked"), worker.run("ls /once", check=False)) == ("/asked", "")
    pair.assert_as_before()


def test_a_wrapper_that_could_not_stop_its_container_is_refused_or_waited_for(alone, direct, spark):
    pid = serve(spark, "vllm", WRAPPER)
    assert alone.module("state=vacated wait=0", fails=True)["msg"] == (
        f"No stop would end GPU process gpu-hold (pid {pid}, user root, unit container.service), which holds 97.4 GiB. "
        "Stopping vllm.service ends nothing; if it started that process, give it an ExecStop=. If it serves a model, "
        "add container.service to gpufleet_units, so that a vacate stops it. Nothing was stopped."
    )
    spark.run("systemctl stop vllm container")
    loading = "ExecStartPost=sh -c 'until [ -e /loaded ]; do sleep 0.1; done'"
    install(spark, "vllm", f"{WRAPPER}\n{loading}\nExecStop=systemctl stop container")
    spark.run("systemctl start --no-block vllm")
    alone.in_body(waiting=once_told("Unit vllm.service is still starting", spark, "touch /loaded")).succeeds()
    assert len(gpu_pids(spark)) == 1


def test_timers_conflicts_and_unneeded_units_come_back_as_they_were(alone, direct, spark):
    install(spark, "dog", "Type=oneshot\nExecStart=sh -c 'echo >>/barked'")
    serve(spark, "dog.timer", "OnBootSec=1\nOnUnitActiveSec=1\nPersistent=true\nAccuracySec=10ms")
    for user in (None, "svc"):
        install(spark, "cache", IDLE, "StopWhenUnneeded=yes", user)
        serve(spark, "vllm", IDLE, "Wants=cache.service\nAfter=cache.service", user)
        serve(spark, "third", IDLE, "PartOf=cache.service", user)
    install(spark, "builder", IDLE, "Conflicts=exporter.service")
    serve(spark, "exporter", IDLE)
    serve(spark, "rival", IDLE, "Conflicts=builder.service")
    direct.options["units"] = ["vllm dog.timer", {"name": "vllm", "user": "svc"}]
    wait_for(lambda: spark.run("ls /barked", check=False), "the timer")
    run = alone.in_body(start_units="builder")
    spark.run("rm /barked")
    assert {"exporter.service", "rival.service", "third.service", "svc/third.service"} & running(spark) == set()
    run.succeeds()
    wait_for(lambda: spark.run("wc -l </barked", check=False) == "3", "the timer to fire again and again", 30)
    back = {f"{user}{name}.service" for user in ("", "svc/") for name in ("vllm", "cache", "third")}
    assert running(spark) >= {*back, "exporter.service", "rival.service"} and "builder.service" not in running(spark)
