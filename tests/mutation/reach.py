"""Which tests run which lines, so that a mutant meets only the tests that can notice it."""

import ast
import inspect
import math
import resource
import signal
import sys
import time
from collections import defaultdict

AT_IMPORT = "import"


def allow(seconds):
    """End this process if it needs more from now on. By processor time, or a busy machine would kill mutants."""
    resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(time.process_time() + seconds), resource.RLIM_INFINITY))
    signal.alarm(math.ceil(10 * seconds))


class Recorder:
    """A plugin for pytest. It opens its log for each line, since the forks of a test close what they inherit."""

    def __init__(self, paths, log):
        self._paths, self._log, self._test, self._seen = tuple(paths), log, AT_IMPORT, set()

    def pytest_load_initial_conftests(self):
        """Before the first conftest, which imports some of the files."""
        sys.settrace(self._trace)

    def pytest_runtest_logstart(self, nodeid):
        self._test, self._seen = nodeid, set()
        sys.settrace(self._trace)

    def pytest_runtest_logreport(self, report):
        self._note("seconds", report.duration, report.nodeid)

    def _note(self, *fields):
        with open(self._log, "a") as log:
            log.write("\t".join(map(str, fields)) + "\n")

    def _trace(self, frame, _event, _argument):
        place = frame.f_code.co_filename, frame.f_lineno
        if not place[0].endswith(self._paths):
            return None
        if place not in self._seen:
            self._seen.add(place)
            path = next(path for path in self._paths if place[0].endswith(path))
            # What runs outside a function stays for all tests, whichever of them has imported the file.
            test = self._test if frame.f_code.co_flags & inspect.CO_OPTIMIZED else AT_IMPORT
            self._note(path, place[1], test)
        return self._trace


class Reach:
    def __init__(self, log):
        self._tests, self._seconds = defaultdict(set), defaultdict(float)
        for path, figure, test in (line.split("\t", 2) for line in log.splitlines()):
            if path == "seconds":
                self._seconds[test] += float(figure)
            elif figure.isdecimal():
                self._tests[path, int(figure)].add(test)

    def tests_of(self, path, tree, line):
        """Those that run any part of the statement around this line, with their seconds, the quick ones first."""
        around = (
            node for node in ast.walk(tree) if isinstance(node, ast.stmt) and node.lineno <= line <= node.end_lineno
        )
        statement = max(around, key=lambda node: node.lineno, default=None)
        lines = range(statement.lineno, statement.end_lineno + 1) if statement else [line]
        tests = {test for each in lines for test in self._tests[path, each]}
        in_order = sorted((self._seconds[test], test) for test in (self._seconds if AT_IMPORT in tests else tests))
        return {test: seconds for seconds, test in in_order}


class Selection:
    """A plugin for pytest, which runs only these tests, in this order.

    Each has its own time limit. One for the whole run would kill a mutant for being met by many tests.
    """

    def __init__(self, tests):
        self._tests = tests

    def pytest_collection_modifyitems(self, items):
        by_name = {item.nodeid: item for item in items}
        # A mutant can change the name of a case.
        items[:] = [by_name[test] for test in self._tests] if by_name.keys() >= set(self._tests) else items

    def pytest_runtest_logstart(self, nodeid):
        allow(5 + 3 * self._tests.get(nodeid, max(self._tests.values())))
