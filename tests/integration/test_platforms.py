"""Installs, Pythons and connections."""

import importlib.util
import subprocess
import tarfile
from pathlib import Path

import pytest

from lab.image import ROOT
from support.engines import Engine, holds_the_model
from support.tour import take_tour
from support.vacating import outcomes
from support.watching import FAST, leaving

WHERE = "- {name: where, ansible.builtin.debug: {msg: '{{ role_path }}'}}"


def test_python_39_without_pipelining_as_a_user_with_become(alone, controller, spark):
    found = subprocess.run([ROOT / "tools/find-python", "3.9"], capture_output=True, text=True, check=False)
    if found.returncode:
        pytest.skip(found.stderr)
    prefix = Path(found.stdout.strip()).parents[1]
    parts = ["bin/python3.9", "lib/python3.9", *(f"lib/{path.name}" for path in prefix.glob("lib/*.so*"))]
    pack = ["tar", "-C", prefix, "--exclude=test", "--exclude=site-packages", "--exclude=config-*", "-c", *parts]
    with subprocess.Popen(pack, stdout=subprocess.PIPE) as packing:
        unpack = "mkdir /opt/39; tar -xC /opt/39; echo /opt/39/lib >/etc/ld.so.conf.d/zz.conf; ldconfig"
        subprocess.run(spark.command(unpack), stdin=packing.stdout, check=True)
    python = "/opt/39/bin/python3.9"
    assert spark.run(f"{python} -V").startswith("Python 3.9.")
    controller.hosts["spark"].update(ansible_user="ops", ansible_pipelining=False, ansible_python_interpreter=python)
    more = """
- {ansible.builtin.include_role: {name: gpufleet.admission.cli}}
- {ansible.builtin.include_role: {name: gpufleet.admission.place}, vars: {place_gpus: 1}}
- {name: ledger, gpufleet.admission.lease_info: }
"""
    assert take_tour(alone, more).results("ledger")["spark"]["counts"]["full"] == 2
    assert spark.run("head -n 1 /usr/local/bin/gpufleet") == f"#!{python} -I"
    assert spark.run("gpufleet status; gpufleet run -- true || echo $?").endswith("\n75")


def test_mitogen(alone, controller):
    plugins = Path(importlib.util.find_spec("ansible_mitogen").origin).parent / "plugins/strategy"
    controller.env.update(ANSIBLE_STRATEGY_PLUGINS=str(plugins), ANSIBLE_STRATEGY="mitogen_linear")
    controller.env["ANSIBLE_HOST_KEY_CHECKING"] = "false"  # Mitogen overrides the lab's own SSH option for this.
    more = "- {ansible.builtin.include_role: {name: gpufleet.admission.cli}}"
    take_tour(alone, more)


def install(controller, tmp_path, source):
    """From a copy of the checkout that is gone afterwards. Returns the path of the installed vacate role."""
    tree, installed = tmp_path / "tree", tmp_path / "installed"
    controller.env.update(ANSIBLE_COLLECTIONS_PATH=str(installed), PYTHONPATH="")
    subprocess.run([ROOT / "tools/copy-tree", tree], cwd=ROOT, check=True)
    if source == "git":
        commit = "git init -q && git add . && git -c user.name=test -c user.email=test@invalid commit -qm test"
        subprocess.run(commit, shell=True, cwd=tree, check=True)
        what = f"git+file://{tree}"
    else:
        controller.start("ansible-galaxy", "collection", "build", tree).ends(0)
        (what,) = tmp_path.glob("gpufleet-admission-*.tar.gz")
        with tarfile.open(what) as tarball:
            assert what.stat().st_size < 768 << 10
            assert {name.partition("/")[0] for name in tarball.getnames()} == {
                *("MANIFEST.json", "FILES.json", "README.md", "CHANGELOG.md", "COPYING"),
                *("docs", "lint", "meta", "playbooks", "plugins", "roles"),
            }
    controller.start("ansible-galaxy", "collection", "install", what).ends(0)
    tree.rename(tmp_path / "gone")
    return f"{installed}/ansible_collections/gpufleet/admission/roles/vacate"


@pytest.mark.parametrize("source", ["tarball", pytest.param("git", marks=pytest.mark.long)])
def test_an_install_runs_a_watched_vacate_from_outside_the_checkout(alone, controller, watched, tmp_path, source):
    role = install(controller, tmp_path, source)
    runaway = f"- {{name: runaway, ansible.builtin.command: gpu-hold -g {FAST} {leaving(30)}, failed_when: false}}"
    run = take_tour(alone, f"{WHERE}\n{runaway}")
    assert (run.results("where")["spark"]["msg"], run.results("runaway")["spark"]["rc"]) == (role, -9)
    assert watched.ended()["msg"] in " ".join(run.output.split())


@pytest.mark.long
@pytest.mark.engines
@pytest.mark.parametrize("source", ["tarball", "git"])
def test_an_install_vacates_a_container_from_outside_the_checkout(alone, controller, spark, tmp_path, source):
    role, docker = install(controller, tmp_path, source), Engine(spark)
    docker.serve("vllm", "--restart always")
    controller.variables.update(gpufleet_units=[], gpufleet_workloads=[{"container": "vllm"}])
    look = "docker inspect --format '{% raw %}{{.State.Status}} {{.HostConfig.RestartPolicy.Name}}{% endraw %}' vllm"
    run = alone.run(f"{WHERE}\n- name: look\n  ansible.builtin.command: {look}", need_memory="48GiB").ends(0)
    assert (run.results("where")["spark"]["msg"], run.results("look")["spark"]["stdout"]) == (role, "exited no")
    assert (docker.all(), holds_the_model(spark)) == ({"vllm": ("running", "always")}, True)
    assert outcomes(spark) == [("restored", "bracket")]


def test_the_action_group_takes_module_defaults(controller, spark):
    play = """
        - hosts: spark
          module_defaults: {group/gpufleet.admission.all: {max_load: 0.001}}
          tasks: [gpufleet.admission.lease_info: , gpufleet.admission.admit: ]
    """
    assert controller.play(play).ends(2).result["verdict"] == "overloaded"
