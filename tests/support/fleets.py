"""Results of host_occupancy for fleets that are made up."""

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import Failure
from ansible_collections.gpufleet.admission.plugins.module_utils._core.figures import Memory
from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB
from ansible_collections.gpufleet.admission.plugins.module_utils._gate.admission import judge_occupancy
from ansible_collections.gpufleet.admission.plugins.module_utils._options.request import Request
from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._report.facts import occupancy_fact
from ansible_collections.gpufleet.admission.plugins.module_utils._state.ledger import WaitNote
from ansible_collections.gpufleet.admission.plugins.module_utils._state.record import Fence
from support.readings import h100, process, record, spark, unit
from support.tenancy import LeaseReading

NOW = "2026-01-31T09:30:00Z"
NASTY = "<script>alert(1)</script> \"a\" 'b' \\ {{ 7*7 }}\n\x1b[31mred"
TAMED = "<script>alert(1)</script> \"a\" 'b' \\ {{ 7*7 }}\\n\\x1b[31mred"


def fact_of(reading, owner="group-a", **changes):
    reading = reading._replace(read_at=NOW, ledger=reading.ledger._replace(boot="boot"))
    verdict = judge_occupancy(reading, parse_settings({"owned_by": owner}), Request())
    return {**occupancy_fact(reading, verdict), **changes}


def result_of(fact, pair=()):
    return {"ansible_facts": {"host_occupancy": fact}, "pair": list(pair)}


def serving(size=97, name="vllm.service"):
    model = unit(name, host_memory=2 * GIB, expected=True)
    return spark((110 - size) * GIB, units=(model,), gpu_processes=(process(size * GIB, cgroup=model.cgroup),))


def down():
    return spark(units=(unit(state="failed", processes=0, pid=None, expected=True),))


def held(reason="driver upgrade", holder="ops", **changes):
    opened = {"opened_at": "2026-01-31T08:10:00Z", "deadline_at": "2026-01-31T12:10:00Z", "phase": "vacated"}
    hold = record(**{**opened, "holder": holder, "reason": reason, "is_hold": True, "fence": Fence(), **changes})
    return down()._replace(vacate=hold, vacate_left=9600, restore_unit_running=True)


def working(label="image build", waiters=("eval-7b", "eval-70b")):
    host = LeaseReading(max_concurrent=1)
    host.ask("build", job=True, need_memory="48GiB", holder="ci", label=label)
    host.use("build", 31 * GIB)
    for name in waiters:
        verdict = host.ask(name, waits=True, job=True, need_memory="24GiB", holder="research").verdict
        host.now += 20
    reading = host.reading()
    noted = tuple(each._replace(note=WaitNote(verdict.msg, True, None)) for each in reading.ledger.waiters)
    return reading._replace(ledger=reading.ledger._replace(waiters=noted))


def stray(name="python"):
    return spark(90 * GIB, gpu_processes=(process(22 * GIB, name=name),))


def unread():
    return spark(gpus=None, gpu_processes=None, failures=(Failure("nvidia-smi did not end within 15s"),))


def discrete():
    gpus = tuple(h100(index, (80 - 70 * (index < 5)) * GIB) for index in range(8))
    return serving(70)._replace(gpus=gpus, memory=Memory(1024 * GIB, 900 * GIB, 900 * GIB))


def pair_of(names, *facts):
    return {name: result_of(fact, names) for name, fact in zip(names, facts)}


def two():
    return pair_of(("spark-1", "spark-2"), fact_of(serving(), serving="ready"), fact_of(serving()))


def six():
    return {
        **two(),
        **pair_of(("spark-3", "spark-4"), fact_of(held()), fact_of(held())),
        **{"spark-5": result_of(fact_of(working(), "anyone")), "spark-6": result_of(fact_of(down(), "group-b"))},
    }


def many(count=200):
    """Six in ten serve in pairs, and a few are in trouble."""
    results, paired = six(), int(count * 0.6) // 2 * 2
    for number in range(7, paired, 2):
        size = (97, 97, 64, 82, 40)[number % 5]
        facts = fact_of(serving(size), serving="ready"), fact_of(serving(size))
        results.update(pair_of((f"spark-{number}", f"spark-{number + 1}"), *facts))
    alone = [fact_of(each) for each in (spark(), serving(60), spark(), stray(), discrete(), serving(30), spark())]
    results.update({f"spark-{number}": result_of(alone[number % 7]) for number in range(paired + 1, count + 1)})
    results["spark-19"]["ansible_facts"]["host_occupancy"].update(
        serving="unready", unready="http://localhost:8000 gave no answer within 30s"
    )
    results[f"spark-{count - 9}"] = result_of(fact_of(unread()))
    results[f"spark-{count - 4}"] = {"unreachable": True, "msg": "Failed to connect to the host via ssh"}
    results[f"spark-{count - 2}"] = result_of(fact_of(working("fine-tune", ("sweep-3",)), "anyone"))
    return results


def nasty():
    return {
        NASTY: result_of(fact_of(held(NASTY, NASTY), NASTY)),
        "queue": result_of(fact_of(working(NASTY, (NASTY,)))),
        "stray": result_of(fact_of(stray(NASTY))),
        "long": result_of(fact_of(serving(name="x" * 200 + ".service"), "y" * 200)),
        "gone": {"unreachable": True, "msg": NASTY},
    }
