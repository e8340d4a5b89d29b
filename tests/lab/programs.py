"""Real programs that Debian lacks. Each is installed once, and gives its path on a lab host."""

import fcntl
import shutil
import subprocess
import sys

from .image import PROGRAMS, ROOT


def compose_5():
    return _from_conda_forge("docker-compose", "docker-compose=5") + "/bin/docker-compose"


def ollama():
    return _from_conda_forge("ollama", "ollama=*=cpu*") + "/bin/ollama"


def llama_server():
    return _from_conda_forge("llama", "llama.cpp=*=cpu*") + "/bin/llama-server"


def from_pypi(name):
    """The folder for the PYTHONPATH of a Debian 13 host."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--python-version=3.13", "--only-binary=:all:"]
    pip.append("--ignore-requires-python")  # It would check this Python in the place of that one.
    return _installed(name, [*pip, f"--requirement={ROOT}/requirements/{name}.txt", f"--target={PROGRAMS / name}"])


def _from_conda_forge(name, package):
    create = ["micromamba", "create", "--quiet", "--yes", "--channel=conda-forge", "--always-copy"]
    return _installed(name, [*create, f"--prefix={PROGRAMS / name}", package])


def _installed(name, argv):
    with open(PROGRAMS / f"{name}.stamp", "a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        stamp.seek(0)
        if not stamp.read():
            shutil.rmtree(PROGRAMS / name, ignore_errors=True)
            subprocess.run(argv, check=True)
            stamp.write("installed")
    return f"/opt/programs/{name}"
