"""Runs on a lab host, in Ansible's place, with the collection's code beside it.

Each line of stdin is [module, words, options, check mode] as JSON, and is answered with a line: the module's result.
The words are text, as ad-hoc arguments are. Each module runs in a fork, so that only the imports are shared.
With the arguments `age SECONDS` it brings the deadline of the open record that much nearer instead.
"""

import gc
import importlib
import json
import os
import sys
import traceback
import types
from pathlib import Path

from plugins.module_utils._core.errors import OptionError, Refused
from plugins.module_utils._core.options import with_defaults

ADAPTER = "ansible_collections.gpufleet.admission.plugins.module_utils._ansible"
FROM_TEXT = {"bool": json.loads, "int": int, "float": float}


def result_of(module, words, options, check_mode):
    found = []
    module.run_module = lambda *arguments: found.extend(arguments)
    module.main()
    body, *groups = found
    spec = {name: option for group in groups for name, option in group.items()}
    options.update({name: FROM_TEXT.get(spec[name]["type"], str)(text) for name, text in words.items()})
    try:
        return {"changed": False, "failed": False, "warnings": [], **body(with_defaults(options, *groups), check_mode)}
    except (OptionError, Refused) as error:
        return {"changed": False, "failed": True, "warnings": [], "msg": str(error)}


def share_bundles():
    """Each is built once for all hosts."""
    from plugins.module_utils._cli import bundle as bundling

    def bundle(main, compiled=True, build=bundling.bundle):
        path = Path(__file__).with_name(f"{main.__module__}.{sys.implementation.cache_tag}.pyz")
        if not path.exists():
            partial = path.with_name(os.urandom(8).hex())
            partial.write_bytes(build(main, compiled))
            partial.rename(path)
        return path.read_bytes()

    bundling.bundle = bundle


def age(seconds):
    from plugins.module_utils._os.machine import Machine
    from plugins.module_utils._vacate.owner import ABANDONING
    from plugins.module_utils._vacate.store import RecordStore

    store = RecordStore(Machine())
    store.rank = ABANDONING
    with store.step() as state:
        if record := state.record:
            reboot = record.reboot and record.reboot._replace(clock=max(0, record.reboot.clock - seconds))
            progress = record.drain and record.drain._replace(until=max(-60, record.drain.until - seconds))
            stop_by = record.stop_by and max(0, record.stop_by - seconds)
            store.save_durably(
                record._replace(due=max(0, record.due - seconds), reboot=reboot, drain=progress, stop_by=stop_by)
            )


def serve():
    gc.disable()
    sys.modules[ADAPTER] = types.SimpleNamespace(Result=dict, run_module=None)
    share_bundles()
    importlib.import_module("pynvml")
    for line in sys.stdin:
        name, *request = json.loads(line)
        module = importlib.import_module(f"plugins.modules.{name}")
        if os.fork() == 0:
            try:
                print(json.dumps(result_of(module, *request)), flush=True)
            except Exception:
                print(json.dumps({"traceback": traceback.format_exc()}), flush=True)
            os._exit(0)
        assert os.wait()[1] == 0


if __name__ == "__main__":
    age(float(sys.argv[2])) if sys.argv[1:] else serve()
