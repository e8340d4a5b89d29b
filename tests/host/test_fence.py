"""A fenced model stays down, whatever tries to start it, and the fence never keeps it down for good."""

import re

import pytest

from lab.host import wait_for
from support.direct import age
from support.direct_vacate import once_told
from support.engines import MODEL, holds_the_model, run_until_it_holds
from support.serving import WORKER, as_user, gpu_pids, install, refusal_of, serve, stray
from support.vacating import outcomes, problem_of, running, wait_until_closed

COUNTED = f"ExecStartPre=sh -c 'echo ran >>/var/tmp/runs'\n{WORKER}"
HIT = r"Something tried to start {} (at|\d+ times, the last at) \S+Z, and the fence kept it down\."


def runs(host):
    return len(host.run("cat /var/tmp/runs").split())


def logged(host, text):
    return host.run("journalctl --quiet --output=cat --identifier=gpufleet", check=False).count(text)


def test_a_unit_stays_down_against_a_colleague_a_watchdog_a_proxy_and_isolate(alone, spark):
    serve(spark, "vllm", COUNTED)
    spark.run("systemctl enable --no-reload vllm")
    install(spark, "watchdog", "Type=oneshot\nExecStart=systemctl restart vllm")
    install(spark, "proxy", "ExecStart=false\nRestart=always\nRestartSec=0.3", "Wants=vllm.service\nStartLimitBurst=0")
    vacate = alone.in_body(fence=True)
    assert refusal_of(spark, "systemctl start vllm") == "Job for vllm.service canceled."
    assert spark.run("systemctl start watchdog 2>&1 || true").count("Job for watchdog.service failed") == 1
    spark.run("systemctl start --no-block proxy")
    wait_for(lambda: logged(spark, "Refused a start of unit vllm.service.") >= 3, "the proxy's start")
    wait_for(lambda: int(spark.run("systemctl show --value -p NRestarts proxy")) >= 3, "the proxy's crashes")
    spark.run("systemctl stop proxy; systemctl isolate multi-user.target; systemctl daemon-reload")
    assert refusal_of(spark, "systemctl restart vllm") == "Job for vllm.service canceled."
    assert (runs(spark), gpu_pids(spark)) == (1, set())
    assert re.fullmatch(HIT.format("unit vllm.service"), vacate.succeeds().warnings)
    assert (runs(spark), holds_the_model(spark)) == (2, True)
    assert (
        spark.run("ls -A -I 'watcher.*' /var/lib/gpufleet; find /etc/systemd -name 'gpufleet*' ! -name '*watcher*'")
        == "vacate.json"
    )


def test_without_the_fence_it_starts_and_the_warning_says_so(alone, spark):
    serve(spark, "vllm", COUNTED)
    vacate = alone.in_body(fence=False)
    assert refusal_of(spark, "systemctl start vllm") == "started"
    assert vacate.succeeds().warnings == (
        "Unit vllm.service was started by something while the host was vacated; "
        "the fence, which was off, would have kept it down."
    )


def test_a_users_unit_stays_down_also_through_a_boot(alone, direct, spark):
    serve(spark, "vllm", COUNTED, user="svc")
    spark.run(as_user("svc", "systemctl --user enable --no-reload vllm"))
    direct.options["units"] = [{"name": "vllm", "user": "svc"}]
    vacate = alone.in_body(reboot=True)
    start = as_user("svc", "systemctl --user start vllm")
    assert refusal_of(spark, start) == "Job for vllm.service canceled."
    spark.power_cycle()
    wait_for(lambda: "svc/default.target" in running(spark), "the user's manager")
    assert (refusal_of(spark, start), runs(spark)) == ("Job for vllm.service canceled.", 1)
    assert re.fullmatch(HIT.format(r"unit vllm.service \(user svc\)"), vacate.succeeds().warnings)
    assert (runs(spark), holds_the_model(spark)) == (2, True)


def test_at_boot_an_enabled_unit_waits_for_the_memory_guard_and_the_boot_completes(alone, spark):
    serve(spark, "vllm", COUNTED)
    alone.in_body(fence=True)
    early = "DefaultDependencies=no\nAfter=systemd-gpulab.service\nBefore=basic.target"
    install(spark, "build", "ExecStart=/usr/local/bin/gpu-hold 60000\nExecStartPost=sleep 0.5", early)
    spark.run("systemctl enable --no-reload build vllm")
    spark.power_cycle()
    problem = problem_of(spark)
    assert problem.startswith("The workloads stay down: they need 97.4 GiB")
    assert (refusal_of(spark, "systemctl start vllm"), runs(spark)) == ("Job for vllm.service canceled.", 1)
    spark.run("systemctl stop build")
    wait_until_closed(spark)
    assert (outcomes(spark), runs(spark), holds_the_model(spark)) == ([("restored", "boot")], 2, True)
    assert spark.run("systemctl is-system-running --wait", check=False) in ("running", "degraded")
    assert spark.run("systemctl list-units --failed --no-legend 'gpufleet*' vllm.service") == ""


def test_a_damaged_record_keeps_nothing_down(alone, direct, spark):
    serve(spark, "vllm")
    spark.run("systemctl enable --no-reload vllm")
    alone.in_body(reboot=True, deadline=4)
    spark.write("/var/lib/gpufleet/vacate.json", "{")
    assert holds_the_model(spark)  # From the record as the restore unit last read it.
    wait_for(lambda: not any("gpufleet" in unit for unit in running(spark)), "the restore unit to end")
    spark.run("rm /var/lib/gpufleet/vacate.json")
    alone.in_body(reboot=True)
    spark.write("/var/lib/gpufleet/vacate.json", "{")
    spark.power_cycle()
    assert holds_the_model(spark)


@pytest.mark.long
def test_it_gives_way_when_the_restore_unit_has_been_silent_for_five_minutes(alone, spark):
    serve(spark, "vllm")
    vacate = alone.in_body(fence=True)
    spark.run(f"systemctl stop gpufleet-restore-{vacate.token}")
    assert refusal_of(spark, "systemctl start vllm") == "Job for vllm.service canceled."
    wait_for(lambda: logged(spark, "The fence gives way, since the restore unit has been silent"), "the fence", 360)
    wait_for(lambda: not any("gpufleet" in unit for unit in running(spark)), "the fence to end")
    assert refusal_of(spark, "systemctl start vllm") == "started"


@pytest.mark.long
def test_a_member_is_fenced_again_while_its_peer_has_no_room(pair):
    head, worker = pair.hosts
    vacate = pair.in_body(fence=True, settle_timeout=2)
    stray(worker, "60000")
    assert vacate.finish().failure[-1].startswith("No member was started")
    assert [refusal_of(host, "systemctl start vllm") for host in pair.hosts] == ["Job for vllm.service canceled."] * 2
    pair.restore(waiting=once_told("stray", worker, "systemctl stop stray.scope")).succeeds()
    assert holds_the_model(head)
    pair.assert_as_before()


@pytest.mark.engines
def test_a_container_is_stopped_again_after_a_start_a_restart_of_docker_and_a_boot(listing, docker, spark):
    def is_stopped_again(times):
        wait_for(lambda: logged(spark, "Stopping container vllm, which something has started.") >= times, "the fence")
        return wait_for(lambda: docker.all()["vllm"][0] == "exited", "the stop") and not gpu_pids(spark)

    docker.serve("vllm", "--restart always")
    vacate = listing({"container": "vllm"}).in_body(reboot=True)
    docker("start vllm")
    assert is_stopped_again(1)
    docker("rm vllm")
    docker.create("vllm", "--restart always")  # As a body may. The record holds only the old one's policy.
    docker("start vllm")
    assert is_stopped_again(2)
    spark.run("systemctl restart docker")
    assert is_stopped_again(3)
    spark.power_cycle()
    assert is_stopped_again(1)
    assert re.fullmatch(HIT.format("container vllm"), vacate.succeeds().warnings)
    assert (docker.all(), holds_the_model(spark)) == ({"vllm": ("running", "always")}, True)


def test_a_command_workload_is_stopped_again_and_comes_back_at_the_deadline(listing, spark):
    start = f"setsid -f {MODEL}"
    run_until_it_holds(spark, start)
    entry = {"name": "model", "running": "pgrep -x gpu-hold", "stop": "pkill -x gpu-hold", "start": start}
    listing(entry).in_body(reboot=True)
    install(spark, "launcher", f"Type=forking\nExecStart={start}")
    spark.run("systemctl enable --no-reload --now launcher")
    for then in (spark.power_cycle, lambda: age(spark)):
        wait_for(lambda: logged(spark, "Stopping workload model, which something has started."), "the fence")
        wait_for(lambda: not gpu_pids(spark), "the stop")
        then()
    wait_until_closed(spark)
    assert (outcomes(spark), holds_the_model(spark)) == ([("restored", "deadline")], True)
