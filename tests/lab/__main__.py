"""python -m lab image | create | destroy | run HOST SCRIPT | cut-power HOST | boot HOST"""

import json
import os
import subprocess
import sys

from . import image
from .host import RACKS, Host, rack, renew

HOSTS = [host for number in range(RACKS) for host in rack(number)]
INVENTORY = image.LAB / "inventory.json"


def create():
    destroy()
    image.build()
    renew(rack(0))
    INVENTORY.write_text(json.dumps({"lab": {"hosts": {host.name: host.connection() for host in rack(0)}}}, indent=2))


def destroy():
    for host in HOSTS:
        host.destroy()
    INVENTORY.unlink(missing_ok=True)


def main(arguments):
    if os.geteuid() != 0:
        return "The lab needs root."
    whole = {"image": image.bootstrap, "create": create, "destroy": destroy}
    if len(arguments) == 1 and arguments[0] in whole:
        return whole[arguments[0]]()
    if len(arguments) < 2 or arguments[1] not in [host.name for host in HOSTS]:
        return __doc__
    verb, host, script = arguments[0], Host(arguments[1]), arguments[2:]
    if verb == "run" and len(script) == 1:
        if not (host.folder / "pid").exists():
            return f"{host.name} is off. Run python -m lab boot {host.name}."
        return subprocess.call(host.command(script[0]))
    if verb == "cut-power":
        return host.cut_power()
    if verb == "boot":
        return host.power_cycle()
    return __doc__


sys.exit(main(sys.argv[1:]))
