"""What happened on a pair, and what it serves now."""

import json
import re
import shlex
import subprocess

from lab.host import wait_for
from support.serving import http_server, serve
from support.vacating import wait_until_closed


def test_who_took_the_pair_down_why_for_how_long_and_what_was_refused(controller, pair):
    head, worker = pair.hosts
    head.run("rm /etc/systemd/system/systemd-journal-flush.service")  # The lab masks it.
    head.run("mkdir -p /var/log/journal; journalctl --flush")
    controller.variables.update(gpufleet_owned_by="anyone", gpufleet_holder="night shift")
    secret = {"argv": ["true", "s3cret"]}
    run = pair.in_body(reason="new driver", subject="group-a", fence=True, ready=secret, cleanup=[["true", "s3cret"]])
    run.process.kill()
    controller.adhoc("head", "admit", "holder=ci need_memory=48GiB", "--check").ends(2)
    controller.adhoc("head", "admit", "holder=ci need_memory=48GiB wait=4s").ends(2)
    controller.adhoc("head", "guarded_command", "holder=ci name=train cmd='echo s3cret' env=KEY=s3cret").ends(2)
    head.run("systemctl start vllm", check=False)
    wait_for(lambda: head.run("journalctl --quiet GPUFLEET_EVENT=fence"), "the fence's entry")
    for host in (worker, head):
        host.power_cycle()
        wait_until_closed(host)
    run = controller.playbook("history", "-e", "since=1h dest=history.json").ends(0)
    history = json.loads((controller.folder / "history.json").read_text())
    cuts = [each for each in history["entries"] if each["event"] == "unclean_boot"]
    assert [(each["host"], each["details"]["ran_out"]) for each in cuts] == [("worker", False), ("head", False)]
    entries = [each for each in history["entries"] if not (each["msg"].endswith("at boot.") or each in cuts)]
    assert [(each["host"], each["event"], each["who"], each["msg"].partition(",")[0][:48]) for each in entries] == [
        ("head", "vacate", "night shift", "Stopping vllm.service for 'new driver'"),
        ("head", "waiting", "ci", "Gate for 48.0 GiB: Occupied by a vacate of group"),
        ("head", "refused", "ci", "Gate for 48.0 GiB: Occupied by a vacate of group"),
        ("head", "refused", "ci", "Job train: Occupied by a vacate of group-a by ni"),
        ("head", "fence", "the host", "Refused a start of unit vllm.service."),
        ("worker", "restore", "the host", "Restored vllm.service after a reboot"),
        ("head", "restore", "the host", "Restored vllm.service after a reboot"),
    ]
    first, last = entries[0], entries[-1]
    assert abs(last["details"]["downtime"] - (last["clock"] - first["clock"])) < 1
    assert re.search(
        r", which ends the vacate of night shift for 'new driver'. Down for \w+\. The start took [\w.]+\.$",
        entries[-2]["msg"],
    )
    assert re.fullmatch(
        r"The journal is volatile, so it has lost what it held at the boot at 20\S+Z\. "
        r"To keep it, run mkdir -p /var/log/journal; journalctl --flush\.",
        *history["gaps"].pop("worker"),
    )
    assert history["gaps"] == {}
    assert f"\n{first['time']}  head    vacate        night shift (group-a)  Stopping vllm.service for" in run.output
    assert "s3cret" not in head.run("journalctl --all --output=verbose --identifier=gpufleet")


def test_a_journal_that_cannot_be_read_says_so(controller, shell, spark):
    assert shell.run("admit --need-memory 1TiB", user="svc").returncode == 3
    spark.run(
        "runuser -u svc -- logger --journald",
        "SYSLOG_IDENTIFIER=gpufleet\nMESSAGE=x\nGPUFLEET_EVENT=vacate\nGPUFLEET_MSG=x\nGPUFLEET_DETAILS={}\n",
    )
    entries = wait_for(lambda: shell.json("history")["entries"], "the entry")
    assert [(each["event"], each["who"], each["uid"]) for each in entries] == [("refused", "svc", 1001)]
    denied = "Only this user's own entries can be read; use sudo, or join the group systemd-journal."
    assert f"\n{spark.name}: {denied}\n" in shell.run("history", user="svc").stdout
    assert shell.run("history --before 1h").stdout.startswith("No events from 20")
    spark.run("systemctl stop systemd-journald*.socket systemd-journald; rm -r /run/log/journal")
    assert shell.run("admit --need-memory 1TiB").returncode == 3
    controller.hosts["gone"] = {
        **controller.hosts["spark"],
        "ansible_ssh_common_args": "-oProxyCommand=false",
        "ansible_control_path": "none",
    }
    lines = controller.playbook("history").ends(0).result["msg"]
    assert lines[1] == "spark: The host keeps no journal. Set Storage=persistent in journald.conf."
    assert lines[-1].startswith("gone: The journal was not read, since the host is unreachable: ")


def test_status_tells_a_hung_pair_from_a_healthy_one_in_every_format(controller, pair):
    head = pair.hosts[0]
    serve(head, "http", http_server(head))
    probe = {"url": "http://localhost:8000/health", "headers": {"Authorization": "s3cret"}, "timeout": 3}
    controller.hosts["head"]["gpufleet_ready"] = probe
    controller.variables.update(dest="not-this", format="nor-this")
    run = controller.playbook("status", "-e", "probe=true dest=fleet.json").ends(0)
    hosts = json.loads((controller.folder / "fleet.json").read_text())["hosts"]
    assert {name: (each["serving"], each["pair"]) for name, each in hosts.items()} == {
        "head": ("ready", ["head", "worker"]),
        "worker": ("up", ["head", "worker"]),
    }
    assert "\nhead    -      ready    occupied  [#########.]  87%   15.7 GiB  vllm.service 97.4 GiB\n" in run.output
    head.run("systemctl kill --signal=STOP http")
    run = controller.playbook("status", "-e", "probe=true format=html dest=fleet").ends(0)
    why = "not ready: http://localhost:8000 gave no answer within 3s"
    assert run.result["msg"][1] == f"head    -      unready  occupied  [#########.]  87%   15.7 GiB  {why}"
    assert f"<li><strong>head</strong><div><p>{why}</p>" in (controller.folder / "fleet").read_text()
    assert "s3cret" not in head.run("journalctl")
    for variables, msg in {
        "target=haed": "target: haed matches no host",
        "format=html": "dest: is needed for the page, as in -e dest=fleet.html",
        "need_memory=48": "need_memory: '48' is ambiguous: a bare number is bytes; add a unit, as in 48GiB",
    }.items():
        run = controller.playbook("status", "-e", variables).ends(2)
        assert (run.failure, run.results("Read each host")) == (msg, {})


def test_three_detached_jobs_run_in_order_after_the_ssh_session_has_gone(controller, shell, spark):
    connection = spark.connection()
    ssh = ["ssh", *shlex.split(connection["ansible_ssh_common_args"]), "-i", connection["ansible_ssh_private_key_file"]]
    script = "echo $0 begins; until [ -e /go ]; do sleep 0.1; done; echo $0 >>/ran; echo $0 ends"
    line = "; ".join(f"sudo gpufleet run --detach --name {name} -- sh -c '{script}' {name}" for name in "abc")
    done = subprocess.run(
        [*ssh, "-tt", "ops@spark", line], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True
    )
    spark.run("pkill -KILL -u ops; systemctl kill --signal=KILL user.slice", check=False)
    ids, jobs = re.findall(r"(?m)^[0-9a-f]{12}$", done.stdout), shell.json("jobs")["jobs"]
    assert [(job["id"], job["state"], job["place"], job["holder"]) for job in jobs] == [
        (ids[0], "running", None, "ops"),
        (ids[1], "waiting", 1, "ops"),
        (ids[2], "waiting", 2, "ops"),
    ]
    assert jobs[2]["msg"].startswith(f"Queued behind the job a ({ids[0]}) of ops, which is exclusive. Wait for it")
    play = controller.adhoc("spark", "guarded_command", "name=d wait=1h cmd='touch /ran-d'")
    wait_for(lambda: shell.json("jobs")["jobs"][3:], "the play's job")
    assert shell.run("cancel d").returncode == 0
    assert play.ends(2).failure == "It was cancelled by root while it waited."
    following = shell.start("logs a -f")
    assert following.stdout.readline() == "a begins\n"
    spark.run("touch /go")
    assert (following.stdout.read(), shell.run("logs -f c").stdout) == ("a ends\n", "c begins\nc ends\n")
    assert spark.run("cat /ran*").split() == ["a", "b", "c"]
