import ast
import sys

import pytest

from lab.image import ROOT

UTILS = ROOT / "plugins/module_utils"
MAY_IMPORT = {
    "_model": set(),
    "_read": {"_model"},
    "_judge": {"_model"},
    "_act": {"_model", "_read", "_judge"},
    "_cli": {"_model", "_read", "_judge", "_act"},
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.level, node.module or ""


@pytest.mark.parametrize("path", sorted(UTILS.glob("_*/*.py")), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_imports_go_one_way_and_need_only_the_standard_library(path):
    allowed = {0: sys.stdlib_module_names, 2: MAY_IMPORT[path.parent.name]}
    wrong = [
        name for level, name in imports_of(path) if level != 1 and name.split(".")[0] not in allowed.get(level, ())
    ]
    assert wrong == []
    if path.parent.name in ("_model", "_judge"):
        assert not {"os", "subprocess", "time"} & {name for level, name in imports_of(path) if level == 0}


@pytest.mark.parametrize("module", ["admit", "host_occupancy", "lease_info"])
def test_a_module_that_only_reads_ships_nothing_that_acts(module):
    layers = {name.split(".")[1] for level, name in imports_of(ROOT / f"plugins/modules/{module}.py") if level}
    assert layers == {"_model", "_read", "_judge"}


@pytest.mark.parametrize("path", sorted(ROOT.glob("plugins/modules/*.py")), ids=lambda path: path.name)
def test_a_module_imports_the_adapter_first_and_by_its_full_name(path):
    """It speeds up the imports after it, and Mitogen recognises a module by such an import."""
    ours = [name for _level, name in imports_of(path) if "module_utils" in name]
    assert ours[:1] in ([], ["ansible_collections.gpufleet.admission.plugins.module_utils._ansible"])
