"""The watcher as a zipapp. Most calls find one running, so its code is loaded only when it is needed."""

from __future__ import annotations


def watcher_code() -> bytes:
    from .bundle import bundle
    from .watch import main

    return bundle(main, compiled=True)
