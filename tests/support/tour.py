"""A gate, a vacate around a guarded command, and the status table: what any platform or install must manage."""

from support.serving import serve

_PLAY = """
    - hosts: spark
      become: true
      tasks:
        - {name: gate, gpufleet.admission.admit: {need_memory: 48GiB, on_refusal: report}}
        - ansible.builtin.include_role: {name: gpufleet.admission.vacate}
          vars: {vacate_tasks: body.yml}
    - ansible.builtin.import_playbook: gpufleet.admission.status
"""


def take_tour(runner, more=""):
    """`more` is further tasks for the body."""
    serve(runner.hosts[0], "vllm")
    runner.remember()
    job = (
        "- {name: job, gpufleet.admission.guarded_command: {cmd: printenv CUDA_VISIBLE_DEVICES, need_memory: 48GiB}}\n"
    )
    runner.controller.write("body.yml", job + more)
    run = runner.controller.play(_PLAY).ends(0)
    assert run.results("gate")["spark"]["occupant"]["name"] == "vllm.service"
    assert run.results("job")["spark"]["stdout"] == "0"
    assert "vllm.service 97.4 GiB" in run.result["msg"][1]
    assert "last vacate restored" in run.result["msg"][2]
    runner.assert_as_before()
    return run
