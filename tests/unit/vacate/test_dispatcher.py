"""What each step of a vacate answers and logs."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._os.children import Completed
from ansible_collections.gpufleet.admission.plugins.module_utils._slurm.cordon import Cordon
from support.fake_host import BUILD

PAIR = {"pair": "a,b", "members": ["a", "b"], "member": "a"}
NEEDS_ROOT = "Changing a host needs root: use become."
UNREAD = (
    "Could not read this host: reading the GPUs took longer than read_timeout. It counts as taken until it can be read."
)
WANTED = "gpufleet: wanted by root for a vacate"
JOB = "7|RUNNING|svc\n"
JOB_IN_THE_WAY = (
    "Nothing was stopped, since Slurm job 7 of svc (running) is on this node. Wait for it to end, as vacate_wait does."
)


class Node:
    """Slurm's commands, for one node. It is drained for as long as it has a reason."""

    def __init__(self):
        self.reason, self.jobs, self.answers = None, "", True

    def run(self, argv, timeout, **_popen):
        if not self.answers:
            return Completed(1, "", "Unable to contact slurm controller")
        if argv[:2] == ["scontrol", "update"]:
            self.reason = argv[-1].removeprefix("Reason=") if "State=DRAIN" in argv else None
        state = f"idle+drain|{self.reason}" if self.reason else "idle|none"
        config = "HealthCheckProgram = /bin/check\nHealthCheckInterval = 30\n"
        return Completed(0, {"sinfo": state, "squeue": self.jobs, "scontrol": config}[argv[0]], "")


@pytest.fixture
def node(host):
    node = Node()
    host.run_with = node.run
    host.options.update(slurm_node="n1", read_timeout=5)
    host.serve(running=False)
    return node


def check_health(host):
    Cordon(host, parse_settings(host.options)).review()


@pytest.mark.parametrize(
    ("names", "who"), [({"holder": "ci", "login": "ops"}, "ci"), ({"login": "ops"}, "ops"), ({}, "root")]
)
def test_a_refusal_is_logged_as_a_warning_under_the_holder_or_else_the_login(host, model, names, who):
    host.failing.add("the GPUs")
    host.refuses("claimed", **names)
    assert (host.events, host.entries[0]["PRIORITY"]) == ([("refused", who, f"Vacate: {UNREAD}")], "4")


def test_the_entry_tells_a_cutover_from_a_restore(host, model):
    host.refuses("tried", cutover_units="new")
    host.does("claimed")
    host.user = 1000
    host.refuses("restored")
    assert [msg for _event, _who, msg in host.events] == [
        "Cutover: This step needs a host that is vacated.",
        f"Restore: {NEEDS_ROOT}",
    ]


@pytest.mark.parametrize(("step", "check_mode"), [("claimed", True), ("compared", False)])
def test_a_call_that_only_looks_logs_no_refusal(host, model, step, check_mode):
    host.serve("new", running=False)
    host.failing.add("the GPUs")
    assert (host.refuses(step, check_mode=check_mode, cutover_units="new"), host.events) == (UNREAD, [])


def test_a_problem_on_the_record_is_logged_once(host, model):
    host.does("vacated")
    host.spawn("python", BUILD, gpu=60)
    host.refuses("restored")
    host.refuses("restored")
    assert [event for event, _who, _msg in host.events] == ["vacate", "restore_blocked"]


def test_a_wait_is_logged_as_a_notice_and_only_when_its_cause_is_new(host, model):
    host.does("claimed", token="other")
    first = host.call("claimed", wait=60, waited=0)
    second = host.call("claimed", wait=60, waited=20, last_wait=first["waits_for"])
    why = "Occupied by a vacate, open until 05:23:20. Wait for it, or finish it with gpufleet.admission.restore."
    assert [(each["pending"], each["msg"]) for each in (first, second)] == [
        (True, f"1m left: {why}"),
        (True, f"40s left: {why}"),
    ]
    assert (host.events, host.entries[0]["PRIORITY"]) == ([("waiting", "root", f"Vacate: {why}")], "5")
    host.entries.clear()
    host.call("claimed", wait=60, waited=40, last_wait="something else")
    assert host.events == [("waiting", "root", f"Vacate: {why}")]


def test_a_restore_whose_probe_has_yet_to_pass_is_not_done(host, model):
    host.does("vacated", ready={"argv": ["ready", "model"]})
    model.ready_after = 50
    result = host.call("restored", patience=5)
    assert (result["done"], result["pending"]) == (False, True)
    assert host.does("restored")["msg"] == "Restored model.service."


def test_the_token_ends_a_vacate_under_any_holders_name(host, model):
    host.does("vacated", holder="ci")
    assert host.refuses("restored", holder="eval", token=None, any_token=True).startswith("This vacate is ci's")
    assert host.does("restored", holder="eval")["msg"] == "Restored model.service."


def test_a_unit_that_is_still_starting_holds_up_a_claim_unless_the_role_has_checked_the_pair(host):
    host.systemd.start(host.add(running=False, takes=60, holds=None, Type="oneshot", RemainAfterExit="yes"))
    assert host.refuses("claimed", pair="a,b", member="a", alone=True) == (
        "Unit model.service is still starting, so its stop would not end what it starts. Nothing was stopped."
    )
    assert host.does("claimed", **PAIR)["phase"] == "claimed"


@pytest.mark.parametrize(
    ("step", "force", "msg", "running"),
    [
        ("restored", False, "Not restored: model.service is failed. The record stays open.", set()),
        ("restored", True, "Restored model.service.", {"model"}),
        ("abandoned", False, "Abandoned; nothing was started.", set()),
    ],
)
def test_a_call_shares_the_failure_of_the_restore_that_it_waited_for_unless_it_insists(
    host, model, step, force, msg, running
):
    def fail_to_restore():
        host.locked.clear()
        model.dies_after = 0
        host.refuses("restored")
        model.dies_after = None

    host.does("vacated")
    host.locked.add("vacate.lock")
    host.after(5, fail_to_restore)
    assert (host.call(step, force=force)["msg"].partition("\n")[0], host.running) == (msg, running)


def test_a_slurm_node_is_drained_from_the_claim_until_the_restore(host, node):
    assert (host.does("read")["done"], node.reason) == (True, None)
    assert (host.does("claimed")["warnings"], node.reason) == ([], WANTED)
    host.does("stopped", "restored")
    assert node.reason is None


@pytest.mark.parametrize("step", ["checked", "claimed", "vacated"])
def test_a_slurm_job_refuses_the_vacate_and_the_node_is_handed_back(host, node, step):
    node.jobs = JOB
    assert (host.refuses(step), host.record, node.reason) == (JOB_IN_THE_WAY, None, None)
    node.jobs = ""
    host.does(step)


def test_the_cordon_does_not_wait_for_a_job_and_a_restore_lifts_it(host, node):
    node.jobs = JOB
    assert (host.does("cordoned")["msg"], node.reason) == ("Slurm starts no more jobs here.", WANTED)
    assert (host.does("restored")["msg"], node.reason) == ("There is no vacate to restore.", None)


@pytest.mark.parametrize(("step", "check_mode"), [("claimed", True), ("stopped", False)])
def test_a_refusal_in_check_mode_or_of_a_later_step_leaves_the_cordon(host, node, step, check_mode):
    node.jobs = JOB
    host.does("cordoned")
    host.refuses(step, check_mode=check_mode)
    assert node.reason == WANTED


def test_only_root_drains_a_node_and_anybody_can_preview_that(host, node):
    host.user = 1000
    assert (host.refuses("cordoned"), node.reason) == (NEEDS_ROOT, None)
    assert (host.does("cordoned", check_mode=True)["changed"], node.reason) == (False, None)


def test_a_host_that_is_claimed_does_not_need_slurm_again(host, node):
    host.does("claimed")
    node.answers = False
    assert host.does("claimed")["phase"] == "claimed"
    assert "sinfo exited 1: Unable to contact slurm controller" in host.refuses("claimed", token="u")


def test_the_node_stays_drained_for_a_vacate_that_waits_behind_another(host, node):
    host.does("vacated")
    assert host.call("claimed", token="u", holder="eval", wait=60, waited=0)["pending"]
    host.does("restored")
    assert node.reason == "gpufleet: wanted by eval for a vacate"


@pytest.mark.parametrize(
    ("options", "busy_with_peers"),
    [
        ({"wait": 600}, 0),
        ({**PAIR, "wait": 600}, 600),
        ({**PAIR, "wait": 600, "waited": 200}, 400),
        ({**PAIR, "wait": 600, "waited": 700}, 0),
        ({**PAIR, "settle_timeout": 300}, 300),
    ],
)
def test_the_cordon_of_a_caller_that_dies_outlasts_its_wait_for_peers_and_then_lapses(
    host, node, options, busy_with_peers
):
    host.does("cordoned", **options)
    host.sleep(busy_with_peers + 54.5)
    check_health(host)
    assert node.reason == WANTED
    host.sleep(1)
    check_health(host)
    assert node.reason is None
