"""Plays that run on the real code of an earlier release."""

import subprocess

import pytest

from lab.image import ROOT

RELEASE_0_1, RELEASE_0_2 = "7072489", "51c65b4"


def old_release(controller, tmp_path, commit):
    """Unpack that commit, and return `play(tasks)`, which runs the tasks on the host `spark` and expects success."""
    collections = tmp_path / f"release-{commit}"
    folder = collections / "ansible_collections/gpufleet/admission"
    folder.mkdir(parents=True)
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"needs the commit {commit}, which a shallow clone lacks")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)

    def play(tasks):
        current = controller.env
        controller.env = {**current, "ANSIBLE_COLLECTIONS_PATH": str(collections), "PYTHONPATH": ""}
        run = controller.play(f"- hosts: spark\n  tasks:{tasks}")
        controller.env = current
        return run.ends(0)

    return play
