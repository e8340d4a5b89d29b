"""Making a container again from its copy, with its networks, its image's tag and the files that it had written."""

from __future__ import annotations

import io
import os
import re
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..._core.errors import ReadError
from ..runtime import ANSWER_TIME, START_TIMEOUT
from ..units import DOCKER
from .api import ask_docker
from .attached import SWITCHES, leading_options
from .container import NAMESPACES, Container
from .copy_file import Copy
from .engine import DISK_IS_FULL, Engine

BUILT_IN_NETWORKS = ("bridge", "host", "none", "podman", "pasta", "slirp4netns")
_ENTRIES_AT_ONCE = 400
_OF_A_NETWORK = ("Name", "Driver", "Internal", "Attachable", "EnableIPv4", "EnableIPv6", "Options", "Labels")
_OF_AN_ENDPOINT = ("IPAMConfig", "Links", "Aliases", "DriverOpts", "GwPriority")
# Podman's options that are about one launch, or whose outcome the copy has in full.
_NOT_REPEATED = (
    "d detach detach-keys sig-proxy preserve-fd preserve-fds cidfile pidfile conmon-pidfile replace pull name restart "
    "e env env-file env-host env-merge l label label-file v volume volumes-from"
)


def why_not_remade(engine: Engine, container: Container) -> str | None:
    described = {} if engine.name == DOCKER else engine.describe("container", container.id) or {}
    if described.get("Pod"):
        return "it is in a pod"
    return "no podman run or create made it" if described and not _podman_order(described) else None


def put_back_image(engine: Engine, copy: Copy, take_tag: bool = False) -> str:
    """Give the image its name again if that is free, or with `take_tag`. Returns how to name the image."""
    name = copy.container.image
    if engine.describe("image", copy.image) is None:
        raise ReadError(f"its image {name} is gone; get that again, and start it as you did at first")
    named = engine.describe("image", name)
    if named and named["Id"] == copy.image:
        return name
    if "@" in name or copy.image != copy.described["Image"] or (named and not take_tag):
        return copy.image
    engine.call("tag", "--", copy.image, name)
    return name


def put_back_networks(engine: Engine, copy: Copy) -> None:
    """Make those that are gone. One whose addresses another network has taken meanwhile gets new ones."""
    for network in (each for each in copy.networks if not engine.describe("network", each.get("Name") or each["name"])):
        try:
            _make_network(engine, network, with_addresses=True)
        except ReadError:
            _make_network(engine, network, with_addresses=False)


def reconnect(engine: Engine, copy: Copy, container: Container) -> bool:
    """Connect a stopped container to the networks that were made again for it, and tell whether there were any."""
    if not copy.networks:
        return False
    were_gone = any(not engine.describe("network", each.get("Name") or each["name"]) for each in copy.networks)
    put_back_networks(engine, copy)
    if engine.name != DOCKER:
        return were_gone  # Podman goes by their names.
    now = (engine.describe("container", container.id) or copy.described)["NetworkSettings"]["Networks"]
    ids = {each["Name"]: (engine.describe("network", each["Name"]) or {}).get("Id") for each in copy.networks}
    stale = [name for name in ids if name not in now or now[name]["NetworkID"] not in (ids[name], "")]
    for name in stale:
        engine.run("network", "disconnect", "--force", "--", name, container.id)
        _connect(engine, copy, name, container.id)
    return were_gone or bool(stale)


def create(engine: Engine, copy: Copy, name: str, renamed: Mapping[str, str]) -> str:
    """Make it under this name, and return its id. `renamed` has the names of the containers that it may join, by id."""
    image = put_back_image(engine, copy)
    put_back_networks(engine, copy)
    return (_create_in_docker if engine.name == DOCKER else _create_in_podman)(engine, copy, name, image, renamed)


def put_back_files(engine: Engine, copy: Copy, container_id: str) -> bool:
    """Tell whether all have gone back. A file that the engine will not take must not keep the model down."""
    entries = _changed_entries(copy)
    (_make_way_in_docker if engine.name == DOCKER else _make_way_in_podman)(engine, container_id, copy.deleted, entries)
    if not copy.has_files:
        return True
    with open(copy.archive, "rb") as archive:
        done = engine.run("cp", "--archive=false", "--", "-", f"{container_id}:/", timeout=START_TIMEOUT, stdin=archive)
    if done.code and re.search(DISK_IS_FULL, done.stderr):
        raise engine.failure("cp", done)
    return not done.code


def _changed_entries(copy: Copy) -> list[tarfile.TarInfo]:
    """List what is to replace a path of the image. No engine's `cp` lets a folder and a file change places."""
    if not (copy.has_files and copy.changed):
        return []
    with tarfile.open(copy.archive) as archive:
        changed = set(copy.changed)
        return [entry for entry in archive if f"/{entry.name}" in changed]


def _put_in_docker(engine: Engine, container_id: str, entries: Sequence[tarfile.TarInfo]) -> None:
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for entry in entries:
            archive.addfile(entry)
    ask_docker(engine, "PUT", f"/containers/{container_id}/archive?path=/", data.getvalue(), quietly=True)


def _make_network(engine: Engine, network: Mapping[str, Any], with_addresses: bool) -> None:
    if engine.name == DOCKER:
        keys = (*_OF_A_NETWORK, *["IPAM"] * with_addresses)
        ask_docker(engine, "POST", "/networks/create", {key: network[key] for key in keys if key in network})
        return
    subnets = network.get("subnets", ()) if with_addresses else ()
    flags = [
        f"--driver={network['driver']}",
        f"--internal={bool(network.get('internal'))}",
        f"--disable-dns={not network.get('dns_enabled')}",
        *([f"--interface-name={network['network_interface']}"] if network["driver"] != "bridge" else []),
        *(f"--{key}={each[key]}" for each in subnets for key in ("subnet", "gateway") if key in each),
        *(f"--label={key}={value}" for key, value in network.get("labels", {}).items()),
        *(f"--opt={key}={value}" for key, value in network.get("options", {}).items()),
    ]
    engine.call("network", "create", *flags, "--", network["name"])


def _create_in_docker(engine: Engine, copy: Copy, name: str, image: str, renamed: Mapping[str, str]) -> str:
    config: dict[str, Any] = {**copy.described["Config"], "Image": image}
    config["Entrypoint"] = config.get("Entrypoint") or [""]  # With none at all, it would get the image's.
    host: dict[str, Any] = {**copy.described["HostConfig"], "VolumesFrom": None}
    for key in (key for key in NAMESPACES if (host.get(key) or "").startswith("container:")):
        other = host[key].partition(":")[2]
        host[key] = f"container:{renamed.get(other, other)}"
    if host["NetworkMode"].startswith("container:"):
        config.update(Hostname="", ExposedPorts=None)
    if host.get("UTSMode"):
        config.update(Hostname="")
    # A volume that was given no name has one by now.
    mounts = {each["Destination"]: each for each in copy.described["Mounts"] if each["Type"] in ("bind", "volume")}
    host["Mounts"] = [
        {"Source": mounts.get(each["Target"], {}).get("Name", ""), **each} for each in host.get("Mounts") or ()
    ]
    host["Binds"] = [each for each in host.get("Binds") or () if ":" in each]
    given = [*(each["Target"] for each in host["Mounts"]), *(each.split(":")[1] for each in host["Binds"])]
    host["Binds"] += [_as_volume(each) for path, each in mounts.items() if path not in map(os.path.normpath, given)]
    networks = copy.described["NetworkSettings"]["Networks"]
    first = next((key for key, each in networks.items() if host["NetworkMode"] in (key, each["NetworkID"])), None)
    own = {first: _endpoint(copy, first)} if first and first not in BUILT_IN_NETWORKS else {}
    host["NetworkMode"] = first or host["NetworkMode"]
    body = {**config, "HostConfig": host, "NetworkingConfig": {"EndpointsConfig": own}}
    new = str(ask_docker(engine, "POST", f"/containers/create?name={name}", body)["Id"])
    for network in (key for key in networks if key != (first or "bridge")):
        _connect(engine, copy, network, new)
    return new


def _endpoint(copy: Copy, network: str) -> dict[str, Any]:
    saved = copy.described["NetworkSettings"]["Networks"][network]
    return {key: saved[key] for key in _OF_AN_ENDPOINT if saved.get(key)}


def _connect(engine: Engine, copy: Copy, network: str, container_id: str) -> None:
    body = {"Container": container_id, "EndpointConfig": _endpoint(copy, network)}
    ask_docker(engine, "POST", f"/networks/{network}/connect", body)


def _as_volume(mount: Mapping[str, Any], options: str = "") -> str:
    options = options or ("rw" if mount["RW"] else "ro")
    return f"{mount.get('Name') or mount['Source']}:{mount['Destination']}:{options}"


def _make_way_in_docker(
    engine: Engine, container_id: str, deleted: Sequence[str], changed: Sequence[tarfile.TarInfo]
) -> None:
    """Upload what has changed as empty paths. Docker has no call that deletes, but an upload that fails does so."""
    for entry in changed:
        entry.size = 0
    for start in range(0, len(changed), _ENTRIES_AT_ONCE):
        _put_in_docker(engine, container_id, changed[start : start + _ENTRIES_AT_ONCE])
    for path in deleted:
        link = tarfile.TarInfo(path.lstrip("/"))
        link.type, link.linkname = tarfile.LNKTYPE, ".gpufleet-nothing"
        _put_in_docker(engine, container_id, [link])


def _podman_order(described: Mapping[str, Any]) -> list[str]:
    """Give the words behind `run` or `create` in the command that made it. Nothing else describes it whole."""
    words = described["Config"].get("CreateCommand") or ()
    return next((list(words[at + 1 :]) for at, word in enumerate(words) if word in ("run", "create")), [])


def _create_in_podman(engine: Engine, copy: Copy, name: str, image: str, renamed: Mapping[str, str]) -> str:
    options, rest = leading_options(_podman_order(copy.described))
    if not rest:
        raise ReadError("no podman run or create made it")
    # The asterisks stand for a secret, which its own option brings back.
    variables = [each for each in copy.described["Config"]["Env"] if not re.match(r"HOSTNAME=|[^=]*=\*{7}$", each)]
    long = dict(each.split("=", 1) for each in variables if "\n" in each)  # A file of variables has one line for each.
    words = [
        *_podman_flags(copy, options, renamed),
        *(f"--label={key}={value}" for key, value in (copy.described["Config"].get("Labels") or {}).items()),
        *(f"--env={key}" for key in long),
        *(f"--name={name}", f"--restart={copy.container.policy}", "--env-file=/dev/stdin", "--pull=never"),
    ]
    with open(os.memfd_create("variables"), "w+b", 0) as file:
        file.write("".join(f"{each}\n" for each in variables if "\n" not in each).encode())
        file.seek(0)
        return engine.call("create", *words, image, *rest[1:], timeout=ANSWER_TIME, stdin=file, env=long).split()[-1]


def _podman_flags(copy: Copy, options: Sequence[tuple[str, str]], renamed: Mapping[str, str]) -> Iterator[str]:
    """Repeat the options, with each mount's source as it turned out. A relative path was in the maker's folder."""
    mounts = {each["Destination"]: each for each in copy.described["Mounts"] if each["Type"] in ("bind", "volume")}
    for key, value in options:
        if key in ("v", "volume") and ":" in value:
            _source, target, *more = value.split(":", 2)
            mount = mounts.pop(os.path.normpath(target), None)
            yield f"--volume={_as_volume(mount, *more) if mount else value}"
        elif key == "mount":
            parts = {part.partition("=")[0]: part for part in value.split(",")}
            target = "".join(
                parts[each].partition("=")[2] for each in ("target", "dst", "destination") if each in parts
            )
            if mount := mounts.pop(os.path.normpath(target), None):
                parts.update(src="", source=f"source={mount.get('Name') or mount['Source']}")
            yield f"--mount={','.join(filter(None, parts.values()))}"
        elif key not in _NOT_REPEATED.split():
            other = renamed.get(value.removeprefix("container:")) if value.startswith("container:") else None
            flag, value = f"{'--' if key[1:] else '-'}{key}", f"container:{other}" if other else value
            yield from [f"{flag}={value}"] if value else [flag] if re.fullmatch(SWITCHES, key) else [flag, ""]
    yield from (f"--volume={_as_volume(each)}" for each in mounts.values())


def _make_way_in_podman(
    engine: Engine, container_id: str, deleted: Sequence[str], changed: Sequence[tarfile.TarInfo]
) -> None:
    """Remove them from its mounted files. A rootless Podman has those in a namespace of its own."""
    if not (deleted or changed):
        return
    inside = ["unshare", engine.name] if engine.account else []
    root = engine.call(*inside, "mount", "--", container_id).strip()
    # First whatever stands where a folder belongs. It may be a link, which would lead the rest to this host's files.
    folders = [f"/{each.name}" for each in changed if each.isdir()]
    files = [*deleted, *(f"/{each.name}" for each in changed if not each.isdir())]
    try:
        for flags, paths in (("-f", folders), ("-rf", files)):
            for start in range(0, len(paths), _ENTRIES_AT_ONCE):
                remove = ["rm", flags, "--", *(root + path for path in paths[start : start + _ENTRIES_AT_ONCE])]
                engine.system.run(engine.argv("unshare", *remove) if inside else remove, ANSWER_TIME, engine.account)
    finally:
        engine.run(*inside, "unmount", "--", container_id)
