import json
from collections import Counter

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._state.ledger_file import LEASES
from lab import gpu
from lab.host import wait_for
from support.engines import script
from support.serving import serve
from support.shell import ended

GIB = 1 << 30
LEDGER = "/var/lib/gpufleet/leases.json"


def test_of_ten_controllers_three_win_30_gib_and_one_wins_the_host(controller, spark):
    controller.variables["gpufleet_max_concurrent"] = 0
    controller.adhoc("spark", "lease_info").ends(0)
    play = """
        - hosts: spark
          tasks:
            - {name: shared, gpufleet.admission.lease: {name: N, holder: N, need_memory: 30GiB, exclusive: false,
                                                        on_refusal: report}}
            - ansible.builtin.raw: touch /tmp/at.N; until [ -e /tmp/go ]; do sleep 0.1; done
            - {name: whole, gpufleet.admission.lease: {name: N, holder: N, on_refusal: report}}
    """
    runs = [controller.play(play.replace("N", f"c{number}")) for number in range(10)]
    wait_for(lambda: spark.run("ls /tmp | grep -c ^at", check=False) == "10", "all ten", 300)
    assert Counter(run.results("shared")["spark"]["verdict"] for run in runs) == {"unoccupied": 3, "memory_short": 7}
    info = controller.adhoc("spark", "lease_info", "", "-e", "ansible_user=ops").ends(0).result
    assert (info["held"]["memory"], info["counts"]) == (
        90 * GIB,
        {"full": 3, "partial": 0, "denied": 7, "preempted": 0},
    )
    assert info["budgets"] == {"memory": gpu.SPARK_IDLE[0] * 1024, "cpus": 20, "gpus": 1}
    spark.run(f"rm {LEDGER} /run/gpufleet/leases.json; touch /tmp/go")
    assert Counter(run.ends(0).results("whole")["spark"]["verdict"] for run in runs) == {"unoccupied": 1, "queued": 9}


def test_playbooks_and_the_shell_share_one_ledger_and_one_verdict(controller, shell, spark):
    install = "- {hosts: all, roles: [gpufleet.admission.cli]}"
    assert controller.play(install).ends(0).result["changed"] is False
    assert controller.adhoc("spark", "lease", "name=a holder=ci", "--check").ends(0).result["changed"]
    assert shell.run("admit", user="svc").returncode == 0
    assert controller.adhoc("spark", "lease", "name=a holder=ci", "-e", "ansible_user=ops").ends(2).failure == (
        "Changing a host needs root: use become."
    )
    controller.adhoc("spark", "lease", "name=a holder=ci label=image need_memory=48G ttl=2h").ends(0)
    renewal = (
        controller.adhoc("spark", "lease", "name=a holder=ci ttl=2h", "-e", "gpufleet_need_memory=1G").ends(0).result
    )
    assert (renewal["renewed"], renewal["changed"], renewal["granted"]["memory"]) == (True, False, 48 * GIB)
    gate, on_host = controller.adhoc("spark", "admit").ends(2).result, shell.json("admit", 1)
    assert {key: gate.get(key, []) for key in on_host} == on_host
    assert on_host["msg"] == "Queued behind the lease a of ci, which is exclusive. Wait, or use another host."
    assert "lease image (ci) exclusive, 48.0 GiB, 1h59m" in controller.playbook("status").ends(0).output
    refused = shell.run("run -- touch /ran")
    assert (refused.returncode, refused.stderr) == (
        75,
        f"gpufleet: queued: {on_host['msg']} To wait, pass --wait or --detach.\n",
    )

    waiting = shell.start("run --wait 5m --holder shell -- echo ran")
    wait_for(lambda: shell.json("status")["waiters"], "the waiter")
    second = controller.adhoc("spark", "lease", "name=b holder=late wait=5m")
    wait_for(lambda: [each["holder"] for each in shell.json("status")["waiters"]] == ["shell", "late"], "both")
    assert (
        controller.adhoc("spark", "lease", "name=a holder=ci state=absent").ends(0).result["msg"]
        == "Released the lease a."
    )
    assert ended(waiting).stdout == "ran\n"
    assert (second.ends(0).result["grant"], list(shell.leases())) == ("full", ["b"])
    assert "waiting: [spark]" in second.output
    controller.play(install, "-e", "cli_state=absent").ends(0)
    assert spark.run("ls /usr/local/bin | grep -c gpufleet", check=False) == "0"


def test_the_role_brackets_its_body_and_carries_the_lease(controller, spark):
    controller.write(
        "body.yml",
        """
        - {name: gate, gpufleet.admission.admit: {need_memory: 100GiB}}
        - {name: job, gpufleet.admission.guarded_command: {cmd: printenv CUDA_VISIBLE_DEVICES, need_memory: 10GiB}}
        - {name: inside, gpufleet.admission.lease_info: }
        - {name: grant, ansible.builtin.debug: {msg: "{{ lease_result.granted.memory }}"}}
        - {name: too much, gpufleet.admission.guarded_command: {cmd: "true", need_memory: 31GiB}}
        """,
    )
    role = "ansible.builtin.include_role: {name: gpufleet.admission.lease}"
    variables = "{lease_tasks: body.yml, lease_need_memory: 30GiB, lease_name: x}"
    play = f"- hosts: spark\n  tasks: [{{{role}, vars: {variables}}}]"
    run = controller.play(play).ends(2)
    assert run.failure == "The job's need of memory is 31.0 GiB, and the lease x has 30.0 GiB left. Lease more."
    assert (run.results("job")["spark"]["stdout"], int(run.results("grant")["spark"]["msg"])) == ("0", 30 * GIB)
    assert [lease["name"] for lease in run.results("inside")["spark"]["leases"]] == ["x"]
    assert json.loads(spark.run(f"cat {LEDGER}"))["state"]["leases"] == []

    before = spark.run(f"cat {LEDGER}")
    controller.play(play, "--check").ends(0)
    assert controller.play(play.replace("30GiB", "30")).ends(2).failure.startswith("lease_need_memory: 30 is ambiguous")
    assert spark.run(f"cat {LEDGER}") == before
    controller.adhoc("spark", "lease", "name=x need_memory=30GiB").ends(0)
    refused = controller.play(play, "-e", "lease_on_refusal=report").ends(0)
    assert (refused.results("Take the lease")["spark"]["reason"], refused.results("gate")) == ("name_taken", {})


@pytest.mark.long
def test_a_vacate_refuses_anothers_lease_and_ends_its_own(alone, controller, spark):
    serve(spark, "vllm")
    controller.variables["gpufleet_max_concurrent"] = 0
    beside = 'name=eval holder=ci exclusive=false need_memory=1G units=\'[{"name": "vllm", "memory": "98G"}]\''
    controller.adhoc("spark", "lease", beside).ends(0)
    run = alone.run().ends(2)
    assert run.failure[0].startswith("spark: The lease eval of ci is held here, so nothing was stopped.")
    alone.assert_nothing_stopped(run)
    body = """
        - gpufleet.admission.lease: {name: left-behind, exclusive: false, need_memory: 1GiB}
        - gpufleet.admission.guarded_command:
            {cmd: gpu-hold 40000, exclusive: false, need_memory: 40GiB, on_abort: [touch, /told]}
          async: 300
          poll: 0
        - ansible.builtin.raw: until nvidia-smi --query-compute-apps=name --format=csv | grep hold; do sleep 0.1; done
    """
    run = alone.run(body, wait="10m")
    wait_for(lambda: "left: The lease eval of ci is held here" in run.output, "progress")
    controller.adhoc("spark", "lease", "name=eval holder=ci state=absent").ends(0)
    run.ends(0)
    alone.assert_as_before()
    ending = json.loads(spark.run("ls /told >&2; cat /var/log/gpufleet/*/result.json"))
    assert (ending["cause"], ending["why"]) == ("restore", "The job was stopped because the vacate around it ended.")
    assert controller.adhoc("spark", "lease_info").ends(0).result["leases"] == []


@pytest.mark.long
def test_build_image_is_refused_beside_the_model_and_runs_inside_a_vacate(alone, controller, spark):
    serve(spark, "vllm")
    controller.variables["gpufleet_owned_by"] = "team"
    alone.remember()

    def build(**variables):
        given = {
            "target": "spark",
            "subject": "team",
            "argv": ["touch", "/image"],
            "build_creates": "/image",
            **variables,
        }
        return controller.playbook("build_image", "-e", json.dumps(given))

    assert build().ends(2).failure.startswith("Occupied by unit vllm.service")
    assert (
        build(vacate=True, build_max_runtime="soon").ends(2).failure.startswith("max_runtime: 'soon' is not a duration")
    )
    assert build(vacate=True, build_chdir="/nope").ends(2).failure.startswith("chdir: '/nope' is not")
    assert build(vacate=True, argv="./bulid.sh").ends(2).failure == "'./bulid.sh': was not found. Nothing was stopped."
    assert spark.run("ls -I 'watcher.*' /var/lib/gpufleet") == "leases.json"
    assert build(vacate=True).ends(0).results("Build")["spark"]["declared_memory"] == 48 * GIB
    assert build(vacate=True).ends(0).turns == []
    script(spark, "/root/train.sh", 'seq 30; echo "$1" >&2')
    words = "target=spark subject=team vacate=true argv=\"./train.sh 'a b'\""
    shown = controller.playbook("build_image", "-e", words).ends(0).results("Show the end of its output")["spark"]
    assert shown["msg"] == [*map(str, range(11, 31)), "a b"]
    alone.assert_as_before()


def test_bytes_that_are_not_utf_8_are_refused_and_those_of_an_older_release_do_no_harm(controller, shell, spark):
    refused = shell.run("run --label $(printf 'caf\\351') -- true")
    assert (refused.returncode, refused.stderr[:48]) == (4, "gpufleet: --label: has bytes that are not UTF-8,")
    controller.adhoc("spark", "lease", "name=a label=café").ends(0)
    ledger = LEASES.decode(spark.run(f"cat {LEDGER}"), LEDGER)
    older = ledger._replace(revision=9, leases=(ledger.leases[0]._replace(label="caf\udce9"),))
    spark.write(LEDGER, LEASES.encode(older).decode())
    assert controller.adhoc("spark", "lease_info").ends(0).result["leases"][0]["label"] == "caf?"
