"""The restore starts nothing that does not fit, and an overestimate keeps nothing down."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB
from support.fake_host import BUILD
from support.room import BY_ITSELF, NEED, vacated

KIB = 1 / (1 << 20)


def compilers(host):
    for number in range(100):
        host.spawn("cc1plus", BUILD, anon=0.5 if number else 0.5 + KIB)


LEFTOVERS = {
    "shared memory": (
        lambda host: host.spawn("loader", BUILD, shmem=50),
        "Memory is held by loader (pid 103, user root, unit build.service) with 50.0 GiB; "
        "shared memory and tmpfs with 50.0 GiB in all",
    ),
    "tmpfs": (
        lambda host: host.tmpfs.update({"/dev/shm/weights\n": 50 - 1 / 32, "/dev/shm/small": 1 / 32}),
        "Memory is held by the file /dev/shm/weights with 50.0 GiB",
    ),
    "many processes": (
        compilers,
        "Memory is held by 100 processes in build.service, such as cc1plus (pid 103), with 50.0 GiB",
    ),
    "managed memory": (
        lambda host: host.spawn("python", BUILD, gpu=0.25, managed=49.75),
        "Memory is held by python (pid 103, user root, unit build.service) with 0.2 GiB. Nobody accounts for 49.8 GiB",
    ),
    "a withheld figure": (
        lambda host: host.spawn("python", BUILD, gpu=50, withheld=True),
        "Memory is held by python (pid 103, user root, unit build.service) with a withheld figure. "
        "Nobody accounts for 50.0 GiB",
    ),
    "nobody": (lambda host: setattr(host, "in_transit", 50), "Nobody accounts for 50.0 GiB"),
}


def clear(host):
    host.end_all_in(BUILD)
    host.tmpfs.clear()
    host.in_transit = 0


@pytest.mark.parametrize("kind", LEFTOVERS)
def test_a_leftover_of_any_kind_blocks_and_is_named_until_it_is_gone(host, kind):
    leave, named = LEFTOVERS[kind]
    vacated(host)
    leave(host)
    assert host.refuses("restored") == host.record.problem == f"{NEED} 62.0 GiB available. {named}. {BY_ITSELF}"
    host.idle(100)
    assert host.running == set()
    clear(host)
    host.idle(61)
    assert (host.running, host.outcome, host.lowest) == ({"model"}, ("restored", "bracket"), 22)


def test_the_three_largest_are_named_and_a_container_by_its_id(host):
    vacated(host)
    for size in (2, 4, 3, 1):
        host.spawn(f"p{size}", f"/system.slice/u{size}.service", anon=size)
        host.tmpfs[f"/dev/shm/{size}"] = size
    for size in (5, 6):
        host.spawn(f"rank{size}", f"/system.slice/docker-{'a' * 64}.scope", gpu=size, anon=1)
    assert host.refuses("restored").partition("held by ")[2].split("; ") == [
        "2 processes in container aaaaaaaaaaaa, such as rank6 (pid 108), with 13.0 GiB",
        "p4 (pid 104, user root, unit u4.service) with 4.0 GiB",
        "p3 (pid 105, user root, unit u3.service) with 3.0 GiB",
        *(f"the file /dev/shm/{size} with {size}.0 GiB" for size in (4, 3, 2)),
        "shared memory and tmpfs with 10.0 GiB in all. The host starts them by itself once they fit",
        "force overrides.",
    ]


@pytest.mark.parametrize(
    "traits",
    [
        {},
        {"holds": {"anon": 90}},
        {"holds": {"gpu": 0.25, "managed": 89.75}},
        {"holds": {"shmem": 90}},
        {"outside": {"gpu": 80, "anon": 10}},
        {"outside": {"shmem": 90}},
        {"holds": {"gpu": 90, "lingers": 40}},
    ],
    ids=str,
)
def test_however_the_model_holds_its_memory_it_needs_its_size_and_the_headroom(host, traits):
    vacated(host, **traits)
    host.tmpfs["/dev/shm/x"] = 16 + KIB
    assert host.refuses("restored").startswith(f"{NEED} 96.0 GiB available. ")
    host.tmpfs["/dev/shm/x"] = 16
    host.does("restored")
    assert host.lowest == 6


def test_a_host_that_ran_with_less_than_the_headroom_can_go_back_to_that(host):
    vacated(host, holds={"gpu": 108})
    host.tmpfs["/dev/shm/x"] = 2 + KIB
    assert "they need 108.0 GiB plus 2.0 GiB of headroom" in host.refuses("restored")
    host.tmpfs["/dev/shm/x"] = 2
    host.does("restored")


def test_the_size_is_measured_against_the_lowest_level_before_the_stop(host):
    model = host.add(holds={"gpu": 0, "managed": 30})
    host.does("claimed")
    host.processes[100].managed = 90  # It was still loading.
    host.does("claimed")
    host.end_all_in(model.cgroup)  # It dies with its head.
    host.does("stopped")
    host.tmpfs["/dev/shm/x"] = 50
    assert host.refuses("restored").startswith(NEED)


@pytest.mark.parametrize("reboot", [False, True])
@pytest.mark.parametrize("traits", [{}, {"holds": {"gpu": 90, "withheld": True}}], ids=["shown", "withheld"])
def test_an_overestimate_passes_on_a_host_as_empty_as_it_came_vacant(host, traits, reboot):
    host.options["units"] = [{"name": "model", "memory": "118GiB"}]
    vacated(host, **traits)
    if reboot:
        host.reboot()
    host.tmpfs["/dev/shm/x"] = 1.21
    assert "they need 118.0 GiB" in host.refuses("restored")
    host.tmpfs["/dev/shm/x"] = 1.19
    host.does("restored")


def test_that_does_not_hold_while_the_stop_has_given_back_less_than_the_units_held(host):
    start = host.now
    vacated(host, holds={"gpu": 90, "lingers": 300})
    assert 60 <= host.now - start < 61
    assert host.refuses("restored") == f"{NEED} 22.0 GiB available. Nobody accounts for 90.0 GiB. {BY_ITSELF}"
    host.idle(310)
    assert (host.running, host.lowest) == ({"model"}, 22)


def test_the_measure_waits_until_the_memory_has_stopped_rising(host):
    for seconds in (0, 0.1, 0.3):
        host.add(f"part{seconds * 10:g}", holds={"gpu": 0, "managed": 30, "lingers": seconds}, PartOf="model.service")
    vacated(host, holds={})
    assert host.record.levels.vacant == {"host": 112 * GIB}


def test_a_failed_read_is_no_measure(host):
    host.add(holds={"gpu": 0, "managed": 90}, stop_takes=1)
    host.after(1.1, lambda: host.failing.add("/proc/meminfo"))
    host.does("vacated", settle_timeout=5)
    assert host.record.levels.vacant == {"host": 112 * GIB}


def test_after_a_reboot_the_measure_does_not_apply_but_what_was_attributed_does(host):
    vacated(host, holds={"gpu": 40, "managed": 50})
    host.reboot()
    host.tmpfs["/dev/shm/x"] = 67
    assert "they need 40.0 GiB" in host.refuses("restored")
    host.tmpfs["/dev/shm/x"] = 66
    host.does("restored")


@pytest.mark.parametrize(
    ("failing", "cause"),
    [
        ("/proc and the state files", "reading /proc and the state files took longer than read_timeout"),
        ("/proc/meminfo", "/proc/meminfo could not be read: Input/output error"),
    ],
)
def test_unread_memory_does_not_fit(host, failing, cause):
    vacated(host)
    host.failing.add(failing)
    assert (
        host.refuses("restored")
        == f"The workloads stay down: the host's memory could not be read ({cause}). {BY_ITSELF}"
    )
    host.does("restored", force=True)


@pytest.mark.parametrize("failing", ["the GPUs", "/proc/loadavg", "the holders", "/var/lib/gpufleet/leases.json"])
def test_a_failed_read_of_something_else_neither_blocks_nor_admits(host, failing):
    vacated(host)
    host.failing.add(failing)
    host.tmpfs["/dev/shm/x"] = 50
    assert host.refuses("restored").startswith(f"{NEED} 62.0 GiB available. ")
    host.tmpfs.clear()
    assert (host.does("started")["restored"], host.running) == (["model.service"], {"model"})


def test_what_holds_nothing_starts_on_a_full_or_an_unread_host(host):
    host.add("model.timer")
    host.options["units"] = "model.timer"
    for token, trouble in (("a", lambda: host.tmpfs.update(x=111)), ("b", lambda: host.failing.add("/proc/meminfo"))):
        host.tmpfs.clear()
        host.does("vacated", token=token)
        trouble()
        assert host.does("restored", token=token)["warnings"] == []


def test_a_discrete_gpu_is_judged_on_its_own_and_needs_no_headroom(host):
    host.unified = False
    host.options["units"] = [{"name": "model", "memory": "200GiB"}]
    vacated(host, holds={"gpu": 1, "managed": 59})
    pid = host.spawn("python", BUILD, gpu=21, anon=5)
    host.tmpfs["/dev/shm/x"] = 5
    assert host.refuses("restored") == (
        "The workloads stay down: they need 60.0 GiB, and GPU 0 has 59.0 GiB available. "
        f"Memory is held by python (pid {pid}, user root, unit build.service) with 21.0 GiB. {BY_ITSELF}"
    )
    host.processes[pid].gpu = 20
    host.failing.add("the GPUs")
    assert host.refuses("restored").startswith(
        "The workloads stay down: GPU GPU-a could not be read (reading the GPUs took"
    )
    host.failing.clear()
    host.does("restored")
    assert host.lowest == 0


@pytest.mark.parametrize(("taken", "promised"), [(75, ""), (5, ", of which 70.0 GiB is promised to leases or other")])
def test_a_listed_unit_that_the_body_started_is_a_leftover_also_while_it_loads(host, taken, promised):
    host.options["fence"] = False
    host.options["units"] = [{"name": name, "memory": "75GiB"} for name in ("model", "other")]
    other = host.serve("other", taken, running=False)
    vacated(host, holds={"gpu": 75})
    host.systemd.start(other)
    refusal = host.refuses("restored")
    assert f"the host has {112 - taken}.0 GiB available{promised}" in refusal
    assert f"other (pid 102, user root, unit other.service) with {taken}.0 GiB" in refusal
    host.systemd.stop(other)
    host.does("restored")
    assert host.running == {"model"}


def test_two_that_cannot_both_fit_are_never_both_started_though_both_are_on_record(host):
    host.options["fence"] = False
    host.options["units"] = "model other"
    other = host.serve("other", 75, running=False)
    vacated(host, holds={"gpu": 75})
    host.systemd.start(other)
    host.does("vacated")
    assert "they need 150.0 GiB" in host.refuses("restored")


def test_a_declared_unit_that_cannot_be_read_may_be_loading(host):
    host.options["units"] = ["model", {"name": "other", "user": "svc", "memory": "75GiB"}]
    host.add("other", user="svc", running=False)
    vacated(host)
    host.failing.add("the units of svc")
    assert "of which 75.0 GiB is promised" in host.refuses("restored")
    host.failing.clear()
    host.does("restored")


@pytest.mark.parametrize("unified", [True, False])
def test_memory_that_is_promised_to_a_job_that_will_not_die_is_not_promised_again(host, unified):
    host.unified = unified
    vacated(host, holds={"gpu": 70})
    assert host.leasing(job="j", need_gpu_memory="60GiB", token="t").acquire(0).lease
    pid = host.spawn("stuck", "/system.slice/gpufleet-job-j.service/job", gpu=1)
    assert "of which 59.0 GiB is promised" in host.refuses("restored")
    host.end(pid)
    host.idle(130)
    assert host.running == {"model"}


def test_a_lease_of_the_body_that_could_not_be_ended_does_not_keep_the_model_down(host):
    vacated(host)
    assert host.leasing(need_memory="60GiB", token="t").acquire(0).lease
    host.locked.add("leases.lock")
    start = host.now
    assert host.does("restored")["warnings"] == [
        "The leases of the body could not be ended: another process has held /run/gpufleet/leases.lock for 5s"
    ]
    assert 5 < host.times("start")["model"] - start < 6


def test_an_idle_on_demand_server_starts_with_a_warning_where_much_is_gone(host):
    host.add(holds={"anon": 0.25})
    for token, left, warnings in (("a", 11.9, 0), ("b", 12, 1), ("c", 60, 1)):
        host.tmpfs.clear()
        host.does("vacated", token=token)
        host.tmpfs["/dev/shm/x"] = left
        result = host.does("restored", token=token)
        assert len(result["warnings"]) == warnings
    assert result["warnings"] == [
        "The workloads fit as they were at the stop, "
        "but the host has 52.0 GiB available where it had 112.0 GiB when it "
        "came vacant. A server that was idle then may not fit once it loads."
    ]


def test_what_zfs_would_give_back_is_available(host):
    vacated(host)
    host.arc = 60
    assert host.does("restored")["warnings"] == []


class TestAHostThatNeverCameVacant:
    """Only what can be named blocks there, since nothing else tells an overestimate from a leftover."""

    @pytest.fixture(autouse=True)
    def stopped(self, host):
        host.options["units"] = [{"name": "model", "memory": "80GiB"}]
        host.serve(size=80, ExecStop="kill")
        self.stray = host.spawn("stray", "/user.slice", gpu=0)
        host.does("claimed")
        host.refuses("stopped")
        host.in_transit = 62  # 36 are missing.

    @pytest.mark.parametrize("kind", ["anon", "gpu"])
    def test_holders_block_from_half_of_what_is_missing(self, host, kind):
        host.in_transit -= 18
        setattr(host.processes[self.stray], kind, 18)
        assert "held by stray" in host.refuses("restored")
        setattr(host.processes[self.stray], kind, 17.9)
        host.in_transit += 0.1
        host.does("restored")

    def test_tmpfs_blocks(self, host):
        host.in_transit, host.tmpfs["/dev/shm/x"] = 44, 18
        assert "the file /dev/shm/x" in host.refuses("restored")

    @pytest.mark.parametrize("sizes", [{"gpu": 0.25}, {"gpu": 0, "withheld": True}])
    def test_a_new_gpu_process_may_hold_what_nobody_accounts_for(self, host, sizes):
        host.spawn("python", BUILD, **sizes)
        assert "held by python" in host.refuses("restored")

    @pytest.mark.parametrize("failing", ["the GPUs", "the holders"])
    def test_unread_holders_block(self, host, failing):
        host.failing.add(failing)
        assert "The workloads stay down: they need 80.0 GiB" in host.refuses("restored")
        host.failing = {"/proc/loadavg"}
        host.does("restored")


@pytest.mark.parametrize("holds", [{"gpu": 60, "lingers": 10}, {"gpu": 0, "managed": 60, "lingers": 0.1}], ids=str)
def test_the_measure_waits_for_a_discrete_gpu_though_the_hosts_memory_is_back(host, holds):
    host.unified = False
    host.add("part", holds={"gpu": 0, "managed": 10, "lingers": 0.3}, PartOf="model.service")
    vacated(host, holds=holds)
    assert host.record.levels.vacant == {"host": 112 * GIB, "GPU-a": 80 * GIB}


@pytest.mark.parametrize(("rise", "done"), [(0.75, True), (1, False)])
def test_a_small_rise_on_a_gpu_that_the_units_did_not_use_is_not_their_need(host, rise, done):
    host.unified, host.in_transit = False, rise
    host.add(holds={"anon": 10})
    host.does("claimed")
    host.in_transit = 0
    host.does("stopped")
    host.spawn("python", BUILD, gpu=80)
    assert host.call("restored")["done"] == done


def test_a_kept_pool_that_a_stranger_may_have_taken_does_not_make_the_host_look_empty(host):
    host.pools, host.options["reclaim_pool"] = True, False
    vacated(host, holds={"gpu": 0.25, "managed": 89.75})
    pid = host.spawn("python", BUILD, gpu=0.25, managed=60)
    assert host.refuses("restored").startswith("The workloads stay down: they need ")
    host.end(pid)
    host.does("restored")


def test_a_pool_that_is_in_the_way_of_the_need_is_emptied_at_once(host):
    host.pools, host.options["need_memory"] = True, "48GiB"
    start = host.now
    vacated(host)
    assert (host.dropped, host.now - start < 5) == ([2], True)


def test_the_caches_are_dropped_only_once_the_last_process_has_left_the_gpu(host):
    host.serve(size=40, ExecStop="kill")
    worker = host.spawn("worker", "/user.slice", gpu=1)
    host.after(10, lambda: (host.end(worker), setattr(host, "cache", 80)))
    host.does("vacated", need_memory="48GiB", drop_caches=True)
    assert (host.dropped, host.cache) == ([3], 0)


def test_the_caches_are_dropped_for_a_model_that_has_a_timer_beside_it(host):
    host.options["drop_caches"] = True
    host.add("model.timer", Triggers="model.service")
    vacated(host)
    host.cache = 100
    host.does("restored")
    assert host.dropped == [3, 3]


def test_an_unread_load_casts_no_doubt_on_a_kept_pool(host):
    host.pools, host.options["reclaim_pool"] = True, False
    vacated(host)
    host.failing.add("/proc/loadavg")
    assert host.does("restored")["restored"] == ["model.service"]


def test_a_host_on_its_own_with_nothing_to_start_needs_no_room(host):
    host.add(running=False)
    host.does("vacated")
    assert host.record.levels is None
    host.failing.add("/proc/meminfo")
    host.does("restored")
