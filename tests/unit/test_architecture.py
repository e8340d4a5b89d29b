"""The import rules, file by file. An import counts wherever it stands, and through any number of other files."""

import ast
import graphlib
import re
import subprocess
import sys

import pytest

from lab.image import ROOT

UTILS = ROOT / "plugins/module_utils"
ADAPTER = "ansible_collections.gpufleet.admission.plugins.module_utils._ansible"
FILES = {str(path.relative_to(UTILS).with_suffix("")): path for path in sorted(UTILS.rglob("*.py"))}
PURE = """
    _core/.* _options/.* _placement/(?!slurm_allocation).* _report/(?!journal|occupancy|probing).*
    _state/(codec|job_names|ledger|record|undo_steps) _gpu/driver _jobs/(advice|events) _slurm/(output|rule)
    _discovery/(host_vars|pairs) _doctor/(bug_report|findings|fleet|hardware|options|trial)
    _gate/(admission|budgets|demand|events|memory|messages|occupants|queue|reading|verdict)
    _watch/(choice|duty|options|suspects|trends|work)
    _leases/(arbiter|ending|lease_facts|options|partial|preemption|under_lease)
    _vacate/(completions|errors|events|gauges|options|restore_plan|standing|start_times|steps|probe_options|preflight)
    _notify/(messages|options)
    _vacate/(turns/.*|drain/options|memory/(choice|footprint|leftovers|room))
    _workloads/(entries|models|plans|runtime|units|containers/container|systemd/(cutover_plan|graph|stop_plan))
"""
IMPURE_LIBRARIES = {"fcntl", "os", "pathlib", "pwd", "random", "select", "signal", "socket", "subprocess", "time"}
ORDER = """
    _core _os _workloads _options _state _gpu _gate _slurm _watch _leases _vacate _notify _report _placement _jobs
    _discovery _doctor _cli
"""
SYSTEMDS_WORDS = (
    r"systemctl|systemd|journalctl|Exec[A-Z]|[A-Z][a-z]+State|\.(service|target|timer|socket|scope)\b(?! import)"
)


def imports_of(path):
    """The files of module_utils that it imports, and the libraries."""
    files, libraries = set(), set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            libraries |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            libraries.add(node.module)
        elif isinstance(node, ast.ImportFrom):
            target = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            targets = [target / alias.name for alias in node.names] if target.is_dir() else [target]
            files |= {str(each.relative_to(UTILS)) for each in targets}
    return files, {name.partition(".")[0] for name in libraries}


GRAPH = {name: imports_of(path)[0] for name, path in FILES.items()}


def reached_from(names):
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += GRAPH[name]
    return found


def code_of(name):
    """Without its docstrings, which may explain what the code leaves to others."""
    return re.sub(r'(?s)""".*?"""', "", FILES[name].read_text())


def payload_of(module):
    return reached_from({"_ansible", *imports_of(ROOT / f"plugins/modules/{module}.py")[0]})


def test_there_is_no_cycle():
    assert sorted(graphlib.TopologicalSorter(GRAPH).static_order()) == sorted(FILES)


def test_a_host_needs_only_the_standard_library():
    others = {name: imports_of(path)[1] - sys.stdlib_module_names for name, path in FILES.items()}
    assert {name: libraries for name, libraries in others.items() if libraries} == {"_ansible": {"ansible"}}


@pytest.mark.parametrize("pattern", PURE.split())
def test_the_pure_files_reach_nothing_that_touches_a_host(pattern):
    reached = reached_from(name for name in FILES if re.fullmatch(pattern, name))
    assert reached
    assert [name for name in reached if name.startswith("_os/") or imports_of(FILES[name])[1] & IMPURE_LIBRARIES] == []


def test_a_package_imports_only_those_before_it():
    place = {name: ORDER.split().index(name.partition("/")[0]) for name in FILES if "/" in name}
    assert [(name, other) for name in place for other in GRAPH[name] if place[other] > place[name]] == []


def test_a_module_that_only_reads_ships_no_machine():
    modules = [
        "_admit_with_slurm",
        "_discover",
        "_history",
        "admit",
        "host_occupancy",
        "lease_info",
        "place_survey",
        "lease",
        "_vacate_step",
    ]
    assert [module for module in modules if "_os/machine" in payload_of(module)] == ["lease", "_vacate_step"]


def test_a_gate_ships_none_of_slurms_code_unless_its_host_is_a_node():
    found = {
        module: {name for name in payload_of(module) if "_slurm/" in name} for module in ("admit", "_admit_with_slurm")
    }
    assert found == {
        "admit": set(),
        "_admit_with_slurm": {"_slurm/commands", "_slurm/installation", "_slurm/output", "_slurm/reader"},
    }


@pytest.mark.parametrize(
    ("entry", "loaded"), [("_gate.host", []), ("_cli.main", []), ("_cli.more_verbs", ["engine", "machine"])]
)
def test_a_gate_starts_without_the_code_for_containers_or_the_code_that_acts(entry, loaded):
    code = f"import sys, module_utils.{entry}; print(*sys.modules)"
    names = subprocess.check_output([sys.executable, "-c", code], cwd=UTILS.parent, text=True).split()
    assert (
        sorted({name.rpartition(".")[2] for name in names if "module_utils" in name} & {"engine", "machine"}) == loaded
    )


def test_only_the_doctor_ships_the_doctor():
    """The installed command has it too."""
    modules = sorted(path.stem for path in ROOT.glob("plugins/modules/*.py"))
    shipping = [module for module in modules if any(name.startswith("_doctor/") for name in payload_of(module))]
    assert shipping == ["_doctor", "cli_installed"]
    assert [name for name in FILES if "_doctor/" not in name and any("_doctor/" in each for each in GRAPH[name])] == [
        "_cli/doctor"
    ]


def test_the_gate_and_the_vacate_reach_systemd_only_through_the_runtime():
    """The host's own restore is a systemd unit, whatever it restores."""
    ours = [name for name in FILES if name.startswith(("_gate/", "_vacate/"))]
    assert [name for name in ours if any("/systemd/" in each for each in GRAPH[name])] == ["_vacate/restore_unit"]
    assert [name for name in ours if re.search(SYSTEMDS_WORDS, code_of(name))] == ["_vacate/restore_unit"]


def test_the_vacate_never_asks_what_kind_of_runtime_a_unit_has():
    asks = r"\b(SYSTEMD|DOCKER|PODMAN|COMMAND|is_container)\b|\.(runtime|noun) (==|!=|in|not)"
    assert [name for name in FILES if name.startswith("_vacate/") and re.search(asks, FILES[name].read_text())] == []


@pytest.mark.parametrize(
    "path",
    [each for each in sorted(ROOT.glob("plugins/modules/*.py")) if "def main" in each.read_text()],
    ids=lambda path: path.name,
)
def test_a_module_imports_the_adapter_first_and_by_its_full_name(path):
    """It speeds up the imports after it, and Mitogen recognises a module by such an import."""
    names = [node.module for node in ast.parse(path.read_text()).body if isinstance(node, ast.ImportFrom)]
    assert next(name for name in names if "module_utils" in name) == ADAPTER


def test_no_loop_always_leaves_at_its_first_turn():
    trees = {path: ast.parse(path.read_text()) for path in ROOT.glob("plugins/**/*.py")}
    loops = [(path.name, node) for path, tree in trees.items() for node in ast.walk(tree) if isinstance(node, ast.For)]
    assert [
        (name, node.lineno) for name, node in loops if isinstance(node.body[-1], ast.Raise | ast.Return | ast.Break)
    ] == []
