"""What the watcher must leave alone. Its control is a like growth that is ended, here or among the runaways."""

import pytest

from lab.host import wait_for
from support.engines import FLAGS, Engine, script
from support.serving import as_user, gpu_pids, install, linger, serve, stray
from support.shell import ended
from support.watching import IDLE_MIB, leaving, loading_to

LOAD = loading_to(2, rate=13352)
CONTAINER = f"{FLAGS} model:1 {LOAD}"
COMMANDS = {"running": "pgrep -x gpu-hold", "stop": "pkill -x gpu-hold", "start": "/opt/start.sh"}


def loads_and_rests(watched, start):
    watched.host.run(start)
    watched.settles_at(2)
    watched.assert_nothing_ended()
    assert len(gpu_pids(watched.host)) == 1


@pytest.mark.parametrize("kind", ["unit", "managed memory", "wanted by a target", "a user's", "launched", "command"])
def test_a_model_loads_until_2_gib_are_left(watched, kind):
    host, listed, start = watched.host, {"unit": "vllm"}, "systemctl start vllm"
    script(host, "/opt/start.sh", f"systemd-run --quiet --unit=elsewhere {LOAD}")
    if kind == "wanted by a target":
        install(host, "llm.target", unit="Wants=vllm.service")
        listed, start = {"unit": "llm.target"}, "systemctl start llm.target"
    elif kind == "a user's":
        install(host, "vllm", f"ExecStart={LOAD}", user="svc")
        linger(host, "svc")
        listed, start = {"unit": "vllm", "user": "svc"}, as_user("svc", "systemctl --user start vllm")
    elif kind == "command":
        listed, start = {"name": "cluster", **COMMANDS}, "/opt/start.sh"
    services = {
        "managed memory": f"ExecStart=/usr/local/bin/gpu-hold -u {leaving(20)} -g 13352 -t {leaving(2) - 1} 1",
        "launched": "Type=oneshot\nRemainAfterExit=yes\nExecStart=/opt/start.sh",
    }
    install(host, "vllm", services.get(kind, f"ExecStart={LOAD}"))
    watched.watch(workloads=[listed])
    loads_and_rests(watched, start)


@pytest.mark.engines
@pytest.mark.parametrize("kind", ["docker", "podman", "compose", "run by a unit", "unnamed"])
def test_a_model_in_a_container_loads_until_2_gib_are_left(watched, kind):
    engine = Engine(watched.host, "podman" if kind == "podman" else "docker")
    listed, start = {"container": "vllm", "engine": engine.name}, f"{engine.name} run -d --name vllm {CONTAINER}"
    if kind == "compose":
        engine.compose("llm", {"model": {"command": LOAD}}, "create")
        listed, start = {"compose": "llm"}, "docker start llm-model-1"
    elif kind in ("run by a unit", "unnamed"):
        name = "--name inner" * (kind != "unnamed")
        install(watched.host, "vllm", f"ExecStart=/usr/bin/docker run --rm {name} {CONTAINER}")
        listed, start = {"unit": "vllm"}, "systemctl start vllm"
    watched.watch(workloads=[{**listed, "optional": "container" in listed}])
    loads_and_rests(watched, start)


def test_a_second_model_loads_that_its_unit_starts_through_a_login(watched):
    load = f"/usr/local/bin/gpu-hold -g 4000 -t {leaving(2) - leaving(12)} 1"
    install(watched.host, "embed", f"ExecStart=/usr/bin/su - svc -c '{load}'")
    serve(watched.host, "vllm", f"ExecStart=/usr/local/bin/gpu-hold {leaving(12)}")
    watched.watch(units="vllm embed")
    watched.host.run("systemctl start embed")
    watched.settles_at(2)
    watched.assert_nothing_ended()


def test_a_worker_that_its_head_starts_loads_though_nothing_is_listed(watched):
    watched.watch(pair=["head", "spark"])
    loads_and_rests(watched, f"systemd-run --quiet {LOAD}")


def test_control_the_same_load_is_ended_where_it_is_not_listed(watched):
    install(watched.host, "vllm")
    watched.watch(units="vllm")
    watched.service("other", LOAD)
    assert watched.ended()["victim"] == "unit other.service"


def test_beside_the_model_a_small_task_a_package_upgrade_and_a_database_live(watched):
    watched.watch(optional_units="vllm")
    watched.service("db", "gpu-hold 8192")
    wait_for(lambda: gpu_pids(watched.host), "the database")
    serve(watched.host, "vllm", f"ExecStart=/usr/local/bin/gpu-hold -g 13352 -t {leaving(2.4) - 8192} {leaving(30)}")
    watched.settles_at(2.4)
    for task, left in (("ram-hold -g 500 500", 1.91), ("apt-get -g 500 1700", 0.74)):
        session = watched.session(f"timeout 60 {task}; echo $?")
        watched.settles_at(left)
        watched.assert_nothing_ended()
        watched.host.run(f"kill {watched.pids(task.split()[0])[0]}")
        assert session.communicate(timeout=30)[0].split()[-1] == "143"
        watched.settles_at(2.4)
    watched.service("control", "ram-hold -g 500 1700")
    assert (watched.ended()["victim"], watched.state_of("db")) == ("unit control.service", "active")


def test_a_database_that_grew_before_the_model_loaded_may_grow_a_little_more(watched):
    script(watched.host, "/opt/db.sh", "gpu-hold 8192 & until [ -e /more ]; do sleep 0.1; done; postgres -g 300 400")
    watched.watch(optional_units="vllm")
    watched.service("db", "/opt/db.sh")
    wait_for(lambda: gpu_pids(watched.host), "the database")
    serve(watched.host, "vllm", f"ExecStart=/usr/local/bin/gpu-hold -g 13352 -t {leaving(2.4) - 8192} {leaving(30)}")
    watched.settles_at(2.4)
    watched.host.run("touch /more")
    watched.settles_at(2.01)
    watched.assert_nothing_ended()


def test_a_small_task_does_not_pay_for_what_a_resting_process_of_its_session_has_taken(watched):
    watched.beside_a_model(left=15.7)
    session = watched.session("gpu-hold 9500 & read go; ram-hold -g 400 600")
    watched.settles_at(6.42)
    print(file=session.stdin, flush=True)
    watched.settles_at(5.84)
    watched.assert_nothing_ended()


def test_a_large_file_that_is_only_mapped_is_not_taken_for_the_culprit(watched):
    watched.beside_a_model()
    reader = (
        "import mmap, time; file = open('/var/tmp/weights', 'rb'); pages = mmap.mmap(file.fileno(), 0, prot=1); "
        "print(sum(pages[at] for at in range(0, len(pages), 4096)), flush=True); time.sleep(99)"
    )
    watched.host.write("/opt/read.py", reader)
    watched.host.run("truncate -s 1500M /var/tmp/weights")
    session = watched.session("python3 /opt/read.py")
    watched.service("task", "ram-hold -g 100 500")
    assert session.stdout.readline() == "0\n"
    watched.settles_at(1.91)
    watched.assert_nothing_ended()
    assert session.poll() is None


def test_a_job_fills_its_whole_need_though_that_is_all_there_is(shell, watched):
    need = IDLE_MIB - 6231 - 10  # All but the headroom.
    shell.install(max_share="100%")
    job = shell.job(f"--need-memory {need}MiB", f"gpu-hold -g 13352 -t {need} {need - 20000}")
    assert job.stdout.readline() == "loaded\n"
    watched.assert_nothing_ended()
    assert job.poll() is None


def test_a_job_within_its_need_is_spared_while_the_model_loads_but_not_once_it_grows_itself(shell, watched):
    install(watched.host, "vllm", f"ExecStart=/usr/local/bin/gpu-hold -g 13352 -t {leaving(4) - 1} {leaving(20)}")
    shell.install(units="vllm")
    wait = "gpu-hold 1 & until [ -e /more ]; do sleep 0.1; done; gpu-hold -g 500 -t 1500 1"
    job = shell.job("--no-exclusive --need-memory 2GiB", f"sh -c '{wait}'")
    watched.host.run("systemctl start vllm")
    watched.settles_at(4)
    watched.assert_nothing_ended()
    watched.host.run("touch /more")
    assert (ended(job).returncode, watched.ended()["why"], watched.state_of("vllm")) == (137, "makes_way", "active")


def test_on_a_64_gb_host_the_levels_are_its_own(watched):
    watched.host.write("/var/lib/gpulab/idle", "62500000 56000000 55000000")
    wait_for(lambda: watched.available() < 54, "the smaller host")
    install(watched.host, "vllm", "ExecStart=/usr/local/bin/gpu-hold -g 13352 -t 52639 40000")
    watched.watch(units="vllm")
    loads_and_rests(watched, "systemctl start vllm")
    watched.host.run("systemctl stop vllm")
    watched.service("leak", "gpu-hold -g 2000 50000")
    assert watched.ended()["msg"].endswith("GiB was left, under abort_below of 3.0 GiB.")


def test_a_host_that_rests_under_its_levels_is_left_alone(watched):
    stray(watched.host, str(leaving(0.6)))
    watched.settles_at(0.6)
    watched.watch()
    watched.assert_nothing_ended()


@pytest.mark.parametrize("name", ["db", "db.service", "post*"])
def test_what_protect_lists_lives(watched, name):
    watched.beside_a_model(protect=[name])
    watched.service("db", "postgres -g 1000 1700")
    watched.settles_at(0.74)
    watched.assert_nothing_ended()


def test_the_same_service_is_ended_if_protect_lists_another(watched):
    watched.beside_a_model(protect=["redis"])
    watched.service("db", "postgres -g 1000 1700")
    assert (watched.ended()["victim"], watched.state_of("vllm")) == ("unit db.service", "active")


@pytest.mark.engines
@pytest.mark.parametrize("protect", ["postgres", "pg"])
def test_a_container_lives_whose_program_or_unit_is_protected(watched, protect):
    Engine(watched.host)
    watched.beside_a_model(protect=protect)
    watched.service("pg", f"docker run --rm {FLAGS} model:1 /usr/local/bin/postgres -g 1000 1500")
    watched.settles_at(0.94)
    watched.assert_nothing_ended()


@pytest.mark.engines
def test_a_protected_container_lives_and_a_paused_one_stays_paused(watched):
    engine = Engine(watched.host)
    watched.beside_a_model(left=4, protect="db")
    engine.serve("paused", command="/usr/bin/sh -c 'while :; do sleep 0.01; done'")
    engine("pause paused")
    engine.serve("db", command="/usr/local/bin/gpu-hold -g 13352 -t 2500 1")
    watched.settles_at(1.56)
    watched.service("leak", "gpu-hold -g 4000 1")
    wait_for(watched.events, "the ending")
    wait_for(lambda: len(watched.frozen()) == 1, "the thaw")
    assert [event["victim"] for event in watched.events()] == ["unit leak.service"]
    assert engine.all() == {"paused": ("paused", "no"), "db": ("running", "no")}
