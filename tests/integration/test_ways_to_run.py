"""Each way in which people run a model: `discover`, and at most one blank, must be enough to bring it back."""

import pytest
import yaml

from lab.host import wait_for
from lab.network import Network
from support.discovering import discover, vacate_and_restart
from support.engines import FLAGS, IDLE, MODEL, Engine, holds_the_model, rank, run_until_it_holds, script
from support.serving import gpu_pids, install, serve

pytestmark = pytest.mark.engines
LAB = "/var/lib/gpulab"
# A GPU process that listens on the first port, and connects to the address and the port that follow.
HALF = """import os, socket, sys, time
own = socket.create_server(("", int(sys.argv[1])))
other = None
while sys.argv[2:] and not other:
    try: other = socket.create_connection((sys.argv[2], int(sys.argv[3])))
    except OSError: time.sleep(0.1)
link = other or own.accept()[0]
own.set_inheritable(True), link.set_inheritable(True)
os.execv("/usr/local/bin/gpu-hold", ["worker", "99700"])
"""


def entries(printed):
    return [
        {key: value for key, value in each.items() if key != "memory"}
        for each in yaml.safe_load(printed)["gpufleet_workloads"]
    ]


def test_a_oneshot_wrapper_is_found_behind_its_container(controller, spark):
    docker = Engine(spark)
    script(spark, "/opt/up.sh", f"docker run -d --rm --name vllm {FLAGS} model:1 {IDLE}\ndocker exec -d vllm {MODEL}")
    install(spark, "model", "Type=oneshot\nRemainAfterExit=yes\nExecStart=/opt/up.sh\nExecStop=docker stop vllm")
    run_until_it_holds(spark, "systemctl start model")
    docker.create("spare", "--device /dev/null:/dev/nvidia0")
    printed = discover(controller)["spark"]
    assert entries(printed) == [{"unit": "model.service"}, {"container": "vllm"}]
    assert "too:\n# - {container: spare, model: spare}\n" in printed
    vacate_and_restart(controller, [spark])
    assert docker.all() == {"vllm": ("running", "no"), "spare": ("created", "no")}


@pytest.mark.long
def test_a_users_launcher(controller, spark):
    docker = Engine(spark)
    spark.run("usermod -aG docker ops; mkdir /home/ops/.cache")
    run = f"docker run -d --rm --name vllm -v $HOME/.cache:/cache {FLAGS} model:1 {MODEL}"
    script(spark, "/home/ops/up.sh", run)
    run_until_it_holds(spark, "runuser -u ops /home/ops/up.sh")
    assert entries(discover(controller, "[./up.sh]")["spark"]) == [
        {"container": "vllm", "user": "ops", "start": "FILL_IN"}
    ]
    vacate_and_restart(controller, [spark])
    assert "/home/ops/.cache:/cache" in docker.inspect("vllm")["HostConfig"]["Binds"]


@pytest.mark.long
def test_a_python_server_under_nohup_beside_another_python(controller, spark):
    spark.write("/opt/serve.py", f"import os\nos.system('exec setpriv --pdeathsig TERM {MODEL}')\n")
    start = "setsid -f nohup python3 -u /opt/serve.py --api-key hunter2"
    run_until_it_holds(spark, f"runuser -u ops -- sh -c 'cd; {start}'")
    serve(spark, "other", "User=ops\nExecStart=python3 -c 'import time; time.sleep(9999)'")
    printed = discover(controller, start)["spark"]
    pattern = "^([^ ]*/)?python3 (-[^ ]+ )*([^ ]*/)?serve[.]py( |$)"
    assert (entries(printed)[0]["stop"], "hunter2" in printed) == (["pkill", "-u", "ops", "-f", pattern], False)
    vacate_and_restart(controller, [spark])
    assert spark.run("systemctl is-active other") == "active"


@pytest.mark.long
def test_a_pair_whose_members_each_run_their_own_launcher_gets_a_blank_for_each(controller, boot):
    """Nothing on the head would start this worker, so `[/bin/true]` would lose it."""
    hosts = boot("a", "b")
    for number, host in enumerate(hosts):
        Engine(host)
        script(host, "/opt/node.sh", f"docker run --rm --name vllm {FLAGS} model:1 {rank(number)}")
        run_until_it_holds(host, "tmux new-session -d -s vllm /opt/node.sh")
    discover(controller, "[/opt/node.sh]", "[/opt/node.sh]")
    vacate_and_restart(controller, hosts)


@pytest.mark.long
def test_a_pod(controller, spark):
    """kubectl and the pod's cgroup are stand-ins."""
    uid = "0f0e0d0c-1111-2222-3333-444455556666"
    scope = f"--slice=kubepods-pod{uid.replace('-', '_')}.slice --unit=cri-containerd-{'a' * 64}.scope"
    up = f"setsid -f systemd-run --quiet --scope {scope} {MODEL} >/dev/null 2>&1"
    scale = "scale --namespace=llm --replicas={} deployment/vllm"
    cases = f"'{scale.format(0)}') pkill -x gpu-hold;; '{scale.format(1)}') {up};; *) exit 2;;"
    script(spark, "/usr/local/bin/kubectl", f'case "$*" in {cases} esac')
    spark.run(f"mkdir -p /var/log/pods/llm_vllm-5d8f7c9b6d-x2k9q_{uid}")
    run_until_it_holds(spark, up)
    assert entries(discover(controller, f"kubectl {scale.format(1)}")["spark"])[0]["stop"] == [
        "kubectl",
        *scale.format(0).split(),
    ]
    vacate_and_restart(controller, [spark])


@pytest.mark.long
def test_a_swapper_stands_for_the_containers_that_it_starts(controller, spark):
    docker = Engine(spark)
    spark.run("cp /usr/bin/python3 /opt/llama-swap")
    run = f"docker run --rm --name chat {FLAGS} model:1 {MODEL}"
    spark.write(
        "/opt/swap.py",
        f"import os, socket\nwith socket.create_server(('', 8080)) as s:\n s.accept(); os.system({run!r})",
    )
    serve(spark, "swap", "ExecStart=/opt/llama-swap /opt/swap.py")
    wait_for(lambda: spark.run("grep ':1F90 ' /proc/net/tcp", check=False), "the swapper")
    run_until_it_holds(spark, "socat -u /dev/null TCP:127.0.0.1:8080")
    assert entries(discover(controller)["spark"]) == [{"unit": "swap.service", "on_demand": True}]
    vacate_and_restart(controller, [spark], on_gpu=0)
    assert (docker.all(), spark.run("systemctl is-active swap")) == ({}, "active")


@pytest.mark.long
def test_two_pairs_whose_heads_start_their_workers_are_told_apart_by_their_connections(controller, boot):
    hosts = boot("a", "b", "c", "d")
    engines, pairs = [Engine(host) for host in hosts], {1: 4, 3: 2}
    for host in hosts:
        host.write(f"{LAB}/half.py", HALF)
        half = f"docker run -d --rm --name node {FLAGS} model:1 {IDLE}\ndocker exec -d node python3 {LAB}/half.py $@"
        script(host, "/opt/half.sh", half)
    with Network(hosts):
        for first, second in pairs.items():
            head, worker = hosts[first - 1], hosts[second - 1]
            head.run("mkdir -p /root/.ssh; ssh-keygen -qt ed25519 -N '' -f /root/.ssh/id_ed25519")
            worker.run("cat >>/etc/ssh/lab_key.pub", head.run("cat /root/.ssh/id_ed25519.pub"))
            ssh = f"ssh -o BatchMode=yes -o StrictHostKeyChecking=no 192.0.2.{second}"
            script(head, "/opt/pair.sh", f"/opt/half.sh 8000\n{ssh} /opt/half.sh 10002 192.0.2.{first} 8000")
            run_until_it_holds(head, "/opt/pair.sh")
            assert holds_the_model(worker)
        printed = discover(controller, "[/opt/pair.sh]", "[/opt/pair.sh]")
        found = {name: yaml.safe_load(text) for name, text in printed.items()}
        assert {name: "".join(each["gpufleet_pair"]) for name, each in found.items()} == {
            "a": "ad",
            "b": "cb",
            "c": "cb",
            "d": "ad",
        }
        assert [each["gpufleet_workloads"][0]["start"] for each in found.values()] == ["FILL_IN", ["/bin/true"]] * 2
        vacate_and_restart(controller, hosts)
    assert [(docker.all(), len(gpu_pids(docker.host))) for docker in engines] == [({"node": ("running", "no")}, 1)] * 4


@pytest.mark.long
def test_two_servers_of_one_name_in_two_tmux_sessions_are_two_workloads(controller, spark):
    starts = [f"tmux new-session -d -s {name} gpu-hold 40000" for name in "ab"]
    for start in starts:
        run_until_it_holds(spark, start)
    found = entries(discover(controller, *starts)["spark"])
    assert [(each["name"], each["stop"][-1]) for each in found] == [("gpu-hold", "=a"), ("gpu-hold-2", "=b")]
