"""The tutorial, the recipes and the commands of recovery, as they are written, with what they are said to print."""

import json
import os
import shlex
import signal

import pytest

from lab.host import wait_for
from lab.network import Network
from support.engines import Engine, holds_the_model, run_until_it_holds, script
from support.examples import commands
from support.manual import STANDINS, Section, assert_shows, connect, install_standins
from support.serving import gpu_pids, serve
from support.vacating import BY_AN_OPERATOR, RESTORED, outcomes, state

pytestmark = pytest.mark.long
TUTORIAL, RECIPES, TROUBLE = (f"docs/{name}.md" for name in ("tutorial", "recipes", "troubleshooting"))
PROBED = [{"model": "chat", "prompt": "Hi", "max_tokens": 1}, None]


def ask(url, data=None):
    """A command that prints the status of the answer."""
    program = f"import urllib.request as r; print(r.urlopen({url!r}, {data!r}).status)"
    return f"python3 -c {shlex.quote(program)}"


def await_answer(host, url):
    wait_for(lambda: host.run(ask(url), check=False) == "200", url)


def probe_of(docker, name):
    return json.loads(docker(f"exec {name} cat /posted"))


def serve_vllm(docker, flags=""):
    docker.serve("vllm", "--restart always", f"vllm {flags}")
    assert holds_the_model(docker.host)


@pytest.fixture
def recipe(controller, boot):
    """Boots the hosts with their stand-ins, and writes the recipe's files."""

    def recipe(heading, *workers):
        hosts = boot("spark-1", *workers)
        connect(controller, hosts)
        for host in hosts:
            install_standins(host)
        Section(controller, RECIPES, "Recipes").write_files()
        return Section(controller, RECIPES, heading).write_files(hosts[0]), *hosts

    return recipe


@pytest.mark.engines
def test_the_tutorial(controller, boot):
    head, worker = hosts = boot("spark-1", "spark-2")
    connect(controller, hosts)
    engines = [Engine(host) for host in hosts]
    for docker, flags in zip(engines, ("", "--node-rank 1 --headless")):
        install_standins(docker.host)
        serve_vllm(docker, flags)
    script(head, "/opt/build.sh", "echo containers: $(docker ps | grep -v gpufleet-copy- | sed 1d | wc -l) >>/built")
    await_answer(head, "http://localhost:8000/health")
    tutorial, pids = Section(controller, TUTORIAL).write_files(), [gpu_pids(host) for host in hosts]

    tutorial.run(0, 0, 2, 0)
    assert ([gpu_pids(host) for host in hosts], head.run("cat /built", check=False)) == (pids, "")
    engines[0]("exec vllm rm /posted")
    tutorial.finish(0, 0, 0)
    assert (head.run("cat /built"), probe_of(engines[0], "vllm")) == ("containers: 0", PROBED)
    assert [docker.all() for docker in engines] == [{"vllm": ("running", "always")}] * 2
    assert (outcomes(head), outcomes(worker)) == (RESTORED, RESTORED)

    script(head, "/opt/build.sh", "sleep 901\ngpu-hold 48000")
    interrupted = controller.start("ansible-playbook", "-i", "hosts.yml", "vacate.yml")
    build = wait_for(lambda: head.run("pgrep -xf 'sleep 901'", check=False), "the build", 200)
    os.killpg(interrupted.process.pid, signal.SIGINT)
    assert (interrupted.process.wait(60) != 0, head.run("pgrep -xf 'sleep 901'")) == (True, build)
    Section(controller, TUTORIAL, "If you are interrupted").finish(0)
    assert head.run("pgrep -f '^(sleep 901|/bin/sh /opt/build.sh)'", check=False) == ""
    assert [(holds_the_model(host), outcomes(host)[:1]) for host in hosts] == [(True, BY_AN_OPERATOR)] * 2


@pytest.mark.engines
def test_the_recipe_for_compose(recipe):
    section, host = recipe("Docker Compose")
    docker = Engine(host)
    host.write("/opt/llm/compose.override.yaml", (STANDINS / "compose.override.txt").read_text())
    host.run("cd /opt/llm; docker compose up -d")
    await_answer(host, "http://localhost:8001/health")
    ids = docker.ids()

    section.finish(0)
    assert docker.all() == dict.fromkeys(("llm-chat-1", "llm-embed-1"), ("running", "unless-stopped"))
    assert (docker.ids(), probe_of(docker, "llm-chat-1"), outcomes(host)) == (ids, PROBED, RESTORED)
    since = f"--since {docker.started_at('llm-chat-1')} --until $(date +%s.%N)"
    events = docker(f"events {since} --filter event=start --filter event=health_status --format '{{{{json .}}}}'")
    assert [(each["Actor"]["Attributes"]["name"], each["Action"]) for each in map(json.loads, events.splitlines())] == [
        ("llm-chat-1", "start"),
        ("llm-chat-1", "health_status: healthy"),
        ("llm-embed-1", "start"),
    ]


@pytest.mark.engines
def test_the_recipe_for_a_launcher(recipe):
    section, host = recipe("A launcher that uses `--rm`")
    docker = Engine(host)
    host.run("usermod -aG docker ops")
    run_until_it_holds(host, "runuser -u ops /opt/serve.sh")
    ids = docker.ids()

    section.finish(0)
    assert (docker.all(), docker.ids() & ids) == ({"vllm_node": ("running", "no")}, set())
    assert (probe_of(docker, "vllm_node"), outcomes(host)) == (PROBED, RESTORED)
    assert host.run("journalctl -o cat -t gpufleet-vllm_node") == "ops launched in /home/ops with HF_HOME=/models"


@pytest.mark.engines
def test_the_recipe_for_a_head_that_starts_its_workers(recipe):
    section, head, worker = recipe("A head that starts its workers", "spark-2")
    engines = [Engine(host) for host in (head, worker)]
    for host in (head, worker):
        host.run("usermod -aG docker ops")
    head.run("echo 192.0.2.2 spark-2 >>/etc/hosts")
    head.run("runuser -l ops -c 'mkdir -p .ssh; ssh-keygen -qt ed25519 -N \"\" -f .ssh/id_ed25519'")
    worker.run("cat >>/etc/ssh/lab_key.pub", head.run("cat /home/ops/.ssh/id_ed25519.pub"))
    head.write("/home/ops/.ssh/known_hosts", f"spark-2 {worker.run('cat /etc/ssh/ssh_host_ed25519_key.pub')}\n")
    with Network([head, worker]):
        run_until_it_holds(head, "runuser -u ops /opt/serve-pair.sh")
        assert holds_the_model(worker)
        ids = [docker.ids() for docker in engines]
        section.finish(0)
    for docker, before in zip(engines, ids):
        assert (docker.all(), docker.ids() & before) == ({"vllm_node": ("running", "no")}, set())
        assert (holds_the_model(docker.host), outcomes(docker.host)) == (True, RESTORED)
    assert probe_of(engines[0], "vllm_node") == PROBED


def test_the_recipe_for_ollama(recipe):
    section, host = recipe("Ollama")
    serve(host, "ollama", "ExecStart=/usr/local/bin/ollama serve\nRestart=always")
    await_answer(host, "http://localhost:11434/api/version")

    section.run(0, 2)
    assert (host.run(ask("http://localhost:11434/api/generate", b"{}")), holds_the_model(host)) == ("200", True)
    section.finish(0)
    assert (host.run("systemctl is-active ollama"), gpu_pids(host), outcomes(host)) == ("active", set(), RESTORED)


@pytest.mark.engines
def test_the_recipe_for_a_proxy(recipe):
    section, host = recipe("A proxy in front")
    docker = Engine(host)
    serve_vllm(docker)
    docker.serve("litellm", "--restart always", "proxy")
    await_answer(host, "http://localhost:4000/health")
    proxy_start = docker.started_at("litellm")
    # The request outlasts the beginning of the drain by more than a stop would take.
    script(host, "/opt/client", f"{ask('http://localhost:4000/slow')} >/answer")
    draining = "journalctl -t gpufleet GPUFLEET_EVENT=drain | grep -q gpufleet"
    script(host, "/opt/finish", f"until {draining}; do sleep 0.5; done; sleep 4; docker exec vllm touch /finish")
    host.run("systemd-run --quiet /opt/client; systemd-run --quiet /opt/finish")

    section.finish(0)
    assert (host.run("cat /answer"), host.run(ask("http://localhost:4000/health"))) == ("200", "200")
    assert (docker.started_at("litellm"), probe_of(docker, "vllm"), outcomes(host)) == (proxy_start, PROBED, RESTORED)


@pytest.fixture
def left_open(controller, boot):
    """Boots a pair that serves from units, and gives a function that leaves a vacate of it open."""

    def left_open(*names):
        hosts = boot(*names)
        for host in hosts:
            serve(host, "vllm")
        variables = {"gpufleet_workloads": [{"unit": "vllm"}], "gpufleet_pair": names, "gpufleet_owned_by": "group-a"}
        connect(controller, hosts, **variables, gpufleet_settle_timeout=3, ansible_host="{{ inventory_hostname }}")
        controller.write("hosts.yml", json.dumps({"pair_a": {"hosts": dict.fromkeys(names)}}))
        controller.write("body.yml", "- ansible.builtin.meta: end_play")  # Ansible then skips the role's restore.

        def interrupt_a_vacate(holder="ops"):
            options = {"subject": "group-a", "holder": holder, "reason": "nightly build", "tasks": "body.yml"}
            options = {f"vacate_{name}": value for name, value in {**options, "settle_timeout": 60}.items()}
            play = [{"hosts": "spark-1", "roles": [{"role": "gpufleet.admission.vacate", **options}]}]
            controller.play(json.dumps(play), "-i", "hosts.yml").ends(0)
            for host in hosts:
                assert (state(host)["record"]["phase"], gpu_pids(host)) == ("vacated", set())

        return interrupt_a_vacate, *hosts

    return left_open


def test_troubleshooting_a_colleagues_vacate_with_a_leftover(controller, left_open):
    interrupt_a_vacate, head, worker = left_open("spark-1", "spark-2")
    interrupt_a_vacate(holder="ci")
    Section(controller, TROUBLE, "The model is down").finish(0)
    serve(head, "build", "ExecStart=@/usr/local/bin/gpu-hold python3 48000")

    blocked = Section(controller, TROUBLE, "A vacate is still open").finish(2, 2)
    no_room = Section(controller, TROUBLE, "The model does not fit")
    assert_shows(no_room.block("text"), blocked.failure[0])
    assert gpu_pids(worker) == set()
    no_room.finish(0, 0)
    assert [(holds_the_model(host), outcomes(host)) for host in (head, worker)] == [(True, BY_AN_OPERATOR)] * 2

    afterwards = Section(controller, TROUBLE, "Afterwards")
    assert "Restored vllm.service" in afterwards.finish(0).output
    assert "Starting gpufleet-fence-" in head.run(afterwards.block("bash"))


def test_troubleshooting_a_model_that_never_starts(controller, left_open):
    interrupt_a_vacate, host = left_open("spark-1")
    interrupt_a_vacate()
    host.run("mv /usr/local/bin/gpu-hold /opt")
    assert controller.playbook("restore", "-e", "target=spark-1").ends(2).failure[0] == (
        "spark-1: Not restored: vllm.service is failed. The record stays open."
    )

    Section(controller, TROUBLE, "The model does not start").finish(0)
    assert (outcomes(host), gpu_pids(host)) == ([("abandoned", "operator")], set())
    host.run("mv /opt/gpu-hold /usr/local/bin")
    Section(controller, TROUBLE, "Nothing is open").finish(0)
    assert (holds_the_model(host), outcomes(host)[0]) == (True, RESTORED[0])


def test_troubleshooting_a_damaged_record_and_restoring_without_a_controller(controller, left_open):
    interrupt_a_vacate, host = left_open("spark-1")
    controller.play("[{hosts: spark-1, roles: [gpufleet.admission.cli]}]").ends(0)
    interrupt_a_vacate(holder="ci")
    token = state(host)["record"]["token"]
    host.run("echo damaged >/var/lib/gpufleet/vacate.json")

    Section(controller, TROUBLE, "The record is damaged").finish(0)
    assert wait_for(lambda: state(host)["record"], "the record to come back", 60)["token"] == token
    assert host.run(Section(controller, TROUBLE, "A vacate is still open").block("bash")) == "Restored vllm.service."
    assert (holds_the_model(host), outcomes(host)) == (True, BY_AN_OPERATOR)


def test_the_commands_of_recovery(controller, left_open):
    interrupt_a_vacate, host = left_open("spark-1")
    restore, abandon = commands("docs/recovery.md")
    interrupt_a_vacate()
    assert controller.start(*restore).ends(0).said("restored") == ["spark-1: Restored vllm.service."]
    assert (holds_the_model(host), outcomes(host)) == (True, BY_AN_OPERATOR)

    interrupt_a_vacate()
    assert controller.start(*abandon).ends(0).result["msg"] == "Abandoned; nothing was started."
    assert (gpu_pids(host), outcomes(host)) == (set(), [("abandoned", "operator"), *BY_AN_OPERATOR])
