"""Hard links to the files of a copy's image and volumes, for a clean-up that removes the helper too and then prunes.

They take no space, and the engine does not know of them. They lie in its own folder, since links cannot leave a file
system. Every change is made as the engine's owner, who could otherwise lead root astray in that folder.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from ..runtime import START_TIMEOUT
from ..units import DOCKER
from .copy_file import Copy
from .engine import Engine

_TO_LINK, _TO_REBUILD = 120.0, 3 * START_TIMEOUT
# Runs commands in one mount namespace, so that no mount outlasts them.
_IN_TURN = "import json, subprocess, sys; sys.exit(any(map(subprocess.call, json.loads(sys.argv[1]))))"


def plan(engine: Engine, copy: Copy, image: Mapping[str, Any]) -> dict[str, Any]:
    """Say what is to be linked. A rootless Docker has no namespace that a command could enter."""
    if engine.account and engine.name == DOCKER:
        return {}
    volumes = [found for name in copy.volumes if (found := engine.describe("volume", name))]
    return {
        "layers": _layers(engine, copy, image),
        "image": {key.lower(): image[key] for key in ("Architecture", "Variant", "Os", "Config") if image.get(key)},
        # With options or another driver, its files are elsewhere, and no prune removes them.
        "volumes": [each for each in volumes if each.get("Driver") == "local" and not each.get("Options")],
    }


def _layers(engine: Engine, copy: Copy, image: Mapping[str, Any]) -> list[str]:
    """List the image's folders, from the top. containerd's image store shows them only in a container's mount."""
    if (told := (image.get("GraphDriver") or {}).get("Data") or {}).get("UpperDir"):
        return [told["UpperDir"], *filter(None, told.get("LowerDir", "").split(":"))]
    helper = next(iter(engine.inspect([copy.helper])), None)
    mounts = engine.system.read_optional(f"/proc/{helper.pid}/mountinfo") if helper else ""
    root = re.search(r"(?m)^(?:\S+ ){4}/ .* - overlay .*?(lowerdir.*),upperdir=([^,]*/snapshots)/", mounts)
    return [os.path.join(root[2], each) for each in re.split(r":|,?lowerdir\+?=", root[1]) if each] if root else []


def make(engine: Engine, copy: Copy) -> None:
    wanted = [(layer, _place(copy, layer, number)) for number, layer in enumerate(copy.links.get("layers", ()))]
    wanted += [(each["Mountpoint"], _place_of_volume(copy, each)) for each in copy.links.get("volumes", ())]
    if wanted:
        _run(engine, "mkdir", "--parents", "--mode=700", "--", *_folders(copy))
    for source, place in wanted:
        _run(engine, "cp", "--archive", "--link", "--no-target-directory", "--", source, place)


def remove(engine: Engine, copy: Copy) -> None:
    if folders := [each for each in _folders(copy) if engine.system.exists(each)]:
        _run(engine, "rm", "--recursive", "--force", "--one-file-system", "--", *folders)


def put_back_volume(engine: Engine, copy: Copy, name: str) -> bool:
    """Make a removed volume again, unless a new one of its name has files. Tells whether it has done so."""
    volume = next((each for each in copy.links.get("volumes", ()) if each["Name"] == name), None)
    if not (volume and engine.system.exists(links := _place_of_volume(copy, volume))):
        return False
    if engine.describe("volume", name) is None:
        labels = [f"--label={key}={value}" for key, value in (volume.get("Labels") or {}).items()]
        engine.call("volume", "create", *labels, "--", name)
    if engine.system.list_dir(volume["Mountpoint"]):
        return False
    _run(engine, "mv", "--no-target-directory", "--", links, volume["Mountpoint"])
    return True


def rebuild_image(engine: Engine, copy: Copy) -> str | None:
    """Load an image of one layer, with the files and the settings of the lost one, and give its id."""
    layers = copy.links.get("layers")
    if not layers:
        return None
    folder = _folder(copy, layers[0])
    inside = ("env", f"--chdir={folder}")  # The names of a hundred layers must fit in one page.
    _run(engine, *inside, "mkdir", "--parents", "empty", "merged", "image")
    lower = f"ro,lowerdir={':'.join(map(str, range(len(layers))))}:empty" + ",userxattr" * bool(engine.account)
    mount = ("mount", "--types=overlay", f"--options={lower}", "overlay", "merged")
    tar = ("tar", "--create", "--numeric-owner", "--xattrs", "--xattrs-include=security.capability")
    both = json.dumps([mount, [*tar, "--file=image/layer", "--directory=merged", "."]])
    _run(engine, *inside, "unshare", "--mount", sys.executable, "-Ic", _IN_TURN, both, timeout=_TO_REBUILD)
    digest = _run(engine, *inside, "sha256sum", "image/layer", timeout=_TO_REBUILD).split()[0]
    config = json.dumps({**copy.links["image"], "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]}})
    tags = [copy.tag] * (engine.name == DOCKER)
    manifest = json.dumps([{"Config": "config", "Layers": ["layer"], "RepoTags": tags}])
    for name, text in (("config", config), ("manifest.json", manifest)):
        _run(engine, *inside, "dd", f"of=image/{name}", data=text.encode())
    pack = _as_owner(engine, "tar", "--create", f"--directory={folder}/image", "config", "manifest.json", "layer")
    archive = engine.system.start(pack, _TO_REBUILD, engine.account)
    try:
        engine.call("load", timeout=_TO_REBUILD, stdin=archive.output)
    finally:
        archive.finish()
    loaded = engine.describe("image", tags[0] if tags else hashlib.sha256(config.encode()).hexdigest())
    return str(loaded["Id"]) if loaded else None


def _folder(copy: Copy, source: str) -> str:
    """Place the links in the engine's own folder, as in /var/lib/docker for /var/lib/docker/volumes/NAME/_data.

    Podman mounts its folder of layers on itself, and no link leaves a mount.
    """
    store = os.path.normpath(f"{source}/../..")
    return f"{store if os.path.basename(store) == 'overlay' else os.path.dirname(store)}/{copy.helper}"


def _folders(copy: Copy) -> list[str]:
    sources = [*copy.links.get("layers", ()), *(each["Mountpoint"] for each in copy.links.get("volumes", ()))]
    return sorted({_folder(copy, source) for source in sources})


def _place(copy: Copy, source: str, name: object) -> str:
    return f"{_folder(copy, source)}/{name}"


def _place_of_volume(copy: Copy, volume: Mapping[str, Any]) -> str:
    return _place(copy, volume["Mountpoint"], f"volume-{volume['Name']}")


def _as_owner(engine: Engine, *argv: str) -> Sequence[str]:
    return engine.argv("unshare", *argv) if engine.account else argv


def _run(engine: Engine, *argv: str, timeout: float = _TO_LINK, data: bytes | None = None) -> str:
    if data is None:
        done = engine.system.run(_as_owner(engine, *argv), timeout, engine.account)
    else:
        done = engine.system.run_with_input(_as_owner(engine, *argv), data, timeout, engine.account)
    if done.code:
        raise engine.system.failure(argv[2] if argv[0] == "env" else argv[0], done)
    return done.stdout
