from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB
from ansible_collections.gpufleet.admission.plugins.module_utils._placement.capacity import capacity
from support.readings import h100, process
from support.tenancy import LeaseReading

FOUR = [h100(index) for index in range(4)]


def survey(host, shares_a_gpu=False, reading=None, **options):
    request = host.request("survey", job=True, **{"resources": {"cpus": 1}, **options})
    return capacity(reading or host.reading(), host.settings, request, shares_a_gpu)


def figures(found):
    return [found["candidate"][key] for key in ("cpus", "cpus_used", "gpus", "gpus_used")]


def test_what_leases_and_strays_hold_is_used():
    host = LeaseReading(FOUR, strays=[process(GIB, gpu=3)], budgets={"cpus": 8})
    host.ask("a", need_memory="10GiB", resources={"cpus": 3, "gpus": 1})
    assert survey(host, exclusive=True, resources={"cpus": 1, "gpus": 1}) == {
        "candidate": {
            **{"cpus": 8, "cpus_used": 3, "gpus": 4, "gpus_used": 2, "memory": 120 * GIB, "memory_used": 24 * GIB},
            **{"load": 0.025, "verdict": "unoccupied", "waiting_may_help": False},
            "msg": "Unoccupied: 112.0 GiB is available (10.0 GiB of it promised).",
        },
        "gpu_ids": [],
    }


def test_a_share_a_budget_and_gpu_ids_each_shrink_the_host():
    host = LeaseReading(FOUR, max_share={"cpus": "50%"}, budgets={"gpus": 3})
    host.ask("a", holder="survey", resources={"cpus": 4})
    assert figures(survey(host)) == [10, 4, 3, 0]
    assert figures(survey(host, holder="other", gpu_ids=[0, 1])) == [10, 0, 2, 0]


def test_a_job_that_shares_gets_the_gpu_with_the_most_room_that_admits_it():
    host = LeaseReading(FOUR, strays=[process((50 - index) * GIB, pid=index + 1, gpu=index) for index in range(4)])
    host.ask("a", gpu_ids=3, need_gpu_memory="1MiB")
    assert survey(host, True, need_gpu_memory="20GiB")["gpu_ids"] == ["3"]
    host = LeaseReading(
        FOUR, strays=[process(GIB, gpu=0), process(2 * GIB, pid=2, gpu=2), process(3 * GIB, pid=3, gpu=3)]
    )
    host.ask("a", exclusive=True, gpu_ids=1)
    assert survey(host, True, need_gpu_memory="20GiB")["gpu_ids"] == ["0"]


def test_an_unread_host_has_nothing_to_give():
    host = LeaseReading()
    found = survey(host, reading=host.reading(memory=None, load=None, cpus=None, gpus=None))
    assert figures(found) == [0, 0, 0, 0]
    assert [found["candidate"][key] for key in ("verdict", "memory", "memory_used", "load")] == ["not_read", 0, 0, None]


def test_a_gpu_that_is_too_small_is_no_part_of_the_host():
    host = LeaseReading([h100(0)._replace(memory_total=16 * GIB), h100(1)])
    counts = [figures(survey(host, need_gpu_memory=size * GIB))[2] for size in (16, 17, 81)]
    assert counts == [2, 1, 2]
