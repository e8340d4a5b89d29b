"""When the watcher runs, what each mode does, and how it meets a vacate and a cutover."""

import pytest

from lab import gpu
from lab.host import wait_for
from support.direct import age
from support.direct_vacate import DirectRunner
from support.serving import gpu_pids, install, lowest_available, serve, stray
from support.vacating import outcomes, problem_of, snapshot, state, wait_until_closed
from support.watching import FAST, UNIT, Watched, in_words, leaving

FILES = "find /etc/systemd /var/lib/gpufleet /run/gpufleet -name '*watcher*' ! -name '*.lock' ! -name '*.endings'"


def shown(direct):
    return direct.succeeds("host_occupancy")["ansible_facts"]["host_occupancy"]["watcher"]


def test_a_lease_is_watched_and_the_watcher_then_leaves_nothing_behind(direct, watched):
    before = snapshot(watched.host)
    direct.succeeds("lease", "name=one", check=True)
    assert shown(direct) is None
    direct.succeeds("lease", "name=one")
    assert shown(direct) == {"mode": "kill", "always": False, "ended": []}
    watched.service("leak", f"gpu-hold -g {FAST} {leaving(20)}", "CollectMode=inactive-or-failed")
    msg = watched.ended()["msg"]
    assert direct.succeeds("lease", "name=one state=absent")["warnings"] == [msg]
    wait_for(lambda: watched.state_of(UNIT) == "inactive", "the watcher to leave")
    assert (shown(direct), watched.host.run(FILES), snapshot(watched.host)) == (None, "", before)


def test_the_role_keeps_it_on_from_early_in_the_boot_until_it_is_taken_away(direct, watched):
    assert direct.succeeds("_watcher", check=True)["changed"] and shown(direct) is None
    assert [watched.watch()["changed"] for _run in range(2)] == [True, False]
    pid = watched.beat()["pid"]
    assert (watched.watch(watch="report")["changed"], watched.watch(watch="kill")["changed"]) == (True, True)
    assert watched.beat()["pid"] == pid
    install(watched.host, "leak", f"ExecStart=/usr/local/bin/gpu-hold -g {FAST} {leaving(8)}")
    watched.host.run("systemctl enable --no-reload leak")
    watched.host.power_cycle()
    assert (watched.ended()["victim"], shown(direct)["always"]) == ("unit leak.service", True)
    assert [direct.succeeds("_watcher", "state=absent")["changed"] for _run in range(2)] == [True, False]
    wait_for(lambda: watched.state_of(UNIT) == "inactive", "the watcher to leave")
    assert watched.host.run(FILES) == ""


def test_report_only_says_whom_it_would_end_and_still_guards_a_job(shell, watched):
    shell.install(watch="report")
    watched.watch()
    watched.service("leak", f"gpu-hold -g 4000 -t {leaving(3)} {leaving(10)}")
    watched.settles_at(3)
    watched.assert_nothing_ended()
    assert [in_words(event) for event in watched.events("would_end")] == [
        "The watcher would have ended unit leak.service. It had taken N GiB at N GiB/s; N GiB was left, "
        "under abort_below of 6.1 GiB."
    ]
    watched.host.run("systemctl stop leak")
    assert shell.json(f"run -- gpu-hold -g {FAST} {leaving(20)}", 137)["abort_reason"] == "memory"


@pytest.mark.parametrize("how", ["off", "a discrete GPU"])
def test_where_the_host_is_not_watched_a_job_still_is(direct, shell, watched, how):
    if how == "off":
        shell.install(watch=False)  # As YAML reads a bare off.
    else:
        watched.host.write("/var/lib/gpulab/devices", gpu.discrete(1))
    watched.host.write("/var/lib/gpulab/idle", "127600748 10000000 9000000")
    direct.succeeds("lease", "name=one need_memory=100MiB exclusive=false")
    assert shown(direct) is None
    run = "run --no-exclusive --need-memory 100MiB --abort-below 8.8GiB --"
    assert shell.json(f"{run} ram-hold -g 500 2000", 137)["abort_reason"] == "memory"
    assert shown(direct)["mode"] == "jobs"


def test_bad_options_are_refused_before_anything_changes(direct, alone, spark):
    serve(spark, "vllm")
    assert alone.run(watch="warn").failure == ["spark: watch: 'warn' is not one of kill, report and off"]
    assert direct.fails("lease", "name=one protect=/usr/bin/postgres")["msg"] == (
        "protect: '/usr/bin/postgres' is a path; give the program's base name"
    )
    assert direct.fails("_watcher", "units=vlm")["msg"] == (
        "Nothing was installed, since the watcher must know which models to spare: unit vlm.service does not exist; "
        "correct the name, or move it to optional_units."
    )
    assert direct.fails("_watcher", "last_resort=200GiB")["msg"] == (
        "last_resort: 200.0 GiB is above abort_below of 6.1 GiB"
    )
    alone.assert_never_stopped()
    assert direct.succeeds("lease_info")["leases"] == []


def test_a_task_of_the_body_that_grows_without_end_dies_and_the_model_returns(alone, watched):
    serve(watched.host, "vllm")
    entry = alone.in_body()
    session = watched.session(f"gpu-hold -g {FAST} {leaving(30)}; echo $?")
    assert session.communicate(timeout=60)[0].split()[-1] == "137"
    assert watched.ended()["msg"] in entry.succeeds().warnings
    alone.assert_as_before()
    assert watched.state_of(UNIT) == "active"


def test_it_watches_a_hold_through_a_power_cut(alone, watched):
    serve(watched.host, "vllm")
    alone.in_body(hold=True, reboot=True)
    watched.host.power_cycle()
    watched.service("leak", f"gpu-hold -g {FAST} {leaving(20)}")
    assert watched.ended()["victim"] == "unit leak.service"


def test_a_restored_model_loads_until_2_gib_are_left(alone, watched):
    serve(watched.host, "vllm", f"ExecStart=/usr/local/bin/gpu-hold -g 4000 -t {leaving(2)} {leaving(12)}")
    watched.settles_at(2)
    assert alone.run().failure == []
    watched.settles_at(2)
    watched.assert_nothing_ended()


def test_a_cutover_to_a_model_that_loads_more_than_the_host_has_rolls_back(direct, watched):
    serve(watched.host, "vllm")
    install(watched.host, "huge", f"ExecStart=/usr/local/bin/gpu-hold -g 8000 {leaving(30)}\nRestart=always")
    runner = DirectRunner(direct, "cutover")
    entry = runner.run(cutover_units="huge")
    assert entry.failure[0].startswith("spark: The new workloads did not stay up: huge.service ")
    assert (watched.ended()["victim"], watched.ended()["msg"] in entry.warnings) == ("unit huge.service", True)
    assert outcomes(watched.host) == [("rolled_back", "bracket")]
    runner.assert_as_before()


def test_a_model_that_is_ended_in_a_restore_has_failed_to_start_and_is_not_tried_again_at_once(alone, watched):
    watched.host.write("/opt/size", "99700")
    serve(watched.host, "vllm", "ExecStart=/usr/bin/sh -c 'exec gpu-hold $(cat /opt/size)'\nRestart=always")
    entry = alone.in_body(stable_for=5)
    watched.host.write("/opt/size", f"-g 8000 {leaving(10)}")
    assert entry.finish().failure[0].startswith("spark: Not restored: vllm.service ")
    assert watched.ended()["victim"] == "unit vllm.service"
    now = float(watched.host.run("python3 -c 'import time; print(time.monotonic())'"))
    assert (state(watched.host)["record"]["due"] - now > 10, gpu_pids(watched.host)) == (True, set())


@pytest.mark.parametrize("fence", [False, True], ids=["unfenced", "fenced"])
def test_a_workers_half_that_its_head_starts_beside_somebodys_work_is_stopped(direct, boot, fence):
    head, worker = boot("head", "worker")
    serve(head, "vllm")
    serve(worker, "vllm")
    watched, pair = Watched(direct, worker), DirectRunner(direct)
    pair.in_body(fence=fence)
    work = stray(worker, "50176")
    age(worker)
    problem_of(worker)
    worker.run("sed -i 's/99700/-g 13352 -t 99700 30000/' /etc/systemd/system/vllm.service; systemctl daemon-reload")
    started = worker.run("systemctl start vllm 2>&1 && echo started", check=False)  # As the head's command does.
    if fence:
        assert started.endswith("Job for vllm.service canceled.")
    else:
        assert watched.ended()["victim"] == "unit vllm.service"
    assert (gpu_pids(worker), lowest_available(worker) > 3) == ({work}, True)


def test_what_a_body_starts_after_it_was_cut_short_makes_way_for_the_model(alone, watched):
    serve(watched.host, "vllm", f"ExecStart=/usr/local/bin/gpu-hold -g 2000 -t {leaving(7)} {leaving(17)}")
    watched.settles_at(7)
    token = alone.in_body().token
    age(watched.host)
    wait_until_closed(watched.host)
    session = watched.session(f"sleep 99 & GPUFLEET_VACATE={token} gpu-hold 3000; echo $?; kill $! && echo lived")
    assert session.communicate(timeout=60)[0].split()[-2:] == ["137", "lived"]
    assert (watched.ended()["role"], watched.state_of("vllm")) == ("leftover", "active")
