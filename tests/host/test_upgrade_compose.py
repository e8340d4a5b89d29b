"""Upgrades in place of Compose projects, on the Docker that a Spark has."""

import json

import pytest

from support.direct import age
from support.direct_vacate import DirectRunner
from support.engines import MODEL, holds_the_model
from support.serving import gpu_pids
from support.vacating import outcomes, wait_until_closed

pytestmark = [pytest.mark.engines, pytest.mark.docker28, pytest.mark.compose]
LAB, ENV = "/var/lib/gpulab", "/opt/llm/.env"
QUICK = {"stop_signal": "SIGKILL"}
# With V=bad it exits at once.
VERSIONED = {"environment": {"V": "${V}"}, "command": f"sh -c '[ $$V != bad ] && exec {MODEL}'"}


@pytest.fixture
def upgrade(direct, docker, spark):
    cutover = DirectRunner(direct, "cutover")
    direct.options.update(cutover_in_place=True, units=None, workloads=[{"compose": "llm"}], stable_for=0.5)
    spark.write(ENV, "V=1")
    return cutover


def to_version(upgrade, spark, version, meanwhile=lambda: None):
    """Upgrade, and give the outcome."""
    entry = upgrade.in_body()
    spark.write(ENV, f"V={version}")
    meanwhile()
    entry.finish()
    assert bool(entry.failure) == (version == "bad"), entry.failure
    return outcomes(spark)[0][0]


def version_of(docker, name="llm-model-1"):
    return docker.shell(name, "echo $V")


def test_inline_configs_and_secrets_are_there_after_the_upgrade_and_after_the_rollback(upgrade, docker, spark):
    files = {"configs": {"c": {"content": "config ${V}"}}, "secrets": {"s": {"environment": "V"}}}
    docker.compose("llm", {"model": {**VERSIONED, "configs": ["c"], "secrets": ["s"]}}, **files)
    assert holds_the_model(spark)
    for version, outcome in (("2", "cut_over"), ("bad", "rolled_back")):
        assert to_version(upgrade, spark, version) == outcome
        assert docker.shell("llm-model-1", "cat /c /run/secrets/s") == "config 22"
    assert (holds_the_model(spark), docker.litter()) == (True, [])


def test_a_rollback_puts_back_the_files_of_include_and_extends(upgrade, docker, spark):
    base = {"services": {"base": {"environment": {"V": "1"}}}}
    spark.write("/opt/llm/shared/base.yaml", json.dumps(base))
    model = {"command": VERSIONED["command"], "extends": {"file": "shared/base.yaml", "service": "base"}}
    docker.compose("llm", {"model": model}, "config")
    spark.run("cd /opt/llm; mv compose.yml model.yml; echo 'include: [model.yml]' >compose.yml; docker compose up -d")
    assert holds_the_model(spark)
    entry = upgrade.in_body()
    spark.run("""cd /opt/llm; sed -i 's/"1"/"bad"/' shared/base.yaml; sed -i s/99700/1/ model.yml""")
    entry.finish()
    assert (outcomes(spark)[0][0], version_of(docker), holds_the_model(spark)) == ("rolled_back", "1", True)


def test_a_secret_from_somebodys_shell_refuses_an_upgrade_and_outlives_a_removal(upgrade, direct, docker, spark):
    docker.compose(
        "llm", {"model": {"command": MODEL, "secrets": ["s"]}}, "config", secrets={"s": {"environment": "KEY"}}
    )
    spark.run("KEY=hunter2 docker compose -f /opt/llm/compose.yml up -d")
    assert holds_the_model(spark)
    assert (
        upgrade.run()
        .failure[0]
        .startswith(
            "spark: A rollback would not make container llm-model-1 as it is: a secret or a config of its comes from "
            "the variable KEY, which is not set. "
        )
    )
    vacate = DirectRunner(direct)
    direct.options.update(units=None, cutover_in_place=False)
    entry = vacate.in_body()
    docker("rm llm-model-1")
    entry.succeeds()
    assert docker.shell("llm-model-1", "cat /run/secrets/s") == "hunter2"


def test_hooks_run_in_a_vacate_and_in_an_upgrade(upgrade, direct, docker, spark):
    hooks = {name: [{"command": f"sh -c 'echo {name} $$V >>{LAB}/hooks'"}] for name in ("post_start", "pre_stop")}
    docker.compose("llm", {"model": {**VERSIONED, **hooks}})
    assert holds_the_model(spark)
    assert to_version(upgrade, spark, "2") == "cut_over"
    vacate = DirectRunner(direct)
    direct.options.update(units=None, cutover_in_place=False)
    vacate.in_body()
    age(spark)
    wait_until_closed(spark)
    ran = ["post_start 1", "pre_stop 1", "post_start 2", "pre_stop 2", "post_start 2"]
    assert (spark.run(f"cat {LAB}/hooks").splitlines(), holds_the_model(spark)) == (ran, True)


@pytest.mark.long
def test_the_scale_is_kept(upgrade, docker, spark):
    docker.compose(
        "llm",
        {"model": {**VERSIONED, "command": VERSIONED["command"].replace("99700", "40000")}},
        "up -d --scale model=2",
    )
    for version, outcome in (("2", "cut_over"), ("bad", "rolled_back")):
        assert to_version(upgrade, spark, version) == outcome
        assert {name: version_of(docker, name) for name in docker.all()} == {"llm-model-1": "2", "llm-model-2": "2"}
        assert len(gpu_pids(spark)) == 2


@pytest.mark.long
def test_a_service_that_the_model_comes_to_depend_on_is_started_and_a_rollback_removes_it(upgrade, docker, spark):
    needs = {"cache": {"condition": "service_started"}, "setup": {"condition": "service_completed_successfully"}}
    more = {"model": {**VERSIONED, "depends_on": needs}, "cache": QUICK, "setup": {"command": f"touch {LAB}/set-up"}}
    docker.compose("llm", {"model": VERSIONED})
    assert holds_the_model(spark)
    assert to_version(upgrade, spark, "bad", lambda: docker.compose("llm", more, "config")) == "rolled_back"
    assert (set(docker.all()), version_of(docker)) == ({"llm-model-1"}, "1")
    spark.run(f"rm {LAB}/set-up")
    assert to_version(upgrade, spark, "2", lambda: docker.compose("llm", more, "config")) == "cut_over"
    assert (docker.running(), spark.run(f"ls {LAB}/set-up")) == ({"llm-model-1", "llm-cache-1"}, f"{LAB}/set-up")
    assert docker.started_at("llm-cache-1") < docker.started_at("llm-model-1")


def test_a_service_that_depends_on_one_in_another_profile(upgrade, docker, spark):
    services = {"model": {**VERSIONED, "profiles": ["a"], "depends_on": ["db"]}, "db": {**QUICK, "profiles": ["b"]}}
    docker.compose("llm", {**services, "debug": {"profiles": ["c"]}}, "--profile a --profile b up -d")
    assert holds_the_model(spark)
    assert (to_version(upgrade, spark, "2"), version_of(docker)) == ("cut_over", "2")
    assert docker.all() == dict.fromkeys(("llm-model-1", "llm-db-1"), ("running", "no"))


@pytest.mark.parametrize("when", ["in the body", pytest.param("before the cutover", marks=pytest.mark.long)])
def test_the_serving_tag_is_rebuilt_and_the_new_version_fails(upgrade, docker, spark, when):
    def rebuild():
        docker.build("model:1", 'ENTRYPOINT ["/usr/bin/false"]')

    docker.build("model:1", "COPY Dockerfile /good")
    docker.compose("llm", {"model": {**VERSIONED, "restart": "unless-stopped"}})
    assert holds_the_model(spark)
    if when == "before the cutover":
        rebuild()

    def body():
        rebuild() if when == "in the body" else None
        docker("image prune --force")

    assert to_version(upgrade, spark, "bad", body) == "rolled_back"
    assert (docker.shell("llm-model-1", "ls /good; echo $V").split(), holds_the_model(spark)) == (["/good", "1"], True)
    assert (docker.all(), docker.litter()) == ({"llm-model-1": ("running", "unless-stopped")}, [])
    assert to_version(upgrade, spark, "2", lambda: docker.build("model:1", "COPY Dockerfile /better")) == "cut_over"
    assert docker.shell("llm-model-1", "ls /better") == "/better"


def test_a_prune_in_the_body_costs_neither_the_upgrade_nor_the_rollback(upgrade, docker, spark):
    docker.compose("llm", {"model": VERSIONED})
    assert holds_the_model(spark)
    for version, outcome in (("2", "cut_over"), ("bad", "rolled_back")):
        assert to_version(upgrade, spark, version, lambda: docker("system prune --all --force --volumes")) == outcome
        assert (version_of(docker), holds_the_model(spark), docker.litter()) == ("2", True, [])
