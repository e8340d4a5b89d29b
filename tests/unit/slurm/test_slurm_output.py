"""What Slurm's commands print."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import ReadError
from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import MIB
from ansible_collections.gpufleet.admission.plugins.module_utils._placement import slurm_nodes
from ansible_collections.gpufleet.admission.plugins.module_utils._slurm import output


def test_jobs_are_in_the_order_of_their_ids():
    jobs = output.parse_jobs("12|COMPLETING|a|b\n7|RUNNING|svc\n")
    assert [job[:3] for job in jobs] == [("7", "running", "svc"), ("12", "completing", "a|b")]
    assert output.parse_jobs("") == []


@pytest.mark.parametrize("line", ["", "7|RUNNING|", "7_1|RUNNING|svc", "CLUSTER: lab"])
def test_a_line_that_is_no_job_is_never_passed_over(line):
    with pytest.raises(ReadError) as raised:
        output.parse_jobs(f"7|RUNNING|svc\n{line}\n")
    assert (raised.value.cause, raised.value.permanent) == (
        f"squeue printed a line that is not understood: {line!r}",
        False,
    )


def test_the_processes_of_jobs():
    text = "PID  JOBID  STEPID  LOCALID GLOBALID\n-1   7      extern  0       0\n41   7      batch   0       0\n"
    assert output.parse_pids(text) == {41: "7"}


@pytest.mark.parametrize(
    ("state", "takes_no_jobs", "has_jobs"),
    [("idle", False, False), ("mixed", False, True), ("allocated+drain", True, True), ("down", True, False)],
)
def test_a_nodes_state(state, takes_no_jobs, has_jobs):
    node = output.parse_node(f"{state}| a|b \nand more\n", "n1")
    assert (node.takes_no_jobs, node.has_jobs, node.reason) == (takes_no_jobs, has_jobs, "a|b")


def test_waiting_does_not_mend_a_wrong_name():
    with pytest.raises(ReadError) as raised:
        output.parse_node("\n", "n1")
    assert (raised.value.cause, raised.value.permanent) == (
        "Slurm has no node n1 in any partition; correct slurm_node",
        True,
    )


@pytest.mark.parametrize(
    ("program", "interval", "is_set"), [("/a", "30 sec", True), ("(null)", "30 sec", False), ("/a", "0 sec", False)]
)
def test_a_health_check_needs_its_interval(program, interval, is_set):
    assert output.has_health_check(f"HealthCheckInterval  = {interval}\nHealthCheckProgram = {program}\n") is is_set


def test_a_pool_has_no_free_cpu_on_a_node_that_takes_no_jobs():
    pools = slurm_nodes.parse_pool(
        "n1|main*|mixed|1/3/0/4|1000|100|gpu:a100:2(S:0,1),gpu:t4:1,mps:200|gpu:a100:1(IDX:0),gpu:t4:0(IDX:N/A)\n"
        "n2|main*|idle+maintenance|0/4/0/4|1000|0|(null)|\n"
        "n3|short|idle|0/4/0/4|1000|0|gpu(CNT:2)|gpu:0\n"
    )
    assert pools == {
        "main*": [("n1", 4, 1, 3, 1, 1000 * MIB, 100 * MIB), ("n2", 4, 4, 0, 0, 1000 * MIB, 0)],
        "short": [("n3", 4, 0, 2, 0, 1000 * MIB, 0)],
    }


def test_the_parts_of_an_allocation():
    text = (
        "JobId=7\n     Nodes=n[1-2] CPU_IDs=0-1,3 Mem=100 GRES=gpu:t4:1(IDX:5),gpu:a100:3(IDX:0,2-3)\n"
        "     Nodes=n3 CPU_IDs=2 Mem=0 GRES=\n"
    )
    assert slurm_nodes.parse_parts(text) == [("n[1-2]", 3, 4, (0, 2, 3, 5)), ("n3", 1, 0, ())]
    with pytest.raises(ReadError, match=r"^scontrol shows no nodes for the allocation$"):
        slurm_nodes.parse_parts("JobId=7\n")
