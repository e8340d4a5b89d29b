"""A playbook that is told to work on no host, on no task, or on half of a pair."""

import pytest

from lab.image import ROOT
from support.serving import gpu_pids
from support.vacating import NOTHING, outcomes

PLAYBOOKS = sorted(path.stem for path in ROOT.glob("playbooks/*.yml"))
OWN_STEPS = "skips the playbook's own steps, which have no tags; leave it out"
DISAGREE = (
    "Nothing was stopped, since the hosts disagree on gpufleet_pair: head has [head, worker], but worker {}. "
    "Give every member the same list, for example in the variables of a group."
)


@pytest.fixture
def unreached(controller):
    """Two hosts that no task may get as far as."""
    controller.hosts.update({name: {"ansible_ssh_executable": "/bin/false"} for name in ("a", "b")})


@pytest.mark.parametrize("playbook", PLAYBOOKS)
def test_every_playbook_fails_where_the_limit_or_the_tags_leave_nothing(controller, unreached, playbook):
    limited = controller.playbook(playbook, "-e", "target=nope", "--limit", "a")
    assert limited.ends(2).failure == "target: nope matches no host"
    tagged = controller.playbook(playbook, "-e", "target=a", "--tags", "apt")
    assert tagged.ends(2).failure == f"--tags apt {OWN_STEPS}, or add untagged to it"


@pytest.mark.parametrize(
    ("words", "refusal"),
    [
        ("hold -e target=b --limit a", "--limit a leaves no host of the target b"),
        ("status -e target=b --limit !b", "--limit !b leaves no host of the target b"),
        ("hold --limit a", "target: is needed, as in -e target=spark-1"),
        ("hold -e target=", "target: is needed, as in -e target=spark-1"),
        ("hold -e target=nope --skip-tags always", "target: nope matches no host"),
        ("hold -e target=a --skip-tags untagged", f"--skip-tags untagged {OWN_STEPS}"),
        ("hold -e target=a --skip-tags all", f"--skip-tags all {OWN_STEPS}"),
        # These get as far as the playbook's own checks.
        ("hold -e target=all --limit b", "duration: is needed, as in -e duration=4h"),
        ("hold -e target=a --tags untagged,apt --skip-tags slow", "duration: is needed, as in -e duration=4h"),
    ],
)
def test_other_selections(controller, unreached, words, refusal):
    assert controller.playbook(*words.split()).ends(2).failure == refusal


def test_a_playbook_that_imports_ours_may_pass_over_it(controller, unreached):
    site = "- {import_playbook: gpufleet.admission.hold, vars: {target: a}, tags: [hold]}"
    for flags in (("--tags", "web"), ("--limit", "b")):
        assert controller.play(site, *flags).ends(0).failures == {}
    assert controller.play(site, "--tags", "hold").ends(2).failure == "duration: is needed, as in -e duration=4h"


def test_half_of_a_pair_is_not_taken_down(pair, controller):
    head, worker = pair.hosts
    controller.hosts["head"]["gpufleet_pair"] = controller.variables.pop("gpufleet_pair")
    pair.remember()
    for words in (
        "restart -e target=all",
        "hold -e target=worker -e duration=1h",
        "hold -e target=all -e duration=1h",
        "maintain -e target=all -e reboot=true --limit worker",
        "cutover -e target=worker -e cutover_in_place=true",
        'build_image -e target=worker -e {"argv":["true"]} -e vacate=true',
    ):
        assert controller.playbook(*words.split()).ends(2).failures["worker"] == DISAGREE.format("stands alone"), words
    controller.hosts["worker"]["gpufleet_pair"] = ["worker", "other"]
    controller.hosts["other"] = {}
    assert pair.run(NOTHING, "--limit", "worker").ends(2).failure == DISAGREE.format("has [worker, other]")
    pair.assert_never_stopped()

    controller.hosts["worker"]["gpufleet_pair"] = ["head", "worker"]
    controller.playbook("hold", "-e", "target=worker duration=1h").ends(0)
    assert (gpu_pids(head), gpu_pids(worker)) == (set(), set())
    del controller.hosts["worker"]["gpufleet_pair"]  # A restore is never refused for that.
    controller.playbook("restore", "-e", "target=worker").ends(0)
    pair.assert_as_before()


def test_a_pair_may_be_a_template_that_is_undefined_for_the_rest_of_a_large_fleet(pair, controller):
    controller.hosts.update({f"other-{number}": {} for number in range(200)})
    controller.variables["pairs"] = {name: ["head", "worker"] for name in ("head", "worker")}
    controller.variables["gpufleet_pair"] = "{{ pairs[inventory_hostname] }}"
    pair.remember()
    controller.playbook("restart", "-e", "target=worker").ends(0)
    assert [outcomes(host) for host in pair.hosts] == [[("restored", "bracket")]] * 2
    pair.assert_as_before()
