"""Whether a member serves, as the watchdog asks it."""

from lab.host import wait_for
from support.engines import MODEL, run_until_it_holds


def test_a_command_workload_has_its_probes_timeout_from_the_start_of_its_gpu_process(direct, spark):
    def examined(timeout):
        return direct.step("spark", "state=examined token=t", ready={"argv": ["false"], "timeout": timeout})["msg"]

    start = f"setsid -f {MODEL}"
    run_until_it_holds(spark, start)
    direct.options["workloads"] = [{"name": "model", "running": "true", "stop": "pkill -x gpu-hold", "start": start}]
    assert examined("1h") == "Still within its probe's timeout: false exited 1."
    wait_for(lambda: examined(1) == "Not ready: false exited 1.", "the timeout to pass", 20)
