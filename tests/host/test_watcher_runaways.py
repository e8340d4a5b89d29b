"""Runaways of every kind beside a model that rests at 2.4 GiB: who dies, and who lives."""

import pytest

from lab.host import wait_for
from support.engines import FLAGS, Engine
from support.serving import gpu_pids, install, lowest_available, serve, stray
from support.watching import FAST, UNIT, in_words, leaving, loading_to

GIB = 1 << 30
ENDED = "The watcher ended {}. It had taken N GiB at N {}iB/s; N GiB was left, under {}. It spared unit vllm.service."
UNDER_THE_HEADROOM = "abort_below of 6.1 GiB"


@pytest.fixture
def beside(watched):
    """With a resting notebook and a resting service, which must outlive every runaway."""
    notebook = stray(watched.host, "200", "notebook.scope")
    watched.service("cache", "ram-hold 50")
    serve(watched.host, "vllm", f"ExecStart=/usr/local/bin/gpu-hold {leaving(2.4) - 250}")
    watched.settles_at(2.4)
    watched.watch(units="vllm")
    yield watched
    assert [watched.state_of(unit) for unit in ("vllm", "cache")] == ["active"] * 2
    assert watched.is_alive(notebook)


@pytest.mark.parametrize(
    ("command", "unit_of_speed"),
    [
        (f"gpu-hold -g {FAST} 1", "G"),
        ("gpu-hold -g 500 1", "M"),
        (f"gpu-hold -u 1 -g {FAST} 1", "G"),
        ("gpu-hold -u 1 -g 500 1", "M"),
        ("gpu-hold -w -g 500 1", "M"),
        ("ram-hold -g 400 3000", "M"),
        ("ram-hold -s -g 400 3000", "M"),
    ],
    ids=["gpu", "gpu-slowly", "managed", "managed-slowly", "figure-withheld", "anonymous", "shared"],
)
def test_a_runaway_service_dies_and_stays_down_though_it_restarts_always(beside, command, unit_of_speed):
    install(beside.host, "leak", f"ExecStart=/usr/bin/systemd-inhibit {command}\nRestart=always\nRestartSec=1")
    beside.host.run("systemctl start leak")
    event = beside.ended()
    assert (event["victim"], event["spared"]) == ("unit leak.service", ["unit vllm.service"])
    if unit_of_speed == "M":
        assert in_words(event) == ENDED.format("unit leak.service", "M", UNDER_THE_HEADROOM)
        assert 1.0 < event["available"] / GIB < 1.25
    wait_for(lambda: beside.state_of("leak") in ("failed", "inactive"), "its stop")
    assert beside.host.run("systemctl show --value -p Restart -p NRestarts leak").split() == ["always", "0"]


def test_neither_a_timer_nor_a_script_brings_a_runaway_back_for_ever(beside):
    timer = "--on-active=0.1 --on-unit-inactive=1 --timer-property=AccuracySec=0.1"
    beside.host.run(f"systemd-run --quiet --unit=leak {timer} gpu-hold -g 2000 1")
    wait_for(lambda: beside.state_of("leak.timer") != "active", "the timer's stop")
    assert beside.ended(2)["victim"] == "unit leak.service"
    session = beside.session("sh -c 'while :; do timeout 60 gpu-hold -g 2000 1; done' >/dev/null; echo $? lived")
    assert session.communicate(timeout=60)[0].split() == ["137", "lived"]
    assert beside.ended(4)["victim"].startswith("2 processes in session-")


def test_a_slow_leak_dies(beside):
    beside.service("leak", "gpu-hold -g 25 1000")
    assert beside.ended()["victim"] == "unit leak.service"


def test_in_a_session_the_process_dies_its_terminal_is_told_and_the_shell_lives_on(beside):
    session = beside.session("bash --norc -i", terminal=True)
    typed = "sleep 999 &\ngpu-hold -g 2000 1\necho status $?; kill -0 %1 && echo still $((1+1)); kill %1; exit\n"
    shown = session.communicate(typed, timeout=60)[0]
    event = beside.ended()
    victim = "gpu-hold (pid N, user svc) in session-N.scope"
    assert in_words(event) == ENDED.format(victim, "G", UNDER_THE_HEADROOM)
    assert [text for text in (f"gpufleet: {event['msg']}", "status 137", "still 2") if text not in shown] == []
    assert "Stopped" not in shown


def test_of_two_notebooks_in_one_session_the_one_with_managed_memory_that_grows_dies(beside):
    session = beside.session("gpu-hold 100 & first=$!; sleep 0.5; gpu-hold -u 1 -g 1000 1; kill $first && echo lived")
    assert "lived" in session.communicate(timeout=60)[0].split()
    assert beside.ended()["victim"].startswith("gpu-hold (pid ")


def test_a_copy_into_shared_memory_dies_and_its_file_stays(beside):
    beside.host.run("truncate -s 2300M /var/tmp/weights; chmod 644 /var/tmp/weights")
    session = beside.session("sleep 99 & cp --sparse=never /var/tmp/weights /dev/shm/; echo $?; kill $! && echo lived")
    assert session.communicate(timeout=90)[0].split()[-2:] == ["137", "lived"]
    assert in_words(beside.ended()).startswith("The watcher ended cp (pid N, user svc) in session-N.scope.")
    assert 1000 < int(beside.host.run("du -m /dev/shm/weights").split()[0]) < 2000


def test_a_loop_that_writes_shards_into_shared_memory_is_ended_with_its_second_writer(beside):
    loop = "for n in $(seq 40); do head -c 60M /dev/zero >/dev/shm/shard$n; done"
    session = beside.session(f"bash -c '{loop}'; echo $? lived")
    assert session.communicate(timeout=90)[0].split() == ["137", "lived"]
    beside.assert_well()
    assert beside.available() > 0.5


def test_forty_small_compilers_die_together(beside):
    script = 'sleep 99 & keep=$!; for n in $(seq 40); do cc1plus -g 10 70 >/dev/null & all="$all $!"; done'
    session = beside.session(f"{script}; wait $all 2>/dev/null; kill $keep && echo lived")
    assert session.communicate(timeout=90)[0].split()[-1] == "lived"
    assert in_words(beside.ended()).startswith("The watcher ended 40 processes in session-N.scope, such as cc1plus")


@pytest.mark.engines
@pytest.mark.parametrize("name", ["docker", "podman"])
def test_a_container_that_restarts_always_dies_once_and_keeps_its_policy(beside, name):
    engine = Engine(beside.host, name)
    engine.serve("proxy", command="/usr/bin/sleep infinity")
    engine(f"run -d --restart always --name leak {FLAGS} model:1 /usr/local/bin/gpu-hold -g 500 1")
    assert beside.ended()["victim"] == "container leak"
    wait_for(lambda: engine.all() == {"proxy": ("running", "no"), "leak": ("exited", "always")}, "the engine's stop")
    assert len(beside.events()) == 1


@pytest.mark.engines
@pytest.mark.parametrize("name", ["--name leak", ""], ids=["named", "unnamed"])
def test_a_unit_that_would_run_its_container_again_is_stopped(beside, name):
    engine = Engine(beside.host)
    run = f"/usr/bin/docker run --rm {name} {FLAGS} model:1 /usr/local/bin/gpu-hold -g 500 1"
    install(beside.host, "leak", f"ExecStart={run}\nRestart=always\nRestartSec=2")
    beside.host.run("systemctl start leak")
    assert beside.ended()["victim"].startswith("container leak" if name else "container ")
    wait_for(lambda: beside.state_of("leak") in ("failed", "inactive") and not engine.all(), "its stop")


@pytest.mark.engines
def test_a_step_of_docker_build_dies_and_the_engine_lives(beside):
    Engine(beside.host)
    beside.host.write("/build/Dockerfile", 'FROM scratch\nCOPY cc1plus /\nRUN ["/cc1plus", "-g", "400", "3000"]\n')
    daemon = beside.pids("dockerd")
    output = beside.host.run("cp /usr/local/bin/cc1plus /build; ! docker build --network host /build 2>&1")
    assert "exit code: 137" in output
    assert (beside.ended()["victim"], beside.pids("dockerd")) == ("a step of docker build", daemon)


@pytest.mark.parametrize("growth", [f"-g {FAST}", "-u 1 -g 2000"], ids=["gpu", "managed"])
def test_a_model_that_runs_away_dies_last_after_the_unlisted_gpu_process(watched, growth):
    notebook = stray(watched.host, "3000", "notebook.scope")
    watched.service("cache", "ram-hold 200")
    install(watched.host, "vllm", f"ExecStart=/usr/local/bin/gpu-hold {growth} {leaving(12)}\nRestart=always")
    watched.watch(units="vllm")
    watched.host.run("systemctl start vllm")
    watched.ended(2)
    first, second = (in_words(event).replace("MiB/s", "GiB/s") for event in watched.events())
    assert first == (
        "The watcher ended gpu-hold (pid N, user root) in notebook.scope. It held N GiB, and unit vllm.service had "
        "taken N GiB at N GiB/s; N GiB was left, under last_resort of 1.0 GiB. It spared unit vllm.service."
    )
    assert second.startswith("The watcher ended unit vllm.service. It had taken N GiB at N GiB/s; N GiB was left")
    wait_for(lambda: watched.state_of("vllm") in ("failed", "inactive"), "its stop")
    assert (watched.is_alive(notebook), watched.state_of("cache"), gpu_pids(watched.host)) == (False, "active", set())


def test_a_model_that_fits_once_the_notebooks_memory_is_back_waits_for_that_and_lives(watched):
    notebook, small = stray(watched.host, "-l 10 8000", "notebook.scope"), stray(watched.host, "200", "small.scope")
    install(watched.host, "vllm", f"ExecStart={loading_to(4, rate=2000)}")
    watched.watch(units="vllm")
    watched.host.run("systemctl start vllm")
    wait_for(lambda: watched.events() and watched.available() < 0.5, "the model to be parked")
    assert watched.frozen() == ["/sys/fs/cgroup/system.slice/vllm.service/cgroup.freeze"]
    watched.settles_at(4 - 200 / 1024)
    assert watched.ended()["victim"] == f"gpu-hold (pid {notebook}, user root) in notebook.scope"
    assert (watched.state_of("vllm"), watched.is_alive(small)) == ("active", True)


def test_that_wait_outlasts_a_restart_of_the_watcher_and_of_the_model(watched):
    def await_parking(count):
        wait_for(lambda: len(watched.events("parked")) == count, "the model to be parked")

    notebook = stray(watched.host, "-l 25 8000", "notebook.scope")
    install(watched.host, "vllm", f"ExecStart={loading_to(4, rate=2000)}")
    watched.watch(units="vllm")
    watched.host.run("systemctl start vllm")
    await_parking(1)
    watched.host.run(f"systemctl kill --signal=KILL {UNIT}")
    await_parking(2)
    watched.host.run("systemctl restart vllm")
    await_parking(3)
    watched.settles_at(4)
    assert watched.ended()["victim"] == f"gpu-hold (pid {notebook}, user root) in notebook.scope"
    assert watched.state_of("vllm") == "active"


def test_on_an_empty_host_a_runaway_dies_at_the_headroom(watched):
    watched.watch()
    watched.service("leak", f"gpu-hold -g {FAST} {leaving(30)}")
    assert watched.ended()["victim"] == "unit leak.service"
    assert 3 < lowest_available(watched.host) < 6.1


def test_of_two_shared_jobs_only_the_one_that_runs_away_dies(shell, watched):
    good = shell.job("--no-exclusive --need-memory 10GiB", "gpu-hold 10000")
    result = shell.json(f"run --no-exclusive --need-memory 10GiB -- gpu-hold -g {FAST} 70000", 137)
    assert (result["abort_reason"], good.poll(), len(gpu_pids(watched.host))) == ("memory", None, 1)
    assert (watched.ended()["why"], watched.ended()["job"]) == ("outgrew", result["job"])


def test_a_strangers_notebook_dies_and_the_small_job_beside_the_model_lives(shell, watched):
    model = serve(watched.host, "vllm", "ExecStart=/usr/local/bin/gpu-hold 92000")
    shell.install(units=[{"name": "vllm", "memory": "90GiB"}])
    job = shell.job("--no-exclusive --need-memory 2GiB", "gpu-hold 1500")
    notebook = stray(watched.host, "-g 8000 1", "notebook.scope")
    event = watched.ended()
    assert (event["victim"], event["spared"][:1]) == (
        f"gpu-hold (pid {notebook}, user root) in notebook.scope",
        ["unit vllm.service"],
    )
    assert (job.poll(), watched.is_alive(model), len(gpu_pids(watched.host))) == (None, True, 2)
