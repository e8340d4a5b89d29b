"""The role metrics, with a real node_exporter and promtool."""

import json
import re
import shlex

import pytest

from lab.host import wait_for
from lab.image import ROOT
from support.fleets import NASTY
from support.serving import serve
from support.vacating import snapshot

pytestmark = pytest.mark.engines
SCRAPE = (
    """python3 -c 'import urllib.request as u; print(u.urlopen("http://127.0.0.1:9100/metrics").read().decode())'"""
)
FOLDER = '/srv/a "b" $c %i \\d'


def scrape(host):
    text = wait_for(lambda: host.run(SCRAPE, check=False), "node_exporter")
    assert "\nnode_textfile_scrape_error 0\n" in text
    return dict(line[9:].rsplit(" ", 1) for line in text.splitlines() if line.startswith("gpufleet_"))


def test_node_exporter_serves_what_the_timer_writes(controller, direct, spark):
    serve(spark, "vllm")
    controller.variables.update(gpufleet_units="vllm", gpufleet_owned_by=NASTY.replace("{{", "{"))

    def role(code=0, *flags, **variables):
        play = [{"hosts": "all", "roles": [{"role": "gpufleet.admission.metrics", **variables}]}]
        return controller.play(json.dumps(play), *flags).ends(code)

    def after(script):
        spark.run(f"{script}; systemctl start gpufleet-metrics.service")
        spark.run(f"promtool check metrics <{shlex.quote(FOLDER)}/gpufleet.prom")
        return scrape(spark)

    before = snapshot(spark)
    assert role(2, metrics_dir="metrics").failure == "metrics_dir: 'metrics' is not the full path of a folder"
    assert spark.run("ls /etc/gpufleet", check=False) == ""
    assert "was not there. Start node_exporter with" in " ".join(role(metrics_dir=FOLDER).output.split())
    flags = f"--collector.disable-defaults --collector.textfile --collector.textfile.directory={shlex.quote(FOLDER)}"
    spark.run(f"setsid -f runuser -u svc -- prometheus-node-exporter {flags} >/dev/null 2>&1")
    found = after("true")
    assert (found["read_success"], found['serving{state="up"}'], found["vacate_open"]) == ("1", "1", "0")
    assert [name for name in found if name.startswith("info")] == [
        r"""info{owner="<script>alert(1)</script> \"a\" 'b' \\ { 7*7 }}\\n\\x1b[31mred","""
        + f'version="{spark.run("gpufleet --version").split()[1]}"}}'
    ]
    token = direct.step("spark", "state=vacated units=vllm owned_by=anyone", reason=NASTY)["token"]
    found = after("true")
    assert (found["vacate_open"], found["restore_unit_up"], token in str(found)) == ("1", "1", False)
    assert {label for name in found for label in re.findall(r'[{,](\w+)="', name)} == {
        *("owner", "version", "verdict", "state", "kind", "workload", "user", "engine", "result", "mode")
    }
    direct.step("spark", "state=restored stable_for=0", token=token)
    found = after("echo no-driver >/var/lib/gpulab/fault")
    assert (found["read_success"], found['serving{state="up"}'], "gpu_processes" in found) == ("0", "1", False)
    assert after("rm /var/lib/gpulab/fault /etc/gpufleet/settings.json")["read_success"] == "0"
    assert spark.run(
        "systemctl is-active gpufleet-metrics.timer; systemctl is-enabled gpufleet-metrics.timer"
    ).split() == [*("active", "enabled")]
    role(metrics_state="absent")
    now = snapshot(spark)
    assert (scrape(spark), now["files"], now["reloads"]) == ({}, before["files"], 0)


@pytest.mark.long
def test_the_timer_outlasts_a_reboot_and_the_role_changes_only_what_it_must(controller, spark):
    def changes(*flags):
        run = controller.play("- {hosts: all, roles: [gpufleet.admission.metrics]}", *flags).ends(0)
        return sum(record["result"].get("changed", False) for record in run.records)

    assert (changes("--check"), spark.run("ls /etc/gpufleet", check=False)) == (2, "")
    assert (changes(), changes(), changes("-e", "metrics_dir=/srv")) == (2, 0, 1)
    assert spark.run("ls /var/lib/prometheus/node-exporter; rm /srv/gpufleet.prom") == ""
    spark.power_cycle()
    for _run in range(2):
        wait_for(lambda: spark.run("rm -v /srv/gpufleet.prom", check=False), "the timer")


def test_each_alert_fires_and_clears(spark):
    rules, tests = (
        (ROOT / "roles/metrics/files/gpufleet.rules.yml").read_text(),
        (ROOT / "tests/data/alerts.yml").read_text(),
    )
    spark.write("/tmp/gpufleet.rules.yml", rules)
    spark.write("/tmp/alerts.yml", tests)
    assert "SUCCESS: 9 rules found" in spark.run("promtool check rules --lint-fatal /tmp/gpufleet.rules.yml")
    assert "SUCCESS" in spark.run("promtool test rules /tmp/alerts.yml")
    assert re.findall(r"- alert: (\w+)", rules) == re.findall(r"- name: (\w+)", tests)
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert [name for name in re.findall(r"gpufleet_(\w+)", rules) if f"`{name}`" not in manual] == []
