"""maintain keeps the model down through a reboot by its own tasks."""

import pytest

from support.serving import boot_id, serve
from support.vacating import outcomes

LOOK = "- ansible.builtin.shell: systemctl is-active vllm >/seen || true\n"
REBOOT = "- ansible.builtin.reboot: {reboot_timeout: 120}\n- ansible.builtin.command: sleep 3\n"


def maintain(controller, tasks, words=""):
    controller.write("patch.yml", tasks)
    return controller.playbook("maintain", "-e", f"target=all maintain_tasks=patch.yml {words}").ends(0)


@pytest.mark.long
def test_the_model_stays_down_when_the_tasks_reboot(alone, controller, spark):
    serve(spark, "vllm")
    spark.run("systemctl enable --no-reload vllm")
    alone.remember()
    before = boot_id(spark)
    maintain(controller, REBOOT + LOOK)
    assert (boot_id(spark) != before, spark.run("cat /seen")) == (True, "inactive")
    assert outcomes(spark) == [("restored", "bracket")]
    alone.assert_as_before()


@pytest.mark.parametrize("words", ["", "vacate_fence=false", "gpufleet_fence=false"])
def test_it_does_not_reboot_unasked_and_the_fence_can_be_off(alone, controller, spark, words):
    serve(spark, "vllm")
    before = boot_id(spark)
    maintain(controller, f"- ansible.builtin.shell: systemctl start vllm || true\n{LOOK}", words)
    assert (boot_id(spark), spark.run("cat /seen")) == (before, "active" if words else "inactive")
