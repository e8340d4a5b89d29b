"""What a workflow in AWX would be handed."""

import pytest

from support.examples import blocks
from support.serving import serve


def test_the_wrapper_for_awx_publishes_what_became_of_each_host(controller, spark):
    def outcome(run, code=0):
        return run.ends(code).artifacts["gpufleet_outcomes"]["spark"]["vacate"]["outcome"]

    serve(spark, "vllm")
    controller.variables.update(gpufleet_units="vllm", gpufleet_stable_for=0.2)
    (wrapper,) = (block for block in blocks("docs/installing.md", "yaml") if "import_playbook" in block)
    controller.play(wrapper, "--syntax-check").ends(0)
    assert outcome(controller.play(wrapper, "-e", "target=spark")) == "restored"
    assert outcome(controller.playbook("hold", "-e", "target=spark duration=1h")) == "held"
    assert outcome(controller.play(wrapper, "-e", "target=spark"), 2) == "refused"


@pytest.mark.long
def test_a_switch_that_is_refused_is_published_as_refused(controller, spark):
    serve(spark, "chat")
    controller.variables["gpufleet_workloads"] = [{"unit": name, "model": name} for name in ("chat", "missing")]
    for model, code, outcome in (("missing", 2, "refused"), ("chat", 0, "unchanged")):
        run = controller.playbook("switch", "-e", f"target=spark to={model}").ends(code)
        assert run.artifacts["gpufleet_outcomes"]["spark"]["cutover"]["outcome"] == outcome
