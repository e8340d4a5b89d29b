"""A container, from what `inspect` prints. Docker and Podman print nearly the same."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from ..._core.errors import ReadError
from ..units import ACTIVE, DEACTIVATING, FINISHED, INACTIVE, OWN_CONTAINER, Run

NO_RESTART, UNLESS_STOPPED, ALWAYS = "no", "unless-stopped", "always"
HELPER = f"{OWN_CONTAINER}copy"  # The helpers of copies, and the tags of their images, begin so.
SET_ASIDE = f"{OWN_CONTAINER}old-"  # It stands before the name of a container that has made way for a launcher.
PROJECT_LABEL = "com.docker.compose.project"
SERVICE_LABEL = "com.docker.compose.service"
COMPLETED = "service_completed_successfully"
PAUSED, RESTARTING = "paused", "restarting"
_STATES = {
    "running": ACTIVE,
    PAUSED: PAUSED,
    RESTARTING: RESTARTING,
    **dict.fromkeys(("stopping", "removing"), DEACTIVATING),
    **dict.fromkeys(("created", "configured", "initialized", "exited", "stopped", "dead"), INACTIVE),
}
USUAL_GRACE, _LONGEST_JOB, _TO_LAUNCH = 10.0, 3600.0, 30.0
_KILLED = 128  # An exit code above this stands for a signal.
_GPU_VARIABLE = r"NVIDIA_VISIBLE_DEVICES=(?!(void|none|)$)"
_SHELL = r"(\S*/)?(ba|z)?sh( -[il]+| --login)?"
_ONLY_WAITS = rf"{_SHELL}|((\S*/)?(ba)?sh -\w*c )?(\S*/)?(sleep|tail|cat)( [^;&|]*)?"
_LIMITS = {
    "Memory": "memory",
    "MemorySwap": "memory-swap",
    "MemoryReservation": "memory-reservation",
    "CpuShares": "cpu-shares",
    "CpuPeriod": "cpu-period",
    "CpuQuota": "cpu-quota",
    "CpusetCpus": "cpuset-cpus",
    "CpusetMems": "cpuset-mems",
    "PidsLimit": "pids-limit",
    "BlkioWeight": "blkio-weight",
}
_RATES = {
    f"BlkioDevice{way}{unit}": f"device-{way}-{unit}".lower() for way in ("Read", "Write") for unit in ("Bps", "IOps")
}
NAMESPACES = ("NetworkMode", "PidMode", "IpcMode")


class Container(NamedTuple):
    """What is known of a container. It has neither the command nor the variables, which can hold secrets."""

    id: str
    name: str
    state: str
    status: str = "running"  # In the engine's own word.
    pid: int = 0
    exit_code: int = 0
    health: str | None = None  # starting, healthy or unhealthy
    policy: str = NO_RESTART  # As `--restart` takes it.
    auto_remove: bool = False
    only_waits: bool = False  # Its own command, such as `sleep infinity`, serves nothing.
    last_run: Run | None = None
    stop_time: float = 0  # How long the engine waits before it kills.
    unit: str | None = None  # The systemd unit that Podman was told runs it.
    project: str | None = None
    service: str | None = None
    folder: str | None = None  # The project's.
    one_off: bool = False
    needs: tuple[str, ...] = ()  # The services that start before it.
    awaits_end_of: tuple[str, ...] = ()  # Those among them that run once.
    is_shell: bool = False  # Its own command is a prompt, at which somebody may have typed the server.
    asks_for_gpu: bool = False  # Or for other devices, among which a GPU may be.
    was_stopped: bool = False  # Somebody stopped it, so it did not end by itself or with its host.
    config_file: str | None = None  # Docker's own.
    image: str = ""  # As its maker named it.
    is_attached: bool = False  # Docker's client was to stay and show its output. Podman does not say.
    restarts: int = 0  # How often its policy has started it again.
    image_id: str = ""
    created: float = 0
    joins: tuple[str, ...] = ()  # The containers whose network, processes or shared memory it uses, by id or by name.
    swarm_service: str | None = None
    compose_files: tuple[str, ...] = ()
    env_files: tuple[str, ...] = ()
    made_as: str | None = None  # The start of Compose's hash of its service.
    has_memory_limit: bool = False
    limits: tuple[str, ...] = ()  # As the flags of `podman update`.
    execs: tuple[str, ...] = ()
    is_podmans: bool = False

    @property
    def may_be_attached(self) -> bool:
        return self.state != INACTIVE and not self.project and (self.is_attached or self.is_podmans)

    @property
    def is_as_launched(self) -> bool:
        """Whether its last start was that of the `run` that made it."""
        return bool(self.last_run and self.last_run.start - self.created < _TO_LAUNCH)

    @property
    def has_run(self) -> bool:
        return self.last_run is not None

    @property
    def starts_with_docker(self) -> bool:
        """Whether Docker starts it when it starts itself. One that still has a pid went down with its host."""
        name, _colon, most = self.policy.partition(":")
        if self.name.startswith(HELPER):
            return False  # It does start, and is no workload.
        if name == "on-failure":
            return self.has_run and bool(self.exit_code or self.pid) and not (most and self.restarts >= int(most))
        return self.has_run and (name == ALWAYS or (name == UNLESS_STOPPED and not self.was_stopped))

    @property
    def has_ended_itself(self) -> bool:
        """Whether it has exited as a one-shot does: with no signal, and with no policy that would keep it running."""
        is_over = self.state == INACTIVE and self.has_run and not self.was_stopped
        return is_over and self.exit_code < _KILLED and self.policy not in (ALWAYS, UNLESS_STOPPED)

    @property
    def has_failed_early(self) -> bool:
        run = self.last_run
        return bool(self.has_ended_itself and self.exit_code and run and run.end - run.start < _LONGEST_JOB)


def parse_inspect(text: str) -> list[Container]:
    try:
        return [_container(each, each["Id"], each["State"]["Status"]) for each in json.loads(text)]
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError):
        raise ReadError("the engine's description of a container is not understood") from None


def parse_config(text: str, host_config: str = "{}", status: str = "running") -> Container | None:
    """Parse Docker's own files on a container, for when the daemon cannot be asked."""
    try:
        data = {**json.loads(text), "HostConfig": json.loads(host_config)}
        return _container(data, data["ID"], status)
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError):
        return None


def _container(data: Mapping[str, Any], container_id: str, status: str) -> Container:
    state, config, host = data["State"], data["Config"], data.get("HostConfig") or {}
    labels, policy = config.get("Labels") or {}, host.get("RestartPolicy") or {}
    retries = policy.get("MaximumRetryCount") if policy.get("Name") == "on-failure" else None
    entrypoint = config.get("Entrypoint") or ()
    words = [*([entrypoint] if isinstance(entrypoint, str) else entrypoint), *(config.get("Cmd") or ())]
    commands = " ".join(words), " ".join(config.get("Cmd") or ())  # An image's entrypoint often only runs the rest.
    needs = [each.split(":") for each in labels.get("com.docker.compose.depends_on", "").split(",") if each]
    devices = any(host.get(key) for key in ("DeviceRequests", "Devices", "Privileged"))
    by_runtime = host.get("Runtime") == "nvidia" or any(
        re.match(_GPU_VARIABLE, each) for each in config.get("Env") or ()
    )
    home = (data.get("HostnamePath") or "").rpartition("/")[0]
    return Container(
        id=str(container_id),
        name=data["Name"].lstrip("/"),
        state=_STATES[status],
        status=status,
        pid=int(state.get("Pid") or 0),
        exit_code=int(state.get("ExitCode") or 0),
        health=(state.get("Health") or state.get("Healthcheck") or {}).get("Status") or None,
        policy=(policy.get("Name") or NO_RESTART) + (f":{retries}" if retries else ""),
        auto_remove=bool(host.get("AutoRemove")),
        only_waits=any(re.fullmatch(_ONLY_WAITS, each) for each in commands),
        is_shell=bool(config.get("OpenStdin")) and any(re.fullmatch(_SHELL, each) for each in commands),
        last_run=_last_run(state, _STATES[status] == INACTIVE),
        stop_time=float(config.get("StopTimeout") or 0),
        unit=labels.get("PODMAN_SYSTEMD_UNIT"),
        project=labels.get(PROJECT_LABEL) or None,
        service=labels.get(SERVICE_LABEL) or None,
        folder=labels.get(f"{PROJECT_LABEL}.working_dir"),
        one_off=labels.get("com.docker.compose.oneoff") == "True",
        needs=tuple(each[0] for each in needs),
        awaits_end_of=tuple(each[0] for each in needs if each[1:2] == [COMPLETED]),
        asks_for_gpu=devices or by_runtime,
        # Docker says so only in its own file. For a reader who may not open that, the signal's exit code stands in.
        was_stopped=data.get("HasBeenManuallyStopped", state.get("StoppedByUser", state.get("ExitCode") in (130, 143))),
        config_file=f"{home}/config.v2.json" if home else None,
        image=str(config.get("Image") or ""),
        is_attached=bool(config.get("AttachStdout") or config.get("AttachStderr")),
        restarts=int(data.get("RestartCount") or 0),
        image_id=str(data.get("Image") or ""),
        created=_clock(data.get("Created")),
        joins=tuple(
            mode.partition(":")[2] for key in NAMESPACES if (mode := host.get(key) or "").startswith("container:")
        ),
        swarm_service=labels.get("com.docker.swarm.service.name") or None,
        compose_files=_paths(labels.get(f"{PROJECT_LABEL}.config_files", "")),
        env_files=_paths(labels.get(f"{PROJECT_LABEL}.environment_file", "")),
        made_as=labels.get("com.docker.compose.config-hash", "")[:4] or None,
        has_memory_limit=bool(host.get("Memory") or host.get("MemoryReservation")),
        limits=(
            *(f"--{flag}={host[key]}" for key, flag in _LIMITS.items() if host.get(key)),
            *(
                f"--{flag}={each['Path']}:{each['Rate']}"
                for key, flag in _RATES.items()
                for each in host.get(key) or ()
            ),
        ),
        execs=tuple(data.get("ExecIDs") or ()),
        is_podmans="OCIRuntime" in data,
    )


def _paths(label: str) -> tuple[str, ...]:
    return tuple(filter(None, label.split(",")))


def _last_run(state: Mapping[str, Any], is_over: bool) -> Run | None:
    start, end = _clock(state.get("StartedAt")), _clock(state.get("FinishedAt"))
    return (Run(start, max(start, end)) if is_over else Run(start)) if start else None


def _clock(text: str | None) -> float:
    """Parse an engine's time, whose fraction is too long for Python 3.9. Never is 0."""
    if not text or text.startswith("0001"):
        return 0
    fraction = re.search(r"\.[0-9]+", text)
    whole = datetime.fromisoformat(re.sub(r"\.[0-9]+", "", text).replace("Z", "+00:00"))
    return whole.timestamp() + (float(fraction[0]) if fraction else 0)


def why_idle(container: Container, others: Sequence[Container], is_service: bool) -> str | None:
    """Say why a container is not meant to run, from how it ended and from what went on without it.

    `others` are its project's, if it is listed as a service of that, or else the listed containers of its engine.
    """
    run = container.last_run
    if container.state != INACTIVE or run is None:
        return "has never run" if is_service and not run and any(each.has_run for each in others) else None
    # A proxy that stays up does not serve in a model's place.
    others = [each for each in others if each.asks_for_gpu or not container.asks_for_gpu]
    outlived_by = max((each.last_run.end - run.end for each in others if each.last_run), default=0)
    one_stop = sum(each.stop_time or USUAL_GRACE for each in others)  # A project's services stop one after the other.
    if container.was_stopped:
        went_on = any(each.last_run and each.last_run.start > run.end for each in others) or outlived_by > one_stop
        return "was stopped while the rest of its project served" if is_service and went_on else None
    # A server can exit 0 too, as its host shuts down. No model runs on through that.
    took, models = run.end - run.start, [each.last_run for each in others if each.asks_for_gpu and each.last_run]
    beside_a_model = not container.asks_for_gpu and any(each.start < run.end < each.end - one_stop for each in models)
    is_one_shot = container.has_ended_itself and not container.exit_code and (took < _LONGEST_JOB or beside_a_model)
    return FINISHED if is_one_shot and outlived_by > min(took, one_stop) else None


def services_of(containers: Sequence[Container], services: Sequence[str]) -> list[Container]:
    """A project's containers, each behind those that it needs. A set-up step that is not running is left out."""
    order: dict[str, Container] = {}
    own = sorted((each for each in containers if not each.one_off), key=lambda each: each.name)

    def place(container: Container, above: Sequence[str]) -> None:
        for other in own:
            if other.service in container.needs and other.id not in (*above, *order):
                place(other, (*above, other.id))
        order.setdefault(container.id, container)

    for container in own:
        place(container, (container.id,))
    steps = {service for each in own for service in each.awaits_end_of}
    return [
        each
        for each in order.values()
        if (not services or each.service in services) and not (each.service in steps and each.state == INACTIVE)
    ]
