"""A node of a real Slurm cluster: its jobs as occupants, the health check, and the drains of vacates and leases."""

import json
import shlex

import pytest

from lab.host import wait_for
from support.direct import age
from support.direct_vacate import DirectRunner
from support.serving import gpu_pids, serve, stray
from support.slurm import PROGRAM

pytestmark = pytest.mark.engines
SERVING = "gpufleet: occupied by unit vllm.service (active)"


def test_with_the_health_check_no_job_lands_beside_a_model(cluster_of, direct):
    cluster = cluster_of("one", "two")
    serving, other = cluster.nodes
    direct.options["optional_units"] = "vllm"
    serve(serving, "vllm")
    control = [cluster.submit("--exclusive") for _job in range(2)]
    assert sorted(map(cluster.await_start, control)) == [serving.name, other.name]
    cluster.head.run(f"scancel {' '.join(control)}")

    cluster.install_health_check(direct)
    cluster.await_reason(serving, SERVING)
    first, second = (cluster.submit("--exclusive", "gpu-hold 4096") for _job in range(2))
    assert cluster.await_start(first) == other.name
    wait_for(lambda: gpu_pids(other), "the job's GPU process")
    assert other.run(PROGRAM) == f"The Slurm node {other.name} is open to jobs."
    assert cluster.jobs()[second] == "PENDING"
    verdict = direct.call("two", "admit")
    assert ({key: value for key, value in verdict["occupant"].items() if value}, verdict["others"]) == (
        {"kind": "slurm_job", "name": first, "state": "running", "user": "svc", "gpu_memory": 4 << 30},
        [],
    )
    assert f"Slurm job {first} (svc) 4.0 GiB" in "\n".join(direct.table())
    found = [direct.call("two", "_discover", **own) for own in ({}, {"slurm_node": None})]
    assert [(len(each["entries"]), each["has_jobs"]) for each in found] == [(0, True), (1, False)]

    serving.run("systemctl stop vllm")
    assert cluster.await_start(second) == serving.name
    events = serving.run("journalctl -t gpufleet -o cat").splitlines()
    assert events == [
        f"drained (the host): Drained the Slurm node {serving.name}: {SERVING.partition(' ')[2]}.",
        f"resumed (the host): Resumed the Slurm node {serving.name}.",
    ]


def test_whatever_is_foreign_or_unread_drains_and_an_administrators_drain_survives(cluster_of, direct):
    cluster = cluster_of("one")
    (node,) = cluster.nodes
    cluster.install_health_check(direct)
    cluster.await_start(job := cluster.submit())
    refusal = f"Occupied by Slurm job {job} of svc (running); "
    assert direct.fails("admit", "need_memory=1GiB exclusive=false")["msg"].startswith(refusal)
    assert node.run("SQUEUE_USERS=root runuser -u ops -- gpufleet admit", check=False).startswith(
        f"occupied: {refusal}"
    )
    assert direct.succeeds("admit", slurm_node=None)["verdict"] == "unoccupied"

    pid = stray(node, "2048")
    foreign = f"gpufleet: occupied by GPU process gpu-hold (pid {pid}, user root, unit stray.scope)"
    cluster.await_reason(node, foreign)
    cluster.drain(node, "fan")
    node.run(f"kill {pid}")
    wait_for(lambda: not gpu_pids(node), "the stray to end")
    assert node.run(PROGRAM) == f"The Slurm node {node.name} takes no jobs: fan."
    node.write("/var/lib/gpulab/fault", "mismatch")
    assert node.run(PROGRAM) == f"The Slurm node {node.name} takes no jobs: fan."

    cluster.head.run(f"scontrol update node={node.name} state=resume")
    assert wait_for(lambda: cluster.reason(node), "the drain").startswith("gpufleet: not read: ")
    node.run("rm /var/lib/gpulab/fault; mv /etc/gpufleet/settings.json /root")
    lost = "/etc/gpufleet/settings.json is missing or damaged; run the role gpufleet.admission.cli again"
    cluster.await_reason(node, f"gpufleet: not read: {lost}")
    node.run("mv /root/settings.json /etc/gpufleet")
    cluster.await_reason(node, None)
    assert cluster.jobs() == {job: f"RUNNING {node.name}"}


def test_a_vacate_waits_for_a_job_lets_no_new_one_in_and_resumes_the_pair(cluster_of, direct):
    cluster = cluster_of("head", "worker")
    head, worker = cluster.nodes
    pair = DirectRunner(direct)
    direct.options.update(units=None)
    cluster.await_start(running := cluster.submit(f"-w {head.name}"))
    assert pair.run().failure == [
        f"head: Nothing was stopped, since Slurm job {running} of svc (running) is on this node. "
        "Wait for it to end, as vacate_wait does."
    ]
    assert (cluster.reason(head), cluster.reason(worker)) == (None, None)

    direct.call("worker", "cli_installed")
    late = []

    def meanwhile(_msg):
        if not late:
            late.extend(cluster.submit(f"-w {host.name}") for host in cluster.nodes)
            wanted = "gpufleet: wanted by root for a vacate"
            assert worker.run("gpufleet slurm-health") == f"The Slurm node {worker.name} takes no jobs: {wanted}."
            assert cluster.jobs()[running] == f"RUNNING {head.name}"
            cluster.head.run(f"scancel {running}")

    entry = pair.in_body(wait="2m", waiting=meanwhile)
    assert "Slurm runs no health check, so nothing resumes the node" in entry.warnings
    assert worker.run("gpufleet slurm-health") == f"Drained the Slurm node {worker.name}: vacated by root."
    assert cluster.jobs() == dict.fromkeys(late, "PENDING")
    cluster.drain(worker, "fan")
    entry.succeeds()
    assert (cluster.await_start(late[0]), cluster.reason(worker)) == (head.name, "fan")

    cluster.head.run(f"scancel {' '.join(late)}")
    pair.in_body(wait="2m")
    assert (cluster.reason(head), cluster.reason(worker)) == ("gpufleet: wanted by root for a vacate", "fan")
    for host in cluster.nodes:
        age(host)
    cluster.await_reason(head, None)
    wait_for(lambda: direct.call("worker", "admit")["admitted"], "the worker's own restore")
    assert cluster.reason(worker) == "fan"


def test_an_exclusive_lease_drains_until_it_ends_however_it_ends(cluster_of, direct):
    cluster = cluster_of("one")
    (node,) = cluster.nodes
    cluster.await_start(job := cluster.submit())
    assert direct.fails("lease", "name=a")["occupant"]["name"] == job
    assert cluster.reason(node) is None
    assert direct.fails("lease", "name=a wait=60 polled=true")["waiting_may_help"]
    assert cluster.reason(node) == "gpufleet: wanted by root for a"
    cluster.head.run(f"scancel {job}")
    assert direct.succeeds("lease", "name=a wait=60")["warnings"] == [
        f"Slurm runs no health check, so nothing resumes the node {node.name} when a lease expires or a workload "
        "stops. Run the role gpufleet.admission.slurm_node, and add its lines to slurm.conf."
    ]
    direct.succeeds("lease", "name=a state=absent")
    assert cluster.reason(node) is None

    state = f"sinfo -hN -n {node.name} -o%E"
    assert direct.succeeds("guarded_command", f"name=b 'cmd={state}'")["stdout"] == "gpufleet: wanted by root for b"
    assert cluster.reason(node) is None
    direct.succeeds("guarded_command", "cmd=true exclusive=false need_memory=1GiB")
    assert node.run("journalctl -t gpufleet -o cat | grep -c ^drained") == "3"

    cluster.install_health_check(direct)
    assert direct.succeeds("lease", "name=c")["warnings"] == []
    cluster.await_reason(node, "gpufleet: taken by the lease c of root")
    direct.succeeds("lease", "name=c ttl=1")
    cluster.await_reason(node, None)


@pytest.mark.long
def test_a_reboot_and_a_dead_waiter_leave_no_drain_behind(cluster_of, direct):
    cluster = cluster_of("one")
    (node,) = cluster.nodes
    direct.options["read_timeout"] = 5
    cluster.install_health_check(direct)
    alone = DirectRunner(direct)
    direct.options.update(units=None)
    for take in (lambda: direct.succeeds("lease", "name=a"), alone.in_body):
        take()
        assert cluster.reason(node).startswith("gpufleet: ")
        node.power_cycle()
        cluster.await_reason(node, None)
    cluster.await_start(cluster.submit())
    assert direct.fails("lease", "name=a wait=1h polled=true")["waiting_may_help"]
    assert node.run(PROGRAM) == f"The Slurm node {node.name} takes no jobs: gpufleet: wanted by root for a."
    cluster.await_reason(node, None)


@pytest.mark.parametrize(
    "fault", ["pkill -STOP -x slurmctld", pytest.param("systemctl stop slurmctld", marks=pytest.mark.long)]
)
def test_a_silent_slurmctld_refuses_and_never_keeps_the_model_down(cluster_of, direct, fault):
    cluster = cluster_of("one")
    (node,) = cluster.nodes
    serve(node, "vllm")
    alone = DirectRunner(direct)
    alone.run().succeeds()
    assert cluster.reason(node) == SERVING
    entry = alone.in_body()
    cluster.head.run(fault)
    direct.options["read_timeout"] = 2
    assert direct.fails("admit")["cause"] == "reading Slurm took longer than read_timeout"
    silent = "Slurm did not answer sinfo within read_timeout"
    assert [direct.fails("lease", "name=a")[key] for key in ("verdict", "cause")] == ["not_read", silent]

    assert f"The Slurm node {node.name} may still be drained, until its next health check: {silent}." in (
        entry.succeeds().warnings
    )
    assert len(gpu_pids(node)) == 1
    assert alone.run().failure == [f"one: Could not read this host: {silent}. It counts as taken until it can be read."]
    assert len(gpu_pids(node)) == 1


@pytest.mark.long
def test_a_wrong_name_and_hidden_jobs_are_unread(cluster_of, direct):
    cluster = cluster_of("one")
    (node,) = cluster.nodes
    direct.succeeds("cli_installed")
    cluster.configure("PrivateData=jobs")
    assert wait_for(lambda: node.run("runuser -u ops -- gpufleet admit", check=False).startswith("unoccupied"), "Slurm")
    cluster.await_start(cluster.submit())
    assert f"Slurm hides the jobs on {node.name} from this user" in node.run("runuser -u ops -- gpufleet admit || :")
    assert direct.fails("admit", slurm_node="lost")["cause"] == (
        "Slurm has no node lost in any partition; correct slurm_node"
    )
    assert direct.fails("lease", "name=a slurm_node=ALL")["msg"] == (
        "slurm_node: 'ALL' is not the name of one node, as sinfo -N shows it"
    )
    assert direct.fails("lease", "name=a slurm_job=99")["cause"] == (
        "the allocation 99 has ended, or is not on this slurm_node"
    )
    assert cluster.reason(node) is None


def test_a_slurm_under_opt_is_found_and_a_crashed_models_node_stays_drained(cluster_of, direct):
    cluster = cluster_of("one")
    (node,) = cluster.nodes
    node.run(
        "systemctl stop slurmd; mkdir -p /opt/slurm/bin /opt/slurm/sbin; mv /etc/slurm /opt/slurm/etc; "
        "cd /usr/bin; mv scontrol sinfo squeue /opt/slurm/bin; cp -L /usr/sbin/slurmd /opt/slurm/sbin; "
        "systemd-run --quiet --unit=own-slurmd -p Delegate=yes /opt/slurm/sbin/slurmd -D -f /opt/slurm/etc/slurm.conf"
    )
    direct.succeeds("cli_installed", units="vllm")
    serve(node, "vllm")

    def reason_after_a_check():
        node.run("cd /; env -i /usr/local/bin/gpufleet slurm-health")
        return cluster.reason(node)

    assert reason_after_a_check() == SERVING
    node.run("systemctl kill --signal=KILL vllm")
    wait_for(lambda: node.run("systemctl is-failed vllm || true") == "failed", "the crash")
    assert reason_after_a_check() == "gpufleet: kept for unit vllm.service, which has crashed"
    node.run("systemctl reset-failed vllm")
    assert reason_after_a_check() is None


@pytest.mark.long
@pytest.mark.parametrize("is_down", [False, True])
def test_a_node_that_is_resumed_still_takes_no_jobs_while_it_is_down(cluster_of, direct, is_down):
    cluster = cluster_of("one")
    (node,) = cluster.nodes
    direct.options["optional_units"] = "vllm"
    direct.succeeds("cli_installed")
    serve(node, "vllm")
    assert json.loads(node.run("gpufleet slurm-health --json"))["drained"] is True
    if is_down:
        node.run("systemctl stop slurmd")
        cluster.head.run(f"scontrol update node={node.name} state=down reason={shlex.quote(SERVING)}")
    node.run("systemctl stop vllm")
    review = json.loads(node.run("gpufleet slurm-health --json"))
    assert (review["msg"], review["drained"]) == (f"Resumed the Slurm node {node.name}.", is_down)
