"""The real watcher over mixes of growing, resting and shrinking work: the host survives, and only culprits die."""

from hypothesis import given, settings
from hypothesis import strategies as st

from support.simulated_host import SimulatedHost, Task

IDLE = 113 * 1024
KINDS = ("anonymous", "gpu", "managed", "shared", "tmpfs")
RATES = st.sampled_from([300, 1000, 4000, 13352])


@st.composite
def innocents(draw):
    """Work that rests, shrinks, or takes a little. All of it together takes no more than 400 MiB."""
    tasks = []
    for number in range(draw(st.integers(0, 4))):
        size, place = draw(st.sampled_from([10, 500, 4000])), draw(st.sampled_from(["service", "session", "job"]))
        to = draw(st.sampled_from([size, size // 2, size + 100 * (place != "job")]))
        moves = [(draw(st.floats(0, 6)), to, draw(RATES))]
        kind, is_busy = draw(st.sampled_from(KINDS)), draw(st.booleans())
        tasks.append(Task(f"innocent{number}", size, moves, kind, place, need=size, is_busy=is_busy))
    return tasks


@st.composite
def hosts(draw, runaways):
    others = draw(innocents())
    size = IDLE - draw(st.sampled_from([2048, 2458, 5000, 15000])) - sum(task.size for task in others)
    loading = draw(st.sampled_from([0, 8000]))
    moves = [(draw(st.floats(0, 2)), size, draw(RATES.filter(lambda rate: rate > 300)))]
    model = Task("model", size - loading, moves, draw(st.sampled_from(["gpu", "managed"])), is_busy=draw(st.booleans()))
    culprits = [
        Task(
            f"runaway{number}",
            moves=[(draw(st.floats(12, 12.5)), 10 * IDLE, draw(RATES))],
            kind=draw(st.sampled_from(KINDS[:4])),
            place=draw(st.sampled_from(["service", "session", "job"])),
            need=500,
        )
        for number in range(draw(runaways))
    ]
    driver, controller = draw(st.sampled_from([0.02, 0.2, 99])), draw(st.booleans())
    return SimulatedHost(draw(st.permutations([model, *others, *culprits])), driver=driver, controller=controller)


def check(host):
    assert host.lowest > 0
    assert sorted(host.dead) == sorted(task.name for task in host.tasks if task.name.startswith("runaway")), host.events
    assert max(task.longest_freeze for task in host.tasks if task.is_alive) < 2
    assert host.frozen == set()


@settings(max_examples=100)
@given(hosts(st.just(0)))
def test_nothing_dies_beside_a_model_that_loads_and_rests(host):
    check(host.watch(15))


@settings(max_examples=150)
@given(hosts(st.integers(1, 2)))
def test_the_runaways_die_and_nobody_else(host):
    check(host.watch(75))
