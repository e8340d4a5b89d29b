"""What the watcher has been told about its host. Nothing in it is a secret."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._core.errors import OptionError
from .._core.options import HOST_OPTIONS, WATCH_OPTIONS, with_defaults
from .._options.settings import Settings, for_another_python, parse_settings
from .._os.system import System
from .._state.codec import each, fields
from .._state.state_file import FOLDER
from .._state.watcher_files import JOBS_ONLY
from .._workloads.units import UnitName
from .options import OFF, WatchOptions, parse_watch_options

SETTINGS_FILE = f"{FOLDER}/watcher.json"
_OF_THE_HOST = ("tolerate", "gpu_check", "gpu_source", "reclaim_pool", "trust_pid_namespace", "headroom")


class WatcherSettings(NamedTuple):
    options: Mapping[str, Any]
    listed: tuple[UnitName, ...] = ()
    in_pair: bool = False
    unified: bool = False
    always: bool = False  # The role has installed it.

    @property
    def host(self) -> Settings:
        return parse_settings(self.options)

    @property
    def watch(self) -> WatchOptions:
        return parse_watch_options(self.options)

    @property
    def mode(self) -> str:
        mode = self.watch.mode
        return mode if mode != OFF and (self.unified or self.always) else JOBS_ONLY


_CODEC = fields(
    WatcherSettings, "options in_pair unified always", listed=each(fields(UnitName, "name user runtime project"))
)


def own_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the options that the watcher goes by, as far as they differ from their defaults."""
    specs = {**{name: HOST_OPTIONS[name] for name in _OF_THE_HOST}, **WATCH_OPTIONS}
    options = for_another_python(with_defaults(given, specs))
    return {name: value for name, value in options.items() if value != specs[name].get("default")}


def encode_settings(settings: WatcherSettings) -> bytes:
    return json.dumps({"version": 1, **_CODEC.write(settings)}, indent=1, sort_keys=True).encode() + b"\n"


def read_settings(system: System) -> WatcherSettings | None:
    try:
        settings: WatcherSettings = _CODEC.read(json.loads(system.read(SETTINGS_FILE)))
        return settings if settings.host and settings.watch else None
    except (AttributeError, OptionError, OSError, TypeError, ValueError):
        return None
