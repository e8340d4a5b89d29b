"""A hold of a pair whose head starts its worker over SSH expires while the worker has no room."""

import pytest

from lab.host import wait_for
from lab.network import Network
from support.direct import age
from support.engines import FLAGS, IDLE, MODEL, Engine, holds_the_model, run_until_it_holds, script
from support.serving import gpu_pids, lowest_available, stray
from support.vacating import problem_of, state, wait_until_closed

# Its argument is how long the model takes before it holds its memory.
HALF = f"""docker run -d --rm --name vllm_node {FLAGS} model:1 {IDLE}
docker exec -d vllm_node sh -c 'sleep $0; exec {MODEL}' $1"""


@pytest.mark.engines
@pytest.mark.parametrize("probe", [False, pytest.param(True, marks=pytest.mark.long)], ids=["closed", "waiting"])
def test_restore_starts_the_pair_in_order_once_the_room_has_returned(controller, boot, probe):
    head, worker = hosts = boot("head", "worker")
    engines = [Engine(host) for host in hosts]
    ssh = "ssh -o BatchMode=yes -o StrictHostKeyChecking=no 192.0.2.2"
    head.run("mkdir -p /root/.ssh; ssh-keygen -qt ed25519 -N '' -f /root/.ssh/id_ed25519")
    worker.run("cat >>/etc/ssh/lab_key.pub", head.run("cat /root/.ssh/id_ed25519.pub"))
    for host in hosts:
        script(host, "/opt/half.sh", HALF)
    script(head, "/opt/pair.sh", f"/opt/half.sh 0\n{ssh} /opt/half.sh $(cat /delay) || true")
    controller.variables.update(
        gpufleet_pair=["head", "worker"], gpufleet_start_order=["head", "worker"], gpufleet_stable_for=0.2
    )
    for name, start in (("head", "/opt/pair.sh"), ("worker", "/bin/true")):
        controller.hosts[name]["gpufleet_workloads"] = [{"container": "vllm_node", "start": [start]}]
    if probe:
        controller.hosts["head"]["gpufleet_ready"] = {"argv": [*ssh.split(), "pgrep", "-x", "gpu-hold"]}

    with Network(hosts):
        head.write("/delay", "0")
        run_until_it_holds(head, "/opt/pair.sh")
        assert holds_the_model(worker)
        controller.playbook("hold", "-e", "target=head duration=1h").ends(0)
        pid = stray(worker, "50000")
        head.write("/delay", "600")
        age(worker)
        assert f"(pid {pid}," in problem_of(worker)
        age(head)
        wait_for(lambda: gpu_pids(head), "the head to start by itself")
        wait_for(
            lambda: "Stopping container" in worker.run("journalctl -t gpufleet") and not engines[1].all(), "the fence"
        )
        if not probe:
            wait_until_closed(head)

        worker.run(f"kill {pid}")
        remedy = (
            "There is room now, but only a peer's command starts container vllm_node. Run gpufleet.admission.restore."
        )
        wait_for(lambda: state(worker)["record"]["problem"] == remedy, "the worker to see the room")
        shown = " ".join(" ".join(controller.playbook("status").ends(0).result["msg"]).split())
        assert ("There is room now" in shown, str(pid) in shown.split()) == (True, False), shown

        head.write("/delay", "0")
        alone = engines[0].ids()
        run = controller.playbook("restore", "-e", "target=worker").ends(0)
    assert run.said("stopped_again") == [
        f"{name}: Down again, so that the pair starts in order." for name in ("head", "worker")
    ]
    assert [docker.all() for docker in engines] == [{"vllm_node": ("running", "no")}] * 2
    assert engines[0].ids() != alone and engines[0].started_at("vllm_node") < engines[1].started_at("vllm_node")
    for host in hosts:
        assert (holds_the_model(host), state(host)["record"], lowest_available(host) > 6) == (True, None, True)
