"""What a gate makes of real systemd."""

from support.serving import IDLE, install, serve, stray


def test_unit_states_on_real_systemd(direct, spark):
    install(spark, "looping", "ExecStart=false\nRestart=always\nRestartSec=1h")
    install(spark, "failing", "ExecStart=false")
    serve(spark, "stopping", f"{IDLE}\nExecStop=sleep infinity\nTimeoutStopSec=1h")
    serve(spark, "leaky", "ExecStart=sh -c 'sleep infinity & exec sleep infinity'\nKillMode=process")
    spark.run("systemctl start looping failing; systemctl stop leaky; systemctl stop --no-block stopping")
    install(spark, "before", "Type=oneshot\nExecStart=sleep infinity")
    install(spark, "queued", unit="Wants=before.service\nAfter=before.service")
    spark.run("systemctl start --no-block queued")
    names = ["looping", "stopping", "leaky", "queued", "sshd", "failing", "vlm"]
    results = [
        direct.call("spark", "admit", each) for each in (*(f"units={name}" for name in names), "optional_units=vlm")
    ]
    assert [result["msg"].split(";")[0] for result in results] == [
        "Occupied by unit looping.service (activating)",
        "Occupied by unit stopping.service (deactivating)",
        "Occupied by unit leaky.service (inactive, with processes left in its cgroup)",
        "Occupied by unit queued.service (start queued)",
        "Occupied by unit ssh.service (active)",
        "Unoccupied: 113.1 GiB is available.",
        "Could not read this host: unit vlm.service does not exist",
        "Unoccupied: 113.1 GiB is available.",
    ]


def test_ownership_alone_admits_as_owner(direct, spark):
    stray(spark, "99700")
    direct.options["owned_by"] = "a"
    mine, theirs = (direct.call("spark", "admit", f"occupancy=false subject={subject}") for subject in "ab")
    assert [(each["verdict"], each["admitted"]) for each in (mine, theirs)] == [("owner", True), ("not_owner", False)]
