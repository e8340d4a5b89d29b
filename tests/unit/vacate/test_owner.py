"""One process at a time owns the record, nobody waits under the lock, and a stored problem goes when its cause does."""

import contextlib
import os
import sys

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._state.record import DEADLINE
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.context import VacateContext
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.owner import (
    GOING_DOWN,
    OWNER_FILE,
    read_owner,
    this_process,
    write_owner,
)
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.restore import Restore
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.store import RecordStore
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.commands import scripts
from support.fake_docker import Docker
from support.fake_host import BUILD

STAT, PID = f"/proc/{os.getpid()}/stat", os.getpid()
PAIR = {"pair": "head,worker", "members": ["head", "worker"], "member": "worker"}
PROBE = {"argv": ["ready", "model"]}


def set_state(host, state):
    host.files[STAT] = f"{PID} (python) {state} {'0 ' * 18}77".encode()


@pytest.fixture
def model(host):
    """All callers are this one process, which the host can see."""
    set_state(host, "S")
    return host.serve()


def meanwhile(host, seconds, step, **options):
    """Another caller's answer, and how long it took."""
    found = {}

    def call():
        began = host.now
        found.update(host.call(step, **options), took=host.now - began)

    host.after(seconds, call)
    return found


def test_nothing_is_waited_for_or_run_under_the_lock(host, model):
    lock, depth, under_it = host.lock, [], []

    @contextlib.contextmanager
    def counted(path, while_waiting):
        with lock(path, while_waiting):
            depth.append(path)
            yield
            depth.pop()

    for name in ("sleep", "start", "side_by_side"):
        plain = getattr(host, name)
        setattr(host, name, lambda *words, plain=plain: (under_it.extend(depth), plain(*words))[1])
    host.lock, model.takes, model.ready_after, model.stop_takes = counted, 30, 30, 30
    host.add("builder", running=False, takes=30)
    options = {"ready": PROBE, "cleanup": [["tidy"]], "start_units": "builder", "cutover_in_place": True}
    host.does(
        "claimed", "stopped", "working", "tried", "proven", "restored", drain={"idle": {"argv": ["idle"]}}, **options
    )
    assert (under_it, host.running, OWNER_FILE in host.files) == ([], {"model"}, False)


@pytest.mark.parametrize("slow", ["takes", "ready_after"])
def test_abandoning_answers_at_once_while_a_caller_waits_for_the_unit(host, model, slow):
    host.does("vacated", ready=PROBE)
    setattr(model, slow, 1000)
    other = meanwhile(host, 60, "abandoned", token=None, any_token=True)
    began = host.now
    assert host.refuses("restored").startswith("This vacate was abandoned by an operator, so ")
    assert other["msg"] == "Abandoned; nothing was started."
    assert (other["took"], host.now - began < 65, len(host.state.outcomes)) == (0, True, 1)


def test_a_caller_takes_over_from_the_hosts_own_wait(host, model):
    host.does("vacated", ready=PROBE)
    model.takes = 1000
    host.sleep(host.record.due - host.now)
    host.after(59, lambda: setattr(model, "since", host.now))
    other = meanwhile(host, 59.5, "restored", token=None, any_token=True, stable_for=30)
    host.idle(200)
    assert (other["msg"], other["took"] < 31) == ("Restored model.service.", True)
    assert (host.journal, len(host.state.outcomes)) == ([], 1)


def test_the_host_leaves_a_caller_that_waits_alone(host, model):
    host.does("vacated")
    model.takes = 100
    host.after(20, lambda: host.idle(20))
    assert (host.does("restored")["msg"], host.journal) == ("Restored model.service.", [])


@pytest.mark.parametrize(("state", "pending"), [("S", True), ("T", False), ("Z", False)])
def test_a_second_restore_answers_within_seconds_and_takes_over_only_from_one_that_is_stopped_or_dead(
    host, model, state, pending
):
    host.does("vacated")
    model.takes = 100
    host.after(19, lambda: set_state(host, state))
    other = meanwhile(host, 20, "restored")
    assert host.does("restored")["msg"] == "Restored model.service."
    busy = f"Another restore (pid {PID}) is at work on the record."
    assert (other["pending"], other["msg"]) == (pending, busy if pending else "Restored model.service.")
    assert (other["took"] < 6, len(host.state.outcomes)) == (pending, 1)


def test_a_restore_waits_for_a_stop_but_not_for_vacancy(host, model):
    model.stop_takes = 60
    host.does("claimed")
    host.after(1, lambda: host.spawn("stray", BUILD, gpu=1))
    during = meanwhile(host, 10, "restored", token=None, any_token=True)
    after = meanwhile(host, 80, "restored", token=None, any_token=True)
    assert host.refuses("stopped") == "The vacate with the token t has closed, and a closed token never reopens."
    assert during["msg"] == f"Another step of a vacate (pid {PID}) is at work on the record."
    assert (after["msg"], after["took"] < 5, host.running) == ("Restored model.service.", True, {"model"})


class TestAStoredProblem:
    def blocked(self, host, step="restored", **options):
        host.does("claimed", "stopped", **options)
        pid = host.spawn("python", BUILD, gpu=60)
        host.refuses(step, **options)
        host.idle(600)
        assert f"python (pid {pid}," in host.record.problem
        return pid

    def test_goes_within_seconds_while_the_unit_is_still_starting(self, host, model):
        host.end(self.blocked(host))
        model.takes, seen = 100, []
        host.after(7, lambda: seen.append((host.record.problem, model.state)))
        host.idle(120)
        assert (seen, host.outcome[0]) == ([(None, "activating")], "restored")

    def test_names_the_next_leftover_and_is_logged_only_for_that(self, host, model):
        host.end(self.blocked(host))
        pid = host.spawn("cc", "/system.slice/other.service", anon=50)
        host.idle(7)
        assert f"cc (pid {pid}," in host.record.problem and "python" not in host.record.problem
        host.processes[pid].anon = 55
        host.idle(600)
        assert [event for event, _who, _msg in host.events] == ["vacate", "restore_blocked", "restore_blocked"]

    def test_of_a_pair_that_keeps_its_deadline_says_what_to_do_now(self, host, model):
        host.end(self.blocked(host, "prepared", **PAIR))
        host.idle(7)
        assert (host.record.problem, host.running) == (
            "There is room now. Run gpufleet.admission.restore to start the pair.",
            set(),
        )
        host.does("prepared", **PAIR)
        assert host.record.problem is None


class TestAWorkerThatItsHeadStarts:
    @pytest.fixture
    def docker(self, host, monkeypatch):
        docker = Docker(host, monkeypatch)
        docker.add("llm", gpu=90, auto_remove=True, entry={"start": ["/bin/true"]})

        def run_true(_argv, _surroundings, adopt, ended):
            adopt(pid := host.spawn("true", BUILD))
            host.end(pid)
            ended(0)

        monkeypatch.setattr(scripts, "detach", run_true)
        host.options.update(PAIR)
        host.does("claimed", "stopped")
        return docker

    def test_says_so_once_it_has_room(self, host, docker):
        pid = host.spawn("python", BUILD, gpu=60)
        host.pass_the_deadline()
        host.end(pid)
        seen = []
        host.after(10, lambda: seen.append(host.record.problem))
        host.after(20, lambda: docker.start(docker.containers["llm"]))
        host.idle(30)
        assert seen == [
            "There is room now, but only a peer's command starts container llm. Run gpufleet.admission.restore."
        ]
        assert host.outcome == ("restored", "deadline")

    def test_goes_on_saying_so_if_the_room_returns_as_the_fence_is_about_to_be_lifted(self, host, docker):
        pid = host.spawn("python", BUILD, gpu=60)
        host.pass_the_deadline()
        host.end(pid)
        context = VacateContext(RecordStore(host), {"patience": 0})
        with context.store.step():
            Restore(context, DEADLINE).prepare()
        assert host.record.problem.startswith("There is room now, but only a peer's command starts container llm.")

    def test_tells_the_role_and_is_not_waited_for_after_its_head_has_failed(self, host, docker):
        assert host.does("read")["awaits_peer"] is True
        answer = host.call("restored", patience=0)
        assert (answer["pending"], answer["msg"]) == (True, "Container llm waits for a peer's command to start it.")


@pytest.mark.parametrize("last", ["started", "restored"])
def test_a_head_that_has_started_without_its_worker_goes_down_and_comes_back(host, model, last):
    host.options.update(owned_by="a", subject="a")
    host.does("claimed", "stopped", last)
    host.options.update(token=None, any_token=True, subject=None)
    assert host.does("read")["has_started"] is True
    assert (host.does("stopped_again")["msg"], host.running) == ("Down again, so that the pair starts in order.", set())
    assert host.does("read")["has_started"] is False
    host.idle(70)  # The caller has died.
    assert (host.running, host.record) == ({"model"}, None)


@pytest.mark.parametrize(("peers_take", "lapses"), [(0, 300), (1000, 1300)])
def test_a_claim_that_no_stop_follows_is_withdrawn(host, model, peers_take, lapses):
    host.does("claimed", peers_take=peers_take)
    host.idle(lapses - 5, pace=5)
    assert host.record.phase == "claimed"
    host.idle(10)
    assert (host.outcome, host.times("stop")) == (("withdrawn", "no_stop"), {})
    assert host.refuses("restored") == (
        "This vacate was withdrawn by the host, since no stop followed its claim in time, so the work did not have the "
        "host to itself."
    )


def is_interrupted_at(point, store):
    """Take a step, and raise what Ctrl-C raises just before one of the store's lines."""
    lines = iter(range(point))

    def trace(frame, event, _argument):
        if event == "line" and frame.f_code.co_filename.endswith("_vacate/store.py") and next(lines, None) is None:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            with store.step():
                store.pause(0)
            return False
        return True
    finally:
        sys.settrace(before)


def test_a_process_that_is_interrupted_at_any_line_does_not_wait_for_itself(host, model):
    host.does("vacated")
    point, left_behind = 0, 0
    while is_interrupted_at(point, RecordStore(host)):
        point, left_behind = point + 1, left_behind + (OWNER_FILE in host.files)
        RecordStore(host).disown()
        assert read_owner(host) is None
    assert 0 < left_behind < point
    host.does("restored")
    assert host.running == {"model"}


def test_an_interrupted_process_leaves_anothers_step_alone(host, model):
    write_owner(host, other := this_process(host, GOING_DOWN)._replace(pid=PID + 1))
    RecordStore(host).disown()
    assert read_owner(host) == other
