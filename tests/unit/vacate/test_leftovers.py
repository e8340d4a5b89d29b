"""Who is named for the memory that a job or a restore lacks."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB
from ansible_collections.gpufleet.admission.plugins.module_utils._gate.host import read_host
from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._os.memory_users import read_memory_users
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.memory.leftovers import name_memory_users
from support.fake_host import BUILD

LEAST = 100 / 1024
KIB = 1 / (1 << 20)


def named(host, at_least=0):
    return name_memory_users(read_host(host, parse_settings({})), read_memory_users(host, 1), at_least)


def test_holders_are_named_only_if_with_shared_memory_they_have_enough(host):
    host.spawn("cc", BUILD, anon=10)
    host.tmpfs["/dev/shm/x"] = 5
    assert named(host, 15 * GIB) == (
        "cc (pid 100, user root, unit build.service) with 10.0 GiB; the file /dev/shm/x with 5.0 GiB"
    )
    assert named(host, 15 * GIB + 1) is None


def test_a_withheld_figure_may_be_enough_and_comes_first(host):
    host.spawn("cc", BUILD, anon=10)
    host.spawn("python", "/system.slice/a.service", gpu=1, withheld=True)
    assert named(host, 100 * GIB) == (
        "python (pid 101, user root, unit a.service) with a withheld figure; "
        "cc (pid 100, user root, unit build.service) with 10.0 GiB"
    )


@pytest.mark.parametrize(("size", "count"), [(LEAST, 2), (LEAST - KIB, 0)])
def test_nothing_under_100_mib_is_named(host, size, count):
    host.spawn("cc", BUILD, anon=size)
    host.tmpfs["/dev/shm/x"] = size
    assert named(host).count(" with 0.1 GiB") == count


def test_a_cgroups_shared_memory_counts_once_and_towards_its_largest_process(host):
    host.spawn("private", BUILD, anon=3, shmem=1)
    host.spawn("mapper", BUILD, anon=1, shmem=4)
    (group,) = read_memory_users(host, 1).groups
    assert (group.largest.name, group.processes, group.memory) == ("mapper", 2, 8 * GIB)


def test_only_files_in_memory_count_also_below_a_mount_with_a_space(host):
    host.files["/proc/self/mounts"] = rb"tmpfs /a\040b tmpfs rw 0 0" + b"\n/dev/vdb /disk ext4 rw 0 0\n"
    host.tmpfs.update({"/a b/x": 1, "/disk/y": 2})
    assert read_memory_users(host, 1).files == (("/a b/x", GIB),)
