import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import Refused
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.systemd.graph import Node
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.systemd.stop_plan import (
    plan_stop,
    to_keep_down,
)
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.units import UnitName

MODEL = UnitName("model.service")


def name(text):
    return UnitName(text if "." in text else f"{text}.service")


def node(state="active", **fields):
    """Keys with a capital are edges."""
    edges = {kind: tuple(map(name, fields.pop(kind).split())) for kind in list(fields) if kind[0].isupper()}
    return Node("loaded", state, "running", False, False, False, False, False, edges)._replace(**fields)


def graph(nodes):
    return {name(text): each for text, each in nodes.items()}


def plan(nodes, serving="model", **options):
    found = plan_stop(graph(nodes), list(map(name, serving.split())), (), **options)
    return {each.unit.name: (each.stop_first, each.start_last, each.steady, each.feeds) for each in found}


PLAIN, WAKER = (False, False, True, None), (True, True, True, None)


def test_dependents_go_along_even_through_one_that_is_down_and_start_after():
    nodes = {"model": node(RequiredBy="down"), "down": node("inactive", BoundBy="proxy"), "proxy": node(), "x": node()}
    assert plan(nodes) == {"model.service": PLAIN, "proxy.service": PLAIN}
    assert list(plan({**nodes, "model": node(RequiredBy="down", After="proxy x")})) == [
        "proxy.service",
        "model.service",
    ]
    assert list(plan(nodes, recorded=[MODEL])) == ["proxy.service"]
    assert list(plan({"model": node(ConsistsOf="b", After="b"), "b": node(After="model")})) == [
        "model.service",
        "b.service",
    ]


def test_whatever_would_start_the_model_again_stops_first():
    nodes = {
        "model": node(TriggeredBy="model.socket model.timer off.path", WantedBy="job up"),
        "model.socket": node(Triggers="model"),
        "model.timer": node(Triggers="model"),
        "off.path": node("inactive"),
        "job": node("inactive", TriggeredBy="job.timer"),
        "job.timer": node(),
        "up": node(TriggeredBy="up.timer"),
        "up.timer": node(),
    }
    socket = (True, False, True, "model.service")
    assert plan(nodes) == {"model.service": PLAIN, "model.socket": socket, "model.timer": WAKER, "job.timer": WAKER}


def test_watchdogs_upholders_oneshots_and_crash_loops():
    nodes = {"dog.timer": node(Triggers="dog"), "dog": node()}
    assert plan(nodes, "dog.timer") == {"dog.timer": WAKER, "dog.service": WAKER}
    assert plan(nodes, "dog.timer dog")["dog.service"] == PLAIN
    upheld = {"model": node(UpheldBy="boss idle"), "boss": node(Upholds="model"), "idle": node("inactive")}
    assert plan(upheld, "model boss")["boss.service"] == (True, False, True, None)
    assert plan({"model": node(runs_once=True)}) == {"model.service": (False, True, False, None)}
    assert plan({"model": node(sub_state="auto-restart")}) == {"model.service": (False, False, False, None)}


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (node(transient=True), "Unit model.service is transient"),
        (node(load="masked"), "Unit model.service is running but masked"),
        (node(refuses_stop=True), "Unit model.service sets RefuseManualStop="),
        (node(refuses_start=True), "Unit model.service sets RefuseManualStart="),
        (node("deactivating"), "Unit model.service is deactivating"),
        (node(UpheldBy="ssh"), "Unit model.service would not stay down, because ssh.service upholds it"),
        (
            node(transient=True, RequiredBy="ssh"),
            "Unit ssh.service, which would stop along with the serving units, is one",
        ),
    ],
)
def test_a_stop_that_could_not_be_undone_is_refused(model, words):
    assert plan({"model": node(), "ssh": node()}) == {"model.service": PLAIN}
    with pytest.raises(Refused, match=f"^{words}"):
        plan({"model": model, "ssh": node()})


def test_a_users_unit_needs_linger():
    unit = UnitName("model.service", "svc")
    assert [each.unit for each in plan_stop({unit: node()}, [unit], ["svc"])] == [unit]
    with pytest.raises(Refused, match=r"Run loginctl enable-linger svc\.$"):
        plan_stop({unit: node()}, [unit], [])


def test_only_what_can_safely_be_stopped_again_is_kept_down():
    nodes = {
        "model": node(Wants="extra up once gone needed ssh"),
        "extra": node("inactive"),
        "up": node(),
        "once": node("inactive", runs_once=True),
        "gone": node("inactive", load="not-found"),
        "needed": node("inactive", RequiredBy="up"),
        "ssh": node("inactive"),
    }
    assert to_keep_down(graph(nodes), [MODEL]) == [name("extra")]


def test_with_nothing_running_there_is_nothing_to_stop():
    assert plan({"model": node("inactive")}) == {}
