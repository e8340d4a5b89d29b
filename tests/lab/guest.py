"""A QEMU guest with a kernel of its own: real memory, the memory controller and the OOM killer."""

import re
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

from .host import Scriptable, wait_for
from .image import KEY, MASKED, PACKAGES, PEER, ROOT, SITE_PACKAGES, install_debian, make_key

FOLDER = ROOT / ".build" / "vm"
DISK, KERNEL, INITRD = FOLDER / "disk.img", FOLDER / "vmlinuz", FOLDER / "initrd.img"
SUITE, MEMORY_MIB = "trixie", 2048
CONTENTS = f"{PACKAGES},{PEER},udev,linux-image-cloud-amd64,needrestart"
SSH_OPTIONS = ["-F", "/dev/null", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-oLogLevel=ERROR"]

FILES = {
    "etc/hostname": "guest\n",
    "etc/hosts": "127.0.0.1 localhost guest\n",
    "etc/fstab": "/dev/vda / ext4 defaults 0 1\ntmpfs /dev/shm tmpfs size=90% 0 0\n",
    "etc/systemd/network/guest.network": "[Match]\nType=ether\n[Network]\nAddress=10.0.2.15/24\n",
    "etc/ssh/sshd_config.d/lab.conf": "AuthorizedKeysFile /etc/ssh/lab_key.pub\nKexAlgorithms curve25519-sha256\n",
    f"{SITE_PACKAGES}/bytecode_cache.pth": "import bytecode_cache\n",
    f"{SITE_PACKAGES}/bytecode_cache.py": Path(__file__).with_name("bytecode_cache.py").read_text(),
}


def build():
    """Debian 13, from this machine's own apt source."""
    stamp = FOLDER / "packages"
    if stamp.exists() and stamp.read_text() == CONTENTS:
        return
    make_key()
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    tree = FOLDER / "tree"
    install_debian(tree, SUITE, CONTENTS)
    for name, text in {**FILES, "etc/ssh/lab_key.pub": KEY.with_suffix(".pub").read_text()}.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
    (tree / "var/cache/bytecode").mkdir()
    timers = [unit for unit in MASKED.split() if unit.endswith("timer")]
    for verb in (["enable", "systemd-networkd.service"], ["disable", PEER], ["mask", *timers]):
        subprocess.run(["chroot", tree, "systemctl", "--quiet", *verb], check=True)
    for target in (KERNEL, INITRD):
        shutil.copy(next(tree.glob(f"boot/{target.name}-*")), target)
    subprocess.run(["mkfs.ext4", "-q", "-d", tree, DISK, "4G"], check=True)
    shutil.rmtree(tree)
    stamp.write_text(CONTENTS)


class Guest(Scriptable):
    """It has the methods of a lab host. Its only network is ports for SSH and HTTP on this machine's loopback."""

    name = "guest"

    def __init__(self, folder):
        self._disk, self._console = folder / "disk.img", folder / "console.log"
        self._qemu = None
        subprocess.run(["cp", "--sparse=always", DISK, self._disk], check=True)
        with socket.create_server(("127.0.0.1", 0)) as ssh, socket.create_server(("127.0.0.1", 0)) as http:
            self._port, self.http_port = ssh.getsockname()[1], http.getsockname()[1]

    def power_on(self):
        forwards = f"hostfwd=tcp:127.0.0.1:{self._port}-:22,hostfwd=tcp:127.0.0.1:{self.http_port}-:8000"
        argv = [
            *("qemu-system-x86_64", "-accel", "tcg", "-m", str(MEMORY_MIB), "-smp", "2"),
            *("-display", "none", "-chardev", f"file,id=log,path={self._console},append=on", "-serial", "chardev:log"),
            *("-kernel", KERNEL, "-initrd", INITRD, "-append", "root=/dev/vda rw console=ttyS0 loglevel=7"),
            *("-drive", f"file={self._disk},format=raw,if=virtio"),
            *("-nic", f"user,model=virtio-net-pci,restrict=on,{forwards}"),
        ]
        self._qemu = subprocess.Popen(argv, stdin=subprocess.DEVNULL)

    def wait_until_up(self):
        def is_up():
            assert self._qemu.poll() is None, "QEMU has ended"
            return self.run("systemctl is-active multi-user.target", check=False) == "active"

        wait_for(is_up, f"the guest to boot; see {self._console}", 600)

    def cut_power(self):
        """What the guest has not written to its disk is lost."""
        self._qemu.kill()
        self._qemu.wait()

    def destroy(self):
        self.cut_power()
        self._disk.unlink()

    def oom_kills(self):
        """The programs that the kernel has killed for memory, in any boot. The console outlives a power cut."""
        return re.findall(r"[Oo]ut of memory: Killed process \d+ \((.*?)\)", self._console.read_text(errors="replace"))

    def command(self, script, own_session=False):
        """Scripts share one connection, and so one session, since a login takes seconds here."""
        shared = ["-oControlMaster=auto", "-oControlPersist=600", f"-oControlPath={self._console.with_name('ssh')}"]
        login = [
            *([] if own_session else shared),
            "-oConnectTimeout=20",
            "-i",
            KEY,
            "-p",
            str(self._port),
            "root@127.0.0.1",
        ]
        return ["ssh", *SSH_OPTIONS, *login, shlex.join(["sh", "-ec", script])]

    def connection(self):
        return {
            "ansible_host": "127.0.0.1",
            "ansible_port": self._port,
            "ansible_user": "root",
            "ansible_timeout": 60,
            "ansible_ssh_private_key_file": str(KEY),
            "ansible_ssh_common_args": shlex.join(SSH_OPTIONS),
            "ansible_pipelining": True,
            "ansible_python_interpreter": "/usr/bin/python3",
        }
