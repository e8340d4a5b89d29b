"""Ending a body where the lab cannot: beside a process that is stuck, and under a record of an older release."""

import signal

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import ReadError
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.store import RecordStore
from support.fake_host import BUILD, FakeHost


class MarkedHost(FakeHost):
    """Each process of the build's cgroup has the mark. A signal reaches only the fake's processes."""

    def __init__(self):
        super().__init__()
        self.serve()
        self.does("vacated")

    def _of_process(self, pid, name):
        each = self.processes[pid]
        if name == "stat":
            return f"{pid} ({each.name}) S {each.parent or 1} {'0 ' * 17}{int(self.now * 100)}"
        if name == "environ" and each.name == "stuck":
            raise ReadError("reading took longer than read_timeout")
        if name == "environ" and each.cgroup == BUILD:
            return "GPUFLEET_VACATE=t\0"
        return super()._of_process(pid, name)

    def send_signal(self, pids, number=signal.SIGKILL):
        for pid in pids if number == signal.SIGKILL else ():
            self.end(pid)

    def restore(self):
        return self.does("restored", token=None, any_token=True)


def test_a_stuck_process_hides_no_other():
    host = MarkedHost()
    stuck = host.spawn("stuck", "/other")
    build = [host.spawn("cc", BUILD) for _rest in range(40)]
    named = ", ".join(f"cc (pid {pid})" for pid in build[:3])
    assert host.restore()["warnings"] == [
        f"The restore ended what was left of the body: {named} and 37 more.",
        f"What is stuck may be the body's, and runs on: stuck (pid {stuck}).",
    ]
    assert (host.pids_in(BUILD), host.pids_in("/other")) == ([], [stuck])


def test_a_record_of_an_older_release_kills_nothing():
    host = MarkedHost()
    store = RecordStore(host)
    store.note(store.load().record._replace(planned=None))
    build = host.spawn("make", BUILD)
    assert (host.restore()["warnings"], host.pids_in(BUILD)) == ([], [build])
