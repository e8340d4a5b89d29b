"""The examples of the manual and of ansible-doc, as they are written. The programs that they name only log a line."""

import importlib
import json
import shlex

import pytest
import yaml

from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._placement.work import parse_work
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.options import parse_vacate_options
from ansible_collections.gpufleet.admission.plugins.plugin_utils._cloud import parse_endpoints
from lab.host import wait_for
from support.engines import Engine, rank, script
from support.examples import blocks, commands, read_page
from support.serving import WORKER, gpu_pids, http_server, install, serve
from support.vacating import outcomes

PROGRAMS = ("/opt/build.sh", "/opt/evaluate.sh", "/opt/train.sh", "/usr/local/bin/docker", "/usr/local/bin/make")


def prepare(controller, hosts):
    for name, host in zip(controller.hosts, hosts):
        controller.write(f"host_vars/{name}.json", json.dumps(host.connection()))
        for program in PROGRAMS:
            host.write(program, '#!/bin/sh\necho "${0##*/}" "$@" >>/tmp/ran\n')
        host.run(f"chmod +x {' '.join(PROGRAMS)}; install -m 666 /dev/null /tmp/ran")
    controller.write("build.yml", "- ansible.builtin.command: /opt/build.sh")
    controller.write("group_vars/all.json", json.dumps({"gpufleet_stable_for": 0.2}))


@pytest.mark.engines
def test_the_readme(controller, boot):
    hosts = boot("spark-1", "spark-2")
    engines = [Engine(host) for host in hosts]
    for number, (host, docker) in enumerate(zip(hosts, engines)):
        docker.serve("vllm", "--restart always", rank(number))
        script(host, "/opt/build.sh", "docker ps --quiet --filter name=vllm | wc -l >/tmp/ran")
    # The connections go into a group's variables, since the hosts' own files are for `discover` to write.
    connection = {key: f"{{{{ lab[inventory_hostname].{key} }}}}" for key in hosts[0].connection()}
    controller.write(
        "group_vars/all.json", json.dumps({"lab": controller.hosts, **connection, "gpufleet_stable_for": 0.2})
    )
    controller.write("build.yml", "- ansible.builtin.command: /opt/build.sh")
    play = read_page(controller, "README.md")
    (discover, *found), (admit, *refusal), (status, *table) = map(str.splitlines, blocks("README.md", "console"))
    assert "\n".join(found[:-1]) in controller.start(*shlex.split(discover)[1:]).ends(0).output
    assert controller.start(*shlex.split(admit)[1:]).ends(2).failure in "".join(refusal)
    assert [line.rstrip() for line in controller.start(*shlex.split(status)[1:]).ends(0).result["msg"][:3]] == table
    run = controller.play(play, "-i", "hosts.yml").ends(0)
    assert run.said("stopped") == [f"spark-{number}: Vacant; stopped container vllm." for number in (1, 2)]
    assert (hosts[0].run("cat /tmp/ran"), [each.all() for each in engines]) == (
        "0",
        [{"vllm": ("running", "always")}] * 2,
    )


@pytest.mark.long
def test_vacating_and_recovery(controller, boot):
    head, worker, third = hosts = boot("spark-1", "spark-2", "spark-3")
    prepare(controller, hosts)
    serve(head, "vllm-head")
    serve(head, "http", http_server(head))
    serve(worker, "vllm-worker")
    serve(third, "vllm")
    controller.hosts["spark-3"]["gpufleet_units"] = "vllm"
    controller.variables["gpufleet_owned_by"] = "group-a"
    controller.play(read_page(controller, "docs/vacating.md"), "-i", "hosts.yml").ends(0)
    assert worker.run("cat /tmp/ran") == "build.sh"
    vacate, restore = commands("docs/vacating.md")
    token = controller.start(*vacate).ends(0).result["token"]
    restored = controller.start(*(word.replace("TOKEN", token) for word in restore)).ends(0)
    assert restored.result["restored"] == ["vllm.service"]
    for command in (*commands("docs/recovery.md"), *commands("docs/status.md")):
        controller.start(*command).ends(0)
    piped = controller.start("sh", "-c", *blocks("docs/status.md", "bash")).ends(0).output
    assert sorted(json.loads(piped)["hosts"]) == ["spark-1", "spark-2"]  # Those of the page's hosts.yml.


@pytest.mark.long
def test_an_upgrade_in_place_rolls_both_members_back_and_then_succeeds(controller, boot):
    hosts = boot("spark-1", "spark-2")
    prepare(controller, hosts)
    controller.variables.update(
        gpufleet_owned_by="group-a", gpufleet_units="vllm", gpufleet_pair=list(controller.hosts)
    )
    for host in hosts:
        host.write("/etc/vllm.env", "SIZE=99700")
        serve(host, "vllm", "EnvironmentFile=/etc/vllm.env\nExecStart=/usr/local/bin/gpu-hold $SIZE")
    controller.write("new_tag.yml", "- ansible.builtin.copy: {dest: /etc/vllm.env, content: 'SIZE={{ size }}'}")
    play = json.dumps([{**json.loads(read_page(controller, "docs/cutover.md"))[0], "hosts": "all"}])

    def upgrade(sizes, code):
        for variables, size in zip(controller.hosts.values(), sizes):
            variables["size"] = size
        output = controller.play(play).ends(code).output
        assert [len(wait_for(lambda host=host: gpu_pids(host), "the model")) for host in hosts] == [1, 1]
        return output, [host.run("cat /etc/vllm.env") for host in hosts]

    output, files = upgrade(["--bad", 90000], 2)
    assert ("spark-1: The new workloads did not stay up: vllm.service is" in output, files) == (
        True,
        ["SIZE=99700"] * 2,
    )
    output, files = upgrade([90000, 90000], 0)
    assert ("spark-2: Upgraded vllm.service. spark-1: Upgraded" in output, files) == (True, ["SIZE=90000"] * 2)


@pytest.mark.long
def test_the_playbooks_and_the_reboot_of_maintenance(controller, boot):
    hosts = boot("spark-1", "spark-2")
    prepare(controller, hosts)
    for host in hosts:
        serve(host, "vllm")
    groups = {"children": {"pair_a": {"hosts": {"spark-1": None}}}, "hosts": {"spark-2": None}}
    variables = {"gpufleet_owned_by": "group-a", "gpufleet_units": "vllm"}
    controller.write("hosts.yml", json.dumps({"serving": {**groups, "vars": variables}}))
    controller.write("patch.yml", "- ansible.builtin.command: touch /patched")
    controller.write("new_driver.yml", "- ansible.builtin.reboot:")
    for command in commands("docs/maintenance.md"):
        controller.start(*command).ends(0)
    play = read_page(controller, "docs/maintenance.md")
    controller.play(play, "-i", "hosts.yml").ends(0)
    assert [(len(outcomes(host)), host.run("ls /patched")) for host in hosts] == [(4, "/patched"), (2, "/patched")]


@pytest.mark.long
def test_gating_leases_guarding_the_shell_and_placement(controller, boot):
    (host,) = boot("spark-1")
    prepare(controller, [host])
    (controller.folder / "host_vars/spark-1.json").unlink()
    controller.variables["gpufleet_owned_by"] = "group-a"
    pages = [
        f"docs/{name}.md" for name in ("installing", "gating", "leases", "guarding", "shell", "placement", "monitoring")
    ]
    controller.play(json.dumps([play for page in pages for play in json.loads(read_page(controller, page))])).ends(0)
    for command in (command for page in pages for command in commands(page)):
        controller.start(*command).ends(0)
    assert "there is room" in host.run(*blocks("docs/shell.md", "bash"))
    assert host.run("cat /tmp/ran").splitlines() == [
        *("build.sh", "evaluate.sh", "docker run --rm --name build builder:latest"),
        *("train.sh --rank=0 --master=spark-1 --cpus=1", "build.sh", "evaluate.sh", "build.sh"),
    ]
    host.write("/opt/build.sh", "#!/bin/sh\nsleep 15; echo built")
    assert host.run(*blocks("docs/jobs.md", "bash")).endswith("Cancelled evaluate, which was waiting.\nbuilt")


@pytest.mark.long
def test_the_readmes_of_the_roles(controller, boot):
    (host,) = boot("spark-1")
    prepare(controller, [host])
    controller.variables.update(gpufleet_owned_by="group-a", gpufleet_optional_units="vllm")
    pages = [f"roles/{role}/README.md" for role in ("cli", "metrics", "lease", "place", "vacate", "cutover")]
    plays = [play for page in pages for play in json.loads(read_page(controller, page))]
    controller.play(json.dumps(plays[:4])).ends(0)
    serve(host, "vllm")
    install(host, "vllm-v2", WORKER)
    controller.play(json.dumps(plays[4:])).ends(0)
    assert host.run("cat /tmp/ran").splitlines() == ["build.sh"] * 4
    assert host.run("systemctl is-active gpufleet-metrics.timer vllm vllm-v2").split() == [
        "active",
        "inactive",
        "active",
    ]


@pytest.mark.parametrize("page", ["options", "workloads", "gating", "vacating", "maintenance", "leases", "placement"])
def test_the_variables_that_a_page_shows_are_understood(page):
    shown = [each for each in map(yaml.safe_load, blocks(f"docs/{page}.md", "yaml")) if isinstance(each, dict)]
    options = {name[9:]: value for each in shown[::-1] for name, value in each.items() if name.startswith("gpufleet_")}

    def parsed(given):
        endpoints = parse_endpoints(given.get("cloud_endpoints"))
        return (
            parse_settings(given),
            parse_vacate_options(given),
            parse_work({"classes": given.get("classes")}),
            endpoints,
        )

    assert options
    for name in set(options) - {"offers", "pair", "start_order"}:
        assert parsed({name: options[name]}) != parsed({}), name


def test_the_examples_of_ansible_doc(controller, spark):
    prepare(controller, [spark])
    controller.variables["gpufleet_owned_by"] = "group-a"
    modules = "admit host_occupancy lease lease_info guarded_command pair_vacated cli_installed place_survey"
    plugins = [*(f"modules.{name}" for name in modules.split()), "filter.layout", "filter.route"]
    package = "ansible_collections.gpufleet.admission.plugins"
    tasks = [task for name in plugins for task in yaml.safe_load(importlib.import_module(f"{package}.{name}").EXAMPLES)]
    controller.write("host_vars/spark.json", json.dumps({"gpufleet_subject": "group-a"}))
    run = controller.play(json.dumps([{"hosts": "spark", "tasks": tasks}])).ends(0)
    assert run.result["msg"]["hosts"][0]["name"] == "spark-2"
    assert spark.run("cat /tmp/ran").splitlines() == [
        "make -C /srv/image",
        "docker run --rm --name eval --gpus device=0 eval:latest",
    ]
