"""The driver's pool and the page cache are emptied where they are in the way."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB
from support.fake_host import BUILD
from support.room import BY_ITSELF, NEED, POOL, vacated


class TestTheDriversPool:
    @pytest.fixture(autouse=True)
    def pools(self, host):
        host.pools = True

    def test_it_is_emptied_for_the_need_and_again_for_the_restore(self, host):
        host.options["need_memory"] = "48GiB"
        vacated(host)
        assert (host.dropped, host.record.levels.vacant) == ([2], {"host": 112 * GIB})
        host.end(host.spawn("python", BUILD, gpu=60))
        assert (host.does("restored")["warnings"], host.dropped) == ([], [2, 2])

    def test_it_is_emptied_for_the_measure_and_left_alone_where_there_is_room(self, host):
        vacated(host, holds={"gpu": 0, "managed": 90})
        assert host.record.levels.vacant == {"host": 112 * GIB}
        host.does("restored")
        assert host.dropped == [2]

    def test_without_pools_nothing_is_dropped(self, host):
        host.pools = False
        vacated(host)
        host.in_transit = 50
        host.refuses("restored", reclaim_pool=False)
        host.refuses("restored")
        assert host.dropped == []

    def test_a_pool_that_is_kept_does_not_block_but_anything_else_does(self, host):
        host.options.update(reclaim_pool=False, tolerate=[{"name": "desktop", "max_memory": "1GiB"}])
        host.spawn("desktop", "/user.slice", gpu=0.25)
        vacated(host)
        host.tmpfs["/dev/shm/x"] = 16
        assert f"{NEED} 95.8 GiB available" in host.refuses("restored")
        host.tmpfs.clear()
        host.failing.add("the GPUs")
        assert host.refuses("restored").endswith(f"Nobody accounts for 90.2 GiB; {POOL}. {BY_ITSELF}")
        host.failing.clear()
        pid = host.spawn("python", BUILD, gpu=0.25, managed=60)
        assert f"{NEED} 21.8 GiB available" in host.refuses("restored")
        host.end(pid)
        host.does("restored")
        assert host.dropped == []

    @pytest.mark.parametrize("doubt", ["a stranger", "a failed read"])
    def test_where_a_kept_pool_is_in_doubt_the_units_also_need_their_managed_memory(self, host, doubt):
        host.options["reclaim_pool"] = False
        vacated(host, holds={"gpu": 10, "managed": 30})
        host.tmpfs["/dev/shm/x"] = 27
        if doubt == "a stranger":
            host.spawn("python", BUILD, gpu=0)
        else:
            host.failing.add("/var/lib/gpufleet/leases.json")
        assert host.refuses("restored").startswith(
            "The workloads stay down: they need 40.0 GiB plus 6.0 GiB of headroom, and the host has 45.0 GiB available"
        )
        host.tmpfs["/dev/shm/x"] = 26
        host.does("restored")

    def test_of_a_kept_pool_only_what_came_since_the_stop_counts_as_available(self, host):
        host.options["reclaim_pool"] = False
        host.in_transit = 10
        vacated(host)
        host.tmpfs["/dev/shm/x"] = 7
        assert f"{NEED} 95.0 GiB available" in host.refuses("restored")

    def test_it_is_emptied_rather_than_warn_of_a_fuller_host(self, host):
        vacated(host, holds={"anon": 1})
        host.end(host.spawn("python", BUILD, gpu=60))
        assert (host.does("restored")["warnings"], host.pool) == ([], 0)

    def test_a_pool_that_cannot_be_emptied_counts_as_kept(self, host):
        host.failing.add("drop_caches")
        host.serve()
        warning = "The NVIDIA driver's pool could not be emptied: Read-only file system."
        assert [host.does(state)["warnings"] for state in ("vacated", "restored")] == [[warning]] * 2

    def test_with_it_kept_a_need_fails_and_names_the_remedy(self, host):
        host.serve()
        refusal = host.refuses("vacated", need_memory="48GiB", reclaim_pool=False)
        assert "`echo 2 > /proc/sys/vm/drop_caches` as root" in refusal and refusal.endswith("Restored model.service.")


def test_the_caches_are_dropped_before_the_need_and_the_room_are_judged(host):
    host.serve(size=40)
    host.cache = 60
    assert host.refuses("vacated", need_memory="48GiB", token="a").startswith("The host did not come vacant. Memory is")
    host.does("vacated", need_memory="48GiB", drop_caches=True)
    host.cache = 100
    host.does("restored")
    assert host.dropped == [3, 3]


def test_a_restore_that_waits_drops_the_caches_first_and_last(host):
    host.options["drop_caches"] = True
    vacated(host)
    host.tmpfs["/dev/shm/x"] = 50
    host.refuses("restored")
    host.idle(600)
    host.tmpfs.clear()
    host.idle(61)
    assert (host.dropped, host.running) == ([3, 3, 3], {"model"})
