"""The host alone finishes whatever later claims have added, or blocks and says why, and lets a caller in."""

import threading

import pytest

from lab.host import wait_for
from support.direct import age
from support.direct_vacate import DirectRunner
from support.engines import holds_the_model, install_launcher, run_until_it_holds, script
from support.serving import WORKER, gpu_pids, gpu_sizes, install, lowest_available, serve, stray
from support.vacating import messages_of, outcomes, problem_of, running, state, wait_until_closed

ENV, PLAN = "/etc/vllm.env", "/var/lib/gpufleet/restore-*.json"
STAY_DOWN = "The workloads stay down; force starts them as they are."
HOLD = {"hold": True, "reboot": True}


@pytest.mark.engines
def test_a_container_that_a_second_hold_lists_is_fenced_and_back_at_the_deadline(listing, docker, spark):
    docker.serve("vllm", "--restart always", "/usr/local/bin/gpu-hold 50000")
    listing({"container": "vllm"}).in_body(**HOLD)
    install_launcher(spark, model="/usr/local/bin/gpu-hold 30000")
    run_until_it_holds(spark, "/opt/launch.sh")
    listing({"container": "vllm"}, {"container": "vllm_node", "start": ["/opt/launch.sh"]}).in_body(**HOLD)
    spark.run("/opt/launch.sh || true")
    wait_for(lambda: "vllm_node" not in docker.all(), "the fence")
    assert messages_of(spark, "fence") == ["Stopping container vllm_node, which something has started."]
    age(spark)
    wait_until_closed(spark)
    assert docker.all() == {"vllm": ("running", "always"), "vllm_node": ("running", "no")}
    assert (wait_for(lambda: len(gpu_pids(spark)) == 2, "both models"), outcomes(spark)) == (
        True,
        [("restored", "deadline")],
    )


def test_a_unit_that_a_second_hold_lists_cannot_start_even_after_a_reboot(alone, spark):
    serve(spark, "vllm")
    install(spark, "embed", "ExecStartPre=sh -c 'echo ran >>/var/tmp/runs'\nExecStart=/usr/local/bin/gpu-hold 3000")
    spark.run("systemctl enable --no-reload embed")
    alone.in_body(**HOLD)
    spark.run("systemctl start embed")
    alone.in_body(units="vllm embed", **HOLD)
    for _boot in range(2):
        assert spark.run("systemctl start embed 2>&1 || true").endswith("Job for embed.service canceled.")
        assert spark.run("cat /var/tmp/runs") == "ran"
        spark.power_cycle()
    age(spark)
    wait_until_closed(spark)
    assert {"vllm.service", "embed.service"} <= running(spark)
    assert spark.run("find /etc/systemd -name 'gpufleet*' ! -name '*watcher*'") == ""


def test_a_vacate_that_is_extended_keeps_its_cleanup(alone, spark):
    serve(spark, "vllm")
    install(spark, "builder")
    alone.module("state=vacated token=t", cleanup=[["touch", "/tidied"]])
    alone.module("state=vacated token=t start_units=builder")
    age(spark)
    wait_until_closed(spark)
    assert (spark.run("ls /tidied"), running(spark) & {"vllm.service", "builder.service"}) == (
        "/tidied",
        {"vllm.service"},
    )


class TestAnUpgradeInPlaceWhoseOnlyWayBackIsItsRollback:
    @pytest.fixture
    def upgrade(self, direct, spark):
        spark.write(ENV, "SIZE=99700")
        serve(spark, "vllm", f"EnvironmentFile={ENV}\nExecStart=/usr/local/bin/gpu-hold $SIZE")
        script(spark, "/opt/undo", f"test ! -e /refuse; echo SIZE=99700 >{ENV}")
        direct.options.update(cutover_in_place=True, cutover_rollback=[["/opt/undo"]])
        upgrade = DirectRunner(direct, "cutover").in_body(cleanup=[["touch", "/tidied"]])
        spark.write(ENV, "SIZE=111")
        return upgrade

    def assert_rolled_back(self, spark):
        age(spark)
        spark.run("systemctl restart 'gpufleet-restore-*'")  # Or it would pause for half a minute.
        wait_until_closed(spark)
        assert holds_the_model(spark) and outcomes(spark)[0][0] == "rolled_back"
        assert gpu_sizes(spark) == "99700 MiB"

    def test_is_blocked_while_that_fails(self, upgrade, direct, spark):
        spark.run("touch /refuse")
        direct.options["cutover_ready"] = {"argv": ["false"], "timeout": 1}
        assert upgrade.finish().failure == [f"spark: The rollback command /opt/undo exited 1. {STAY_DOWN}"]
        assert gpu_pids(spark) == set()
        spark.run("rm /refuse")
        self.assert_rolled_back(spark)

    def test_is_blocked_while_that_is_lost_and_each_loss_is_named(self, upgrade, spark):
        path = spark.run(f"ls {PLAN}")
        spark.run(f"cp {path} /plan; truncate -s 9 {path}")
        age(spark)
        cause = f"since {path} is missing or damaged."
        assert problem_of(spark) == f"The commands of cutover_rollback are lost and were not run, {cause} {STAY_DOWN}"
        assert (gpu_pids(spark), messages_of(spark, "skipped")) == (
            set(),
            [f"The cleanup is lost and was not run, {cause}"],
        )
        spark.run(f"cp /plan {path}")
        self.assert_rolled_back(spark)


@pytest.mark.parametrize("damage", ["echo '{' >", "rm"])
def test_the_command_restores_without_its_settings(alone, shell, spark, damage):
    serve(spark, "vllm")
    alone.in_body()
    spark.run(f"{damage} /etc/gpufleet/settings.json")
    done = shell.run("restore")
    assert (done.returncode, done.stdout) == (0, "Restored vllm.service.\n")
    assert done.stderr.startswith("gpufleet: warning: Going on with the options that the vacate stored, since /etc/")
    assert holds_the_model(spark)


def test_the_command_checks_for_room_without_its_settings(alone, shell, spark):
    serve(spark, "vllm")
    alone.in_body()
    stray(spark, "60000")
    spark.run("rm /etc/gpufleet/settings.json")
    done = shell.run("restore")
    assert (done.returncode, done.stdout.startswith("The workloads stay down: they need 97.4 GiB")) == (1, True)
    assert lowest_available(spark) > 6


def test_abandoning_cuts_short_a_cleanup_that_hangs(alone, direct, spark):
    serve(spark, "vllm")
    direct.step("spark", """state=vacated token=t cleanup='[["sleep", "1000"], ["touch", "/clean"]]'""")
    answer = direct.step("spark", "state=abandoned token=t")
    assert answer["warnings"] == ["The cleanup command sleep did not end within 5s."]
    assert (spark.run("ls /clean"), state(spark)["record"], gpu_pids(spark)) == ("/clean", None, set())


@pytest.mark.parametrize("hangs", ["start", "probe", "cleanup"])
def test_abandoning_gets_past_a_restore_of_the_hosts_own_that_hangs(alone, shell, spark, hangs):
    hang = ["sh", "-c", "touch /hangs; sleep 900"]
    serve(spark, "vllm", f"ExecStartPre=sh -c '[ ! -e /slow ] || {{ {hang[2]}; }}'\nTimeoutStartSec=900\n{WORKER}")
    alone.in_body(
        **{"start": {}, "probe": {"ready": {"argv": hang}}, "cleanup": {"cleanup": [hang], "settle_timeout": 900}}[
            hangs
        ]
    )
    spark.run("touch /slow" if hangs == "start" else "true")
    age(spark)
    wait_for(lambda: spark.run("ls /hangs", check=False), "the restore to hang")
    assert shell.json("status")["vacate"]["restored_by"] == "deadline"
    # With no `waited` it asks only once.
    assert (
        alone.direct.succeeds("pair_vacated", "state=abandoned any_token=true")["msg"]
        == "Abandoned; nothing was started."
    )
    wait_until_closed(spark)
    assert outcomes(spark) == [("abandoned", "operator")]


def test_a_restore_with_a_corrected_probe_takes_over_from_the_hosts_own_wait(alone, shell, spark):
    serve(spark, "vllm")
    alone.in_body(ready={"argv": ["sh", "-c", "touch /hangs; sleep 900"]})
    age(spark)
    wait_for(lambda: spark.run("ls /hangs", check=False), "the probe")
    result = alone.direct.succeeds("pair_vacated", "state=restored any_token=true", ready={"argv": ["true"]})
    assert (result["msg"], holds_the_model(spark)) == ("Restored vllm.service.", True)
    alone.assert_as_before(in_time=True)


def test_two_restores_at_once_start_the_unit_once(alone, shell, spark):
    serve(spark, "vllm", f"ExecStartPre=sh -c 'echo ran >>/runs; [ ! -e /slow ] || sleep 8'\n{WORKER}")
    alone.in_body()
    spark.run("touch /slow")
    done = []
    threads = [threading.Thread(target=lambda: done.append(shell.run("restore"))) for _each in range(2)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert [each.returncode for each in done] == [0, 0]
    assert sum("waiting: Another restore (pid " in each.stderr for each in done) == 1
    assert (spark.run("cat /runs").split(), outcomes(spark)) == (["ran", "ran"], [("restored", "operator")])
