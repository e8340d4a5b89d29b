"""The command as the role installs it, beside the playbooks."""

from lab.host import wait_for
from support.serving import serve

INSTALL = "- hosts: spark\n  roles: [{role: gpufleet.admission.cli, cli_group: research, cli_group_may_vacate: true}]"


def test_members_jobs_outlast_maintain_with_a_reboot_and_run_in_an_open_hold(controller, direct, shell, spark):
    serve(spark, "vllm")
    spark.run("systemctl enable --quiet --no-reload vllm; install -m 666 /dev/null /ran; echo in >/lb")
    shell.add_members()
    drain = {"begin": [["sh", "-c", "echo out >>/lb"]], "end": [["sh", "-c", "echo in >>/lb"]]}
    controller.variables.update(gpufleet_units="vllm", gpufleet_stable_for=0.2, gpufleet_drain=drain)
    assert controller.play(INSTALL).ends(0).result["changed"]
    controller.play("- {hosts: spark, roles: [gpufleet.admission.metrics]}").ends(0)  # It installs the command too.
    assert not controller.play(INSTALL).ends(0).result["changed"]
    assert shell.run("run --vacate -- cat /lb", "ana").stdout == "in\nout\n"

    ids = [shell.detach(name, "id -un >>/ran", user=name) for name in ("ana", "ben")]
    direct.close()  # Its nsenter would hold the shutdown up.
    controller.playbook("maintain", "-e", "target=spark reboot=true maintain_reboot_timeout=2m").ends(0)
    wait_for(lambda: shell.json("jobs")["jobs"][0]["msg"].startswith("Occupied by unit vllm.service"), "the queue")
    assert ([job["id"] for job in shell.json("jobs", user="ben")["jobs"]], spark.run("cat /ran")) == (ids, "")

    controller.playbook("hold", "-e", "target=spark duration=1h open=true").ends(0)
    shell.run("logs -f ben", "ben")
    assert spark.run("cat /ran").split() == ["ana", "ben"]
    assert controller.adhoc("spark", "admit", "holder=anybody").ends(0).result["verdict"] == "unoccupied"
