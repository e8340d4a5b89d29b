"""The tests, against a collection whose reading drops every GPU process."""

import subprocess

import pytest
from integration import test_gate, test_vacate_role

from lab.image import ROOT


@pytest.fixture(autouse=True)
def blind(controller, tmp_path):
    copy = tmp_path / "blind/ansible_collections/gpufleet/admission"
    subprocess.run([ROOT / "tools/copy-tree", copy], cwd=ROOT, check=True)
    reader, seeing = copy / "plugins/module_utils/_gpu/gpus.py", "_processes(system, answer), blind_spot"
    assert seeing in reader.read_text()
    reader.write_text(reader.read_text().replace(seeing, "(), blind_spot"))
    controller.env.update(ANSIBLE_COLLECTIONS_PATH=str(tmp_path / "blind"), PYTHONPATH="")


def test_the_worker_test_fails(controller, spark):
    with pytest.raises(AssertionError):
        test_gate.test_serving_worker_refuses_a_build_until_it_is_stopped(controller, spark)
    assert controller.runs[-1].result["gpu_used"] == 0


@pytest.mark.long
def test_the_stray_test_fails_and_the_vacated_control_passes(controller, pair):
    test_vacate_role.test_body_runs_on_a_vacant_pair_which_then_returns_in_reverse(pair, controller)
    del controller.variables["gpufleet_owned_by"]
    with pytest.raises(AssertionError):
        test_vacate_role.test_a_stray_on_the_worker_keeps_the_body_from_running(pair)
    assert set(controller.runs[-1].results("body")) == {"head", "worker"}
