"""Finding out that a job's program cannot run, before a model is stopped for it."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Mapping


def why_it_cannot_run(program: str, folder: str, env: Mapping[str, str]) -> str | None:
    path = os.pathsep.join(os.path.join(folder, each) for each in os.get_exec_path(env))
    program = os.path.join(folder, program) if "/" in program else program
    found = shutil.which(program, path=path)
    if found is None:
        if not os.path.isfile(os.path.join(folder, program)):
            return "was not found"
        return "is not executable; run chmod +x on it" if "/" in program else f"is not on the PATH; write ./{program}"
    with contextlib.suppress(OSError), open(found, "rb") as file:
        start = file.read(256)
        if not start.startswith(b"#!"):
            return None if b"\0" in start else "needs a first line such as #!/bin/sh"
        first = start[2:].partition(b"\n")[0]
        if first.endswith(b"\r"):
            return "has the line ends of Windows; run dos2unix on it"
        if not os.path.isfile(interpreter := os.fsdecode(b"".join(first.split()[:1]))):
            return f"begins with #!{interpreter}, which is not there"
    return None
