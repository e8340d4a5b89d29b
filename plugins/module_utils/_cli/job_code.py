"""The code that a guarded command leaves on its host."""

from __future__ import annotations

from .._jobs.guard import Code
from .bundle import bundle
from .supervise import main as supervise
from .watcher_code import watcher_code

JOB_CODE = Code(lambda: bundle(supervise), watcher_code)
