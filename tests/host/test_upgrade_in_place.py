"""An upgrade that keeps the workloads' names: the new files take effect, and a rollback gives back the same bytes."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.turns import reports
from lab.host import wait_for
from support.direct import age
from support.direct_vacate import DirectRunner
from support.engines import MODEL, holds_the_model, script
from support.serving import WORKER, as_user, gpu_sizes, install, serve, stray
from support.vacating import outcomes, snapshot, state, wait_until_closed

UNIT, ENV, DROP_IN = "/etc/systemd/system/vllm.service", "/etc/vllm.env", "/etc/systemd/system/vllm.service.d/new.conf"
FROM_ENV = f"EnvironmentFile={ENV}\nExecStart=/usr/local/bin/gpu-hold $SIZE"
COMPOSE = "/opt/stack/compose.yml"


@pytest.fixture
def upgrade(direct, spark):
    direct.options.update(cutover_in_place=True, stable_for=0.2)
    return DirectRunner(direct, "cutover")


def sizes(host):
    assert holds_the_model(host)
    return gpu_sizes(host)


def exactly(host, *paths):
    return host.run(f"for f in {' '.join(paths)}; do stat -c '%N %a %U:%G' $f; cksum <$f; done 2>&1 || true")


def test_an_environment_file_needs_no_reload(upgrade, spark):
    spark.write(ENV, "SIZE=99700")
    serve(spark, "vllm", FROM_ENV)
    cutover = upgrade.in_body(cutover_files=[ENV])
    spark.write(ENV, "SIZE=90000")
    assert reports.summary(cutover.succeeds().progress).startswith("spark: Upgraded vllm.service. Downtime: spark ")
    assert (sizes(spark), outcomes(spark)) == ("90000 MiB", [("cut_over", "bracket")])
    upgrade.assert_as_before()


@pytest.mark.parametrize("user", [None, "svc"])
def test_a_unit_file_takes_effect(upgrade, direct, spark, user):
    serve(spark, "vllm", user=user)
    direct.options["units"] = [{"name": "vllm", "user": user}]
    path = "/home/svc/.config/systemd/user/vllm.service" if user else UNIT
    cutover = upgrade.in_body(cutover_files=[path], fence=True)
    install(spark, "vllm", WORKER.replace("99700", "90000"), user=user)
    cutover.succeeds()
    stale = "show --value -p NeedDaemonReload vllm"
    assert spark.run(as_user(user, f"systemctl --user {stale}") if user else f"systemctl {stale}") == "no"
    assert sizes(spark) == "90000 MiB"


@pytest.mark.parametrize("controller", ["lives", "dies", "dies with the host"])
def test_a_bad_version_rolls_back_to_the_same_bytes(upgrade, spark, controller):
    spark.write("/etc/vllm-1.env", "SIZE=99700\n# \xe9")
    spark.run(f"chown svc:ops /etc/vllm-1.env; chmod 640 /etc/vllm-1.env; ln -s vllm-1.env {ENV}")
    serve(spark, "vllm", FROM_ENV)
    spark.run("systemctl enable --no-reload vllm")
    files = [UNIT, ENV, DROP_IN]
    before = exactly(spark, *files, "/etc/vllm-1.env")
    cutover = upgrade.in_body(cutover_files=files, fence=True)
    spark.run(f"echo SIZE=1 >{ENV}; chmod 666 {ENV} {UNIT}; rm {ENV}; echo SIZE=2 >{ENV}; echo '# new' >>{UNIT}")
    spark.write(
        DROP_IN,
        f"[Service]\nExecStart=\nExecStart={'false' if controller == 'lives' else '/usr/local/bin/gpu-hold 5'}\n",
    )
    if controller == "lives":
        assert cutover.finish().failure[0] == "spark: The new workloads did not stay up: vllm.service is failed."
    else:
        cutover.try_new_units()
        assert (cutover.refusal, sizes(spark)) == ([], "5 MiB")
        age(spark) if controller == "dies" else spark.power_cycle()
        wait_until_closed(spark)
    assert (exactly(spark, *files, "/etc/vllm-1.env"), sizes(spark)) == (before, "99700 MiB")
    assert (outcomes(spark)[0][0], spark.run("ls -A -I 'watcher.*' /var/lib/gpufleet")) == (
        "rolled_back",
        "vacate.json",
    )


def test_a_reload_is_refused_beside_a_tolerated_container_and_a_folder_is_not_saved(upgrade, direct, spark):
    serve(spark, "vllm")
    pid = stray(spark, "200", f"docker-{'a' * 64}.scope")
    direct.options["tolerate"] = [{"name": "gpu-hold", "max_memory": "1G"}]
    assert upgrade.run(cutover_files=[UNIT]).failure == [
        "spark: Nothing was stopped: a file of cutover_files is a unit's, and the reload that it needs could take the "
        f"GPU from GPU process gpu-hold (pid {pid}, user root, container {'a' * 12}). Stop that container first."
    ]
    assert upgrade.run(cutover_files=["/etc"]).failure == [
        "spark: /etc of cutover_files cannot be saved: It is not a plain file of up to 16 MiB. Nothing was stopped."
    ]
    upgrade.assert_never_stopped()
    upgrade.in_body(cutover_files=[ENV]).succeeds()
    assert snapshot(spark)["reloads"] == 0


@pytest.mark.engines
@pytest.mark.docker28
@pytest.mark.compose
@pytest.mark.parametrize("controller", ["lives", "dies"])
@pytest.mark.long
def test_a_compose_image_tag(upgrade, direct, docker, spark, controller):
    def image_of(name):
        return docker.inspect(name)["Image"]

    spark.write("/opt/stack/.env", "TAG=1")
    model = {"image": "model:${TAG}", "command": MODEL, "restart": "unless-stopped", "environment": {"A": "$$b"}}
    proxy = {"depends_on": ["model"], "image": "model:2"}
    docker.compose("stack", {"model": model, "proxy": proxy, "side": {"image": "model:2"}}, "config")
    docker("import --change 'ENV V=2' /image.tar model:2")
    docker(f"compose -f {COMPOSE} up -d")
    assert holds_the_model(spark)
    direct.options.update(units=None, workloads=[{"compose": "stack"}])
    old, side, containers = image_of("stack-model-1"), docker.inspect("stack-side-1")["Id"], docker.all()

    # A pull has moved the tag to an image that does not work.
    cutover = upgrade.in_body()
    docker("import --change 'ENTRYPOINT [\"/usr/bin/false\"]' /image.tar model:1")
    if controller == "lives":
        assert (
            cutover.finish().failure[0].startswith("spark: The new workloads did not stay up: container stack-model-1")
        )
    else:
        direct.step("spark", f"state=cleared token={cutover.token}", members=["spark"])
        assert image_of("stack-model-1") != old
        age(spark)
        wait_until_closed(spark)
    assert (image_of("stack-model-1"), docker.all(), holds_the_model(spark)) == (old, containers, True)

    cutover = upgrade.in_body(cutover_files=["/opt/stack/.env"])
    spark.write("/opt/stack/.env", "TAG=2")
    assert cutover.succeeds().warnings == ""
    assert (image_of("stack-model-1"), docker.all()) == (image_of("stack-proxy-1"), containers)
    assert (docker.inspect("stack-side-1")["Id"], holds_the_model(spark)) == (side, True)
    ids = docker.ids()
    docker(f"compose -f {COMPOSE} up -d")  # It finds them as it would have made them.
    assert docker.ids() == ids


@pytest.mark.engines
@pytest.mark.docker28
@pytest.mark.compose
@pytest.mark.long
def test_a_services_env_file_is_saved_and_a_file_that_was_missed_draws_a_warning(upgrade, direct, docker, spark):
    def rolled_back(path, text):
        cutover = upgrade.in_body()
        spark.write(path, text)
        direct.step("spark", f"state=cleared token={cutover.token}", members=["spark"])
        assert "V=2" in docker.inspect("stack-proxy-1")["Config"]["Env"]
        warnings = " ".join(upgrade.module(f"state=restored token={cutover.token}")["warnings"])
        return "V=1" in docker.inspect("stack-proxy-1")["Config"]["Env"], warnings

    spark.write("/opt/stack/proxy.env", "V=1")
    spark.write("/opt/stack/base.conf", "services: {base: {init: false}}")
    extends = {"file": "base.conf", "service": "base"}  # Its name does not show it to be a file of Compose.
    docker.compose("stack", {"proxy": {"env_file": "proxy.env", "extends": extends}})
    direct.options.update(units=None, workloads=[{"compose": "stack", "stop_timeout": 1}])
    assert rolled_back("/opt/stack/proxy.env", "V=2") == (True, "")
    assert rolled_back("/opt/stack/base.conf", "services: {base: {environment: {V: 2}}}") == (
        False,
        "Container stack-proxy-1 is not rolled back whole: Compose reads a file that has changed and is not in "
        "cutover_files.",
    )


@pytest.mark.engines
@pytest.mark.docker28
@pytest.mark.compose
def test_a_service_that_is_not_listed_runs_on_though_the_files_have_changed_for_it(upgrade, direct, docker, spark):
    spark.write("/opt/stack/.env", "V=1")
    versioned = {"environment": {"V": "${V}"}}
    docker.compose("stack", {"db": versioned, "model": {**versioned, "command": MODEL, "depends_on": ["db"]}})
    assert holds_the_model(spark)
    direct.options.update(units=None, workloads=[{"compose": "stack", "services": ["model"]}])
    started = docker.started_at("stack-db-1")
    cutover = upgrade.in_body()
    spark.write("/opt/stack/.env", "V=2")
    cutover.succeeds()
    assert "V=2" in docker.inspect("stack-model-1")["Config"]["Env"]
    assert (docker.started_at("stack-db-1"), docker.all()["stack-db-1"][0]) == (started, "running")


@pytest.mark.engines
@pytest.mark.docker28
@pytest.mark.compose
@pytest.mark.long
def test_what_a_rollback_could_not_make_again_is_refused(upgrade, direct, docker, spark):
    docker.compose("stack", {"proxy": {"environment": {"KEY": "${KEY:-}"}}}, "config")
    spark.run(f"KEY=hunter2 docker compose -f {COMPOSE} up -d")
    direct.options.update(units=None, workloads=[{"compose": "stack"}])
    assert upgrade.run().failure == [
        "spark: A rollback would not make container stack-proxy-1 as it is: its files now give it another value of "
        "KEY. Bring it up from its files and its .env alone, or list it as a container with the start command that "
        "makes it."
    ]
    spark.write("/opt/stack/.env", "KEY=hunter2")
    upgrade.in_body().succeeds()
    docker.serve("vllm")
    assert upgrade.run(workloads=[{"container": "vllm"}]).failure == [
        "spark: A rollback could not make container vllm again, since Docker Compose did not make it. To upgrade it in "
        "place, give its entry a start command that creates it, or give cutover_rollback the commands that do."
    ]
    upgrade.in_body(workloads=[{"container": "vllm"}], cutover_rollback=[["true"]]).succeeds()


@pytest.mark.engines
@pytest.mark.docker28
@pytest.mark.compose
def test_what_compose_printed_goes_to_the_caller_and_to_roots_file_alone(upgrade, direct, docker, spark):
    def seen_by_all():
        return spark.run("journalctl; cat /var/lib/gpufleet/vacate.json") + "".join(direct.table())

    spark.write("/opt/stack/.env", "TOKEN=old")
    docker.compose("stack", {"model": {"command": MODEL}})
    assert holds_the_model(spark)
    direct.options.update(units=None, workloads=[{"compose": "stack"}])
    cutover = upgrade.in_body()
    spark.write("/opt/stack/.env", 'TOKEN="s3cret')
    cutover.try_new_units()
    problem = "The changed files could not take effect: docker compose up exited 1."
    assert (cutover.refusal[0], state(spark)["record"]["problem"]) == (f"spark: {problem}", problem)
    assert cutover.refusal[1].startswith("docker compose up printed: ") and "s3cret" in cutover.refusal[1]
    assert "s3cret" not in seen_by_all()

    # The host's own rollback meets a Compose that fails.
    plugin = "/usr/local/lib/docker/cli-plugins/docker-compose"
    metadata = '{"SchemaVersion": "0.1.0", "Vendor": "lab"}'
    spark.run(f"rm -f {plugin}")
    script(spark, plugin, f"[ $1 != docker-cli-plugin-metadata ] || exec echo '{metadata}'; echo s3cret >&2; exit 1")
    age(spark)
    output = wait_for(lambda: spark.run("ls /var/lib/gpufleet/*.output", check=False), "the host's attempt")
    assert spark.run(f"stat -c %a {output}; cat {output}").splitlines() == [
        "600",
        "docker compose config printed: s3cret",
    ]
    assert state(spark)["record"]["problem"].startswith(
        "The upgrade could not be undone: docker compose config exited 1."
    )
    assert "s3cret" not in seen_by_all()
    spark.run(f"rm {plugin}")
    wait_until_closed(spark)
    assert (holds_the_model(spark), spark.run("ls -A -I 'watcher.*' /var/lib/gpufleet")) == (True, "vacate.json")
