"""python -m fuzz SECONDS [TARGET...]: each in a fork, since libFuzzer never returns. Findings land in .build/fuzz."""

import contextlib
import os
import sys

import atheris

from lab.image import ROOT

with atheris.instrument_imports(include=["ansible_collections"]):
    from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import OptionError, ReadError

    from .targets import SEEDS


def fuzz(target, folder, seconds):
    def one_input(data):
        with contextlib.suppress(OptionError, ReadError):
            target(data.decode(errors="replace"))

    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[target]):
        (folder / "corpus" / f"seed-{number}").write_text(seed)
    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for fd in (1, 2):
        os.dup2(log, fd)
    flags = [f"-max_total_time={seconds}", "-timeout=2", f"-artifact_prefix={folder}/"]
    atheris.Setup([target.__name__, str(folder / "corpus"), *flags], one_input)
    atheris.Fuzz()


findings = 0
for target in (each for each in SEEDS if each.__name__ in (sys.argv[2:] or [each.__name__])):
    folder = ROOT / ".build/fuzz" / target.__name__
    if (pid := os.fork()) == 0:
        fuzz(target, folder, sys.argv[1])
    found = os.waitpid(pid, 0)[1] != 0
    findings += found
    ending = f"a finding; see {folder}/log" if found else (folder / "log").read_text().splitlines()[-1]
    print(f"{target.__name__}: {ending}", flush=True)
sys.exit(findings)
