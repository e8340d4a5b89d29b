"""A command that outlives its caller, the caller's login and the caller's unit."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .children import let_go_of_all_but, reap_later

NOT_RUNNABLE = 126


def detach(
    argv: Sequence[str], popen: Mapping[str, Any], adopt: Callable[[int], None], ended: Callable[[int], None]
) -> None:
    """Run the command in a fork, once `adopt` has had the fork's PID and returned.

    The fork calls `ended` with the command's exit code.

    The fork leads a process group, which has the command too.
    """
    theirs, ours = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            os.setsid()
            let_go_of_all_but(theirs)
            if os.read(theirs, 1):
                ended(_run(argv, popen))
        finally:
            os._exit(0)
    os.close(theirs)
    reap_later(pid)
    with open(ours, "wb", buffering=0) as go:
        adopt(pid)
        go.write(b"1")


def _run(argv: Sequence[str], popen: Mapping[str, Any]) -> int:
    """Run the command. It inherits nothing that was meant for the caller, such as immunity from the OOM killer."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    os.umask(0o022)
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
        score.write(b"0")
    with contextlib.suppress(OSError, ValueError):  # RDMA pins far more than a service's 8 MiB.
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    try:
        code = subprocess.Popen(argv, **popen).wait()  # pylint: disable=ansible-bad-function
    except OSError:
        return NOT_RUNNABLE
    return code if code >= 0 else 128 - code
