"""The role place on a real Slurm cluster."""

import json

import pytest

from lab.host import wait_for
from support.placing import TELL, job, jobs, ledger, names, placements, two_jobs, until
from support.serving import serve, stray

pytestmark = pytest.mark.engines


@pytest.fixture
def placing(cluster_of, controller):
    def placing(*nodes, gpus=None):
        cluster = cluster_of(*nodes, gpus=gpus)
        for name, host in zip(nodes, cluster.nodes):
            controller.hosts[name]["gpufleet_slurm_node"] = host.name
        controller.hosts["login"].update(ansible_user="svc")
        controller.variables.update(place_engine="slurm", place_submit_host="login", gpufleet_budgets={"cpus": 4})
        return cluster

    return placing


def is_clean(cluster):
    wait_for(lambda: not cluster.jobs(), "Slurm's queue to empty", 20)
    return [(ledger(host), cluster.reason(host)) for host in cluster.nodes] == [([], None)] * len(cluster.nodes)


def test_the_body_has_the_ranks_peers_and_gpus_that_the_built_in_engine_gives(placing, controller, direct):
    cluster = placing("n1", "n2", "n3", gpus=4)
    cluster.install_health_check(direct)
    controller.hosts["n3"]["ansible_ssh_common_args"] = f"-o 'ProxyCommand=touch {controller.folder}/contacted'"
    controller.connect_by_template()
    body = f"""{TELL}
    - {{name: job, gpufleet.admission.guarded_command: {{cmd: printenv CUDA_VISIBLE_DEVICES}}}}
    - {{name: health, ansible.builtin.raw: 'gpufleet slurm-health; squeue -h "-o%u %l %k"'}}
    """
    request = {"nodes": 2, "ntasks": 7, "gpus": 5, "mem": "8GiB", "nodelist": ["n2", "n1"], "label": "a 'b' $c"}
    run = job(controller, body=body, ttl="90s", **request).ends(0)
    assert run.results("body")["n2"]["msg"]["share"] == {
        **{"name": "n2", "rank": 0, "tasks": 4, "cpus": 4, "memory": 8 << 30},
        **{"gpus": 3, "gpu_ids": [0, 1, 2], "cuda_visible_devices": "0,1,2"},
    }
    assert {name: result["stdout"] for name, result in run.results("job").items()} == {"n1": "0,1", "n2": "0,1,2"}
    assert run.results("health")["n1"]["stdout_lines"] == [
        f"The Slurm node {cluster.nodes[0].name} is open to jobs.",
        "svc 2:00 a 'b' $c",
    ]
    assert is_clean(cluster)
    assert not (controller.folder / "contacted").exists()

    builtin = job(controller, "--limit=n1,n2", engine="builtin", **request).ends(0)
    assert (builtin.results("body"), placements(builtin)) == (run.results("body"), placements(run))
    assert is_clean(cluster)


LAYOUTS = [
    {"nodes": 3},
    {"nodes": 3, "ntasks": 1},
    {"nodes": 3, "ntasks": 1, "cpus_per_task": 1},
    {"nodes": 2, "ntasks": 1},
    {"nodes": 3, "ntasks_per_node": 1},
    {"nodes": 3, "ntasks": 1, "ntasks_per_node": 1},
    {"nodes": 3, "cpus_per_task": 4},
    {"nodes": 3, "exclusive": True},
    {"ntasks": 6},
    {"ntasks": 6, "gpus": 5, "distribution": "pack"},
    {"nodes": 2, "gpus_per_node": 2, "exclude": "n1"},
    {"nodes": 1, "nodelist": "n2,n3", "gpus": 1, "exclusive": True},
    {"exclusive": False, "need_gpu_memory": "20GiB", "nodelist": "n2"},
]


@pytest.mark.long
def test_every_layout_is_that_of_the_built_in_engine(placing, controller):
    cluster = placing("n1", "n2", "n3", gpus=4)
    through_slurm = placements(jobs(controller, LAYOUTS).ends(0))
    assert is_clean(cluster)
    builtin = placements(jobs(controller, [{**each, "engine": "builtin"} for each in LAYOUTS], "--limit=n*").ends(0))
    assert (len(builtin), through_slurm) == (len(LAYOUTS), builtin)


@pytest.mark.long
@pytest.mark.parametrize(
    ("request_", "cpus", "running"),
    [
        ({"nodes": 3}, [2, 2, 2], 2),
        ({"nodes": 3, "gpus_per_node": 2}, [2, 2, 2], 2),
        ({"nodes": 3, "cpus_per_task": 4}, [4, 4, 4], 1),
        ({"nodes": 3, "exclusive": True}, [4, 4, 4], 1),
    ],
)
def test_two_identical_jobs_at_once(placing, controller, request_, cpus, running):
    cluster = placing("n1", "n2", "n3", gpus=4)
    runs = two_jobs(controller, request_)
    held = [sum(lease["amounts"]["cpus"] for lease in ledger(host)) for host in cluster.nodes]
    gpus = [index for lease in ledger(cluster.nodes[0]) for index in lease["gpus"]]
    assert (held, len(cluster.jobs()), len(gpus)) == (cpus, running, len(set(gpus)))
    (controller.folder / "go").touch()
    found = sorted((each["state"], each["reason"]) for run in runs for each in placements(run.ends(0)))
    assert found == [("placed", None)] * running + [("queued", "Slurm has not started it: Resources.")] * (2 - running)
    assert is_clean(cluster)


@pytest.mark.long
def test_two_racing_jobs_that_wait_both_finish_and_never_overlap(placing, controller):
    cluster = placing("n1", "n2", "n3")
    body = "- {name: body, ansible.builtin.raw: 'mkdir /alone && sleep 2 && rmdir /alone'}"
    runs = [job(controller, body=body, cpus_per_task=4, nodelist=hosts, wait="5m") for hosts in ("n1,n2", "n3,n2")]
    assert [sorted(run.ends(0).results("body")) for run in runs] == [["n1", "n2"], ["n2", "n3"]]
    assert is_clean(cluster)


@pytest.mark.long
def test_a_job_that_can_never_run_is_rejected_at_once(placing, controller):
    cluster = placing("n1", "n2")
    cluster.configure("PartitionName=short Nodes=ALL MaxTime=10")
    controller.variables.update(place_wait="1h", place_on_refusal="report")
    requests = [{"nodes": 3}, {"gpus_per_node": 2}, {"partition": "short"}, {"class": "painting"}]
    run = jobs(controller, [*requests, {"partition": "short", "ttl": "10m"}]).ends(0)
    assert [(each["state"], (each["reason"] or "").partition(" The classes")[0]) for each in placements(run)] == [
        ("rejected", "Even idle, a pool of 2 hosts cannot run 1 task of 1 CPU a node on 3 nodes."),
        ("rejected", "Even idle, a pool of 2 hosts cannot run 1 task of 1 CPU a node and 2 GPUs a node."),
        ("rejected", "Slurm has not started it: PartitionTimeLimit."),
        ("rejected", "There is no class painting."),
        ("placed", ""),
    ]
    for options, failure in [
        ({"partition": "lost"}, "place_partition: Slurm has no partition lost; it has main, short"),
        ({"submit_host": ["login"]}, "place_submit_host: must be one name, and not a list or a mapping"),
        ({"gpu_ids": 0}, "place_gpu_ids: cannot go with place_engine: slurm, where Slurm picks the GPUs"),
        (
            {"submit_host": "localhost"},
            "place_submit_host: on localhost, Slurm's command sinfo is neither on the PATH nor in /usr/local/bin; "
            "name a host of the inventory that can submit jobs",
        ),
    ]:
        assert job(controller, **options).ends(2).failure == failure
    assert names(placements(job(controller, "--check", nodes=2).ends(0))[0]) == ["n1", "n2"]
    assert is_clean(cluster)
    misnamed = placements(job(controller, "-e", "gpufleet_slurm_node=no{{inventory_hostname}}").ends(0))[0]
    assert (misnamed["state"], misnamed["reason"]) == (
        "rejected",
        "No candidate's gpufleet_slurm_node is in Slurm's default partition.",
    )
    cluster.head.run("systemctl stop slurmctld")
    controller.variables["gpufleet_read_timeout"] = 2
    assert placements(job(controller, wait=0).ends(0))[0]["reason"] == (
        "Slurm could not be asked: Slurm did not answer sinfo within read_timeout."
    )


@pytest.mark.long
def test_a_node_whose_gate_refuses_is_given_back_and_left_out(placing, controller):
    """With no health check, Slurm takes the serving node for idle."""
    cluster = placing("n1", "n2", "n3")
    serve(cluster.nodes[0], "vllm")
    controller.variables["gpufleet_optional_units"] = "vllm"
    body = TELL + "    - {ansible.builtin.fail: {msg: broken}, when: place_rank | int == 1}"
    run = jobs(controller, [{"nodes": 2, "gpus": 2}, {}], body=body).ends(2)
    assert sorted(run.results("body")) == ["n2", "n3"]
    assert (set(run.failures.values()) <= {"broken", "The job did not finish on n3."}, placements(run)) == (True, [])
    assert cluster.head.run("squeue -h -tall -Si '-o%T %D'").splitlines() == ["CANCELLED 2"] * 2
    assert is_clean(cluster)


@pytest.mark.long
def test_a_job_waits_for_the_hosts_that_refuse_it_and_never_lands_without_a_gpu(placing, controller):
    cluster = placing("n1", "n2")
    busy, liar = cluster.nodes
    liar.run("rm /usr/local/bin/nvidia-smi /usr/lib/libnvidia-ml.so.1 /usr/local/lib/libnvidia-ml.so.1")
    pid = stray(busy, "2048")
    reason = job(controller, gpus=1, exclusive=True).ends(2).failure
    assert reason.startswith("The job is queued. Too few hosts are usable. n1 is occupied: Occupied by GPU process")
    assert reason.endswith("n2 has fewer usable GPUs than Slurm counts.")
    run = job(controller, gpus=1, exclusive=True, wait="5m")
    wait_for(lambda: "left: Too few hosts are usable." in run.output, "the wait")
    busy.run(f"kill {pid}")
    assert list(run.ends(0).results("body")) == ["n1"]
    assert is_clean(cluster)


@pytest.mark.long
def test_a_killed_controller_leaves_the_queue_at_once_and_its_hosts_at_the_ttl(placing, controller, direct):
    cluster = placing("n1", "n2")
    cluster.install_health_check(direct)
    running = job(controller, body=until(controller, "never"), nodes=2, exclusive=True, ttl="1m")
    wait_for(lambda: list(controller.folder.glob("in.*")), "the body")
    waiting = job(controller, wait="1h")
    wait_for(lambda: "PENDING" in cluster.jobs().values(), "the second job")
    for run in (waiting, running):
        controller.kill(run)
    wait_for(lambda: len(cluster.jobs()) == 1, "the waiting job to go", 20)
    assert "PENDING" not in cluster.jobs().values()
    wait_for(lambda: not cluster.jobs(), "the time limit", 150)
    assert cluster.await_start(cluster.submit("-N2 --exclusive"))
    assert [direct.call(name, "lease_info")["leases"] for name in direct.hosts] == [[], []]


@pytest.mark.long
def test_a_job_that_loses_its_only_host_fails_and_gives_the_allocation_back(placing, controller):
    cluster = placing("n1", "n2")
    (ssh := controller.write("ssh", "#!/bin/sh\nexit 255\n")).chmod(0o755)
    body = f"[{{ansible.builtin.set_fact: {{ansible_ssh_executable: {ssh}}}}}, {{ansible.builtin.ping: {{}}}}]"
    run = job(controller, body=body, nodelist="n1").ends()
    assert (run.failures["n2"], placements(run), run.code) == ("The job did not finish on n1.", [], 4)
    (lease,) = ledger(cluster.nodes[0])
    assert f"n1 keeps the lease {lease['name']} until place_ttl, unless you release it" in " ".join(run.output.split())
    wait_for(lambda: not cluster.jobs(), "Slurm's queue to empty", 20)


@pytest.mark.long
def test_a_when_that_leaves_out_a_host_runs_no_part_of_the_job(placing, controller):
    cluster = placing("n1", "n2")
    controller.write("body.yml", TELL)
    controller.variables.update(place_nodes=2, place_tasks="body.yml")
    for how, host, failure in [
        ("include_role", "n2", "when: has left out n2, which Slurm has allocated; use place_exclude"),
        ("import_role", "n1", "A `when` has left out the play's first host, which asks Slurm for all."),
    ]:
        task = {
            f"ansible.builtin.{how}": {"name": "gpufleet.admission.place"},
            "when": f"inventory_hostname != '{host}'",
        }
        run = controller.play(json.dumps([{"hosts": "n*", "tasks": [task]}])).ends(2)
        assert (failure in run.output, run.results("body")) == (True, {})
    assert is_clean(cluster)
