"""run --interactive, at a real terminal."""

import pytest

from lab.host import wait_for
from support.terminal import PROMPT

INNER = "<inner> "


@pytest.fixture(params=["sudo", "a member"])
def login(request, shell):
    """A terminal, and how its user starts an interactive job."""
    shell.add_members()
    user, sudo = ("ops", "sudo ") if request.param == "sudo" else ("ana", "")
    return shell.terminal(user), f"{sudo}gpufleet run --interactive"


def test_python_takes_typing_ctrl_c_ctrl_z_and_a_resized_window(login, shell, spark):
    terminal, run = login
    modes = terminal.enter("stty -g")
    terminal.enter(f"{run} -- python3 -q", until=">>> ")
    assert (
        terminal.enter("import os, time; print(6 * 7, os.isatty(0), os.get_terminal_size()[:])", ">>> ")
        == "42 True (80, 24)"
    )
    terminal.enter("print('asleep'); time.sleep(600)", until="asleep\n")
    terminal.type("\x03")
    assert terminal.expect(">>> ").endswith("KeyboardInterrupt\n")

    terminal.type("\x1a")
    assert "Stopped" in terminal.expect(PROMPT)
    assert (terminal.enter("stty -g"), spark.run("ps -o state= -p $(pgrep -f '^python3 -q')")) == (modes, "T")
    terminal.resize(30, 100)
    wait_for(lambda: terminal.enter("stty size") == "30 100", "the new size")
    terminal.enter("fg", until="python3 -q\n")
    wait_for(lambda: spark.run("ps -o state= -p $(pgrep -f '^python3 -q')") == "S", "it to go on")
    assert terminal.enter("os.get_terminal_size()[:]", ">>> ") == "(100, 30)"
    terminal.resize(40, 120)
    wait_for(lambda: terminal.enter("os.get_terminal_size()[:]", ">>> ") == "(120, 40)", "the new size")
    assert [state for _name, state in shell.states()] == ["running"]

    terminal.enter("exit(5)")
    assert (terminal.exit_code(), terminal.enter("stty -g"), shell.leases()) == (5, modes, {})


def test_bash_has_job_control_and_is_still_guarded(login, shell, spark):
    terminal, run = login
    terminal.enter(f"{run} --need-memory 2GiB --env 'PS1={INNER}' -- bash --norc --noediting", until=INNER)
    assert "/gpufleet-job-" in terminal.enter("cat /proc/self/cgroup", INNER)
    terminal.enter("echo asleep; sleep 600", until="asleep\n")
    wait_for(lambda: spark.run("pgrep -x sleep", check=False), "sleep")
    terminal.type("\x1a")
    assert "Stopped" in terminal.expect(INNER)
    assert terminal.enter("jobs | wc -l", INNER) == "1"
    terminal.type("gpu-hold 200000 20000\r")
    assert "The job was killed after " in terminal.expect(PROMPT)
    assert (terminal.exit_code(), spark.run("pgrep -x 'sleep|gpu-hold'", check=False)) == (137, "")


def test_pipes_and_files_are_the_jobs_own_and_a_dropped_connection_ends_it(login, shell, spark):
    terminal, run = login
    assert terminal.enter(f"seq 100000 | {run} -- wc -l") == "100000"
    assert (
        terminal.enter(f"{run} -- sh -c 'test -t 0 && echo in; test -t 1 || echo out' >~/file; cat ~/file") == "in\nout"
    )
    assert terminal.enter(f"{run} --detach -- true") == "gpufleet: --interactive: cannot go with --detach"
    terminal.enter(f"{run} --name left -- python3 -q", until=">>> ")
    terminal.drop()
    wait_for(lambda: not shell.leases(), "the job to end")
    assert shell.json("jobs")["jobs"][0]["msg"] == "The job died of signal 1."
