"""The code that a vacate from the shell leaves on its host."""

from __future__ import annotations

from .._vacate.alone import VacateCode
from .bundle import bundle
from .keep import main as keep
from .watcher_code import watcher_code

VACATE_CODE = VacateCode(lambda: bundle(keep), watcher_code)
