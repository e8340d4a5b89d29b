"""Whose turn is next on a pair, and what came of it all."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.turns import reports
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.turns.answers import kept
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.turns.progress import (
    BODY,
    CHECKS,
    CLOSE,
    DOWN,
    START,
    TRIAL,
    PlaybookRules,
    Progress,
    unfinished_before,
)

DOWN_UNIT = [{"name": "vllm.service", "state": "inactive"}]
LOST = {"done": False, "unreachable": True, "has_room": False, "msg": "No route."}
FAILED = {"done": False, "msg": "No good."}
FULL = {"done": False, "has_room": False, "msg": "No room.", "deadline_at": "noon"}
SILENT = None
NO_RESULT = "The step gave no result; Ansible's error is above."
WAITS = "Unreachable; if it was claimed, it restores itself at the deadline. No route."


class Entry:
    """A role on members that do all that they are asked, but for the answers given by `state member`."""

    def __init__(self, role="vacate", members="a b", answers=None, **changes):
        members = members.split()
        token = None if role == "restore" else "t"
        self.progress = Progress(role, token, members, members[::-1], members, [], False, {}, [])._replace(**changes)
        self.given, self.calls = {key: list(value) for key, value in (answers or {}).items()}, []

    def take(self, *stages):
        """The turns that were taken."""
        taken = []
        for stage in stages:
            for turn in self.progress.turns(stage):
                answer = None
                if (options := self.progress.options(stage, turn)) is not None:
                    taken.append(key := f"{options['state']} {turn.member}")
                    self.calls.append((key, options))
                    usual = {"done": True, "has_room": True, "workloads": DOWN_UNIT, "phase": "some"}
                    usual["msg"] = f"Is {options['state']}."
                    given = self.given[key].pop(0) if self.given.get(key) else {}
                    if given is not SILENT:
                        answer = {"stage": stage, "member": turn.member, "at": 0, **options, **kept({**usual, **given})}
                self.progress = self.progress.after(stage, turn, answer)
        return ", ".join(taken)

    def passes(self, *parts, hosts=None):
        self.progress.passed.update(dict.fromkeys(parts, hosts or self.progress.members))

    def options_of(self, key):
        return [options for each, options in self.calls if each == key]


def test_a_pair_is_checked_and_claimed_whole_stops_in_order_and_starts_in_reverse():
    entry = Entry(with_work=["b"])
    assert entry.take(DOWN) == "checked a, checked b, claimed a, claimed b, stopped a, stopped b, working b"
    assert entry.take(START) == "prepared a, started b, started a"
    assert entry.take(CLOSE) == "restored b, restored a"
    assert (entry.progress.failure(DOWN), reports.ending(entry.progress, "a")) == ([], [])
    # Neither waits for its units to stay up before the other has started.
    assert [entry.options_of(f"started {member}") for member in "ba"] == [
        [{"state": "started", "together": True, "patience": 0, "roll_forward": []}],
        [{"state": "started", "roll_forward": []}],
    ]


@pytest.mark.parametrize(("size", "runs"), [(1, 3), (2, 6), (4, 6), (26, 6)])
def test_the_runs_on_a_member_do_not_grow_with_the_group(size, runs):
    members = [f"m{number}" for number in range(size)]
    entry = Entry(members=" ".join(members))
    entry.take(DOWN, START, CLOSE)
    assert max(sum(key.split()[1] == member for key, _options in entry.calls) for member in members) == runs


def test_a_member_is_checked_with_the_scope_of_those_that_stop_before_it():
    entry = Entry(members="a b c", answers={"checked a": [{"stop_scope": 2}], "checked b": [{"stop_scope": 1}]})
    entry.take(DOWN)
    assert [entry.options_of(f"checked {member}")[0]["peers_stop_scope"] for member in "abc"] == [0, 2, 2]


@pytest.mark.parametrize(
    ("failing", "back"),
    [
        ("checked b", ""),
        ("claimed a", "restored a"),
        ("claimed b", "prepared a, started b, started a, restored b, restored a"),
        ("stopped a", "prepared a, started b, started a, restored b, restored a"),
    ],
)
def test_the_first_failure_ends_the_way_down_and_whoever_may_be_claimed_is_restored(failing, back):
    entry = Entry(answers={failing: [FAILED]})
    assert entry.take(DOWN).endswith(failing)
    state, member = failing.split()
    assert entry.progress.failure(DOWN) == [*[f"a: Is {state}."] * (member == "b"), f"{member}: No good."]
    assert entry.take(START, CLOSE) == back


@pytest.mark.parametrize("silent", ["checked b", "claimed b", "stopped b"])
def test_a_turn_with_no_answer_has_failed(silent):
    entry = Entry(answers={silent: [SILENT]})
    assert entry.take(DOWN).endswith(silent)
    assert entry.progress.failure(DOWN) == [f"a: Is {silent.split()[0]}.", f"b: {NO_RESULT}"]
    assert entry.take(START, CLOSE).endswith("restored b, restored a") == (silent != "checked b")


def test_a_stage_that_was_never_taken_has_failed():
    entry, silence = Entry("cutover"), [f"a: {NO_RESULT}", f"b: {NO_RESULT}"]
    assert entry.progress.failure(DOWN) == silence
    entry.take(DOWN)
    entry.passes(BODY)
    assert (entry.progress.failure(DOWN), entry.progress.failure(TRIAL)) == ([], silence)
    assert reports.ending(entry.progress, "a") == silence[::-1]


def test_no_member_starts_until_all_have_room():
    entry = Entry(answers={"prepared a": [FULL]})
    entry.take(DOWN)
    assert entry.take(START) == "prepared a, prepared b"
    assert entry.take(CLOSE) == "prepared a, started b, started a, restored b, restored a"
    assert ["patience" in options for options in entry.options_of("prepared a")] == [True, False]
    assert reports.ending(entry.progress, "a") == []


@pytest.mark.parametrize(
    ("full", "taken"), [("prepared a", "prepared a, prepared b"), ("started b", "prepared a, started b")]
)
def test_a_member_that_stays_full_holds_the_pair_down(full, taken):
    entry = Entry(answers={full: [FULL, FULL]})
    entry.take(DOWN)
    assert [entry.take(START), entry.take(CLOSE)] == [taken, taken]
    assert reports.ending(entry.progress, "a") == [
        f"{full[-1]}: No room.",
        "No member was started; gpufleet.admission.restore starts them. None starts by itself before noon; "
        "at its deadline each judges only itself.",
    ]


def test_a_member_that_gives_no_answer_about_its_room_has_none():
    entry = Entry(answers={"prepared a": [{"done": False, "has_room": None, "msg": "MODULE FAILURE"}] * 2})
    assert "started" not in entry.take(DOWN, START, CLOSE)


def test_a_lost_member_holds_nobody_back_and_its_peer_does_not_wait_for_a_probe_that_needs_it():
    entry = Entry(answers={f"{state} b": [LOST, LOST] for state in ("started", "restored")})
    entry.take(DOWN)
    assert entry.take(START, CLOSE) == "prepared a, started b, started a, started b, restored b, restored a"
    assert entry.options_of("restored a")[0]["patience"] == 0
    assert reports.ending(entry.progress, "a") == [f"b: {WAITS}", "a: Is restored."]


@pytest.mark.parametrize("first", [FAILED, {"deferred": True}])
def test_a_member_that_has_not_started_all_is_started_again_after_its_peer(first):
    entry = Entry(answers={"started b": [first]})
    entry.take(DOWN, START)
    assert entry.take(CLOSE) == "started b, restored b, restored a"
    assert ("patience" in entry.options_of("restored a")[0], reports.ending(entry.progress, "a")) == (False, [])


def test_the_summary_has_each_members_ending_and_downtime():
    entry = Entry(answers={"restored a": [{"downtime": 125.4}], "restored b": [{"downtime": 0.2}]})
    entry.take(DOWN, START, CLOSE)
    assert reports.summary(entry.progress) == "b: Is restored. a: Is restored. Downtime: b 0s, a 2m5s."


def test_the_summary_leaves_out_a_member_that_has_no_record_and_in_check_mode_says_what_would_stop():
    entry = Entry(answers={"restored b": [{"phase": None}]})
    entry.take(DOWN, START, CLOSE)
    assert reports.summary(entry.progress) == "a: Is restored."
    assert reports.summary(entry.progress, check_mode=True) == "a: Is stopped. b: Is stopped."


@pytest.mark.parametrize(
    ("host", "lost", "named"),
    [("e", "", ""), ("e", "b c d", "b"), ("e", "d c", "d c"), ("c", "d e", ""), ("a", "b", "")],
)
def test_of_pairs_in_turn_only_the_first_that_failed_is_named(host, lost, named):
    assert unfinished_before([["a", "b"], ["c", "d"], ["e"]], host, lost.split()) == named.split()


def tried(**changes):
    entry = Entry("cutover", **changes)
    assert entry.take(DOWN).startswith("compared a, compared b, checked a")
    entry.passes(BODY)
    assert entry.take(TRIAL) == "cleared a, tried b, tried a, proven b, proven a"
    return entry


@pytest.mark.parametrize("has_checks", [False, True])
def test_a_cutover_commits_once_every_host_has_passed(has_checks):
    entry = tried(has_checks=has_checks)
    entry.passes(CHECKS)
    assert (
        entry.take(START, CLOSE)
        == "proven b, proven a, " * has_checks + "committed a, committed b, restored b, restored a"
    )
    assert reports.ending(entry.progress, "a") == []


def test_a_last_probe_with_no_answer_rolls_the_pair_back():
    entry = tried(has_checks=True, answers={"proven a": [{}, SILENT]})
    entry.passes(CHECKS)
    assert entry.take(START, CLOSE) == "proven b, proven a, prepared a, started b, started a, restored b, restored a"
    assert reports.ending(entry.progress, "a") == ["b: Is proven.", f"a: {NO_RESULT}"]


def test_a_host_that_fails_the_body_keeps_the_trial_from_beginning():
    entry = Entry("cutover")
    entry.take(DOWN)
    entry.passes(BODY, hosts=["a"])
    assert (entry.take(TRIAL), entry.progress.failure(TRIAL)) == (
        "",
        ["b did not get past the body, so the pair rolls back."],
    )
    assert "committed" not in entry.take(START, CLOSE)


def test_a_host_that_fails_the_checks_rolls_the_pair_back_and_keeps_its_own_error():
    entry = tried()
    entry.passes(CHECKS, hosts=["a"])
    assert entry.take(START, CLOSE) == "prepared a, started b, started a, restored b, restored a"
    assert entry.options_of("restored b")[0]["roll_forward"] == []
    assert [reports.ending(entry.progress, host) for host in "ab"] == [
        ["b did not get past the checks, so the pair rolls back."],
        [],
    ]


def test_a_member_outside_the_play_need_not_pass():
    entry = tried(present=["a"])
    entry.passes(CHECKS, hosts=["a"])
    assert entry.take(START) == "committed a, committed b"


@pytest.mark.parametrize(
    ("answer", "forward"), [(LOST, ["t"]), ({**FAILED, "committed": None}, []), ({**FAILED, "committed": "older"}, [])]
)
def test_a_commit_with_no_answer_may_have_happened_so_the_peer_rolls_forward(answer, forward):
    entry = tried(answers={"committed a": [answer]})
    entry.passes(CHECKS)
    assert entry.take(START, CLOSE) == "committed a, prepared a, started b, started a, restored b, restored a"
    assert entry.options_of("started b")[0]["roll_forward"] == forward


@pytest.mark.parametrize(("both", "last"), [(True, "compared b"), (False, "stopped b")])
def test_a_cutover_does_nothing_only_where_every_member_is_current(both, last):
    entry = Entry("cutover", answers={"compared a": [{"current": True}], "compared b": [{"current": both}]})
    assert (entry.take(DOWN).endswith(last), entry.progress.is_current) == (True, both)
    entry.passes(BODY, CHECKS)
    assert (entry.take(TRIAL, START, CLOSE) == "") == both


def test_the_restore_playbook_rolls_forward_to_what_any_member_has_committed():
    entry = Entry("restore", answers={"read a": [{"committed": "c"}], "read b": [{"committed": None}]})
    assert entry.take(START, CLOSE) == "read b, read a, prepared a, started b, started a, restored b, restored a"
    assert entry.options_of("started b")[0]["roll_forward"] == ["c"]


@pytest.mark.parametrize(
    ("with_drain", "turns"), [("a", "drained a"), ("ab", "draining a, draining b, drained a, drained b")]
)
def test_all_members_drain_before_any_stops(with_drain, turns):
    taken = Entry(with_drain=list(with_drain)).take(DOWN)
    assert taken == f"checked a, checked b, claimed a, claimed b, {turns}, stopped a, stopped b"


def test_members_that_have_lifted_their_fences_raise_them_again_if_one_has_no_room():
    entry = Entry(answers={"stopped a": [{"fenced": True}], "stopped b": [{"fenced": True}], "started b": [FULL] * 2})
    entry.take(DOWN, START)
    assert entry.take(CLOSE) == "prepared a, started b, fenced b, fenced a"


def test_a_hold_leaves_the_pair_down_unless_it_fails():
    held, failed = (
        Entry(rules=PlaybookRules(stays_down=True)),
        Entry(rules=PlaybookRules(stays_down=True), answers={"stopped b": [FAILED]}),
    )
    for entry in (held, failed):
        entry.take(DOWN)
    assert (held.take(START, CLOSE), reports.ending(held.progress, "a")) == ("", [])
    assert failed.take(START, CLOSE) == "prepared a, started b, started a, restored b, restored a"


STANDING = {
    "record": None,
    "is_taken": False,
    "restarts": 0,
    "has_given_up": False,
    "has_told": False,
    "mark": "m",
    "is_unstarted": False,
}
LOOKS, EXAMINES = "seen a, seen b", "seen a, seen b, examined a, examined b"
RESTARTS = "taken a, checked a, checked b, claimed a, claimed b, counted a, counted b, stopped a, stopped b"
FINISHES = "read b, read a, prepared a, prepared b, prepared a, stopped_again a, stopped_again b, started b, started a"


def restart(a=None, b=None, healths="ready ready", only_unready=True, more=None):
    answers = {"taken a": [{"is_ours": True}]}
    for member, own, health in zip("ab", (a, b), healths.split()):
        answers[f"seen {member}"] = [{"standing": {**STANDING, "problem": "Stuck.", "booted_ago": 900, **(own or {})}}]
        answers[f"examined {member}"] = [{"health": health, "is_proven": health == "proven"}]
    return Entry(rules=PlaybookRules(restarts=True, only_unready=only_unready), answers={**answers, **(more or {})})


@pytest.mark.parametrize(
    ("healths", "restarts"),
    [("ready empty", False), ("ready unready", True), ("starting unready", False), ("unready vacated", False)],
)
def test_a_watchdog_restarts_only_a_pair_that_is_unready_and_not_on_its_way(healths, restarts):
    entry = restart(healths=healths)
    assert (entry.take(DOWN), entry.progress.failure(DOWN)) == (EXAMINES + f", {RESTARTS}" * restarts, [])
    assert entry.take(START, CLOSE) == "prepared a, started b, started a, restored b, restored a, left a" * restarts
    assert [each.get("unready") for key in ("stopped a", "stopped b") for each in entry.options_of(key)] == [
        None,
        True,
    ] * restarts


@pytest.mark.parametrize(
    ("started_ago", "takes_part", "healths", "restarts"),
    [
        (70, True, "ready starting", True),
        (61, True, "ready ready", False),
        (70, False, "ready ready", False),
        (70, True, "proven ready", False),
    ],
)
def test_a_member_that_has_booted_under_its_peer_causes_a_restart_unless_the_model_answers(
    started_ago, takes_part, healths, restarts
):
    entry = restart({"started_ago": started_ago}, {"booted_ago": 60, "takes_part": takes_part}, healths)
    entry.take(DOWN)
    why = "b has booted since the workloads of a started."
    assert [each["why"] for each in entry.options_of("counted b")] == [why] * restarts


@pytest.mark.parametrize("only_unready", [True, False])
@pytest.mark.parametrize(
    ("other", "finishes"), [(None, True), ("under_way", True), ("live", False), ("blocked", False)]
)
def test_a_stalled_restore_is_taken_up_in_order_unless_a_peer_is_in_use_or_blocked(other, finishes, only_unready):
    entry = restart({"record": other}, {"record": "stalled"}, "vacated vacated", only_unready)
    assert (FINISHES in entry.take(DOWN, START, CLOSE), bool(entry.options_of("counted a"))) == (
        finishes,
        finishes and only_unready,
    )
    assert [each.get("any_token") for each in entry.options_of("stopped_again b")] == [True] * finishes


@pytest.mark.parametrize(
    ("standing", "taken", "why"),
    [({"is_taken": True}, LOOKS, "Another watchdog is at work on it."), ({}, f"{EXAMINES}, taken a", "Is taken.")],
)
def test_a_second_watchdog_leaves_the_pair_to_the_first(standing, taken, why):
    entry = restart(standing, healths="unready ready", more={"taken a": [{"is_ours": False}]})
    assert (entry.take(DOWN, START, CLOSE), reports.ending(entry.progress, "a"), reports.summary(entry.progress)) == (
        taken,
        [],
        why,
    )


@pytest.mark.parametrize(
    ("standing", "gives_up"), [({"restarts": 2}, False), ({"restarts": 3}, True), ({"has_given_up": True}, True)]
)
def test_the_count_of_any_member_makes_it_give_up_but_only_on_a_pair_that_is_unready(standing, gives_up):
    entry, ready = restart(b=standing, healths="unready ready"), restart(b=standing)
    assert (entry.take(DOWN, START, CLOSE) == f"{EXAMINES}, given_up a, given_up b") == gives_up
    assert bool(reports.ending(entry.progress, "a")) == gives_up
    assert (ready.take(DOWN, START, CLOSE), reports.ending(ready.progress, "a")) == (EXAMINES, [])


@pytest.mark.parametrize(
    ("answers", "taken", "why"),
    [
        ({"examined b": [LOST]}, f"{EXAMINES}, left a", "b cannot be reached."),
        ({"seen a": [LOST]}, "seen a, left b", "a cannot be reached."),
        (
            {"checked a": [{**FAILED, "msg": "No good.\nhunter2"}]},
            f"{EXAMINES}, taken a, checked a, left a",
            "a: No good.",
        ),
    ],
)
def test_a_watchdog_stops_nothing_of_a_pair_that_it_cannot_see_or_clear_and_has_a_member_say_so(answers, taken, why):
    entry = restart(healths="unready ready", more=answers)
    assert (entry.take(DOWN, START, CLOSE), entry.calls[-1][1]["why"]) == (taken, why)
    assert entry.progress.failure(DOWN)


def test_a_pair_that_runs_different_models_is_told_of():
    entry = restart(*({"model": name, "models_running": [name]} for name in ("chat", "coder")))
    mixture = "Different models run: a runs chat; b runs coder. Run gpufleet.admission.switch."
    assert (entry.take(DOWN, START, CLOSE), entry.calls[-1][1]["why"]) == (f"{EXAMINES}, left a", mixture)
    assert reports.summary(entry.progress) == f"b: Is examined. a: Is examined. {mixture}"


@pytest.mark.parametrize(
    ("standing", "to", "abandons"),
    [
        ({"record": "stalled"}, "coder", True),
        ({"record": "stalled"}, "codr", False),
        ({"record": "stalled", "is_unstarted": True}, "coder", False),
        ({"record": "live"}, "coder", False),
    ],
)
def test_a_switch_gives_up_only_a_restore_whose_start_has_failed(standing, to, abandons):
    answers = {"seen a": [{"standing": STANDING}], "compared a": [{"models": ["chat", "coder"]}]}
    answers["seen b"] = [{"standing": {**STANDING, **standing}}]
    entry = Entry("cutover", rules=PlaybookRules(switch_to=to), answers=answers)
    assert ("compared b, abandoned a, abandoned b, checked a" in entry.take(DOWN)) == abandons


def test_a_member_that_cannot_tell_is_given_the_model_that_runs_on_its_peer():
    entry = restart(
        {"model": "chat", "models_running": []}, {"model": "coder", "models_running": ["coder"]}, only_unready=False
    )
    entry.take(DOWN)
    assert [each["model"] for each in entry.options_of("stopped a")] == ["coder"]


@pytest.mark.parametrize(
    ("d", "goes_down"),
    [
        ({"health": "ready"}, True),
        ({"health": "empty"}, True),
        ({"health": "starting"}, False),
        ({"health": "vacated"}, False),
        (LOST, False),
        (SILENT, False),
    ],
)
def test_a_pair_goes_down_only_if_enough_others_are_seen_to_serve(d, goes_down):
    answers = {"examined c": [{"health": "ready"}], "examined d": [d]}
    entry = Entry(rules=PlaybookRules(min_serving=1, others=[["c", "d"]]), with_drain=["a"], answers=answers)
    rest = ", drained a, stopped a, stopped b" * goes_down
    assert entry.take(DOWN) == f"checked a, checked b, claimed a, claimed b, examined c, examined d{rest}"
    too_few = ["Not taken down, since min_serving is 1, and 0 of the other 1 can be seen to serve."]
    assert entry.progress.failure(DOWN)[:1] == ([] if goes_down else too_few)


def test_a_member_that_does_not_say_what_is_down_holds_its_peer_back():
    up = {"workloads": [{"name": "vllm.service", "state": "active"}]}
    entry = Entry(answers={"prepared a": [SILENT], "prepared b": [up]})
    entry.take(DOWN)
    assert entry.take(START) == "prepared a, prepared b"


def test_a_claim_lasts_for_the_longest_drain_of_the_others_and_the_stops_before_its_own():
    times = {"a": (600, 10), "b": (50, 20), "c": (0, 40)}
    answers = {f"checked {name}": [{"drain_time": drain, "stop_time": stop}] for name, (drain, stop) in times.items()}
    entry = Entry(members="a b c", answers=answers)
    entry.take(DOWN)
    assert [entry.options_of(f"claimed {member}")[0]["peers_take"] for member in "abc"] == [50, 610, 630]


@pytest.mark.parametrize(
    ("head", "worker", "room", "closing"),
    [
        (True, True, {}, "prepared b, prepared a, stopped_again a, stopped_again b, started b, started a, "),
        (True, True, FULL, "prepared b, prepared a"),
        (False, True, {}, ""),
        (True, False, {}, ""),
    ],
)
def test_a_head_that_has_started_without_the_worker_that_it_starts_begins_anew(head, worker, room, closing):
    answers = {"read a": [{"has_started": head}], "read b": [{"awaits_peer": worker}], "prepared b": [room]}
    entry = Entry("restore", answers=answers)
    assert entry.take(START) == "read b, read a, prepared a" + ", started b, started a" * (not closing)
    assert entry.take(CLOSE) == closing + "restored b, restored a" * (not room)
