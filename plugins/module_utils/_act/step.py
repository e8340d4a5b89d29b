"""What every step of a vacate works with, whether a module or the host itself takes it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._model.bracket import parse_bracket
from .._model.request import parse_request
from .._model.settings import parse_settings
from .store import Store
from .systemd import Systemd


class Step:
    def __init__(self, store: Store, options: Mapping[str, Any]) -> None:
        self.store = store
        self.machine = store.machine
        self.systemd = Systemd(store.machine)
        self.options = options
        self.settings = parse_settings(options)
        self.request = parse_request(options)
        self.bracket = parse_bracket(options)
        self.warnings: list[str] = []

    def drop_caches(self) -> None:
        try:
            self.machine.drop_caches()
        except OSError as error:
            self.warnings.append(f"The page cache could not be dropped: {error.strerror}.")
