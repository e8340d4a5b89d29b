"""Every role and playbook, on the ansible-core that runs pytest. `make lab` repeats it on the oldest and the newest."""

import json

from ansible.release import __version__

from support.cutting import ROLLED_BACK, assert_serving
from support.serving import WORKER, install, serve
from support.tour import take_tour
from support.vacating import NOTHING, outcomes


def test_the_gate_a_vacate_and_the_roles_cli_lease_and_place(alone, controller):
    controller.write(
        "job.yml", "- {name: inner, gpufleet.admission.guarded_command: {cmd: printenv CUDA_VISIBLE_DEVICES}}"
    )
    more = """
- {name: core, ansible.builtin.debug: {msg: '{{ ansible_version.full }}'}}
- {ansible.builtin.include_role: {name: gpufleet.admission.cli}}
- {ansible.builtin.include_role: {name: gpufleet.admission.lease}, vars: {lease_tasks: job.yml}}
- {ansible.builtin.include_role: {name: gpufleet.admission.place}, vars: {place_gpus: 1, place_tasks: job.yml}}
- {name: command, ansible.builtin.raw: gpufleet status --json}
"""
    run = take_tour(alone, more)
    assert run.results("core")["spark"]["msg"] == __version__
    assert [record["result"]["stdout"] for record in run.records if record["task"] == "inner"] == ["0", "0"]
    assert run.artifacts["gpufleet_outcomes"]["spark"]["lease"] == {"outcome": "granted"}
    assert run.artifacts["gpufleet_placement"] == {"outcome": "placed", "hosts": "spark"}
    assert json.loads(run.results("command")["spark"]["stdout"])["vacate"]["phase"] == "vacated"


def published(run):
    hosts = run.artifacts["gpufleet_outcomes"]
    return {host: {role: each["outcome"] for role, each in roles.items()} for host, roles in hosts.items()}


def test_a_pair_rolls_back_then_cuts_over_and_has_nothing_to_restore(pair, controller):
    for host in pair.hosts:
        install(host, "vllm-2", WORKER)
        host.run("systemctl enable --no-reload vllm")
    controller.write("fail.yml", "- {ansible.builtin.fail: {msg: no good}, when: inventory_hostname == 'worker'}")
    controller.variables["cutover_units"] = "vllm-2"
    pair.hosts[1].run("ln -s /usr/bin/python3 /opt/python3")
    controller.hosts["worker"]["ansible_python_interpreter"] = "/opt/python3"
    controller.connect_by_template()  # Each member's turn is delegated, and must reach that member all the same.
    failed = controller.playbook("cutover", "-e", "target=all cutover_tasks=fail.yml").ends(2)
    assert published(failed) == {host: {"cutover": "rolled_back"} for host in ("head", "worker")}
    assert failed.failures == {
        "worker": "no good",
        "head": "worker did not get past the body, so the pair rolls back.",
    }
    assert [outcomes(host) for host in pair.hosts] == [ROLLED_BACK] * 2
    run = controller.play("""
        - {hosts: all, roles: [gpufleet.admission.cutover]}
        - {ansible.builtin.import_playbook: gpufleet.admission.restore, vars: {target: all}}
    """).ends(0)
    assert "worker: Cut over to vllm-2.service. head: Cut over to vllm-2.service. Downtime: " in run.output
    assert run.result["msg"] == "worker: There is no vacate to restore. head: There is no vacate to restore."
    assert published(run) == {host: {"cutover": "cut_over", "restore": "unchanged"} for host in ("head", "worker")}
    assert run.artifacts["gpufleet_outcomes"]["head"]["cutover"]["downtime"] > 0
    assert_serving(pair.hosts, "vllm-2", "vllm-2")


def test_a_body_with_an_import_runs_or_is_refused_before_the_stop(alone, controller, spark):
    serve(spark, "vllm")
    controller.write("inner.yml", NOTHING)
    run = alone.run("- block: [{ansible.builtin.import_tasks: inner.yml}]")
    if __version__.startswith("2.16."):
        assert run.ends(2).failure == (
            "vacate_tasks: uses import_tasks, which needs ansible-core 2.19 there; use include_tasks"
        )
        alone.assert_nothing_stopped(run)
    else:
        assert run.ends(0).results("body")["spark"]["msg"] == "ran"
