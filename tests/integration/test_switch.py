"""Models by name: a unit, a container and a command workload, of which one serves."""

import pytest

from lab.host import wait_for
from support.engines import IDLE, MODEL, Engine, script
from support.healing import history
from support.serving import gpu_pids, install, lowest_available, serve
from support.vacating import started_at, state

pytestmark = pytest.mark.engines
VISION = {
    "name": "vision",
    "running": ["pgrep", "-f", "^vision"],
    "stop": ["pkill", "-f", "^vision"],
    "start": ["/opt/vision.sh"],
}


class Models:
    def __init__(self, controller, hosts):
        self.controller, self.hosts = controller, hosts
        for host in hosts:
            serve(host, "chat")
            serve(host, "proxy", f"ExecStart={IDLE}")
            host.run("systemctl enable --quiet --no-reload chat proxy")
            Engine(host).create("coder")
            script(host, "/opt/vision.sh", f"setsid -f bash -c 'exec -a vision {MODEL}' >/dev/null 2>&1")
            install(host, "broken", "ExecStart=/usr/bin/false")
        workloads = [
            {"unit": "chat", "model": "chat"},
            {"container": "coder", "model": "coder", "ready": {"argv": ["touch", "/asked-coder"]}},
            {**VISION, "model": "vision"},
            {"unit": "broken", "model": "broken"},
            {"unit": "proxy"},
        ]
        controller.variables.update(gpufleet_workloads=workloads, gpufleet_stable_for=0.5)

    def run(self, playbook, words="", *flags):
        return self.controller.playbook(playbook, "-e", f"target=all {words}", *flags)

    def assert_serves(self, model):
        """It alone holds the GPU, beside the proxy, and two never did."""
        place = {"chat": "chat.service", "coder": "docker-", "vision": "gpufleet-start-"}[model]
        for host in self.hosts:
            (pid,) = wait_for(lambda host=host: gpu_pids(host), "the model")
            assert (place in host.run(f"cat /proc/{pid}/cgroup"), host.run("systemctl is-active proxy")) == (
                True,
                "active",
            )
            assert (state(host)["record"], lowest_available(host) > 10) == (None, True)

    def reboot(self):
        for host in self.hosts:
            host.power_cycle()


def test_one_host_switches_among_three_kinds_and_keeps_to_its_choice(controller, spark):
    models = Models(controller, [spark])
    unknown = "to: 'codr' is no model of spark; the models are chat, coder, vision, broken"
    assert models.run("switch", "to=codr").ends(2).failure == unknown
    since, run = started_at(spark, "chat"), models.run("switch", "to=chat").ends(0)
    assert (run.result["msg"], "changed=0" in run.output) == ("spark: Already serves chat.", True)
    assert started_at(spark, "chat") == since

    assert models.run("switch", "to=coder").ends(0).result["msg"].startswith("spark: Switched to coder. Downtime: ")
    assert spark.run("ls /asked-coder; systemctl is-enabled chat proxy || true").split()[1:] == ["disabled", "enabled"]
    assert "The start took " in history(spark, "restore")[0][1]
    assert "broken.service is failed" in models.run("switch", "to=broken").ends(2).failure[0]
    models.reboot()
    models.assert_serves("coder")

    models.run("switch", "to=vision").ends(0)
    models.assert_serves("vision")
    assert (
        "so the outage is likely to last about that long." in models.run("switch", "to=coder", "--check").ends(0).output
    )
    models.reboot()
    assert (gpu_pids(spark), "model vision" in models.run("status").ends(0).output) == (set(), True)
    assert "stays down" not in models.run("restart", "only_unready=true").ends(0).output
    models.assert_serves("vision")


@pytest.mark.long
def test_a_pair_switches_rolls_back_reboots_and_restarts(controller, boot):
    models = Models(controller, boot("head", "worker"))
    controller.variables["gpufleet_pair"] = ["head", "worker"]
    for model in ("coder", "vision", "chat", "coder"):
        run = models.run("switch", f"to={model}").ends(0)
        models.assert_serves(model)
    assert "switch: [head] The last start took " in run.output
    models.run("switch", "to=broken").ends(2)
    models.assert_serves("coder")
    for action in (models.reboot, lambda: models.run("restart").ends(0)):
        action()
        models.assert_serves("coder")
    assert "changed=1" not in models.run("switch", "to=coder").ends(0).output


@pytest.mark.long
def test_a_model_that_only_the_head_has_leaves_the_worker_empty(controller, boot):
    head, worker = hosts = boot("head", "worker")
    for host in hosts:
        serve(host, "chat")
    install(head, "small", "ExecStart=/usr/local/bin/gpu-hold 20000")
    chat = {"unit": "chat", "model": "chat"}
    controller.variables.update(gpufleet_pair=["head", "worker"], gpufleet_workloads=[chat], gpufleet_stable_for=0.5)
    controller.hosts["head"]["gpufleet_workloads"] = [chat, {"unit": "small", "model": "small"}]
    for words, expected in (("switch to=small", [1, 0]), ("restart", [1, 0]), ("switch to=chat", [1, 1])):
        playbook, _space, more = words.partition(" ")
        controller.playbook(playbook, "-e", f"target=all {more}").ends(0)
        assert [len(gpu_pids(host)) for host in (head, worker)] == expected
    assert head.run("systemctl is-active chat small || true").split() == ["active", "inactive"]


@pytest.mark.long
def test_a_switch_is_the_way_out_of_a_restore_whose_model_cannot_start(controller, spark):
    serve(spark, "chat", f"ExecStartPre=test ! -e /broken\nExecStart={MODEL}")
    install(spark, "coder", f"ExecStart={MODEL}")
    workloads = [{"unit": name, "model": name} for name in ("chat", "coder")]
    controller.variables.update(gpufleet_workloads=workloads, gpufleet_stable_for=0.5)
    spark.run("touch /broken")
    controller.playbook("restart", "-e", "target=all").ends(2)
    controller.playbook("switch", "-e", "target=all to=coder").ends(0)
    assert (spark.run("systemctl is-active coder"), len(gpu_pids(spark)), state(spark)["record"]) == ("active", 1, None)
    assert ", which ends the switch to coder by root." in history(spark, "restore")[-1][1]


@pytest.mark.long
def test_a_project_that_has_never_served_is_saved_by_any_vacate_and_forgotten_once_it_is_unlisted(controller, spark):
    def copies():
        return spark.run("ls /var/lib/gpufleet/model-*", check=False).split()

    docker = Engine(spark)
    docker.compose(
        "llm", {"model": {"command": MODEL, "restart": "always"}, "proxy": {"stop_signal": "KILL"}}, "create"
    )
    chat = {"unit": "chat", "model": "chat"}
    serve(spark, "chat")
    install(spark, "other", f"ExecStart={MODEL}")
    controller.variables.update(gpufleet_workloads=[chat, {"compose": "llm", "model": "llm"}], gpufleet_stable_for=0.2)
    controller.playbook("restart", "-e", "target=all").ends(0)
    docker("system prune --force")

    check = controller.playbook("switch", "-e", "target=all to=llm", "--check").ends(0)
    assert ("Compose project llm has been removed, and will be made again" in check.output, docker.all()) == (True, {})
    assert check.said("committed") == ["spark: Would enable Compose project llm, and disable chat.service."]
    controller.playbook("switch", "-e", "target=all to=llm").ends(0)
    assert docker.all() == dict.fromkeys(["llm-model-1", "llm-proxy-1"], ("running", "unless-stopped"))
    assert (len(gpu_pids(spark)), len(copies())) == (1, 2)

    controller.playbook("switch", "-e", "target=all to=chat").ends(0)
    controller.variables["gpufleet_workloads"] = [chat, {"unit": "other", "model": "other"}]
    controller.playbook("switch", "-e", "target=all to=other").ends(0)
    assert (copies(), docker.litter(), len(docker.all())) == ([], [], 2)
