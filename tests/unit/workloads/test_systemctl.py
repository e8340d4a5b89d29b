import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import ReadError
from ansible_collections.gpufleet.admission.plugins.module_utils._os.children import Completed
from ansible_collections.gpufleet.admission.plugins.module_utils._os.system import Account, System
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.systemd.systemctl import (
    Systemctl,
    parse_show,
    show_units,
    unit_word,
    variable_line,
)
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.units import UnitName

SHOWN = "Id=a.service\nLoadState=loaded\nActiveState=active\nSubState=running\n"
SVC = Account("svc", 1000, 1000, "/home/svc")


class Answering(System):
    def __init__(self, uid=0, code=0, stdout=SHOWN, stderr=""):
        self.uid, self.answer, self.asked = lambda: uid, Completed(code, stdout, stderr), []

    def account(self, user):
        return SVC if user == "svc" else None

    def run(self, argv, timeout=None, account=None):
        self.asked.append((argv[1], account))
        return self.answer


def failure(system, user=None):
    with pytest.raises(ReadError) as caught:
        show_units(system, [UnitName("a.service", user)], (), 1)
    return caught.value.cause, caught.value.permanent


@pytest.mark.parametrize(
    ("uid", "user", "asked"),
    [(0, "svc", ("--user", SVC)), (1000, "svc", ("--user", SVC)), (7, None, ("--system", None))],
)
def test_each_unit_is_asked_of_its_own_manager(uid, user, asked):
    system, unit = Answering(uid), UnitName("a.service", user)
    assert (show_units(system, [unit], (), 1)[unit]["SubState"], system.asked) == ("running", [asked])


def test_a_manager_that_cannot_be_asked_is_not_worth_waiting_for():
    assert failure(Answering(7), "svc") == ("only root and svc can ask about that user's units; use become", True)
    assert failure(Answering(), "nobody") == ("there is no user nobody", True)


@pytest.mark.parametrize(
    ("words", "permanent"), [("Connection timed out", False), ("System has not been booted with systemd", True)]
)
def test_a_failed_call_is_not_read_whatever_it_printed(words, permanent):
    assert failure(Answering(code=1, stderr=words)) == (f"systemctl show exited 1: {words}", permanent)


@pytest.mark.parametrize("line", ["noise", "ActiveState=inactive"])
def test_a_stray_line_or_a_second_value_is_not_read(line):
    assert failure(Answering(stdout=SHOWN + line)) == (
        f"systemctl's answer for a.service is not understood: {line!r}",
        False,
    )


def test_an_answer_for_fewer_units_than_were_asked_is_not_read():
    with pytest.raises(ReadError, match=r"^systemctl answered for 1 of 2 units$"):
        parse_show(SHOWN, ["a.service", "b.service"])


def test_a_failed_change_names_its_verb():
    assert Systemctl(Answering(stdout="done")).call(["stop", "--no-block"], ["a.service"]) == "done"
    with pytest.raises(ReadError, match=r"^systemctl stop exited 1"):
        Systemctl(Answering(code=1, stderr="No")).call(["stop", "--no-block"], ["a.service"])


def test_a_users_text_stays_text_in_systemds_files():
    assert unit_word('a "b" \\') == r'"a \"b\" \\"'
    assert variable_line("KEY", '"$a` \\') == r'KEY="\"\$a\` \\"' + "\n"
