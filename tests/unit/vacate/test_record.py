import itertools

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import OptionError
from ansible_collections.gpufleet.admission.plugins.module_utils._core.figures import Moment
from ansible_collections.gpufleet.admission.plugins.module_utils._options.request import parse_request
from ansible_collections.gpufleet.admission.plugins.module_utils._state.record import Outcome, State
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.options import parse_pair, parse_vacate_options
from support.readings import record

PHASES = ["claimed", "stopping", "vacated", "restoring", "started"]


def test_a_restore_that_has_begun_never_goes_back_to_stopping():
    allowed = set()
    for old, new in itertools.permutations(PHASES, 2):
        try:
            allowed.add(f"{old}>{record(phase=old).moved(new).phase}")
        except ValueError as error:
            assert str(error) == f"a record cannot go from {old} to {new}"
    assert allowed == {
        "claimed>stopping", "claimed>restoring", "stopping>vacated", "stopping>restoring", "vacated>stopping",
        "vacated>restoring", "restoring>started", "started>restoring",
    }  # fmt: skip


def test_deadline_goes_by_boot_and_uptime():
    moments = (Moment("boot", 40, 0), Moment("boot", 101, 0), Moment("next", 1, 0))
    assert [record(due=100).seconds_left(now) for now in moments] == [60, 0, 0]


def test_ten_outcomes_are_kept_and_closed_tokens_outlast_them():
    state = State()
    for number in range(12):
        state = state.closing(Outcome(str(number), "restored", "bracket", None, None, "", "", ()))
    assert ([outcome.token for outcome in state.outcomes], len(state.closed)) == (
        [str(n) for n in range(11, 1, -1)],
        12,
    )


def test_deadlines_are_staggered_in_start_order():
    assert [parse_vacate_options({"fence": False}).delay_of(position, True) for position in (0, 1)] == [0, 30]
    assert parse_vacate_options({"deadline": 20, "fence": False}).delay_of(2, True) == 10
    fenced = parse_vacate_options({})
    assert [fenced.delay_of(0, False), fenced.delay_of(0, True), fenced.delay_of(1, True)] == [0, 15, 45]


def test_pair():
    assert parse_pair({}, "a") == (("a",), ("a",))
    assert parse_pair({"pair": "a, b"}, "b") == (("a", "b"), ("b", "a"))
    assert parse_pair({"pair": "a b", "start_order": ["a", "b"]}, "b") == (("a", "b"), ("a", "b"))


URL = "is not a URL such as http://localhost:8000/health; credentials go in headers"


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"pair": "b c"}, "pair: b, c leaves out a itself"),
        ({"pair": "a a"}, "pair: a, a names a member twice"),
        ({"pair": "a b", "start_order": "a"}, "start_order: must name each member of the pair once: a, b"),
        ({"deadline": 0}, "deadline: must be longer than 0"),
        ({"token": "../x"}, "token: '../x' is not 1 to 64 letters, digits, dashes and underscores"),
        ({"ready": {"timeout": 5}}, "ready: needs either url or argv"),
        ({"ready": {"url": "localhost:8000"}}, f"ready.url: {URL}"),
        ({"ready": {"url": "http://me:secret@localhost"}}, f"ready.url: {URL}"),
        ({"ready": {"url": "http://localhost:port"}}, f"ready.url: {URL}"),
        ({"ready": {"argv": ["x"], "body": "y"}}, "ready: body and headers go with url, not with argv"),
        (
            {"ready": {"argv": "curl localhost"}},
            'ready.argv: a command is a list of words, since no shell splits it: ["make", "all"]',
        ),
        ({"ready": {"argv": [True]}}, "ready.argv: the word True is not plain text; quote it"),
        (
            {"cleanup": ["rm", "x"]},
            "cleanup: must be a list of commands, each a list of words: [[docker, rm, -f, build]]",
        ),
    ],
)
def test_bad_value_gets_an_error_that_names_the_option(options, error):
    with pytest.raises(OptionError) as caught:
        parse_pair(options, "a")
        parse_request(options)
        parse_vacate_options(options)
    assert str(caught.value) == error
