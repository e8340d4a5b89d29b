"""This machine posing as a whole host for the doctor: also its libcuda, its programs and its settings."""

import errno
import json
import os

from ansible_collections.gpufleet.admission.plugins.module_utils._cli.saved import SETTINGS
from ansible_collections.gpufleet.admission.plugins.module_utils._doctor.checkup import check_up
from ansible_collections.gpufleet.admission.plugins.module_utils._os.machine import Machine
from lab import gpu
from support.local import LocalHost

POSED = ("/etc/gpufleet", "/etc/os-release", "/run/systemd", "/snap")
SYSTEMCTL = """\
case "$*" in
*--property=Version*) echo Version=255.4-1ubuntu8.10 ;;
*docker.socket) for state in "docker.service {docker}" "docker.socket active"; do
    printf 'Id=%s\\nLoadState=loaded\\nActiveState=%s\\nSubState=dead\\nJob=\\n\\n' $state; done ;;
*) shift $(($# - 1)); echo "There is no telling of $1" >&2; exit 1 ;;
esac"""


class ExaminedHost(LocalHost, Machine):
    """It has no program but those that a test gives it, so that none of this machine's own is ever asked."""

    python = "/usr/bin/python3"

    def __init__(self, prefix, folder):
        super().__init__(prefix, folder)
        self.installed.add(gpu.CUDA)
        self.untrusted, self.unwritable = set(), set()
        self.set("/etc/os-release", 'NAME="Ubuntu"\nVERSION_ID="24.04"\nID=ubuntu\n')
        self.set("/proc/driver/nvidia/version", gpu.DRIVER_BANNER)
        self.set("/run/systemd/system/.keep", "")
        self.program("systemctl", SYSTEMCTL.format(docker="active"))
        self.save()

    def _path(self, path):
        return self.folder / path.lstrip("/") if path.startswith(POSED) else super()._path(path)

    def which(self, program):
        if program == "nvidia-smi":
            return super().which(program)
        return str(path) if (path := self.folder / "bin" / os.path.basename(program)).exists() else None

    def start(self, argv, timeout=None, account=None):
        return super().start(argv if self.which(argv[0]) else [f"{self.folder}/{argv[0]}"], timeout, account)

    def side_by_side(self, jobs, timeout, meanwhile=None):
        self.refresh()
        return super().side_by_side(jobs, timeout, meanwhile)

    def library(self, name):
        if name not in self.installed:
            raise OSError(errno.ENOENT, "No such file or directory")
        return super().library(str(self.prefix / "lib" / name))

    def uid(self):
        return 0

    def is_roots_alone(self, path):
        return path not in self.untrusted

    def can_write_in(self, folder):
        return folder not in self.unwritable

    def program(self, name, script):
        self.set(f"bin/{name}", f"#!/bin/sh\n{script}\n")
        (self.folder / "bin" / name).chmod(0o755)

    def save(self, **options):
        self.set(SETTINGS, json.dumps({"version": 1, "options": options}))

    def finds(self, check, **options):
        return told(finding for finding in check_up(self, options) if finding.check == check)

    def holders(self):
        """The PID of each process that has ever had a context. The stand-in libcuda leaves a file for each."""
        texts = (path.read_text() for path in self.folder.glob("holds/cuda-*"))
        return [int(text.split()[0]) for text in texts if text]


def told(findings):
    return [(finding.level, finding.code, finding.msg) for finding in findings]
