"""The watcher when the driver, the disk or the watcher itself fails."""

import pytest

from lab.gpu import POOLS_ON
from lab.host import wait_for
from support.serving import gpu_pids, install, stray
from support.shell import ended
from support.watching import FAST, UNIT, leaving

TICKER = "import time\nwhile True:\n    print(time.monotonic(), flush=True)\n    time.sleep(0.02)"


def main_pid(watched):
    return watched.host.run(f"systemctl show --value -p MainPID {UNIT}")


@pytest.mark.parametrize("fault", ["hang", "slow", "crash"])
def test_without_the_driver_the_runaway_dies_and_a_busy_notebook_lives(watched, fault):
    watched.beside_a_model(left=2.5)
    watched.service("notebook", "gpu-hold -g 1 100")
    wait_for(lambda: len(gpu_pids(watched.host)) == 2, "the notebook")
    watched.host.write("/var/lib/gpulab/fault", fault)
    watched.service("leak", "gpu-hold -g 4000 1")
    assert watched.ended()["victim"] == "unit leak.service"
    assert [watched.state_of(unit) for unit in ("vllm", "notebook")] == ["active"] * 2
    watched.host.run("rm /var/lib/gpulab/fault")


def test_the_drivers_pool_is_emptied_before_a_second_victim_is_chosen(watched):
    watched.host.write("/var/lib/gpulab/driver/nvidia/params", POOLS_ON)
    watched.beside_a_model(left=4)
    watched.service("leak", "gpu-hold -g 2000 1")
    watched.ended()
    assert watched.available() < 2.1
    watched.service("task", "ram-hold -g 500 1300")
    watched.settles_at(2.73)
    assert (watched.ended()["victim"], watched.state_of("task")) == ("unit leak.service", "active")


def test_with_the_disk_and_run_full_the_runaway_dies_and_is_on_record(direct, watched):
    host = watched.host
    host.run(
        "for each in /var/lib/gpufleet /run/gpufleet; do mount --mkdir -t tmpfs -o size=4m,mode=755 small $each; done"
    )
    watched.beside_a_model()
    host.run("for each in /var/lib/gpufleet /run/gpufleet; do ! cat /dev/zero >$each/fill; done")
    watched.service("leak", f"gpu-hold -g {FAST} 1")
    event = watched.ended()
    fact = direct.succeeds("host_occupancy")["ansible_facts"]["host_occupancy"]["watcher"]
    assert (event["victim"], [each["msg"] for each in fact["ended"]]) == ("unit leak.service", [event["msg"]])


@pytest.mark.parametrize("signal", ["KILL", "STOP"])
def test_a_watcher_that_dies_in_the_middle_of_a_freeze_leaves_nobody_frozen(watched, signal):
    host = watched.host
    host.write("/opt/tick.py", TICKER)
    watched.service("ticker", "python3 /opt/tick.py")
    watched.beside_a_model(left=5)
    first = main_pid(watched)
    host.write("/var/lib/gpulab/fault", "hang")  # So the freeze lasts long enough to be hit.
    states = [
        f"read state </sys/fs/cgroup/system.slice/{name}.service/cgroup.freeze && [ $state = 1 ]"
        for name in ("ticker", "leak")
    ]
    # From outside every cgroup of the host, or this would be frozen too.
    strike = f"until {' && '.join(states)}; do :; done; kill -{signal} {first}"
    host.run(f"systemd-run --quiet --unit=leak gpu-hold -g 4000 1; timeout 30 sh -c '{strike}'")
    assert watched.ended()["victim"] == "unit leak.service"
    assert main_pid(watched) not in (first, "0")
    assert [watched.state_of(unit) for unit in ("vllm", "ticker")] == ["active"] * 2
    host.run("rm /var/lib/gpulab/fault")


def test_a_watcher_that_is_stopped_for_good_leaves_nobody_frozen(watched):
    watched.service("other", "sleep 999")
    watched.watch()
    cgroup = "/system.slice/other.service"
    watched.host.run(f"kill -STOP {main_pid(watched)}; echo 1 >/sys/fs/cgroup{cgroup}/cgroup.freeze")
    watched.host.run(f"echo '[\"{cgroup}\"]' >/run/gpufleet/watcher.frozen; systemctl stop {UNIT}")
    assert watched.frozen() == []


def test_an_upgrade_replaces_an_older_watcher_under_a_running_job_and_never_a_newer_one(direct, shell, watched):
    host = watched.host

    def become(release):
        """The code on the host is that release's."""
        edit = (
            "import zipfile as z, os; path = '/var/lib/gpufleet/watcher.pyz'; old = z.ZipFile(path); "
            "new = z.ZipFile(path + '.new', 'w'); "
            "[new.writestr(name, old.read(name)) for name in old.namelist() if '/version.py' not in name]; "
            f"new.writestr('gpufleet/_core/version.py', 'VERSION = \"{release}\"'); new.close(); "
            "os.replace(path + '.new', path)"
        )
        host.run(f"python3 -; systemctl restart {UNIT}", edit)
        assert watched.beat()["release"] == release

    job = shell.job(
        "--no-exclusive --need-memory 2GiB",
        "sh -c 'echo up; until [ -e /go ]; do sleep 0.1; done; gpu-hold -g 13352 90000'",
    )
    ours = watched.beat()["release"]
    for release, expected in (("99.0.0", "99.0.0"), ("0.1.9", ours)):
        become(release)
        direct.succeeds("lease", f"name=for-{release} need_memory=1GiB exclusive=false")
        assert watched.beat()["release"] == expected
    become("0.1.9")
    assert (watched.watch()["changed"], watched.beat()["release"], job.poll()) == (True, ours, None)
    shell.install()
    host.run("touch /go")
    assert (ended(job).returncode, watched.ended()["why"], gpu_pids(host)) == (137, "outgrew", set())


def test_a_job_starts_a_stopped_watcher_again(shell, watched):
    job = shell.job("")
    watched.host.run(f"systemctl stop {UNIT}")
    wait_for(lambda: watched.state_of(UNIT) == "active", "the watcher")
    assert job.poll() is None


@pytest.mark.long
def test_a_job_does_not_outlive_a_watcher_that_cannot_start(shell, watched):
    job = shell.job("")
    watched.host.run(f"rm /var/lib/gpufleet/watcher.pyz; systemctl stop {UNIT}")
    done = ended(job)
    assert (done.returncode, done.stderr) == (
        137,
        "gpufleet: The job was killed because the host's watcher had stopped.\n",
    )


def test_a_watcher_that_cannot_start_refuses_a_job_and_warns_a_lease(direct, shell, spark):
    spark.run("mount --bind -o ro /etc/systemd/system /etc/systemd/system")
    done = shell.run("run -- touch /ran")
    assert (done.returncode, "The job could not be started: " in done.stderr, spark.run("ls /ran", check=False)) == (
        75,
        True,
        "",
    )
    assert direct.succeeds("lease", "name=one")["warnings"] == [
        "The host is not watched, since its watcher did not start: Read-only file system."
    ]


def test_memory_that_returns_late_does_not_cost_the_model_its_life(watched):
    notebook = stray(watched.host, "-l 3 3000", "notebook.scope")
    install(
        watched.host, "vllm", f"ExecStart=/usr/local/bin/gpu-hold -g 100 -t {leaving(0.7) - 3000} {leaving(1.3) - 3000}"
    )
    watched.watch(units="vllm")
    watched.host.run("systemctl start vllm")
    assert watched.ended()["victim"] == f"gpu-hold (pid {notebook}, user root) in notebook.scope"
    watched.settles_at(0.7 + 3000 / 1024)
