"""From a fresh clone on a host that has only Python and make."""

import json
import re
import shutil
import subprocess

import pytest

from lab.host import wait_for
from lab.image import ROOT
from support.engines import holds_the_model, rank, script
from support.shell import Shell

pytestmark = pytest.mark.engines
VARIABLES = "/home/ops/clone/host_vars.json"
# A lab host is a container, and its stand-in driver does see all of its processes.
OF_THE_LAB = {"gpufleet_trust_pid_namespace": True}
REMOVED = (
    "Removed the gpufleet command.\n"
    "The watcher removes itself, but stays for 20 minutes after a restore, or 4 hours if that cut work short."
)


@pytest.fixture
def terminal(direct, spark):
    files = subprocess.check_output(["tar", "-cC", ROOT, "--exclude=__pycache__", "Makefile", "plugins", "tools"])
    subprocess.run(spark.command("mkdir /home/ops/clone; tar -xC /home/ops/clone"), input=files, check=True)
    with open(shutil.which("make"), "rb") as make:
        subprocess.run(spark.command("install /dev/stdin /usr/local/bin/make"), stdin=make, check=True)
    spark.write(VARIABLES, json.dumps(OF_THE_LAB))
    spark.run("chown -R ops: /home/ops/clone")
    shell = Shell(direct, spark)
    terminal = shell.terminal()
    terminal.enter("cd clone")
    yield terminal
    shell.close()


def test_the_readmes_two_commands_stop_the_model_run_a_script_and_bring_it_back(terminal, docker, spark):
    docker.serve("vllm", "--restart always")
    script(
        spark,
        "/home/ops/clone/train.sh",
        "docker ps --format '{{.Names}}' | grep -c vllm || echo alone\nuntil [ -e /go ]; do sleep 0.1; done; exit 3",
    )
    first, second = re.findall(r"(?m)^(sudo .*?) +#", (ROOT / "README.md").read_text())[:2]
    assert terminal.enter(first).splitlines() == [
        "Found on this host:",
        "  gpufleet_workloads:",
        "    - container: vllm  # It has gpu-hold on the GPU.",
        "      memory: 98GiB",
        "",
        f"Installed /usr/local/bin/gpufleet, with the variables in {VARIABLES}.",
    ]
    terminal.enter(second, until="0\nalone\n")
    refused = spark.run("make -sC /home/ops/clone uninstall 2>&1 | head -n 1")
    assert refused == "gpufleet: Nothing was removed, since a job, a hold or a vacate needs it; see gpufleet status."
    spark.run("touch /go")
    assert "gpufleet: Restored container vllm. Downtime: " in terminal.expect("<ready> ")
    assert (terminal.exit_code(), docker.all(), holds_the_model(spark)) == (3, {"vllm": ("running", "always")}, True)

    assert terminal.enter(first).splitlines()[-1].startswith("Up to date: /usr/local/bin/gpufleet")
    assert spark.run(f"stat -c %U:%a {VARIABLES}; find /home/ops/clone ! -user ops ! -name train.sh") == "ops:600"
    complete = "COMP_WORDS=(gpufleet run --va); COMP_CWORD=2; _gpufleet; echo $COMPREPLY"
    assert terminal.enter(f". /usr/local/share/bash-completion/completions/gpufleet; {complete}") == "--vacate"
    assert terminal.enter("sudo make uninstall") == REMOVED
    assert spark.run("find /etc/gpufleet /usr/local -type f -path '*gpufleet*'") == ""


def test_it_installs_nothing_while_a_blank_is_left(terminal, docker, spark):
    def last_words(line="sudo make install"):
        return next(each for each in reversed(terminal.enter(line).splitlines()) if not each.startswith("make: "))

    def edit(**changes):
        spark.write(VARIABLES, json.dumps({**json.loads(spark.run(f"cat {VARIABLES}")), **changes}))

    docker.serve("vllm", "--rm", rank(0))
    assert last_words("make install") == "gpufleet: It needs root: run sudo make install."
    refusal = f"gpufleet: Nothing was installed. In {VARIABLES}, "
    assert last_words() == (
        f'{refusal}gpufleet_pair: still has FILL_IN; write a list there, such as ["spark-1", "spark-2"], '
        "and install again"
    )
    assert json.loads(spark.run(f"cat {VARIABLES}")) == {
        "gpufleet_pair": ["FILL_IN"],
        "gpufleet_workloads": [{"container": "vllm", "memory": "98GiB", "start": "FILL_IN"}],
        **OF_THE_LAB,
    }
    edit(gpufleet_pair=None)
    assert last_words().startswith(f"{refusal}gpufleet_workloads: still has FILL_IN")
    edit(gpufleet_workloads=[{"container": "vllm", "start": ["/opt/launch.sh"]}], cli_group="nobodys")
    assert last_words() == f"{refusal}cli_group: this host has no group 'nobodys'; make it first"
    edit(cli_group="svc", gpufleet_headrom="4GiB")
    assert last_words() == f"{refusal}gpufleet_headrom: is no variable of the command; did you mean gpufleet_headroom?"
    assert spark.run("ls /etc/gpufleet /usr/local/bin/gpufleet", check=False) == ""

    spark.run(f"sed -i s/headrom/headroom/ {VARIABLES}")
    assert last_words().startswith("Installed /usr/local/bin/gpufleet")
    spark.run(f"rm {VARIABLES}")
    assert last_words().startswith("gpufleet: The command is installed already, from an inventory or another clone")


def test_watcher_state_keeps_the_watcher_on_until_it_is_taken_back(terminal, docker, spark):
    def install(**changes):
        spark.write(VARIABLES, json.dumps({**json.loads(spark.run(f"cat {VARIABLES}")), **changes}))
        lines = terminal.enter("sudo make install").splitlines()
        return [line.partition(" /usr")[0] for line in lines if line.startswith(("The ", "Inst", "Up ", "gpufleet: "))]

    def watcher():
        stored = json.loads(spark.run("cat /var/lib/gpufleet/watcher.json || echo {}"))
        return stored.get("always") and [each["name"] for each in stored["listed"]]

    docker.serve("vllm", "--restart always")
    on = "The watcher is always on."
    assert install(watcher_state="on")[0].endswith("watcher_state: must be present or absent")
    assert (install(watcher_state=None), watcher()) == (["Installed"], None)
    assert (install(watcher_state="present"), install()) == ([on, "Installed"], [on, "Up to date:"])
    assert (spark.run("systemctl is-active gpufleet-watcher"), watcher()) == ("active", ["vllm"])

    assert install(gpufleet_workloads=[{"container": "vlm"}]) == [
        "gpufleet: Nothing was installed, since the watcher must know which models to spare: container vlm does not "
        "exist (there is vllm); correct the name, make it optional, or give it a start command."
    ]
    assert (watcher(), spark.run("grep -c vllm /etc/gpufleet/settings.json")) == (["vllm"], "1")
    both = [{"container": "vllm"}, {"container": "next", "optional": True}]
    assert (install(watcher_state=None, gpufleet_workloads=both), watcher()) == ([on, "Installed"], ["vllm", "next"])

    assert (install(watcher_state="absent"), bool(watcher())) == (
        ["The watcher is no longer always on.", "Installed"],
        False,
    )
    assert install(watcher_state="present") == [on, "Installed"]
    assert terminal.enter("sudo make uninstall") == REMOVED
    wait_for(lambda: not spark.run("find /etc/systemd /var/lib/gpufleet -name '*watcher*'"), "the watcher to leave")
    assert holds_the_model(spark)


@pytest.mark.long
def test_uninstall_says_that_a_models_copy_stays(terminal, docker, spark):
    docker.serve("vllm")
    spark.write(VARIABLES, json.dumps({**OF_THE_LAB, "gpufleet_workloads": [{"container": "vllm", "model": "chat"}]}))
    terminal.enter("sudo make install; sudo gpufleet run --vacate -- true")
    stay = "The copies of the models' containers stay: /var/lib/gpufleet/model-*, and the images gpufleet-model."
    assert (terminal.enter("sudo make uninstall"), docker.litter()) == (f"{REMOVED}\n{stay}", ["gpufleet-model"])
