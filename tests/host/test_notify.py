"""Notifications, from the host itself to a real HTTP server."""

import json

import pytest

from lab.host import wait_for
from support.direct import age, shared_code
from support.direct_vacate import DirectRunner
from support.engines import script
from support.healing import COMPLETION, Receiver, history, install_half, serve_alone
from support.serving import gpu_pids, serve, stray

REFUSED = "Refused a start of unit vllm.service."


@pytest.fixture
def receiver(spark):
    return Receiver(spark)


def log(host, *events):
    code = (
        "from plugins.module_utils._os.machine import Machine; from plugins.module_utils._gate.events import Event; "
        f"[Machine().log(Event(name, text, None).entry()) for name, text in {events!r}]"
    )
    host.run(f"cd {shared_code()}; python3 -", code)


def test_with_the_controller_dead_a_blocked_restore_reaches_each_kind_of_receiver(alone, spark, receiver):
    serve(spark, "vllm")
    script(spark, "/opt/tell", 'echo "$1 $(cat)" >>/told')
    notify = [
        {"url": f"{receiver.url}/hook/hunter2", "body": {"chat_id": 7}},
        {"url": f"{receiver.url}/topic", "format": "text", "headers": {"Authorization": "Bearer hunter2"}},
        {"argv": ["/opt/tell", "hunter2"], "format": "text", "events": ["restore"]},
    ]
    alone.in_body(notify=notify, reason="<!channel> @here $(id)")
    leftover = stray(spark, "60000")
    age(spark)
    requests = wait_for(lambda: receiver.requests()[1:] and receiver.requests(), "both")
    hook, topic = sorted(requests, key=lambda each: each["path"])
    body, (_event, problem) = json.loads(hook["body"]), history(spark, "restore_blocked")[0]
    assert body.pop("time").endswith("Z")
    text = f"{spark.name}: {problem}"
    assert body == {"text": text, "host": spark.name, "event": "restore_blocked", "count": 1, "chat_id": 7}
    assert (topic["body"], topic["headers"]["Content-Type"]) == (text, "text/plain; charset=utf-8")
    assert topic["headers"]["Authorization"] == "Bearer hunter2"

    spark.run(f"kill {leftover}")
    told = wait_for(lambda: spark.run("cat /told", check=False), "the command")
    assert told.startswith(f"hunter2 {spark.name}: Restored vllm.service at the deadline, which ends the vacate of ")
    assert "for '\u2039!channel\u203a \uff20here $(id)'." in told
    readable = "grep -rls hunter2 /var/lib/gpufleet /run/gpufleet* /etc/systemd /etc/gpufleet | xargs stat -c %a"
    assert (spark.run(readable), "hunter2" in spark.run("journalctl")) == ("600", False)


@pytest.mark.parametrize(
    "trouble", ["500", pytest.param("slow", marks=pytest.mark.long), pytest.param("down", marks=pytest.mark.long)]
)
def test_a_receiver_in_trouble_delays_nothing_and_gets_the_message_later(alone, spark, receiver, trouble):
    serve(spark, "vllm")
    spark.run("systemctl stop receiver" if trouble == "down" else f"echo {trouble} >/answer")
    entry = alone.in_body(notify=[{"url": f"{receiver.url}/secret", "timeout": 600}])
    spark.run("! systemctl start vllm")
    wait_for(lambda: spark.run("cat /asked", check=False) or history(spark, "not_notified"), "the first try")
    entry.succeeds()
    assert (len(gpu_pids(spark)), receiver.requests()) == (1, [])
    if trouble != "slow":
        cause = "answered 500" if trouble == "500" else "failed: Connection refused"
        problem = f"A notification could not be sent: {receiver.url} {cause}. The host tries again."
        assert history(spark, "not_notified") == [("not_notified", problem)]
    alone.direct.succeeds("_watcher", notify=[{"argv": ["true"]}, {"url": f"{receiver.url}/secret", "timeout": 600}])
    spark.run("rm -f /answer")
    if trouble != "500":
        spark.power_cycle()
    assert receiver.await_text("fence").startswith(REFUSED)
    wait_for(lambda: "unsent" not in spark.run("ls /var/lib/gpufleet"), "the file to go")
    assert len(receiver.requests()) == 1


def test_a_thousand_fence_hits_make_a_few_messages_and_a_slow_receiver_holds_up_no_other(direct, spark, receiver):
    spark.run("echo slow >/answer")
    assert direct.succeeds("_watcher", notify=[receiver.url, f"{receiver.url}/sound"])["changed"]
    assert not direct.succeeds("_watcher")["changed"]
    log(spark, ("fence", REFUSED))
    assert receiver.await_text("fence") == REFUSED
    log(spark, *[("fence", REFUSED)] * 999, ("granted", "A lease."), ("ended", "The watcher ended x."))
    receiver.await_text("ended")
    assert receiver.texts() == [REFUSED, "The watcher ended x."]
    unsent = json.loads(spark.run("cat /var/lib/gpufleet/notify.unsent"))["unsent"].values()
    assert [[each["times"] for each in own if each["event"] == "fence"] for own in unsent] == [[1, 999], [999]]

    assert [direct.succeeds("_watcher", notify=[])["changed"] for _time in range(2)] == [True, False]
    assert (
        spark.run("find /etc /run /var/lib/gpufleet -name '*gpufleet-notify*' -o -name '*-outbox' -o -name notify.json")
        == ""
    )
    warning = "The command /opt/nothing of notify is no program on this host, so nothing reaches it."
    assert direct.succeeds("_watcher", notify=[["/opt/nothing"]])["warnings"] == [warning]


def test_a_cutover_to_a_model_that_answers_with_one_character_rolls_back_and_says_so(direct, spark, receiver):
    serve_alone(spark)
    install_half(spark, "head", "next", "ExecStartPre=sh -c 'echo !!!!!!!! >/reply'\nExecStopPost=rm /reply")
    cutover = DirectRunner(direct, "cutover")
    direct.options.update(ready={**COMPLETION, "timeout": 4}, notify=receiver.url)
    assert cutover.run(cutover_units="next").failure[0] == (
        "spark: Not ready within 4s: http://localhost:8000 gave a completion that only repeats one character."
    )
    assert spark.run("systemctl is-active vllm next || true").split() == ["active", "inactive"]
    assert receiver.await_text("rollback").startswith("Rolled back to vllm.service, which ends the cutover of root.")


def test_after_a_power_cut_the_history_says_what_the_watcher_last_saw(watched, spark):
    def last_sight():
        return json.loads(spark.run("cat /var/lib/gpufleet/watcher.last", check=False) or "{}")

    def after_a_power_cut():
        spark.power_cycle()
        return wait_for(lambda: history(spark, "unclean_boot"), "the entry")[-1][1]

    watched.watch(protect=["hog"])
    wait_for(last_sight, "the note")
    assert after_a_power_cut().endswith(" GiB available, which was fine. That points to power or heat.")
    spark.run("journalctl --rotate; journalctl --vacuum-time=1ms 2>&1; systemctl restart gpufleet-watcher")
    assert history(spark, "unclean_boot") == []
    watched.service("hog", "gpu-hold -g 2000 105000")
    wait_for(lambda: last_sight().get("culprit"), "the culprit")
    assert " the watcher saw memory running out, under unit hog.service, with " in after_a_power_cut()
