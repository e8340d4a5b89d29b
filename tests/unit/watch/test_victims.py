"""Which processes are ended, where a piece of work is not ended whole."""

from types import SimpleNamespace

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.figures import NOTABLE
from ansible_collections.gpufleet.admission.plugins.module_utils._watch.trends import Trend
from ansible_collections.gpufleet.admission.plugins.module_utils._watch.victims import Victims
from ansible_collections.gpufleet.admission.plugins.module_utils._watch.work import Cgroup, Member, Work

LOGIN, LOOP = Member(10, 1, "bash"), Member(11, 10, "bash")
GIB = 1 << 30


class Session:
    def __init__(self, *members, login="-bash\0", cmdline="bash\0-c\0words"):
        self.now = 5000
        files = {"/proc/10/cmdline": login, "/proc/11/cmdline": cmdline}
        self.victims = Victims(SimpleNamespace(uptime=lambda: self.now, read_optional=lambda path: files.get(path, "")))
        self.look(*members)

    def look(self, *members, is_taking=False, **fields):
        by_pid, sizes = {each.pid: each for each in members}, {each.pid: each.private for each in members}
        work = Work("it", "stranger", (), by_pid, sizes, None, frozenset(), frozenset(), is_whole=False)
        self.victims.follow({"it": work._replace(**fields)}, {"it": Trend(taken=GIB)} if is_taking else {})
        return self

    def pick(self, growth=GIB, holders=(), culprit="it"):
        choice = SimpleNamespace(victim=SimpleNamespace(key="it"), culprit=SimpleNamespace(key=culprit))
        return self.victims.pick(choice, growth, holders)


def process(pid, size=0, name="python3", parent=10):
    return Member(pid, parent, name, size)


def test_those_go_that_have_grown_by_an_eighth_of_the_fastest_and_not_the_large_one():
    session = Session(process(20, 50 * GIB), process(21, 100, "a"), process(22, 100, "b"))
    session.look(process(20, 50 * GIB), process(21, 200, "a"), process(22, 199, "b"), process(23, 800, "c"))
    assert session.pick(999) == [21, 23]


def test_a_shell_goes_only_if_it_is_the_fastest():
    assert Session().look(process(10, 500, "bash", 1), process(20, 800)).pick(1300) == [20]
    assert Session().look(process(10, 800, "bash", 1), process(20, 500)).pick(1300) == [10, 20]


def test_figures_count_if_they_explain_a_third_of_the_growth_whatever_others_have_freed():
    session = Session(process(19, 900)).look(process(19), process(20, 100), process(21))
    assert (session.pick(300), session.pick(301)) == ([20], [21])


def test_growth_that_no_figure_shows_is_laid_on_the_newest_that_has_the_means_and_has_run():
    session = Session().look(*map(process, (20, 21, 22, 23)), awake=frozenset({20, 22}))
    assert [session.pick(holders=each) for each in ((20, 21), (21,), ())] == [[20], [21], [22]]
    assert session.pick(growth=0) == [22]


@pytest.mark.parametrize(("growing", "ended"), [((22, 23), [21, 22, 23]), ((22,), [22])])
def test_of_many_compilers_the_new_one_that_rests_goes_too_but_none_of_another_kind(growing, ended):
    older = process(20, 500, "cc1")
    resting = [older, process(21, 500, "cc1"), process(30, 500, "vim"), process(31, 500, "cc1", parent=30)]
    session = Session(older).look(*resting)
    assert session.look(*resting, *(process(pid, 500, "cc1") for pid in growing), is_taking=True).pick(500) == ended


def test_two_shells_that_grow_do_not_take_a_third_with_them():
    shells = [process(pid, size, "bash") for pid, size in ((20, 500), (21, 500), (22, 0))]
    assert Session().look(*shells).pick(1000) == [20, 21]


def test_what_a_resting_process_took_is_set_aside_once():
    earlier = [process(20, 5 * GIB, "old"), process(21, GIB, "db")]
    resting = [earlier[0], process(21, 3 * GIB, "db"), process(22, NOTABLE, "a"), process(23, NOTABLE - 1, "b")]
    session = Session(*earlier).look(*resting).look(*resting, process(24, GIB), is_taking=True)
    assert [session.victims.set_aside("it", GIB, ()) for _time in range(2)] == [2 * GIB + NOTABLE, 0]


@pytest.mark.parametrize("fields", [{"is_whole": True}, {"job": "build"}])
def test_nothing_of_a_service_or_a_job_is_set_aside(fields):
    session = Session().look(process(20, GIB)).look(process(20, GIB), process(21, GIB), is_taking=True, **fields)
    assert session.victims.set_aside("it", GIB, ()) == 0


def test_of_a_job_only_what_has_left_its_cgroup_is_picked():
    own, escaped, neighbour = map(process, (20, 21, 22))
    cgroups = (Cgroup("/job", "service", "", 0, (own,), job="j"), Cgroup("/s", "session", "", 0, (escaped, neighbour)))
    assert Session().look(own, escaped, job="j", cgroups=cgroups).pick() == [21]
    assert Session().look(own, is_whole=True).pick() == []


@pytest.mark.parametrize(("role", "ended"), [("stranger", [21]), ("leftover", [20, 21])])
def test_for_the_models_sake_a_session_loses_its_gpu_processes_and_a_leftover_all(role, ended):
    assert Session().look(process(20), process(21), role=role, on_gpu={21}).pick(culprit="model") == ended


@pytest.mark.parametrize(("writers", "ended"), [([Member(13, 11, "head")], [11, 13]), ([], [11])])
def test_the_loop_goes_the_second_time_and_its_caller_lives_even_between_two_writers(writers, ended):
    session = Session(login="bash\0-c\0words")
    assert session.look(LOGIN, LOOP, Member(12, 11, "head")).pick() == [12]
    assert session.look(LOGIN, LOOP, *writers).pick() == ended


@pytest.mark.parametrize(
    ("cmdline", "later", "ended"),
    [
        ("bash\0loop.sh\0", 599, [11, 13]),
        ("bash\0-e\0loop.sh\0", 1, [11, 13]),
        ("bash\0loop.sh\0", 600, [13]),
        ("bash\0-i\0", 1, [13]),
    ],
)
def test_only_a_script_loops_and_only_within_ten_minutes(cmdline, later, ended):
    session = Session(cmdline=cmdline)
    assert session.look(LOGIN, LOOP, Member(12, 11, "head")).pick() == [12]
    session.now += later
    assert session.look(LOGIN, LOOP, Member(13, 11, "head")).pick() == ended
