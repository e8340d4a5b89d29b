"""The playbook `discover`, and workloads as people type them."""

import json

import pytest
import yaml

from support.engines import FLAGS, IDLE, Engine, install_launcher, run_until_it_holds, script
from support.serving import gpu_pids, install, serve
from support.vacating import RoleRunner, snapshot

pytestmark = pytest.mark.engines
SMALL = "/usr/local/bin/gpu-hold 9000"
FOUND = """\
gpufleet_workloads:
  - container: plain  # It has gpu-hold on the GPU.
    memory: 9GiB
  - compose: llm  # It has gpu-hold on the GPU.
    memory: 18GiB
  - container: vllm_node  # It has gpu-hold on the GPU.
    memory: 9GiB
    # Fill in, since its server came from docker exec or from a prompt:
    start: FILL_IN  # the command that starts it, or [/bin/true] where a peer's does
  - unit: wrapper.service  # It runs container wrapped.
  - container: wrapped  # It has gpu-hold on the GPU.
    memory: 9GiB
  - container: "123"  # It has gpu-hold on the GPU.
    user: svc
    engine: podman
    memory: 9GiB
  - unit: quadlet.service  # It has gpu-hold on the GPU.
    memory: 9GiB
  - unit: embedder.service  # It has gpu-hold on the GPU.
    user: svc
    memory: 9GiB
  - name: gpu-hold  # It has gpu-hold on the GPU.
    user: ops
    memory: 9GiB
    running: [tmux, has-session, "-t", "=model"]
    stop: [tmux, kill-session, "-t", "=model"]
    # Fill in, since no unit or engine can start it again:
    start: FILL_IN  # one that makes the session too, as in [tmux, new-session, -d, -s, model, /path/to/script]
  - unit: watchdog.timer  # It would start container plain again.
gpufleet_tolerate:  # They are small. Keep those that are harmless.
  - {name: "rdp[{][{]x}}", max_memory: 512MiB}
"""


@pytest.mark.long
def test_what_it_prints_for_every_kind_vacates_the_host_once_the_blanks_are_filled(controller, spark):
    docker, rootless = Engine(spark), Engine(spark, "podman", "svc")
    Engine(spark, "podman")
    docker.serve(
        "plain", "--restart always -e KEY=hunter2", f"/usr/bin/bash -c 'exec -a \"gpu-hold --key hunter2\" {SMALL}'"
    )
    docker.compose("llm", {"chat": {"command": SMALL}, "embed": {"command": SMALL}, "api": {"command": IDLE}})
    install_launcher(spark, model=SMALL)
    run_until_it_holds(spark, "/opt/launch.sh")
    serve(spark, "wrapper", f"ExecStart=/usr/bin/docker run --rm --name wrapped -e KEY=hunter2 {FLAGS} model:1 {SMALL}")
    rootless.serve("123", command=SMALL)
    spark.write(
        "/etc/containers/systemd/quadlet.container", f"[Container]\nImage=model:1\nExec={SMALL}\nPodmanArgs={FLAGS}\n"
    )
    run_until_it_holds(spark, "systemctl daemon-reload; systemctl start quadlet")
    serve(spark, "embedder", f"ExecStart={SMALL}", user="svc")
    tmux = f"tmux new-session -d -s model '{SMALL}'"
    run_until_it_holds(spark, f"runuser -u ops -- {tmux}")
    serve(spark, "desktop", "ExecStart=@/usr/local/bin/gpu-hold rdp{{x}} 200")
    script(spark, "/opt/watchdog.sh", "docker restart plain")
    install(spark, "watchdog", "Type=oneshot\nExecStart=/opt/watchdog.sh")
    install(spark, "watchdog.timer", "OnCalendar=yearly")
    spark.run("systemctl start watchdog.timer")
    before, containers, pids = snapshot(spark), docker.all(), gpu_pids(spark)

    run = controller.playbook("discover", "-e", "dest=host_vars").ends(0)
    file = controller.folder / "host_vars/spark.yml"
    assert (f"\n# host_vars/spark.yml\n{FOUND}" in run.output, file.read_text()) == (True, f"---\n{FOUND}")
    assert ("hunter2" in run.output + json.dumps(run.records), snapshot(spark), gpu_pids(spark)) == (
        False,
        before,
        pids,
    )
    assert controller.adhoc("spark", "admit").ends(2).failure == (
        "workloads: the start of container vllm_node is still FILL_IN; write it in "
        "(from the variable gpufleet_workloads)"
    )

    text = file.read_text()
    for command in ("/opt/launch.sh", tmux):
        text = text.replace("FILL_IN", command, 1)
    file.write_text(text)
    vacate = RoleRunner(controller, [spark])
    del controller.variables["gpufleet_units"]
    run = vacate.run(
        "- {name: body, ansible.builtin.command: 'nvidia-smi --query-compute-apps=used_memory --format=csv,noheader'}"
    ).ends(0)
    assert run.results("body")["spark"]["stdout"] == "200 MiB"
    assert (docker.all(), len(gpu_pids(spark)), snapshot(spark)["running"]) == (
        containers,
        len(pids),
        before["running"],
    )
    again = controller.playbook("discover", "-e", "dest=host_vars").ends(0)
    assert (again.result["host_vars"], file.read_text()) == (
        {"spark": "# The variables cover all that is on the GPU.\n"},
        text,
    )


def test_it_reports_what_is_unlisted_misspelt_or_inconsistent(controller, boot):
    *hosts, lost = boot("head", "worker", "fresh", "lost")
    for docker in map(Engine, hosts):
        docker.serve("vllm", "--rm")
    docker.serve("old", "--restart always", IDLE)
    docker("stop old")
    controller.write("host_vars/fresh.yaml", "colour: blue")
    lost.cut_power()
    pair = {"gpufleet_pair": ["head", "worker"], "gpufleet_owned_by": "group-a"}
    controller.hosts["head"].update(pair, gpufleet_workloads=[{"container": "vllm"}])
    mine = controller.write(
        "host_vars/worker.yml", "gpufleet_workloads: [{container: vlm}]\ngpufleet_owned_by: group-a"
    )
    run = controller.playbook("discover", "-e", "dest=host_vars").ends(0)
    found = {host: text.splitlines() for host, text in run.result["host_vars"].items()}
    assert found["head"] == [
        "# PROBLEM: Container vllm needs a start command: it was made with --rm.",
        "# PROBLEM: Its gpufleet_pair is head, worker, but that of worker is not the same list.",
    ]
    assert found["worker"][:3] == [
        "# PROBLEM: Could not read this host whole: container vlm does not exist (there is vllm); correct the name, "
        "make it optional, or give it a start command.",
        "# PROBLEM: Unlisted: container vllm. Add its entry, which is below.",
        "gpufleet_workloads:  # Add these to the entries that it has.",
    ]
    assert found["lost"][0].startswith("# UNREACHABLE: ")
    assert "worker has variables already, so it gets no file." in " ".join(run.output.split())
    assert found["fresh"][0] == (
        "# PROBLEM: Container old is stopped, but every start of Docker starts it. "
        "If it is a model, run docker update --restart no old."
    )
    assert "host_vars/fresh.yaml exists, and is left as it is." in " ".join(run.output.split())
    assert sorted(path.name for path in mine.parent.iterdir()) == ["fresh.yaml", "worker.yml"]
    assert yaml.safe_load(mine.read_text())["gpufleet_workloads"] == [{"container": "vlm"}]


def test_entries_work_ad_hoc_in_an_ini_inventory_and_in_the_command_and_their_secrets_stay_secret(controller, spark):
    Engine(spark).serve("vllm")
    occupied = "Occupied by container vllm (active), which holds 97.4 GiB of GPU memory; "
    for typed in ("workloads=container=vllm", "workloads='[{container: vllm, memory: 100GiB}]'"):
        assert controller.adhoc("spark", "admit", typed).ends(2).failure.startswith(occupied)
    controller.write(
        "hosts.ini", """spark gpufleet_workloads="container=vllm start='/bin/echo -n' env=KEY=hunter2"\n"""
    )
    inventories = ("-i", "inventory.json", "-i", "hosts.ini", "-vvv")
    runs = [controller.adhoc("spark", "admit", "", *inventories).ends(2)]
    assert runs[0].failure.startswith(occupied)
    runs.append(controller.adhoc("spark", "cli_installed", "", *inventories, "--diff").ends(0))
    assert spark.run("gpufleet admit", check=False).startswith(f"occupied: {occupied}")
    assert spark.run("runuser -u svc -- gpufleet status 2>&1", check=False) == (
        "gpufleet: Could not read this host: its workloads have commands, which root alone may see; use sudo."
    )
    misspelt = """workloads='{"container": "vllm", "start": "/bin/true", "evn": {"KEY": "hunter2"}}'"""
    assert controller.adhoc("spark", "admit", misspelt).ends(2).failure.startswith("workloads: unknown key 'evn'; ")
    assert "hunter2" not in "".join(run.output for run in runs) + spark.run("journalctl --quiet")
    assert spark.run("grep -rl hunter2 /etc/gpufleet | sort | xargs stat -c '%a %n'").splitlines() == [
        "600 /etc/gpufleet/vacating.json",
        "600 /etc/gpufleet/workloads.json",
    ]


@pytest.mark.long
def test_the_cutover_role_takes_each_members_cutover_workloads(controller, spark):
    docker = Engine(spark)
    serve(spark, "vllm")
    docker.create("v2")
    controller.hosts["spark"]["cutover_workloads"] = "[{container: v2}]"
    run = RoleRunner(controller, [spark], "cutover").run().ends(0)
    assert run.result["msg"].startswith("spark: Cut over to container v2. Downtime: ")
    assert docker.all() == {"v2": ("running", "unless-stopped")}
