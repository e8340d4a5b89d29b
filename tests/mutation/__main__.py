"""python -m mutation [again] [FILE...]: run the unit tests on each mutant, in a fork that imports it instead.

With `again`, a file that has not changed since its last run has only that run's survivors tried.
"""

import ast
import importlib.machinery
import json
import os
import resource
import signal
import sys
import tempfile
import zlib

import hypothesis.stateful
import pytest

from lab.image import ROOT

from .mutants import mutants

GOAL, SECONDS = 90, 60
OPTIONS, LEASE_OPTIONS = "model/test_options.py", "model/test_lease_options.py"
EDGES = "model/test_edges.py"
GATE = "judge/test_admission.py judge/test_capacity.py"
LEASES = " ".join(f"judge/test_{name}.py" for name in ("arbiter", "queue", "partial", "subletting", "preemption"))
POLICY = f"{LEASES} {GATE}"
ARBITER = f"{POLICY} judge/test_arbiter_properties.py"
GPUS = "act/test_leasing.py read/test_gpu_condition.py"
LAYOUT = "judge/test_routing.py judge/test_layout.py"
PARSERS = (
    "read/test_findings.py read/test_parsers.py read/test_host.py read/test_gpu_cases.py read/test_gpu_condition.py"
)
ROOM, START, KEEP, CUTOVER, CHECK = (
    f"act/test_{name}.py" for name in ("room", "startup", "keeper", "cutover", "preflight")
)

# The tests that must catch a file's mutants, the quick ones first.
SCOPE = {
    "_model/quantities _model/shapes _model/units _model/settings": f"{OPTIONS} {LEASE_OPTIONS} {EDGES} {POLICY}",
    "_model/request _model/resources _model/booking _model/job": f"{LEASE_OPTIONS} {OPTIONS} {EDGES} {POLICY}",
    "_model/layout _model/routing _judge/layout _judge/selection _judge/routing": LAYOUT,
    "_read/nvidia_smi _read/proc": PARSERS,
    "_read/systemctl": f"read/test_systemctl.py {PARSERS}",
    "_read/processes": f"read/test_processes.py {PARSERS}",
    "_read/envelope _read/codec _read/state": "read/test_state.py read/test_formats.py read/test_findings.py",
    "_judge/admission _judge/occupants _judge/memory": f"{ARBITER} judge/test_footprint.py {PARSERS}",
    "_model/ledger _judge/claim _judge/budgets _judge/queue _judge/arbiter _judge/bookkeeping": f"{ARBITER} {GPUS}",
    "_judge/partial _judge/preemption _judge/subletting _judge/capacity": f"{ARBITER} {GPUS}",
    "_judge/advice": "judge/test_advice.py",
    "_judge/footprint _judge/room _judge/leftovers _read/holders": f"judge/test_footprint.py {ROOM} {CUTOVER}",
    "_judge/stop_plan": f"judge/test_stop_plan.py {START}",
    "_judge/preflight _act/survey": f"{CHECK} {START} {ROOM}",
    "_act/memory_guard _act/settle _act/reclaim": f"{ROOM} {START} {CUTOVER} act/test_leasing.py",
    "_act/startup _act/systemd": f"{START} {CUTOVER} {KEEP}",
    "_act/keeper _act/store _act/arming _act/interpreter _act/step": f"{KEEP} {START} {ROOM}",
    "_act/vacate _act/restore _act/cutover _act/member": f"{CUTOVER} {KEEP} {CHECK} {START} read/test_formats.py",
    "_act/leasing _act/books": "act/test_leasing.py",
}


class Unshrunk:
    """A failure is all that is wanted, and not its smallest example."""

    def pytest_collection(self):
        hypothesis.settings.register_profile("mutants", hypothesis.settings(), phases=["explicit", "generate"])
        hypothesis.settings.load_profile("mutants")


def start(path, tree, tests):
    sys.stdout.flush()
    if pid := os.fork():
        return pid
    code, get_code = (
        compile(ast.fix_missing_locations(tree), path, "exec"),
        importlib.machinery.SourceFileLoader.get_code,
    )
    importlib.machinery.SourceFileLoader.get_code = lambda loader, name: (
        code if loader.path.endswith(path) else get_code(loader, name)
    )
    signal.alarm(SECONDS)
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    for fd in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), fd)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-x", "-q", "--tb=no", "--assert=plain", "-p", "no:cacheprovider", f"--basetemp={folder}"]
        status = pytest.main([*flags, *(f"{ROOT}/tests/unit/{test}" for test in tests.split())], [Unshrunk()])
    os._exit(status)


def survivors_of(name, tests):
    path = f"plugins/module_utils/{name}.py"
    source, running, survivors, count = (ROOT / path).read_text(), {}, [], 0
    if os.waitpid(start(path, ast.parse(source), tests), 0)[1]:
        sys.exit(f"The tests of {name} fail as it is.")

    memo = ROOT / ".build/mutation" / f"{name.replace('/', '')}-{zlib.crc32(source.encode())}.json"
    earlier = json.loads(memo.read_text()) if "again" in sys.argv and memo.exists() else None

    def reap():
        pid, status = os.wait()
        survivors.extend([running.pop(pid)][: status == 0])

    for line, change, tree in mutants(source):
        count += 1
        if earlier is None or [line, change] in earlier:
            running[start(path, tree, tests)] = line, change
        if len(running) >= os.cpu_count():
            reap()
    while running:
        reap()
    memo.parent.mkdir(exist_ok=True)
    memo.write_text(json.dumps(survivors))
    return count, sorted(survivors)


importlib.import_module("ansible.errors")  # Once, before the forks.
total = missed = 0
for names, tests in SCOPE.items():
    for name in (name for name in names.split() if name in (set(sys.argv[1:]) - {"again"} or [name])):
        count, survivors = survivors_of(name, tests)
        total, missed = total + count, missed + len(survivors)
        print(
            f"{name}: {count - len(survivors)} of {count} killed",
            *(f"  {n}: {change}" for n, change in survivors),
            sep="\n",
        )
score = 100 * (total - missed) / max(1, total)
print(f"{total - missed} of {total} mutants killed: {score:.1f}%")
sys.exit(score < GOAL)
