"""The command's one file, on the oldest Python of hosts and on the newest."""

import subprocess

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._cli.bundle import bundle, is_same_bundle
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.keep import main as keep
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.watch import main as watch
from lab.image import ROOT

MAKE = """
import sys
from module_utils._cli.bundle import bundle
from module_utils._cli.main import main
sys.stdout.buffer.write(bundle(main, compiled=True))
"""


@pytest.mark.parametrize("version", ["3.9", "3.14"])
def test_it_is_made_and_runs(version, tmp_path):
    found = subprocess.run([ROOT / "tools/find-python", version], capture_output=True, text=True, check=False)
    if found.returncode:
        pytest.skip(found.stderr)
    python, program = found.stdout.strip(), tmp_path / "gpufleet"
    made = [subprocess.check_output([python, "-B", "-c", MAKE], cwd=ROOT / "plugins") for _twice in range(2)]
    assert is_same_bundle(*made)
    program.write_bytes(made[0])
    for verb in ("admit", "doctor", "run", "restore", "status"):
        assert f"usage: gpufleet {verb} " in subprocess.check_output([python, "-I", program, verb, "--help"], text=True)


def test_another_source_or_interpreter_or_a_damaged_file_is_not_the_same():
    program = b"#!/usr/bin/python3\n" + bundle(keep)
    others = [
        b"#!/usr/bin/python3\n" + bundle(watch),
        b"#!/bin/python3\n" + bundle(keep),
        program.replace(b"def", b"fed"),
        b"",
    ]
    assert [is_same_bundle(program, other) for other in (program, *others)] == [True, False, False, False, False]
