"""This code takes over the open vacates of the real code of release 0.2.0, whose pinned copy can still finish them."""

import pytest

from lab.host import wait_for
from support.direct import age
from support.engines import Engine, holds_the_model, install_launcher, run_until_it_holds, script
from support.old_release import RELEASE_0_2, old_release
from support.serving import gpu_pids, gpu_sizes, serve
from support.vacating import outcomes, state, wait_until_closed

ENV = "/etc/vllm.env"
FINISHERS = pytest.mark.parametrize("finisher", ["this code", "its pinned code"])


@pytest.fixture
def old(controller, tmp_path):
    controller.variables["gpufleet_stable_for"] = 0.2
    return old_release(controller, tmp_path, RELEASE_0_2)


def finish(finisher, controller, spark):
    if finisher == "this code":
        for name in [name for name in controller.variables if name != "gpufleet_stable_for"]:
            del controller.variables[name]  # The host has stored all that it needs.
        controller.playbook("restore", "-e", "target=spark").ends(0)
    else:
        age(spark)
    wait_until_closed(spark)
    assert (
        spark.run("ls -A -I 'watcher.*' /var/lib/gpufleet; find /etc/systemd -name 'gpufleet*' ! -name '*watcher*'")
        == "vacate.json"
    )


@pytest.mark.engines
@FINISHERS
def test_a_fenced_hold_of_containers_is_extended_and_ended(controller, spark, old, finisher):
    docker = Engine(spark)
    docker.serve("vllm", "--restart always", "/usr/local/bin/gpu-hold 50000")
    docker.create("off", "--restart on-failure")
    install_launcher(spark, model="/usr/local/bin/gpu-hold 30000")
    install_launcher(spark, "/opt/late.sh", "late", "/usr/local/bin/gpu-hold 10000")
    run_until_it_holds(spark, "/opt/launch.sh")
    before = docker.all()
    workloads = [{"container": "vllm"}, {"container": "off"}, {"container": "vllm_node", "start": ["/opt/launch.sh"]}]
    controller.variables.update(gpufleet_workloads=workloads, gpufleet_drain={"end": [["touch", "/in-service"]]})
    old(" [gpufleet.admission.pair_vacated: {state: vacated, hold: true, reboot: true, reason: disks, deadline: 1h}]")
    pinned = spark.run("cksum /var/lib/gpufleet/restore-*.pyz")

    fact = controller.adhoc("spark", "host_occupancy").ends(0).result["ansible_facts"]["host_occupancy"]["vacate"]
    assert ([each["name"] for each in fact["workloads"]], fact["hold"], fact["fence"], fact["reason"]) == (
        ["vllm", "vllm_node"],
        True,
        True,
        "disks",
    )
    run_until_it_holds(spark, "/opt/late.sh")
    workloads.append({"container": "late", "start": ["/opt/late.sh"]})
    controller.playbook("hold", "-e", "target=spark duration=2h").ends(0)
    assert (spark.run("cksum /var/lib/gpufleet/restore-*.pyz"), state(spark)["record"]["planned"]) == (pinned, None)
    spark.run("docker start vllm; /opt/late.sh || true")
    wait_for(lambda: {status for status, _policy in docker.all().values()} == {"exited", "created"}, "the old fence")

    finish(finisher, controller, spark)
    assert docker.all() == {**before, "late": ("running", "no")}
    assert (wait_for(lambda: len(gpu_pids(spark)) == 3, "the models"), spark.run("ls /in-service")) == (
        True,
        "/in-service",
    )
    assert outcomes(spark) == [("restored", "operator" if finisher == "this code" else "deadline")]


@FINISHERS
def test_an_upgrade_in_place_is_rolled_back_from_the_middle_of_its_trial(controller, spark, old, finisher):
    spark.write(ENV, "SIZE=99700")
    serve(spark, "vllm", f"EnvironmentFile={ENV}\nExecStart=/usr/local/bin/gpu-hold $SIZE")
    script(spark, "/opt/note", "echo $1 >>/ran")
    controller.variables["gpufleet_units"] = "vllm"
    options = f"token: t, fence: true, cutover_in_place: true, cutover_files: [{ENV}]"
    options += ", cutover_rollback: [[/opt/note, rollback]]"
    old(f"""
      - gpufleet.admission.pair_vacated: {{state: vacated, {options}, cleanup: [[/opt/note, cleanup]]}}
      - ansible.builtin.raw: echo SIZE=111 >{ENV}
      - gpufleet.admission.pair_vacated: {{state: tried, {options}}}
    """)
    assert (state(spark)["record"]["phase"], holds_the_model(spark)) == ("trying", True)

    finish(finisher, controller, spark)
    assert (spark.run(f"cat {ENV}; echo; cat /ran").split(), holds_the_model(spark)) == (
        ["SIZE=99700", "cleanup", "rollback"],
        True,
    )
    assert gpu_sizes(spark) == "99700 MiB"
    assert outcomes(spark)[0][0] == "rolled_back"


def test_its_command_reads_and_ends_a_vacate_of_this_code(controller, spark, old):
    serve(spark, "vllm")
    controller.variables["gpufleet_units"] = "vllm"
    old("\n      - ansible.builtin.include_role: {name: gpufleet.admission.cli}")
    controller.adhoc("spark", "pair_vacated", 'state=vacated cleanup=\'[["touch", "/tidied"]]\'').ends(0)
    assert spark.run("gpufleet admit || [ $? = 5 ]").startswith("occupied: Occupied by a vacate by root")
    assert spark.run("gpufleet restore; ls /tidied").splitlines() == ["Restored vllm.service.", "/tidied"]
    assert holds_the_model(spark)
