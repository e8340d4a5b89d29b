"""Telling whether a task is heavy: an image build, a GPU container, or the launch of a model server."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

BUILD, GPU_CONTAINER, SERVER, OWN = "an image build", "a GPU container", "a model server's launch", "listed as heavy"

_ENGINE = r"(?:docker|podman|nerdctl|buildah)(?: -\S+(?: [^-\s]\S*)??)*"
_COMPOSE = rf"(?:{_ENGINE} compose|docker-compose|podman-compose)(?: -\S+(?: [^-\s]\S*)??)*"
_SERVER_NAMES = r"vllm|sglang|ollama|llama[-._]?(?:cpp|server|swap)|text-generation-inference|tritonserver|trtllm|nim"
_SERVER = rf"(?:{_SERVER_NAMES})\b(?![\w.-]*(?:exporter|metrics|proxy|webui|\.timer))"  # As the name of what runs it.
_SERVER_IMAGE = rf"(?:[\w.:-]+/)*(?:{_SERVER_NAMES})(?:-openai)?(?:/[\w./-]+)?(?:[:@]\S+)?"
_GPU_FLAG = r"--gpus\b|--runtime[ =]nvidia\b|--device[ =](?:nvidia\.com/gpu|/dev/nvidia)"
# Each is matched at the start of one simple command.
_COMMANDS = {
    rf"{_ENGINE}(?: image| builder| buildx)? (?:build|bud|bake)(?: |$)": BUILD,
    rf"{_COMPOSE} (?:build(?: |$)|(?:up|run) (?:.* )?--build(?: |$))": BUILD,
    rf"{_ENGINE}(?: container)? run (?:.* )?(?:{_GPU_FLAG})": GPU_CONTAINER,
    rf"{_ENGINE}(?: container)? run (?:.* )?(?<!--name )(?=\S*[/:]){_SERVER_IMAGE}(?: |$)": SERVER,
    r"(?:vllm serve|ollama (?:serve|run)|sparkrun run)(?: |$)": SERVER,
    r"(?:llama-server|trtllm-serve|text-generation-launcher|tritonserver)(?: |$)": SERVER,
    r"python[\d.]* (?:-\S+ )*-m (?:vllm\.entrypoints|sglang\.launch_server)": SERVER,
    rf"systemctl (?:--\S+ )*(?:(?:re)?start|enable --now) (?:.* )?{_SERVER}": SERVER,
    rf"{_ENGINE}(?: container)? (?:re)?start (?:.* )?{_SERVER}": SERVER,
    rf"(?=.*[ /=]{_SERVER}){_COMPOSE} (?:up|(?:re)?start)(?: |$)(?!.*--no-start)": SERVER,
}
# What follows one of these, after its own options, may be a command in its turn.
_WRAPPERS = (
    rf"(?:\w+=\S*|sudo|su|runuser|env|exec|nohup|setsid|time|timeout|nice|ionice|stdbuf|xargs|ssh|systemd-run|tmux|screen"
    rf"|(?:ba|da|z)?sh|uv|uvx|if|then|else|do|\{{|{_ENGINE}(?: container| compose)? (?:exec|run))(?: |$)"
)
_ONLY_ASKS = {"--help", "--version", "nvidia-smi"}
_RUNS_COMMANDS = ("command", "shell", "raw", "expect", "docker_container_exec", "podman_container_exec")


def why_heavy(module: str, args: Mapping[str, Any], patterns: Sequence[str]) -> str | None:
    """Say what the task is, if it is heavy. `module` is its short name, and `patterns` are the project's own."""
    if any(re.fullmatch(pattern, module) for pattern in patterns):
        return OWN
    if module in (*_RUNS_COMMANDS, "script"):
        line = next((args[key] for key in ("argv", "cmd", "command", "_raw_params") if args.get(key)), "")
        return _of_line(_as_line(line), patterns)
    judge = _MODULES.get(module)
    return judge(args) if judge else None


def _of_line(line: str, patterns: Sequence[str] = ()) -> str | None:
    for words in _commands(line):
        text = " ".join([words[0].rpartition("/")[2], *words[1:]])
        if _ONLY_ASKS.isdisjoint(words):
            if kind := next((kind for pattern, kind in _COMMANDS.items() if re.match(pattern, text)), None):
                return kind
            if any(re.match(pattern, each) for pattern in patterns for each in (text, " ".join(words))):
                return OWN
    return None


def _commands(line: str) -> Iterator[list[str]]:
    """List the line's simple commands, and those that a wrapper such as sudo or `sh -c` may run."""
    for words in _split(line):
        yield words
        if re.match(_WRAPPERS, " ".join([words[0] if "=" in words[0] else words[0].rpartition("/")[2], *words[1:]])):
            for at, word in enumerate(words[1:], 1):
                if re.fullmatch(
                    "echo|printf|grep|pgrep|pkill|which|test|cat|tee|sed|pip3?|apt(-get)?|journalctl", word
                ):
                    break
                yield from _commands(word) if " " in word else [words[at:]]


def _split(line: str) -> list[list[str]]:
    line = re.sub(r"(?s)\{%.*?%\}|\\\n", " ", re.sub(r"(?s)\{\{.*?\}\}", "VALUE", line))
    lexer = shlex.shlex(re.sub(r"(?m)(^|\s)#.*", "", line), posix=True, punctuation_chars="();&|\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    try:
        words = list(lexer)
    except ValueError:  # A quote is left open.
        words = line.replace("'", " ").replace('"', " ").split()
    commands: list[list[str]] = [[]]
    for word in words:
        if word.strip("();&|\n"):
            commands[-1].append(word)
        else:
            commands.append([])
    return [each for each in commands if each]


def _as_line(command: object) -> str:
    return shlex.join(map(str, command)) if isinstance(command, list) else str(command or "")


def _container(args: Mapping[str, Any], starts: Sequence[str]) -> str | None:
    if args.get("state", "started") not in starts and "{{" not in str(args.get("state")):
        return None
    devices = str([args.get(key) for key in ("device_requests", "devices", "device", "runtime")])
    if args.get("gpus") or re.search("gpu|nvidia", devices):
        return GPU_CONTAINER
    is_server = re.fullmatch(_SERVER_IMAGE, re.sub(r"\{\{.*?\}\}", "VALUE", str(args.get("image"))))
    return SERVER if is_server else _of_line(_as_line(args.get("command")))


def _project(args: Mapping[str, Any]) -> str | None:
    if args.get("state") in ("absent", "stopped"):
        return None
    if args.get("build") in ("always", True):
        return BUILD
    if any(re.search(f"(?:^|/){_SERVER}", str(args.get(key))) for key in ("project_src", "project_name")):
        return SERVER
    definition = args.get("definition")
    services = (definition.get("services") or {}).values() if isinstance(definition, Mapping) else ()
    found = (
        _container({**each, "devices": [each.get("devices"), each.get("deploy")]}, ["started"])
        for each in services
        if isinstance(each, Mapping)
    )
    return next(filter(None, found), None)


def _podman_image(args: Mapping[str, Any]) -> str | None:
    state = args.get("state", "present")
    return BUILD if state == "build" or (state == "present" and (args.get("path") or args.get("build"))) else None


def _service(args: Mapping[str, Any]) -> str | None:
    starts = args.get("state") in ("started", "restarted")
    return SERVER if starts and re.match(_SERVER, str(args.get("name"))) else None


_MODULES: Mapping[str, Any] = {
    "docker_image": lambda args: BUILD if args.get("source") == "build" and args.get("state") != "absent" else None,
    "docker_image_build": lambda _args: BUILD,
    "docker_container": lambda args: _container(args, ["started", "healthy"]),
    "docker_compose_v2": _project,
    "docker_compose_v2_run": _project,
    "podman_image": _podman_image,
    "podman_container": lambda args: _container(args, ["started", "present"]),
    **dict.fromkeys(("service", "systemd", "systemd_service"), _service),
}
