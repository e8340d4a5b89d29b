"""All that a user can name, as lines. `python -m support.interface` prints those of the collection on the path."""

import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

import yaml

PACKAGE = "ansible_collections.gpufleet.admission.plugins"
VERBS = "status admit run restore jobs logs cancel hold switch history metrics slurm-health doctor"


def released(*kinds):
    lines = Path(__file__).parents[1].joinpath("data/released.txt").read_text().splitlines()
    return [line for line in lines if line.partition(" ")[0] in kinds]


def interface():
    root = Path(importlib.import_module(f"{PACKAGE}.modules.admit").__file__).parents[2]
    lines = [f"playbook {path.stem}" for path in root.glob("playbooks/*.yml")]
    lines += _plugins("module", _public(root / "plugins/modules"))
    lines += _plugins("filter", _public(root / "plugins/filter"))
    for path in root.glob("roles/*/meta/argument_specs.yml"):
        lines += _options(f"role {path.parts[-3]} variable", yaml.safe_load(path.read_text())["argument_specs"]["main"])
    lines += _inventory_variables(root)
    return sorted({*lines, *_flags()})


def _inventory_variables(root):
    for name in _public(root / "plugins/action"):
        groups = importlib.import_module(f"{PACKAGE}.action.{name}").ActionModule.INVENTORY
        yield from (f"module {name} reads gpufleet_{option}" for group in groups for option in group)


def _public(folder):
    return [path.stem for path in folder.glob("[a-z]*.py")]


def _plugins(kind, names):
    argv = ["ansible-doc", "--json", "--type", kind, *(f"gpufleet.admission.{name}" for name in names)]
    docs = json.loads(subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout)
    for full_name, doc in docs.items():
        name = f"{kind} {full_name.rpartition('.')[2]}"
        yield name
        yield from _options(f"{name} option", doc["doc"])
        yield from _results(f"{name} result", doc["return"] or {})


def _options(prefix, owner):
    for name, option in (owner.get("options") or owner.get("suboptions") or {}).items():
        yield f"{prefix} {name}"
        yield from (f"{prefix} {name} takes {choice}" for choice in option.get("choices", ()))
        if option.get("default") is not None:
            yield f"{prefix} {name} defaults to {json.dumps(option['default'])}"
        if not option.get("required"):
            yield f"{prefix} {name} may be left out"
        yield from _options(f"{prefix} {name}", option)


def _results(prefix, keys):
    for name, key in keys.items():
        yield f"{prefix} {name}"
        yield from _results(f"{prefix} {name}", key.get("contains", {}))


def _flags():
    for verb in VERBS.split():
        script = f"from {PACKAGE}.module_utils._cli.main import main; main([{verb!r}, '--help'])"
        text = subprocess.check_output([sys.executable, "-c", script], text=True)
        flags = re.findall(r"^  (?:-\w, )?(--[\w-]+)", text.partition("\nFlags:")[2], re.M)
        yield from (f"command {verb} flag {flag}" for flag in flags)


if __name__ == "__main__":
    print("\n".join(interface()))
