import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import MIB
from ansible_collections.gpufleet.admission.plugins.module_utils._os.cgroups import memory_of
from ansible_collections.gpufleet.admission.plugins.module_utils._os.processes import (
    container_of,
    host_memory,
    parse_cgroup,
    program_name,
    read_largest,
    unit_of,
)
from ansible_collections.gpufleet.admission.plugins.module_utils._os.system import System

ID = "0123456789ab" + "c" * 52
PAGE = os.sysconf("SC_PAGE_SIZE")


class Files(System):
    def __init__(self, files):
        self.files = files

    def exists(self, path):
        return path == "/sys/fs/cgroup/cgroup.procs"

    def list_dir(self, path):
        return [name.split("/")[2] for name in self.files]

    def read_optional(self, path):
        return self.files.get(path, "")


@pytest.mark.parametrize(
    ("text", "unit", "container"),
    [
        ("0::/system.slice/vllm.service\n", "vllm.service", None),
        ("0::/system.slice/vllm.service/payload/inner.scope\n", "vllm.service", None),
        ("0::/user.slice/user-1.slice/user@1.service/app.slice/vllm.service\n", "vllm.service", None),
        ("0::/user.slice/user-1.slice/user@1.service\n", "user@1.service", None),
        ("1:name=systemd:/old.service\n0::/system.slice/vllm.service\n", "vllm.service", None),
        (f"0::/system.slice/docker-{ID}.scope\n", f"docker-{ID}.scope", "0123456789ab"),
        (f"0::/machine.slice/libpod-{ID}.scope/container\n", f"libpod-{ID}.scope", "0123456789ab"),
        (f"4:memory:/x\n1:name=systemd:/docker/{ID}\n0::/\n", None, "0123456789ab"),
    ],
)
def test_owner_of_a_process(text, unit, container):
    cgroup = parse_cgroup(text)
    assert (unit_of(cgroup), container_of(cgroup)) == (unit, container)


@given(st.sampled_from(" \t\n\0"), st.text())
def test_nothing_after_the_program_reaches_its_name(gap, arguments):
    assert program_name(f"/usr/bin/python{gap}{arguments}") == "python"


@pytest.mark.parametrize(
    ("title", "kernel_name", "name"),
    [
        ("/opt/ml env/bin/python serve.py", "python", "python"),
        ("/opt/my apps/gnome-remote-desktop-daemon -v", "gnome-remote-de", "gnome-remote-desktop-daemon"),
        ("/usr/bin/python --key /abc/python", "python", "python"),
        ("/usr/bin/python --key /x/abc", "abc", "python"),
    ],
)
def test_kernels_name_shows_where_a_path_with_spaces_ends(title, kernel_name, name):
    assert program_name(title, kernel_name) == name


@pytest.mark.parametrize(
    ("files", "size"),
    [
        ({"/sys/fs/cgroup/u/memory.stat": "anon_thp 7\nanon 5000\nfile 9\n"}, 5000),
        ({f"/proc/{pid}/smaps_rollup": "Pss: 900 kB\nPss_Anon:  600 kB\n" for pid in (1, 2)}, 1200 * 1024),
        ({}, 10 * PAGE),
    ],
    ids=["from the cgroup", "by shares", "the largest process"],
)
def test_pages_that_forks_share_count_once(files, size):
    statm = {f"/proc/{pid}/statm": "99 12 2" for pid in (1, 2)}
    assert memory_of(Files({**statm, **files}), "/u", [1, 2]) == size


@pytest.mark.parametrize(
    ("statm", "pages"),
    [("99 12 2 1 0 7 0", 10), ("99 2 12 1 0 7 0", 0), ("99 12 x", None), ("99 12", None), ("", None)],
)
def test_host_memory_leaves_out_file_pages(statm, pages):
    assert host_memory(Files({"/proc/7/statm": statm}), 7) == (pages and pages * PAGE)


def test_the_largest_processes_are_those_from_100_mib_and_at_most_32():
    def largest(sizes):
        files = {f"/proc/{pid}/statm": f"0 {size // PAGE} 0" for pid, size in sizes.items()}
        return [each.pid for each in read_largest(Files(files))]

    assert largest({1: 100 * MIB, 2: 100 * MIB - PAGE, 3: 101 * MIB, "self": 102 * MIB}) == [3, 1]
    assert largest({pid: (200 - pid) * MIB for pid in range(1, 50)}) == list(range(1, 33))
