"""Stands in for get-pip.py where ansible-test cannot download it: pip from ensurepip, then the pinned one."""

import os
import subprocess
import sys
from pathlib import Path

os.environ.pop("GET_PIP", None)
wanted = [argument for argument in sys.argv[1:] if argument not in ("--no-setuptools", "--no-wheel")]
Path(sys.prefix, "pip.conf").write_text("[install]\ncompile = false\n")
subprocess.run([sys.executable, "-m", "ensurepip"], check=True)
subprocess.run([sys.executable, "-m", "pip", "install", *wanted], check=True)
