"""python -m mutation [again] [FILE...]: run the unit tests on each mutant, in a fork that imports it instead.

With `again`, a file that has not changed since its last run has only that run's survivors tried.

Many survivors move a default by one byte or a pause by one second; some are in code that only the lab tests. It takes
over an hour, prints the survivors, and fails under 90% and 80%.
"""

import ast
import importlib.machinery
import json
import os
import resource
import sys
import tempfile
import zlib

import hypothesis.stateful
import pytest

from lab.image import ROOT

from .mutants import mutants
from .reach import Reach, Recorder, Selection, allow

TO_COLLECT = 10


def tests_of(folder, names):
    return " ".join(f"{folder}/test_{name}.py" for name in names.split())


def files_of(package, names):
    return tuple(f"{package}/{name}" for name in names.split())


OPTIONS = "options leases/test_options.py workloads cli/test_words.py jobs discovery"
POLICY = (
    f"{tests_of('leases', 'arbiter queue partial under_lease preemption')} gate/test_admission.py "
    "placement/test_capacity.py gate/test_idle.py slurm"
)
ARBITER = f"{POLICY} leases/test_arbiter_properties.py"
WATCH = tests_of("watch", "choice trends victims serving watcher duty")
GPUS = "leases/test_leasing.py gpu/test_condition.py"
PARSERS = f"test_findings.py {tests_of('gate', 'parsers host')} {tests_of('gpu', 'cases choice condition')}"
STATE = f"state test_findings.py {tests_of('gate', 'host idle')}"
VACATE = "steps dispatcher startup cutover preflight auto_restore room room_units room_caches leftovers footprint"
VACATE += " restore_plan owner choice proof launched"
MAINTENANCE = tests_of("vacate", "fence drain in_place restart busy models watchdog")
ACTS = (
    f"{tests_of('vacate', VACATE)} {MAINTENANCE} state leases/test_leasing.py "
    "vacate/test_record.py workloads report doctor/test_checks.py"
)
# The tests that must catch a file's mutants.
DECIDING = {
    files_of("_watch", "choice trends victims duty options serving"): WATCH,
    (*files_of("_core", "quantities coerce commands"), "_workloads/units", "_jobs/job"): f"{OPTIONS} {POLICY}",
    (*files_of("_options", "settings request resources"), "_leases/options"): f"{OPTIONS} {POLICY}",
    files_of("_placement", "shape work layout selection routing"): tests_of("placement", "routing layout"),
    ("_gpu/nvidia_smi", "_os/proc"): PARSERS,
    ("_workloads/systemd/systemctl",): f"workloads {PARSERS}",
    ("_os/processes",): f"os/test_processes.py {PARSERS}",
    files_of("_state", "state_file codec record_file"): STATE,
    files_of("_gate", "admission occupants memory"): f"{ARBITER} vacate/test_footprint.py {PARSERS}",
    ("_state/ledger", *files_of("_gate", "demand budgets queue")): f"{ARBITER} {GPUS}",
    files_of("_leases", "arbiter ending"): f"{ARBITER} {GPUS}",
    (*files_of("_leases", "partial preemption under_lease"), "_placement/capacity"): f"{ARBITER} {GPUS}",
    files_of("_leases", "leasing store"): "leases/test_leasing.py slurm report",
    files_of("_workloads", "entries containers/container"): tests_of("workloads", "entries containers idle_containers"),
    (*files_of("_slurm", "output rule"), *files_of("_placement", "slurm_nodes slurm_request")): "slurm",
    ("_core/times", "_report/history"): "report/test_history.py",
    files_of("_doctor", "bug_report trial"): tests_of("doctor", "trial allocation command"),
    ("_jobs/advice",): "jobs",
    files_of("_vacate", "completions gauges drain/options"): tests_of("vacate", "drain busy"),
    files_of("_notify", "messages options"): "notify",
    ("_workloads/models", "_vacate/standing"): tests_of("vacate", "models watchdog"),
}
ACTING = {
    files_of("_vacate/memory", "footprint room leftovers guard choice"): ACTS,
    files_of("_vacate", "preflight survey settle startup auto_restore store restore_unit context"): ACTS,
    files_of("_vacate", "vacate restore cutover undo undo_cutover dispatcher coming_back"): ACTS,
    files_of("_vacate", "restore_plan plan_file owner"): ACTS,
    files_of("_vacate", "drain/steps fence/steps fence/watch saved_files revival health"): MAINTENANCE,
    files_of("_vacate", "busy bystanders drain/idleness start_times watchdog"): MAINTENANCE,
    files_of("_workloads", "registry watch systemd/stop_plan systemd/runtime systemd/control systemd/boot"): ACTS,
    ("_gate/reclaim", *files_of("_os", "memory_users interpreter")): ACTS,
}
# The share that must be killed. The code that acts has many pauses and limits that may be a second or a byte longer.
PARTS = [("The parsers and the policy", DECIDING, 90), ("The code that acts", ACTING, 80)]


class Unshrunk:
    """A failure is all that is wanted, and not its smallest example."""

    def pytest_collection(self):
        hypothesis.settings.register_profile("mutants", hypothesis.settings(), phases=["explicit", "generate"])
        hypothesis.settings.load_profile("mutants")


def start(files, plugin, path=None, tree=None):
    """With a path, that file is replaced by the tree."""
    sys.stdout.flush()
    if pid := os.fork():
        return pid
    if path:
        code = compile(ast.fix_missing_locations(tree), path, "exec")
        get_code = importlib.machinery.SourceFileLoader.get_code
        importlib.machinery.SourceFileLoader.get_code = lambda loader, name: (
            code if loader.path.endswith(path) else get_code(loader, name)
        )
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        allow(TO_COLLECT)
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    for fd in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), fd)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-x", "-q", "--tb=no", "--assert=plain", "-p", "no:cacheprovider", f"--basetemp={folder}"]
        status = pytest.main([*flags, *(f"{ROOT}/{file}" for file in files)], [Unshrunk(), plugin])
    os._exit(status)


def path_of(name):
    return f"plugins/module_utils/{name}.py"


def reach_of(names, tests):
    with tempfile.NamedTemporaryFile("r") as log:
        recorder = Recorder(map(path_of, names), log.name)
        if os.waitpid(start([f"tests/unit/{test}" for test in tests.split()], recorder), 0)[1]:
            sys.exit(f"The tests of {', '.join(names)} fail as it is.")
        return Reach(log.read())


def survivors_of(name, reach):
    path = path_of(name)
    source, running, survivors, count = (ROOT / path).read_text(), {}, [], 0
    original = ast.parse(source)
    memo = ROOT / ".build/mutation" / f"{name.replace('/', '')}-{zlib.crc32(source.encode())}.json"
    earlier = json.loads(memo.read_text()) if "again" in sys.argv and memo.exists() else None

    def reap():
        pid, status = os.wait()
        survivors.extend([running.pop(pid)][: status == 0])

    for line, change, tree in mutants(source):
        count += 1
        if earlier is not None and [line, change] not in earlier:
            continue
        if tests := reach.tests_of(path, original, line):
            files = dict.fromkeys(test.partition("::")[0] for test in tests)
            running[start(files, Selection(tests), path, tree)] = line, change
        else:
            survivors.append((line, change))
        if len(running) >= os.cpu_count():
            reap()
    while running:
        reap()
    memo.parent.mkdir(exist_ok=True)
    memo.write_text(json.dumps(survivors))
    return count, sorted(survivors)


def reaches_its_goal(part, scope, goal):
    total = killed = 0
    for names, tests in scope.items():
        chosen = [name for name in names if name in (set(sys.argv[1:]) - {"again"} or [name])]
        reach = chosen and reach_of(chosen, tests)
        for name in chosen:
            count, survivors = survivors_of(name, reach)
            total, killed = total + count, killed + count - len(survivors)
            lines = (f"  {line}: {change}" for line, change in survivors)
            print(f"{name}: {count - len(survivors)} of {count} killed", *lines, sep="\n")
    if total:
        print(f"{part}: {killed} of {total} mutants killed, {100 * killed / total:.1f}%")
    return 100 * killed >= goal * total


importlib.import_module("ansible.errors")  # Once, before the forks.
outcomes = [reaches_its_goal(*part) for part in PARTS]
sys.exit(not all(outcomes))
