"""The roles mark their body's tasks, and a restore from elsewhere ends them."""

import json
import os
import signal

import pytest

from lab.host import wait_for
from support.engines import FLAGS, Engine
from support.serving import gpu_pids, install, lowest_available, serve
from support.vacating import RoleRunner, outcomes, state


def noting(name, **keywords):
    """A task that notes its mark, and the variables of the play and of the task."""
    line = f'echo {name} "$GPUFLEET_VACATE" $OF_THE_PLAY $OF_THE_TASK >>/tmp/marks; chmod 666 /tmp/marks || :'
    return {"name": name, "ansible.builtin.shell": line, **keywords}


def said(run):
    """Older releases of Ansible wrap a warning."""
    return " ".join(run.output.split())


def marks(host):
    return host.run("cat /tmp/marks; rm /tmp/marks").replace(state(host)["outcomes"][0]["token"], "TOKEN").splitlines()


def test_the_mark_reaches_every_task_of_the_body_and_no_other(alone, controller, spark):
    serve(spark, "vllm")
    controller.write("nested.yml", json.dumps([noting("nested")]))
    controller.write("roles/mine/tasks/main.yml", json.dumps([noting("role", notify="handler")]))
    controller.write("roles/mine/handlers/main.yml", json.dumps([noting("handler")]))
    body = [
        noting("own", environment={"OF_THE_TASK": "task"}),
        {"ansible.builtin.include_tasks": "nested.yml"},
        {"ansible.builtin.include_role": {"name": "mine"}},
        noting("become", become=True, become_user="svc"),
        noting("async", **{"async": 60, "poll": 1}),
    ]
    run = alone.run(json.dumps(body), play={"environment": {"OF_THE_PLAY": "play"}, "post_tasks": [noting("after")]})
    assert "[WARNING]" not in run.ends(0).output.replace("[WARNING]: Module remote_tmp", "")
    others = [f"{name} TOKEN play" for name in ("nested", "role", "become", "async", "handler")]
    assert marks(spark) == ["own TOKEN play task", *others, "after  play"]

    controller.play("[{hosts: all, roles: [{role: gpufleet.admission.vacate, vacate_role: mine}]}]").ends(0)
    assert marks(spark) == ["role TOKEN", "handler TOKEN"]


def test_maintain_and_a_cutover_mark_their_tasks(controller, spark):
    serve(spark, "vllm")
    install(spark, "next", "ExecStart=/usr/local/bin/gpu-hold 90000")
    cutover = RoleRunner(controller, [spark], "cutover")
    tasks, checks = (controller.write(f"{name}.yml", json.dumps([noting(name)])) for name in ("patch", "check"))
    controller.playbook("maintain", "-e", f"target=spark maintain_tasks={tasks}").ends(0)
    assert marks(spark) == ["patch TOKEN"]

    cutover.run(json.dumps([noting("body")]), units="next", verify_tasks=checks.name).ends(0)
    assert marks(spark) == ["body TOKEN", "check TOKEN"]


def test_a_colleague_with_the_same_login_restores_under_a_live_body(alone, controller, spark):
    serve(spark, "vllm")
    spark.run("systemd-run --quiet --unit=bystander sleep 900")
    run = alone.run("""
        - {name: in the background, ansible.builtin.command: sleep 901, async: 900, poll: 0}
        - {name: build, ansible.builtin.command: gpu-hold 4000, become: true, become_user: svc}
        - {name: go on, ansible.builtin.command: touch /went-on}
    """)
    wait_for(lambda: spark.run("pgrep -xf 'gpu-hold 4000'", check=False), "the build", 200)

    restore = controller.playbook("restore", "-e", "target=spark").ends(0)
    assert "[WARNING]: The restore ended what was left of the body: " in said(restore)
    assert spark.run("ps -eo args | grep -E '^(\\S*sleep 9|gpu-hold)'").endswith("sleep 900")
    assert (spark.run("pgrep -cf 'sleep 90[0-9]$'"), len(gpu_pids(spark))) == ("1", 1)
    assert (run.ends(2).results("build")["spark"]["rc"] != 0, run.results("go on")) == (True, {})
    assert outcomes(spark) == [("restored", "operator")]


def test_the_restore_after_ctrl_c_ends_a_build_that_would_grow_later(alone, controller, spark):
    serve(spark, "vllm")
    run = alone.run("- ansible.builtin.shell: sleep 901; gpu-hold 48000")
    build = wait_for(lambda: spark.run("pgrep -xf 'sleep 901'", check=False), "the build", 200)
    os.killpg(run.process.pid, signal.SIGINT)
    assert (run.process.wait(60) != 0, spark.run("pgrep -xf 'sleep 901'")) == (True, build)

    restore = controller.playbook("restore", "-e", "target=spark").ends(0)
    assert f"[WARNING]: The restore ended what was left of the body: sleep (pid {build}), " in said(restore)
    assert (spark.run("pgrep -f 'sleep 90[1]|gpu-hold 4800[0]'", check=False), len(gpu_pids(spark))) == ("", 1)
    alone.assert_as_before()


def test_a_guarded_command_still_says_why_it_ended(alone, controller, spark):
    serve(spark, "vllm")
    run = alone.run("- {name: build, gpufleet.admission.guarded_command: {cmd: gpu-hold 4000, need_memory: 5GiB}}")
    wait_for(lambda: spark.run("pgrep -xf 'gpu-hold 4000'", check=False), "the build", 200)
    assert "[WARNING]" not in controller.playbook("restore", "-e", "target=spark").ends(0).output
    assert run.ends(2).results("build")["spark"]["abort_reason"] == "restore"


@pytest.mark.engines
def test_build_image_kills_a_container_that_it_was_not_told_of(controller, spark):
    docker = Engine(spark)
    docker.serve("bystander", command="/usr/bin/sleep infinity")
    argv = f"docker run --rm {FLAGS} model:1 /usr/local/bin/gpu-hold -g 5000 1000".split()
    run = controller.playbook("build_image", "-e", json.dumps({"target": "spark", "argv": argv})).ends(2)
    assert (run.results("Build")["spark"]["abort_reason"], gpu_pids(spark)) == ("memory", set())
    wait_for(lambda: docker.running() == {"bystander"}, "the engine to see it")
    assert lowest_available(spark) > 2
