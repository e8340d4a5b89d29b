"""A container, from what `inspect` prints. Docker and Podman print nearly the same."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..._core.errors import ReadError
from ..units import ACTIVE, INACTIVE

NO_RESTART, UNLESS_STOPPED, ALWAYS = "no", "unless-stopped", "always"
PROJECT_LABEL = "com.docker.compose.project"
PAUSED, RESTARTING = "paused", "restarting"
_STATES = {
    "running": ACTIVE,
    PAUSED: PAUSED,
    RESTARTING: RESTARTING,
    **dict.fromkeys(("stopping", "removing"), "deactivating"),
    **dict.fromkeys(("created", "configured", "initialized", "exited", "stopped", "dead"), INACTIVE),
}
_SHELL = r"(\S*/)?(ba|z)?sh( -[il]+| --login)?"
_ONLY_WAITS = rf"{_SHELL}|((\S*/)?(ba)?sh -\w*c )?(\S*/)?(sleep|tail|cat)( [^;&|]*)?"


class Container(NamedTuple):
    """It has neither the command nor the variables, which can hold secrets."""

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
    has_run: bool = True
    stop_time: float = 0  # How long the engine waits before it kills.
    unit: str | None = None  # The systemd unit that Podman was told runs it.
    project: str | None = None
    service: str | None = None
    folder: str | None = None  # The project's.
    one_off: bool = False
    needs: tuple[str, ...] = ()  # The services that start before it.
    awaits_end_of: tuple[str, ...] = ()  # Those among them that run once.
    is_shell: bool = False  # Its own command is a prompt, at which somebody may have typed the server.


def parse_inspect(text: str) -> list[Container]:
    try:
        return [_container(each, each["Id"], each["State"]["Status"]) for each in json.loads(text)]
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError):
        raise ReadError("the engine's description of a container is not understood") from None


def parse_config(text: str) -> Container | None:
    """From Docker's own file on a container that has processes, for when the daemon cannot be asked."""
    try:
        data = json.loads(text)
        return _container(data, data["ID"], "running")
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError):
        return None


def _container(data: Mapping[str, Any], container_id: str, status: str) -> Container:
    state, config, host = data["State"], data["Config"], data.get("HostConfig") or {}
    labels, policy = config.get("Labels") or {}, host.get("RestartPolicy") or {}
    retries = policy.get("MaximumRetryCount") if policy.get("Name") == "on-failure" else None
    command = " ".join(config.get("Cmd") or config.get("Entrypoint") or ())
    needs = [each.split(":") for each in labels.get("com.docker.compose.depends_on", "").split(",") if each]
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
        only_waits=bool(re.fullmatch(_ONLY_WAITS, command)),
        is_shell=bool(config.get("OpenStdin") and re.fullmatch(_SHELL, command)),
        has_run=not state.get("StartedAt", "").startswith("0001"),
        stop_time=float(config.get("StopTimeout") or 0),
        unit=labels.get("PODMAN_SYSTEMD_UNIT"),
        project=labels.get(PROJECT_LABEL),
        service=labels.get("com.docker.compose.service"),
        folder=labels.get(f"{PROJECT_LABEL}.working_dir"),
        one_off=labels.get("com.docker.compose.oneoff") == "True",
        needs=tuple(each[0] for each in needs),
        awaits_end_of=tuple(each[0] for each in needs if each[1:2] == ["service_completed_successfully"]),
    )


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
