"""Real Ray, Ollama and sparkrun, each from `discover` to a restart. Only their GPU memory is a stand-in."""

import json
import re

import pytest
import yaml

from lab import programs
from lab.host import wait_for
from lab.image import PROGRAMS
from lab.network import Network
from support.discovering import discover, vacate_and_restart
from support.engines import FLAGS, MODEL, VOLUMES, Engine, holds_the_model, run_until_it_holds, script
from support.manual import STANDINS
from support.serving import gpu_pids, serve

pytestmark = [pytest.mark.engines, pytest.mark.long]


def test_a_ray_pair_whose_launchers_remove_their_containers(controller, boot):
    """As in NVIDIA's recipe: a script on each host runs Ray in the foreground, and the server comes from exec."""
    head, _worker = hosts = boot("head", "worker")
    engines = [Engine(host) for host in hosts]
    variables = f"-e PYTHONPATH={programs.from_pypi('ray')} "
    variables += "-e RAY_USAGE_STATS_ENABLED=0 -e RAY_AUTH_TOKEN=lab -e PYTHONUNBUFFERED=1"
    # Ray gives its processes 30 seconds to start, in which each would otherwise compile all of it.
    variables += " -e PYTHONPYCACHEPREFIX=/bytecode -v /var/tmp:/bytecode"
    around = f"{FLAGS} -v /opt:/opt:ro -v /etc/passwd:/etc/passwd:ro --tmpfs /tmp:exec {variables}"
    sizes = """--num-cpus=1 --object-store-memory=80000000 --resources='{"half": 1}'"""
    start = f"python3 -m ray.scripts.scripts start --block {sizes}"
    roles = ("--head --port=6379 --include-dashboard=false", "--address=192.0.2.1:6379")
    serve_command = "docker exec -d node python3 /opt/ray_server.py"
    head.write("/opt/ray_server.py", (STANDINS / "ray_server.py").read_text())
    with Network(hosts):
        for number, (host, role) in enumerate(zip(hosts, roles), 1):
            run = f"docker run --name node {around} model:1 {start} {role} --node-ip-address=192.0.2.{number}"
            script(host, "/opt/run_cluster.sh", f"trap 'docker stop node; docker rm node' EXIT\n{run}")
            host.run("systemd-run --quiet --unit=launcher /opt/run_cluster.sh")
            log = "journalctl --output=cat --unit=launcher"
            wait_for(lambda host=host, log=log: re.search("runtime started|Failed with", host.run(log)), "Ray")
            assert "Ray runtime started" in host.run(log), host.run(log)
        head.run(serve_command)
        assert [holds_the_model(host) for host in hosts] == [True, True]
        wait_for(lambda: head.run("grep ':1F40 ' /proc/net/tcp", check=False), "the server")

        listed = json.dumps({"gpufleet_workloads": [{"container": "node"}], "target": "head"})
        refusal = controller.playbook("restart", "--check", "-e", listed).ends(2).failure
        assert "Container node has a listening process (pid " in refusal[0]

        printed = discover(controller, f"[{serve_command.replace(' ', ', ')}]")
        for name, text in printed.items():
            found = yaml.safe_load(text)
            assert (found["gpufleet_pair"], found["gpufleet_start_order"]) == (["head", "worker"],) * 2
            assert found["gpufleet_workloads"][0].get("start") == {"head": "FILL_IN", "worker": None}[name]
        vacate_and_restart(controller, hosts)
    assert [(docker.all(), docker.litter()) for docker in engines] == [({"node": ("running", "no")}, [])] * 2


def test_ollama_is_found_while_it_is_idle_and_comes_back_without_a_model(controller, spark):
    import numpy
    from rolling.image import write_model

    ollama = f"HOME=/root {programs.ollama()}"
    write_model(PROGRAMS / "ollama/model.gguf", numpy.random.default_rng(1))
    serve(spark, "ollama", f"Environment=HOME=/root OLLAMA_NO_CLOUD=1\nExecStart={programs.ollama()} serve")
    wait_for(lambda: spark.run(f"{ollama} list", check=False), "Ollama")
    spark.write(
        "/opt/Modelfile", "FROM /opt/programs/ollama/model.gguf\nPARAMETER num_predict 4\nPARAMETER num_ctx 256"
    )
    spark.run(f"{ollama} create tiny --file /opt/Modelfile")

    def ask():
        """The driver lists the runner that the request has started, for as long as that lives."""
        assert spark.run(f"{ollama} run tiny Hello")
        runner = spark.run("pgrep -f '^[^ ]*ollama runner'")
        hold = f"gpu-hold -p {runner} 40960 & tail --pid={runner} -s 0.05 -f /dev/null; kill $!"
        assert run_until_it_holds(spark, f"setsid -f sh -c '{hold}'") == int(runner)

    found = yaml.safe_load(discover(controller)["spark"])
    assert found == {"gpufleet_workloads": [{"unit": "ollama.service", "on_demand": True}]}
    ask()
    vacate_and_restart(controller, [spark], on_gpu=0)
    ask()
    controller.playbook("restart", "-e", "target=all gpufleet_workloads=unit=ollama").ends(0)
    assert gpu_pids(spark) == set()


def test_sparkrun(controller, spark):
    script(spark, "/usr/bin/nvidia-container-runtime-hook", "")  # With this stand-in, Docker takes --gpus.
    docker = Engine(spark)
    recipe = {
        "recipe_version": "2",
        "model": "/opt/model",
        "runtime": "vllm",
        "container": "model:1",
        "max_nodes": 1,
        "executor_config": {"volumes": VOLUMES, "shm_size": "64m", "ulimit": []},
        "command": f"sh -c 'exec {MODEL}' --",
    }
    spark.write("/opt/recipe.yaml", yaml.safe_dump(recipe))
    spark.write("/root/.config/sparkrun/registries.yaml", "registries: []\n")
    spark.write("/opt/model/config.json", "{}")
    spark.write("/opt/model/model.safetensors", "weights")
    # It logs in to this lab host, on the host's own loopback.
    spark.run("mkdir -p /root/.ssh; ssh-keygen -qt ed25519 -N '' -f /root/.ssh/id_ed25519")
    spark.run("cat /root/.ssh/id_ed25519.pub >>/etc/ssh/lab_key.pub; ssh-keyscan localhost >/root/.ssh/known_hosts")
    variables = f"SPARKRUN_NO_TELEMETRY=1 HF_HUB_OFFLINE=1 PYTHONPATH={programs.from_pypi('sparkrun')}"
    words = "run /opt/recipe.yaml --hosts localhost --offline --no-ready-wait --executor-args=--pid=host"
    script(spark, "/opt/up.sh", f"HOME=/root USER=root {variables} python3 -m sparkrun {words}")
    spark.run("/opt/up.sh")
    assert holds_the_model(spark)
    (entry,) = yaml.safe_load(discover(controller, "[/opt/up.sh]")["spark"])["gpufleet_workloads"]
    assert entry == {"container": "sparkrun_*", "memory": "98GiB", "start": "FILL_IN"}
    vacate_and_restart(controller, [spark])
    assert (len(docker.all()), docker.litter()) == (1, [])
