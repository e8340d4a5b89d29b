import itertools
import json

import pytest

from support.direct import shared_code
from support.engines import install_launcher, run_until_it_holds
from support.serving import IDLE, WORKER, install, serve


def pairings(quick=None):
    """Each kind of death with each kind of recovery. `make test` runs the `quick` one, and leaves the rest."""
    every = itertools.product(("before", "after"), ("controller", "host"))
    params = [pytest.param(*each, marks=() if each == quick else pytest.mark.long) for each in every]
    return pytest.mark.parametrize(("when", "recovery"), params)


def sweep(host, scenario, recovery, when):
    return json.loads(host.run(f"python3 {shared_code()}/sweep.py {scenario} {recovery} {when}", timeout=2400))


@pairings(quick=("after", "host"))
def test_vacate_and_restore_survive_a_crash_at_every_point(alone, spark, recovery, when):
    install(spark, "wanted")
    install(spark, "builder", "ExecStart=/usr/local/bin/gpu-hold 40000")
    install(spark, "vllm", WORKER, "Wants=wanted.service")
    install(spark, "vllm.socket", "ListenStream=/run/vllm.sock")
    install(spark, "vllm.timer", "OnCalendar=yearly")
    spark.run("systemctl start vllm.socket; systemctl start vllm vllm.timer")
    serve(spark, "proxy", IDLE, "Requires=vllm.service")
    spark.run("systemctl stop wanted")
    alone.remember()
    points = sweep(spark, "vacate", recovery, when)
    assert points[0] == f"{when} write /var/lib/gpufleet/restore-TOKEN.pyz"
    assert points[-1].endswith(" stop -- gpufleet-restore-TOKEN.service")
    assert {point.split()[0] for point in points} == {when}
    assert spark.run("ls -A -I 'watcher.*' /var/lib/gpufleet") == "vacate.json"
    alone.assert_as_before()


@pairings(quick=("before", "controller"))
def test_cutover_ends_on_one_side_after_a_crash_at_every_point(spark, recovery, when):
    for name, other in (("v1", "v2"), ("v2", "v1")):
        install(spark, name, f"ExecStartPre=sh -c '! systemctl is-active {other} || touch /together'\n{WORKER}")
    spark.run("systemctl enable --no-reload --now v1")
    points = sweep(spark, "cutover", recovery, when)
    sides = [side for side, _points in itertools.groupby(point.rpartition(": ")[2] for point in points)]
    assert sides == ["back", "forward"]
    assert [sum(f" {verb} --no-reload " in point for point in points) for verb in ("disable", "enable")] == [1, 1]


def engine_calls(points):
    calls = [point.split()[3:5] for point in points if point.split()[1].endswith("docker")]
    return [" ".join(call if call[0] == "update" else call[:1]) for call in calls]


@pytest.mark.engines
@pytest.mark.long
@pytest.mark.parametrize(("when", "recovery"), [("after", "host"), ("before", "controller")])
def test_the_copy_survives_a_crash_at_every_point_and_nothing_of_it_is_left(docker, spark, recovery, when):
    docker.serve("vllm", "--restart always")
    docker.shell("vllm", "echo yes >/written")
    points = sweep(spark, "copy", recovery, when)
    assert engine_calls(points) == [
        "tag", "run", "update --restart=no", "stop", "rm", "system", "cp", "rename", "start", "rm",
    ]  # fmt: skip


@pytest.mark.engines
@pairings()
def test_containers_survive_a_crash_at_every_point(docker, spark, recovery, when):
    docker.serve("vllm", "--restart always", "/usr/local/bin/gpu-hold 50000")
    docker.create("off", "--restart on-failure")
    install_launcher(spark, model="/usr/local/bin/gpu-hold 40000")
    run_until_it_holds(spark, "/opt/launch.sh")
    points = sweep(spark, "containers", recovery, when)
    assert engine_calls(points) == [
        *["tag", "run"] * 2, *["update --restart=no"] * 2, "stop", "stop", "update --restart=always", "start",
        "update --restart=on-failure", "rmi", "rm",
    ]  # fmt: skip
    assert sum(" busctl " in point for point in points) == 1


@pytest.mark.engines
@pairings()
def test_a_cutover_of_containers_ends_on_one_side_after_a_crash_at_every_point(docker, spark, recovery, when):
    docker.serve("v2")
    docker("stop v2")
    docker.serve("v1", "--restart unless-stopped")
    points = sweep(spark, "container_cutover", recovery, when)
    sides = [side for side, _points in itertools.groupby(point.rpartition(": ")[2] for point in points)]
    assert (sides, engine_calls(points)) == (
        ["back", "forward"],
        ["start", "update --restart=unless-stopped", "rmi", "rm"],
    )


@pairings()
def test_the_fence_the_drain_and_the_saved_files_survive_a_crash_at_every_point(spark, recovery, when):
    spark.run("echo V=first >/env; echo out >/out; echo in | tee /in >/lb")
    serve(spark, "vllm", f"EnvironmentFile=/env\n{WORKER}")
    points = sweep(spark, "maintenance", recovery, when)
    changes = [
        "write /var/lib/gpufleet/restore-TOKEN.files",
        "cp /out /lb",
        "write /etc/systemd/system/gpufleet-fence-TOKEN.service",
        "stop -- gpufleet-fence-TOKEN.service",
        "write /env",
        "remove /added",
        "cp /in /lb",
    ]
    assert [change for change in changes if not any(point.endswith(change) for point in points)] == []
