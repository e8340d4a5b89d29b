"""The whole watcher on a simulated host, for the cases that the lab cannot make."""

import json

import pytest

from support.simulated_host import SimulatedHost, Task

IDLE = 113 * 1024


def model(leaves=2458, **more):
    return Task("model", IDLE - leaves, kind="gpu", **more)


def runaway(name="leak", rate=500, after=1, **more):
    return Task(name, moves=[(after, 10 * IDLE, rate)], **more)


def test_at_rest_it_looks_once_and_then_only_reads_the_gauge():
    assert SimulatedHost([model()]).watch(60).looks == 1


def test_a_service_is_ended_and_its_manager_told():
    host = SimulatedHost([model(), runaway()]).watch(10)
    assert (host.dead, host.stopped) == (["leak"], ["leak.service"])
    assert [event["msg"] for event in host.events] == [
        "The watcher ended unit leak.service. It had taken 1.2 GiB at 500 MiB/s; 1.2 GiB was left, under abort_below "
        "of 6.1 GiB. It spared unit model.service."
    ]


def test_a_runaway_is_caught_while_memavailable_hovers_and_long_before_swap_is_full():
    host = SimulatedHost([model(leaves=12000), runaway()], swap=16000, hover=10000).watch(40)
    assert host.dead == ["leak"]
    assert 6000 < host.events[0]["taken"] >> 20 < 7000
    assert "GiB that had gone to swap, under abort_below of 6.1 GiB." in host.events[0]["msg"]


def test_a_model_whose_load_sends_cold_pages_to_swap_lives():
    loading = Task("model", 90000, [(1, IDLE, 4000)], kind="gpu")
    assert SimulatedHost([loading], swap=2458, hover=2458).watch(15).dead == []


@pytest.mark.parametrize("controller", [True, False])
def test_a_copy_into_a_tmpfs_is_ended_and_not_laid_on_the_busy_model(controller):
    host = SimulatedHost([model(is_busy=True), runaway(rate=40, kind="tmpfs")], controller=controller).watch(60)
    assert host.dead == ["leak"]


def test_a_slow_leak_of_managed_memory_beside_a_busy_model_is_ended_at_the_last_resort():
    host = SimulatedHost([model(is_busy=True), runaway(rate=20, kind="managed")]).watch(100)
    assert (host.dead, 900 < host.lowest < 1024) == (["leak"], True)
    assert [task.longest_freeze for task in host.tasks if task.is_alive] == [0]


def test_a_model_that_loads_managed_memory_does_not_cost_a_busy_job_its_life():
    loading = Task("model", 90000, [(1, IDLE - 4000, 2000)], kind="managed")
    job = Task("train", 2000, kind="gpu", place="job", need=2000, is_busy=True)
    assert SimulatedHost([loading, job]).watch(20).dead == []


def test_a_runaway_is_ended_while_the_model_still_loads():
    loading = Task("model", 95000, [(1, IDLE - 8000, 1000)], kind="gpu")
    host = SimulatedHost([loading, runaway(rate=4000, after=5)]).watch(30)
    assert (host.dead, host.lowest > 0) == (["leak"], True)


def beside_notebooks(size, rate, *notebooks, driver=0.05):
    """A model that goes from 12 GiB left to this size. Each notebook is its MiB, and how long they outlast it."""
    others = [Task(f"notebook{n}", mib, kind="gpu", lingers=late) for n, (mib, late) in enumerate(notebooks)]
    loading = Task("model", IDLE - 12288 - sum(it.size for it in others), [(1, size, rate)], kind="gpu")
    return SimulatedHost([loading, *others], driver=driver)


@pytest.mark.parametrize("driver", [0.02, 0.1, 0.3])
@pytest.mark.parametrize(("lingers", "level"), [(0, 1024), (3, 512)], ids=["back-at-once", "late"])
def test_the_fastest_model_is_stopped_at_its_level_though_it_was_thawed_just_above_that(driver, lingers, level):
    for mib in (1000, 3000, 6000, 20000):
        host = beside_notebooks(10 * IDLE, 13352, (mib, lingers), driver=driver).watch(15)
        victims = [event["victim"] for event in host.events if event["event"] == "ended"]
        assert victims == [
            "unit notebook0.service",
            "unit model.service",
        ]
        assert level - 150 < host.lowest < level


def test_while_a_notebooks_memory_is_yet_to_return_a_model_may_take_half_of_the_last_resort():
    host = beside_notebooks(IDLE - 3000 - 700, 2000, (3000, 30)).watch(20)
    assert (host.dead, host.lowest, host.tasks[0].longest_freeze < 1) == (["notebook0"], 700, True)


@pytest.mark.parametrize("rate", [100, 2000, 13352])
def test_a_model_that_needs_more_is_parked_until_the_memory_is_back_and_no_second_notebook_dies(rate):
    host = beside_notebooks(IDLE - 5000, rate, (9000, 30), (600, 0)).watch(240)
    loading = host.tasks[0]
    assert (host.dead, loading.size, host.frozen) == (["notebook0"], IDLE - 5000, set())
    assert (400 < host.lowest < 512, 24 < loading.longest_freeze < 30.5) == (True, True)


def test_memory_that_returns_while_the_watcher_looks_saves_the_model_too():
    hosts = {late: beside_notebooks(IDLE - 5000, 13352, (9000, late / 50)).watch(6) for late in range(30)}
    assert [late for late, host in hosts.items() if host.dead != ["notebook0"]] == []


def test_memory_that_never_returns_parks_a_model_for_a_minute_and_it_is_then_ended():
    host = beside_notebooks(10 * IDLE, 13352, (3000, 9999)).watch(80)
    assert (host.dead, host.lowest > 300, 59 < host.tasks[0].longest_freeze < 61) == (
        ["model", "notebook0"],
        True,
        True,
    )


def test_the_history_tells_of_the_parking_and_of_the_rate_while_the_model_ran():
    _notebook, parked, ended = beside_notebooks(10 * IDLE, 200, (3000, 9999)).watch(150).events
    assert (parked["event"], parked["msg"]) == (
        "parked",
        "The watcher froze unit model.service for up to 58s, since only 0.5 GiB is left, and the driver has yet to "
        "return the memory of what was ended for it.",
    )
    assert (ended["victim"], 150 < ended["rate"] / 2**20 < 250) == ("unit model.service", True)


@pytest.mark.parametrize("rate", [10_000, 10**9], ids=["bit-by-bit", "at-once"])
@pytest.mark.parametrize(("late", "dead"), [(50, ["notebook0"]), (9999, ["model", "notebook0"])])
def test_a_model_that_loads_again_is_not_taken_for_the_memory_that_it_waits_for(rate, late, dead):
    host = beside_notebooks(IDLE - 3000 - 700, 2000, (3000, late))
    host.tasks[0].moves += [(2, IDLE - 40_000, rate), (1, IDLE - 3000, 4000)]
    assert (host.watch(90).dead, host.lowest > 300, host.frozen) == (dead, True, set())


def test_a_runaway_that_is_ended_meanwhile_does_not_end_the_wait():
    host = beside_notebooks(IDLE - 600 - 900, 2000, (600, 50))
    host.tasks[0].moves += [(5, IDLE - 1080, 200)]
    host = SimulatedHost([*host.tasks, runaway(after=8)]).watch(70)
    assert (host.dead, host.tasks[0].size) == (["notebook0", "leak"], IDLE - 1080)


def test_memory_that_is_back_ends_the_wait_for_good():
    host = beside_notebooks(IDLE - 3000 - 700, 2000, (3000, 3))
    host.tasks[0].moves += [(6, IDLE - 40_000, 10**9), (1, 10 * IDLE, 4000)]
    assert host.watch(40).dead == ["model", "notebook0"]
    assert [event["event"] for event in host.events] == ["ended", "ended"]
    assert "; 1.0 GiB was left, under last_resort of 1.0 GiB." in host.events[1]["msg"]


def test_the_next_watcher_goes_on_with_the_wait():
    host = beside_notebooks(IDLE - 5000, 2000, (9000, 30)).watch(15)
    assert (host.watch(40).dead, host.tasks[0].size, host.frozen) == (["notebook0"], IDLE - 5000, set())


def test_a_model_that_cannot_be_frozen_is_not_left_to_wait():
    host = beside_notebooks(10 * IDLE, 200, (3000, 9999))
    overwrite = host.overwrite
    host.overwrite = lambda path, *more: None if path.endswith("cgroup.freeze") else overwrite(path, *more)
    host.read_optional = lambda path, read=host.read_optional: "" if path.endswith("cgroup.freeze") else read(path)
    assert (host.watch(80).dead, host.lowest > 400) == (["model", "notebook0"], True)


def test_no_model_waits_for_a_trifle():
    host = beside_notebooks(10 * IDLE, 2000, (50, 30)).watch(10)
    assert (host.dead, host.lowest > 900) == (["model", "notebook0"], True)


def test_a_parked_model_is_on_the_note_and_stays_parked_while_a_runaway_is_ended():
    host = beside_notebooks(IDLE - 5000, 2000, (9000, 30))
    host = SimulatedHost([*host.tasks, runaway(after=10)]).watch(20)
    assert (host.dead, host.frozen, host.lowest > 200) == (["notebook0", "leak"], {"/system.slice/model.service"}, True)
    assert json.loads(host.files["/run/gpufleet/watcher.frozen"]) == ["/system.slice/model.service"]


def test_ten_runaways_at_once_are_ended_one_by_one():
    host = SimulatedHost([model(), *(runaway(f"leak{number}", 100) for number in range(10))]).watch(40)
    assert (sorted(host.dead), host.lowest > 0) == ([f"leak{number}" for number in range(10)], True)


def test_a_hung_driver_is_not_asked_at_every_look():
    host = SimulatedHost([model(), runaway(rate=100, kind="gpu")], driver=99).watch(20)
    assert (host.dead, host.looks) == (["leak"], 2)


def test_in_a_session_the_new_siblings_of_the_growers_go_too_but_not_the_shell_or_an_older_namesake():
    older, shell = Task("cc1plus", 30, place="session", unit="1"), Task("bash", 3, place="session", unit="1")
    compilers = [Task("cc1plus", 0, [(1 + number / 4, 300, 400)], place="session", unit="1") for number in range(8)]
    host = SimulatedHost([model(), shell, older, *compilers])
    for task in compilers:
        task.is_alive = False
    starts = iter(compilers)
    sleep = host.sleep

    def start_them(seconds):
        for task in starts if host.now > 1000.5 else ():
            task.is_alive = True
        sleep(seconds)

    host.sleep = start_them
    host.watch(5)
    assert [task.is_alive for task in host.tasks] == [True, True, True, *[False] * 8]


@pytest.mark.parametrize(("watch", "events"), [("report", ["would_end"]), ("off", [])])
def test_without_kill_nothing_but_a_job_is_frozen_or_ended(watch, events):
    stranger = Task("leak", moves=[(1, 2000, 13352)], is_busy=True)
    host = SimulatedHost([model(), stranger], watch=watch).watch(5)
    assert ([event["event"] for event in host.events], host.dead, stranger.longest_freeze) == (events, [], 0)
    assert SimulatedHost([model(leaves=9000), runaway(place="job", need=500)], watch=watch).watch(15).dead == ["leak"]


@pytest.mark.parametrize("name", ["sshd", "dockerd", "apt-get", "systemd-journald", "dbus"])
def test_what_the_host_needs_is_never_ended(name):
    vital = Task(name, moves=[(1, 2200, 500)])
    host = SimulatedHost([model(), vital]).watch(10)
    assert (host.dead, [event["msg"] for event in host.events]) == (
        [],
        [f"Only 0.5 GiB is left, and the watcher may not end unit {name}.service, which has taken 1.9 GiB."],
    )


def test_what_a_dead_watcher_left_frozen_is_thawed_and_what_another_froze_is_not():
    host = SimulatedHost([model(), Task("ours", 5), Task("paused", 5, is_busy=True), runaway(rate=13352)])
    host.frozen = {"/system.slice/ours.service", "/system.slice/paused.service"}
    host.files["/run/gpufleet/watcher.frozen"] = '["/system.slice/ours.service"]'
    assert (host.watch(5).frozen, host.dead) == ({"/system.slice/paused.service"}, ["leak"])


def test_beside_an_idle_server_a_gpu_runaway_is_a_stranger_and_the_job_lives():
    job = Task("train", 10000, kind="gpu", place="job", need=12000)
    host = SimulatedHost([Task("model", 30), job, runaway(rate=8000, kind="gpu")]).watch(20)
    assert (host.dead, host.lowest > 5000) == (["leak"], True)


def test_a_guess_falls_on_the_work_that_ran_throughout_the_fall_and_is_told_as_one():
    late = Task("late", 20, [(10, 21, 0.01)], kind="gpu")
    host = SimulatedHost([model(leaves=1500), runaway(rate=30, kind="managed"), late]).watch(30)
    assert host.dead == ["leak"]
    assert host.events[0]["msg"].startswith(
        "The watcher ended unit leak.service. It was the likeliest to have taken 0."
    )


def test_a_machine_that_systemd_runs_is_no_part_of_systemd():
    assert SimulatedHost([model(), runaway(unit="systemd-nspawn@dev")]).watch(10).dead == ["leak"]
