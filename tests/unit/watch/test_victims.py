"""Which processes of a session are ended, when a script there keeps starting writers."""

from types import SimpleNamespace

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._watch.victims import Victims
from ansible_collections.gpufleet.admission.plugins.module_utils._watch.work import Member, Work

LOGIN, LOOP = Member(10, 1, "bash"), Member(11, 10, "bash")
SESSION = SimpleNamespace(key="session")


def pick(victims, *members):
    """No figure of a process shows the growth, as with files in /dev/shm."""
    by_pid = {each.pid: each for each in members}
    work = Work("session", "", (), by_pid, dict.fromkeys(by_pid, 1), None, frozenset(), frozenset(), is_whole=False)
    victims.follow({"session": work}, {})
    return victims.pick(SimpleNamespace(victim=SESSION, culprit=SESSION), 1 << 30, ())


@pytest.mark.parametrize(("writers", "ended"), [([Member(13, 11, "head")], [11, 13]), ([], [11])])
def test_the_loop_goes_the_second_time_and_its_caller_lives_even_between_two_writers(writers, ended):
    victims = Victims(SimpleNamespace(uptime=lambda: 0, read_optional=lambda _path: "bash\0-c\0words"))
    assert pick(victims, LOGIN, LOOP, Member(12, 11, "head")) == [12]
    assert pick(victims, LOGIN, LOOP, *writers) == ended
