"""The bracket around a body, under the ways in which Ansible can run it."""

import json
import re
from collections import Counter

import pytest

from lab.host import wait_for
from support.serving import IDLE, WORKER, install, serve, stray
from support.vacating import NOTHING, RESTORED, RoleRunner, outcomes, running, snapshot, started_at, state, stopped_at

BUILD = """
    - {name: body, gpufleet.admission.admit: {need_memory: 48GiB, subject: group-a}}
    - name: look
      ansible.builtin.raw: systemctl is-active vllm || true
      delegate_to: "{{ item }}"
      loop: [head, worker]
"""


def test_body_runs_on_a_vacant_pair_which_then_returns_in_reverse(pair, controller):
    head, worker = pair.hosts
    head.run("systemctl enable --no-reload vllm")
    controller.variables["gpufleet_owned_by"] = "group-a"
    run = pair.run(BUILD, subject="group-a", need_memory="48GiB").ends(0)
    assert {result["verdict"] for result in run.results("body").values()} == {"unoccupied"}
    assert [each["stdout"].strip() for each in run.results("look")["head"]["results"]] == ["inactive", "inactive"]
    assert stopped_at(head, "vllm") < stopped_at(worker, "vllm") < started_at(worker, "vllm") < started_at(head, "vllm")
    assert re.fullmatch(
        r"worker: Restored vllm.service. head: Restored vllm.service. Downtime: worker \w+s, head \w+s.",
        run.results("Outcome")["head"]["msg"],
    )
    assert (outcomes(head), head.run("ls -I 'watcher.*' /var/lib/gpufleet")) == (RESTORED, "vacate.json")
    pair.assert_as_before()


def test_a_stray_on_the_worker_keeps_the_body_from_running(pair):
    serve(pair.hosts[0], "hook", f"{IDLE}\nExecStop=true", "PartOf=vllm.service")  # So only the stop can show it.
    pid = stray(pair.hosts[1], "8000")
    run = pair.run(settle_timeout=1).ends(2)
    assert run.failure[-1].startswith(f"worker: Still occupied 1s after the stop by GPU process gpu-hold (pid {pid},")
    assert run.results("body") == {}
    pair.assert_as_before()


def test_snapshot_notices_a_reload_an_enable_and_a_stop(spark):
    serve(spark, "vllm", IDLE)
    before = snapshot(spark)
    spark.run("systemctl enable vllm; systemctl stop vllm")
    assert [key for key, value in snapshot(spark).items() if value != before[key]] == ["running", "files", "reloads"]


def test_failed_body_fails_the_play_after_the_restore_whatever_the_play_says(pair):
    body = "- {ansible.builtin.fail: {msg: no good}, when: inventory_hostname == 'worker'}"
    run = pair.run(body, play={"any_errors_fatal": True}).ends(2)
    assert run.failures == {"worker": "no good"}
    assert [outcomes(host) for host in pair.hosts] == [RESTORED, RESTORED]
    pair.assert_as_before()


@pytest.mark.long
def test_failed_body_is_restored_under_max_fail_percentage(pair):
    pair.run("- {ansible.builtin.fail: {msg: no good}}", play={"max_fail_percentage": 0}).ends(2)
    pair.assert_as_before()


def test_refused_before_anything_stops(pair, controller):
    for body in ("- name: [unclosed", "- no_such_module: {}"):
        assert pair.run(body).ends(2).failure.startswith("vacate_tasks: does not parse: ")
    refusals = [
        pair.run(play={"strategy": "free"}),
        pair.run(deadline="soon"),
        pair.run(role="other"),
        pair.run(NOTHING, "-e", "gpufleet_pair=head,worker,ghost"),
    ]
    assert [run.ends(2).failure for run in refusals] == [
        "strategy: free would let one member restore the pair under the other's work; use linear",
        "vacate_deadline: 'soon' is not a duration such as 90s, 30m or 1h30m",
        "vacate_tasks: give either this or vacate_role",
        "pair: ghost is not in the inventory (from the variable gpufleet_pair)",
    ]
    assert [state(host)["outcomes"] for host in pair.hosts] == [[], []]

    controller.hosts["worker"]["gpufleet_owned_by"] = "group-b"
    run = pair.run(NOTHING, "--limit", "head").ends(2)
    assert run.failure == [
        "head: Can stop vllm.service.",
        "worker: This host is owned by group-b, and the request names no subject. Pass subject.",
    ]
    assert outcomes(pair.hosts[0]) == []

    del controller.hosts["worker"]["gpufleet_owned_by"]
    pair.hosts[1].run("mount --mkdir -t tmpfs -o ro full /var/lib/gpufleet")
    run = pair.run(NOTHING, "--limit", "head").ends(2)
    assert run.failure == [
        "head: Claimed; it will stop vllm.service.",
        "worker: The host's own restore could not be armed: Read-only file system. Nothing was stopped.",
    ]
    assert outcomes(pair.hosts[0]) == [("withdrawn", "bracket")]
    pair.assert_nothing_stopped(run)


def test_check_mode_changes_nothing_and_the_diff_shows_what_would_stop(pair):
    run = pair.run("- {name: gate, gpufleet.admission.admit: {need_memory: 48GiB}}", "--check", "--diff").ends(0)
    assert run.said("stopped") == ["head: Would stop vllm.service.", "worker: Would stop vllm.service."]
    assert run.output.count('"msg": "head: Would stop vllm.service. worker: Would stop vllm.service."') == 1
    assert "-vllm.service: active\n+vllm.service: inactive\n" in run.output
    assert [host.run("ls -d /var/lib/gpufleet /run/gpufleet", check=False) for host in pair.hosts] == ["", ""]
    pair.assert_nothing_stopped(run)


def test_limit_to_one_member_vacates_both_and_diff_shows_it(pair):
    run = pair.run(BUILD.replace(", subject: group-a", ""), "--limit", "worker", "--diff").ends(0)
    assert [each["stdout"].strip() for each in run.results("look")["worker"]["results"]] == ["inactive", "inactive"]
    for diff in (
        "-vllm.service: active\n+vllm.service: inactive\n",
        "-vllm.service: inactive\n+vllm.service: active\n",
    ):
        assert run.output.count(diff) == 2
    pair.assert_as_before()


@pytest.mark.long
def test_serial_vacates_the_pair_for_each_batch_in_the_given_start_order(pair, controller):
    controller.variables["gpufleet_start_order"] = ["head", "worker"]
    assert set(pair.run(play={"serial": 1}).ends(0).results("body")) == {"head", "worker"}
    assert [outcomes(host) for host in pair.hosts] == [RESTORED * 2] * 2
    assert started_at(pair.hosts[0], "vllm") < started_at(pair.hosts[1], "vllm")
    pair.assert_as_before()


@pytest.mark.long
def test_two_pairs_do_not_wait_for_each_other(controller, boot):
    """Neither head's stop ends until both are seen stopping."""
    hosts = boot("a1", "a2", "b1", "b2")
    for name, host in zip(controller.hosts, hosts):
        serve(host, "vllm", f"{WORKER}\nExecStop=sh -c 'until [ -e /may-stop ]; do sleep 0.1; done'")
        controller.hosts[name]["gpufleet_pair"] = [f"{name[0]}1", f"{name[0]}2"]
    runner = RoleRunner(controller, hosts)
    run = runner.run()
    for head in hosts[::2]:
        wait_for(lambda head=head: head.run("systemctl is-active vllm", check=False) == "deactivating", "a stop")
    for host in hosts:
        host.run("touch /may-stop")
    assert len(run.ends(0).results("body")) == 4
    tokens = [state(host)["outcomes"][0]["token"] for host in hosts]
    assert tokens[0] == tokens[1] != tokens[2] == tokens[3]
    assert Counter(member for member, _state, _result in run.turns) == {"a1": 6, "a2": 5, "b1": 6, "b2": 5}
    runner.assert_as_before()


@pytest.mark.long
def test_worker_that_dies_with_its_head_still_comes_back(pair):
    head, worker = pair.hosts
    slow_stop = "ExecStop=sh -c 'touch /stopping; until [ -e /may-stop ]; do sleep 0.1; done'"
    serve(head, "hook", f"{IDLE}\n{slow_stop}", "PartOf=vllm.service")
    run = pair.run()
    wait_for(lambda: head.run("ls /stopping", check=False), "the head to stop")
    worker.run("systemctl kill --signal=KILL vllm")
    head.run("touch /may-stop")
    run.ends(0)
    pair.assert_as_before()


def test_member_unreachable_at_the_start_leaves_the_other_alone(pair):
    pair.remember()
    pair.hosts[1].run("systemctl stop ssh")
    run = pair.run().ends(2)
    assert run.failures["head"][1].startswith("worker: Unreachable; ")
    pair.hosts[1].run("systemctl start ssh")
    assert outcomes(pair.hosts[0]) == []
    pair.assert_nothing_stopped(run)


def test_member_lost_during_the_body_is_restored_by_its_peer(pair):
    worker = pair.hosts[1]
    run = pair.run(pair.pause("first") + "- ansible.builtin.ping:\n" + pair.pause("second"))
    pair.reached("first")
    worker.run("systemctl stop ssh; pkill -KILL sshd")
    pair.resume("first")
    pair.reached("second")
    worker.run("systemctl start ssh")
    pair.resume("second")
    assert list(run.ends(4).results("Outcome")) == ["head"]
    assert outcomes(worker) == RESTORED
    pair.assert_as_before()


def test_two_controllers_race_and_the_loser_touches_nothing(pair, controller):
    runs = [pair.run(pair.pause()), pair.run(pair.pause())]
    pair.reached()
    loser = wait_for(lambda: next((run for run in runs if run.process.poll() is not None), None), "one to lose")
    (winner,) = set(runs) - {loser}
    assert loser.code == 2
    assert loser.failure[0].startswith("head: Occupied by a vacate by root, open until 20")
    assert [("vllm.service" in running(host), state(host)["record"]["phase"]) for host in pair.hosts] == [
        (False, "vacated")
    ] * 2

    gate = controller.adhoc("worker", "admit", "exclusive=false need_memory=1G").ends(2).result
    assert (gate["verdict"], gate["occupant"]["kind"], gate["occupant"]["state"]) == ("occupied", "vacate", "vacated")
    table = controller.playbook("status").ends(0).result["msg"]
    assert "vacate (root) vacated, deadline in " in table[1]
    assert table[2].strip() == "to bring back: vllm.service, fenced"
    pair.resume()
    assert (len(winner.ends(0).results("pause")), loser.results("pause")) == (2, {})
    assert [outcomes(host) for host in pair.hosts] == [RESTORED] * 2
    pair.assert_as_before()


def test_body_can_be_a_role_whose_handlers_run_inside_and_entries_can_loop(alone, controller, spark):
    serve(spark, "vllm")
    controller.write("roles/build/tasks/main.yml", "- {ansible.builtin.debug: {}, changed_when: true, notify: look}")
    controller.write("roles/build/handlers/main.yml", "- {name: look, gpufleet.admission.admit: {}}")
    alone.remember()
    run = controller.play("""
        - hosts: all
          tasks:
            - ansible.builtin.include_role: {name: gpufleet.admission.vacate}
              vars: {vacate_role: build}
              loop: [1, 2]
            - {name: after, ansible.builtin.debug: {msg: "{{ __vacate_token | default('no token') }}"}}
    """).ends(0)
    assert [record["result"]["verdict"] for record in run.records if record["task"] == "look"] == ["unoccupied"] * 2
    assert (run.result["msg"], outcomes(spark)) == ("no token", RESTORED * 2)
    alone.assert_as_before()


def test_body_file_is_the_callers_and_a_nested_vacate_is_refused(alone, controller, spark):
    name = "role.yml"  # The vacate role has a file of this name too.
    serve(spark, "vllm")
    enter = {"ansible.builtin.import_role": {"name": "gpufleet.admission.vacate"}, "vars": {"vacate_tasks": name}}
    nested = {"ansible.builtin.include_role": {"name": "gpufleet.admission.vacate"}}
    controller.write("roles/mine/tasks/main.yml", json.dumps([enter]))
    controller.write(f"roles/mine/tasks/{name}", json.dumps([{"name": "body", "ansible.builtin.debug": {}}, nested]))
    alone.remember()
    run = controller.play("- {hosts: all, roles: [mine]}").ends(2)
    assert (list(run.results("body")), run.failure) == (["spark"], "A vacate cannot run in the body of another.")
    alone.assert_as_before()


def test_callers_ignore_errors_does_not_run_the_body_after_a_refusal(alone, spark):
    serve(spark, "vllm")
    run = alone.run(subject="nobody", play={"ignore_errors": True, "ignore_unreachable": True}).ends(2)
    alone.assert_nothing_stopped(run)


def test_needs_root_and_works_with_become(alone, controller, spark):
    serve(spark, "vllm")
    controller.hosts["spark"].update(ansible_user="ops", ansible_pipelining=False)
    assert alone.run().ends(2).failure == ["spark: Changing a host needs root: use become."]
    alone.run(play={"become": True}).ends(0)
    alone.assert_as_before()


def test_the_brackets_own_work_is_ended_before_the_units_start(alone, spark):
    serve(spark, "vllm")
    serve(spark, "registry", IDLE)
    install(spark, "side")
    install(spark, "builder", "ExecStart=/usr/local/bin/gpu-hold 40000", "Wants=side.service")
    install(spark, "greedy", unit="Wants=vllm.service")
    assert alone.run(start_units="greedy").ends(2).failure == [
        "spark: Unit greedy.service of start_units would start vllm.service, which the vacate keeps down."
    ]
    spark.run("touch /caches; mount --bind /caches /proc/sys/vm/drop_caches")
    words = ["a b", "$HOME", "%n", ";", "x\ny"]
    cleanup = [
        ["false"],
        ["sh", "-c", 'systemctl is-active builder vllm >/seen; printf "%s|" "$@" >>/seen', "sh", *words],
    ]
    run = alone.run(alone.pause(), "-vv", start_units="builder, registry", cleanup=cleanup, drop_caches=True)
    alone.reached()
    assert "builder.service" in running(spark)
    assert spark.run("cat /caches; : >/caches") == "3"
    assert (
        spark.run("cd /var/lib/gpufleet; grep -l printf * | xargs stat -c %a; stat -c %a . vacate.json")
        == "600\n755\n644"
    )
    alone.resume()
    assert "[WARNING]: The cleanup command false exited 1." in run.ends(0).output
    assert "printf" not in run.output + spark.run("journalctl")
    assert spark.run("cat /seen /caches") == "inactive\ninactive\n" + "|".join(words) + "|3"
    alone.assert_as_before()


def test_parsing_the_body_runs_none_of_it_and_an_inherited_condition_is_warned_of(alone, controller, spark):
    serve(spark, "vllm")
    controller.write(
        "body.yml",
        """
        - {ansible.builtin.set_fact: {where: spark}}
        - {ansible.builtin.debug: {}, delegate_to: "{{ where }}", with_lines: "echo once | tee -a lookups"}
    """,
    )
    controller.write("roles/broken/tasks/main.yml", "- no_such_module: {}")
    role = "- {hosts: all, roles: [{role: gpufleet.admission.vacate, %s, when: 1 == 1}]}"
    assert controller.play(role % "vacate_role: broken").ends(2).failure.startswith("vacate_role: does not parse: ")
    run = controller.play(role % "vacate_tasks: body.yml").ends(0)
    assert (controller.folder / "lookups").read_text() == "once\n"
    assert "Every step of the vacate role inherits `when: 1 == 1`." in " ".join(run.output.split())
    assert outcomes(spark) == RESTORED


def test_restore_playbook_after_a_vacate_in_the_same_run(alone, controller, spark):
    serve(spark, "vllm")
    controller.write("body.yml", NOTHING)
    alone.remember()
    controller.play("""
        - hosts: all
          roles: [{role: gpufleet.admission.vacate, vacate_tasks: body.yml}]
          tasks: [gpufleet.admission.pair_vacated: {state: vacated}]
        - {ansible.builtin.import_playbook: gpufleet.admission.restore, vars: {target: all}}
    """).ends(0)
    alone.assert_as_before()


def test_the_action_groups_defaults_reach_it_and_near_misses_are_warned_of(alone, controller, spark):
    serve(spark, "vllm")
    controller.variables.update(gpufleet_headrom="8GiB", gpufleet_rack="a", vacate_notes="mine", gpufleet_offers="cpu")
    controller.variables.update(
        gpufleet_owner="a", gpufleet_peers="b", gpufleet_redy={}, GPUFLEET_UNITS="c", gpufleet={}
    )
    defaults = {"group/gpufleet.admission.all": {"max_concurrent": 2, "budgets": {"memory": "1GiB"}}}
    run = alone.run(dealine="10h", need_memory="48GiB", play={"module_defaults": defaults}).ends(0)
    assert dict(re.findall(r"The variable (\w+) has no effect\.(?: Did you mean\s+(\w+)\?)?", run.output)) == {
        "gpufleet_headrom": "gpufleet_headroom",
        "gpufleet_owner": "gpufleet_owned_by",
        "gpufleet_redy": "gpufleet_ready",
        "GPUFLEET_UNITS": "gpufleet_units",
        "vacate_dealine": "vacate_deadline",
        **dict.fromkeys(("gpufleet_rack", "gpufleet_peers", "gpufleet"), ""),
    }
