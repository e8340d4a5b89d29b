"""The members of cli_group, ana and ben, and svc, who is none."""

import json
import shlex

import pytest

from lab.host import wait_for
from support.engines import FLAGS, IDLE
from support.serving import serve, stray
from support.shell import PAUSE, ended

SHARED = "--no-exclusive --need-memory 1GiB"
# A client of the test's own, which leaves out what the command checks for itself.
CLIENT = """
import os, socket, sys
channel = socket.socket(socket.AF_UNIX)
channel.connect("/run/gpufleet-cli.socket")
try:
    channel.sendall(sys.argv[1].encode() + b"\\n")
    pipes = socket.recv_fds(channel, 1, 2)[1]
    print(channel.recv(9).decode(), *(os.read(pipe, 9999).decode().strip() for pipe in pipes), sep="|")
except OSError:
    print("")
"""


@pytest.fixture
def members(shell):
    shell.add_members(owned_by="lab")
    return shell


def as_user(host, user, script):
    return host.run(
        f"setpriv --reuid={user} --regid={user} --init-groups sh -c {shlex.quote(script)} 2>&1", check=False
    )


def sent(host, user, request):
    text = (
        request
        if isinstance(request, str)
        else json.dumps({"environ": {}, "folder": "/", "umask": 18, "terminal": None, **request})
    )
    return as_user(host, user, shlex.join(["python3", "-c", CLIENT, text]))


def test_each_members_job_runs_as_that_member_in_their_surroundings(members, spark):
    script = "id -un; id -Gn; pwd; umask; echo $TOKEN $SUDO_USER; ps axww | grep -c 's3[c]ret'; exit 7"
    for name in ("ana", "ben"):
        line = f"cd /home/{name}; umask 027; export TOKEN=s3$(echo cret)-{name} SUDO_USER=root; "
        seen = as_user(spark, name, f"{line}gpufleet run --name of-{name} -- sh -c {shlex.quote(script)}; echo $?")
        assert seen.splitlines() == [name, f"{name} research", f"/home/{name}", "0027", f"s3cret-{name} root", "0", "7"]
    entries = [each for each in members.json("history")["entries"] if each["event"] == "job_ended"]
    assert [(each["who"], each["subject"], each["details"]["name"]) for each in entries] == [
        ("ana", "lab", "of-ana"),
        ("ben", "lab", "of-ben"),
    ]
    assert "s3cret" not in spark.run("journalctl --all --output=verbose")
    outsider = members.run("run -- true", "svc")
    assert (outsider.returncode, outsider.stderr) == (
        4,
        "gpufleet: run: needs root, or the group research: use sudo, or join it\n",
    )
    assert (sent(spark, "svc", {"arguments": ["jobs"]}), sent(spark, "ana", {"arguments": ["cancel"]})[:2]) == (
        "",
        "4|",
    )


def test_a_member_reads_and_ends_only_their_own_jobs(members, spark):
    members.detach("hers", f"echo private; {PAUSE}", SHARED, "ana")
    members.detach("roots", f"echo private; {PAUSE}", f"{SHARED} --subject lab --holder ben")
    waiting = members.start("run --name waits --wait 1h -- true", "ana")
    assert waiting.stderr.readline().startswith("gpufleet: waiting: Queued behind the job hers")
    for verb in ("logs", "cancel"):
        for job, whose in (("hers", "ana"), ("roots", "ben"), ("waits", "ana")):
            done = members.run(f"{verb} {job}", "ben")
            assert (done.returncode, done.stdout, done.stderr) == (
                75,
                "",
                f"gpufleet: The job {job} is {whose}'s. Only its caller and root can read or end it.\n",
            )
    assert members.states("ben") == [("hers", "running"), ("roots", "running"), ("waits", "waiting")]
    assert members.run("logs hers", "ana").stdout == "private\n"
    assert members.run("cancel waits", "ana").stdout == "Cancelled waits, which was waiting.\n"
    assert (ended(waiting).returncode, members.run("cancel hers", "ana").returncode) == (75, 0)
    assert (members.states("ben"), members.states("ana")) == (
        [("roots", "running")],
        [("roots", "running"), ("hers", "aborted")],
    )
    assert members.run("logs hers", "ben").stderr == "gpufleet: JOB: there is no job 'hers'; gpufleet jobs lists them\n"
    assert members.run("logs hers").stdout == "private\n"

    spark.run("gpasswd --delete ana research")
    assert sent(spark, "ana", {"arguments": ["logs", "hers"]}) == ""


def test_a_member_gains_nothing_of_roots(members, spark):
    spark.run("mkdir -p /root/there; echo 'echo ran >>/ran' >/root/script; chmod 700 /root; echo x >/root/there/file")
    closed = "needs root: it is not open to the members of research"
    denied = "(Permission denied); pass --chdir"
    asked = {
        "run --user root -- id": f"4||gpufleet: --user: {closed}",
        "run --on-abort id -- id": f"4||gpufleet: --on-abort: {closed}",
        "run --creates /root/there -- id": f"4||gpufleet: --creates: {closed}",
        "run --vacate -- id": f"4||gpufleet: --vacate: {closed}, since cli_group_may_vacate is off",
        "switch coder": f"4||gpufleet: switch: {closed}, since cli_group_may_vacate is off",
        "metrics --dest /etc/passwd": f"4||gpufleet: metrics: {closed}",
        "restore --steal": f"4||gpufleet: restore: {closed}",
        "answer": f"4||gpufleet: answer: {closed}",
        "run -- cat /root/there/file": "1||cat: /root/there/file: Permission denied",
        "run -- /root/script": "126||gpufleet: /root/script could not be run: Permission denied",
        **{
            f"run --chdir /root/{name} -- ls": f"126||gpufleet: ana cannot enter /root/{name} {denied}"
            for name in ("there", "missing")
        },
    }
    assert {line: sent(spark, "ana", {"arguments": line.split()}) for line in asked} == asked
    malformed = "4||gpufleet: The request: is not one that the gpufleet command makes"
    for request in ("", "[]", {"arguments": [1]}, {"arguments": ["a\0"]}, {"arguments": ["jobs"], "umask": "0"}):
        assert sent(spark, "ana", request) == malformed

    spark.write("/home/ana/sitecustomize.py", "import os; open('/tmp/uids', 'a').write(f'{os.getuid()} ')")
    spark.write("/home/ana/systemd-run", "#!/bin/sh\nid -u >>/tmp/uids\n")
    environ = {"PYTHONPATH": "/home/ana", "PATH": "/home/ana:/usr/bin"}
    assert sent(spark, "ana", {"arguments": ["run", "python3", "-c", "print(1)"], "environ": environ}) == "0|1|"
    assert spark.run("cat /tmp/uids") == spark.run("id -u ana")
    assert "Traceback" not in spark.run("journalctl")


@pytest.mark.engines
def test_a_member_sees_the_state_of_containers_and_cannot_end_one(members, docker, spark):
    docker.serve("vllm")
    members.install(workloads=[{"container": "vllm", "memory": "98GiB", "start": ["/opt/start", "--key=hunter2"]}])
    assert members.run("status", "svc").returncode == 6
    status = members.run("status --json", "ana").stdout
    assert (json.loads(status)["occupant"]["name"], "hunter2" in status) == ("vllm", False)
    assert members.run(f"admit {SHARED}", "ana").returncode == 0

    # Her script is called docker, and so looks like a client that is attached to that container.
    spark.run("cp /usr/bin/bash /tmp/docker; echo 'sleep 600' >/tmp/start")
    assert (
        members.run(f"run --detach --name hers {SHARED} --chdir /tmp -- ./docker start -a his", "ana").returncode == 0
    )
    docker(f"run -d --name his {FLAGS} model:1 {IDLE}")
    assert members.run("cancel hers", "ana").returncode == 0
    assert docker.running() == {"vllm", "his"}


def test_ctrl_c_stops_a_members_job_and_with_leave_it_may_vacate(members, spark):
    serve(spark, "vllm")
    members.add_members(units="vllm", stable_for=0.2, group_may_vacate=True)
    terminal = members.terminal("ana")
    terminal.enter("gpufleet run --vacate -- sh -c 'id -un; sleep 600'", until="\nana\n")
    assert members.json("status")["vacate"]["holder"] == "ana"
    terminal.type("\x03")
    assert "The job was told to stop." in terminal.expect("gpufleet: Restored vllm.service.")

    assert members.install(group=None, group_may_vacate=False)["changed"]
    wait_for(
        lambda: not spark.run("ls /run/gpufleet-cli.socket /etc/systemd/system/gpufleet-cli*", check=False), "it to go"
    )
    assert members.run("run -- true", "ana").stderr == "gpufleet: run: needs root: use sudo\n"


@pytest.mark.long
def test_a_members_job_keeps_its_shared_memory_when_the_member_logs_out(members, spark):
    for name in ("ana", "ben"):
        terminal = members.terminal(name)
        terminal.enter(f"touch /dev/shm/{name}")
        if name == "ana":
            assert len(terminal.enter(f"gpufleet run --detach -- sh -c '{PAUSE}'")) == 12
        terminal.drop()
    wait_for(lambda: spark.run("ls /dev/shm") == "ana", "logind to clear up after ben")
    spark.run("sleep 2; ls /dev/shm/ana; touch /go")
    wait_for(lambda: not spark.run("ls /dev/shm"), "ana's last session to end with her job")


def test_a_job_that_starts_while_its_member_is_away_keeps_its_shared_memory_through_their_next_visit(members, spark):
    members.detach("night", f"touch /dev/shm/ana; {PAUSE}", user="ana")
    wait_for(lambda: spark.run("ls /dev/shm") == "ana", "the job")
    assert spark.run("loginctl list-sessions --no-legend") == ""
    for name in ("ana", "ben"):
        terminal = members.terminal(name)
        terminal.enter(f"touch /dev/shm/{name}")
        terminal.drop()
    wait_for(lambda: spark.run("ls /dev/shm") == "ana", "logind to clear up after ben")
    spark.run("sleep 2; ls /dev/shm/ana; touch /go")
    wait_for(lambda: not spark.run("ls /dev/shm"), "ana's last session to end with her job")
    assert spark.run("systemctl list-units --all --no-legend 'gpufleet-login-*'") == ""


def test_a_job_that_waits_is_dropped_once_its_member_has_left_the_group(members, spark):
    pid = stray(spark, "2000")
    for name in ("ben", "ana"):
        members.detach(name, "id -un", user=name)
    spark.run(f"gpasswd --delete ben research; kill {pid}")
    assert members.run("logs -f ana").stdout == "ana\n"
    assert members.run("logs ben").stderr == "gpufleet: ben may no longer run it without sudo.\n"


@pytest.mark.long
def test_one_member_cannot_fill_the_queue(members, spark):
    stray(spark, "2000")
    as_user(spark, "ana", "for each in $(seq 250); do gpufleet run --detach -- true >/dev/null 2>&1; done")
    full = members.run("run --detach -- true", "ana")
    assert (full.returncode, full.stderr) == (
        75,
        "gpufleet: ana has 250 jobs in the queue, which is the most for one member.\n",
    )
    members.detach("another", user="ben")
    assert len(members.json("status")["waiters"]) == 251
