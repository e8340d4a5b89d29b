"""Slurm's own commands, under one time limit."""

from __future__ import annotations

import os
from functools import cached_property

from .._core.errors import ReadError
from .._core.spelling import option
from .._os.children import Command, Completed
from .._os.system import System, quoted
from .installation import Installation, find_installation

# These variables stand for flags. SQUEUE_USERS in somebody's profile would hide the jobs of everybody else.
_AS_FLAGS = ("SALLOC_", "SCANCEL_", "SCONTROL_", "SINFO_", "SQUEUE_", "SLURM_CLUSTERS", "SLURM_JOB", "SLURM_JSON")


class Slurm:
    """Runs Slurm's commands, which together have `timeout`. With None, whoever has forked this process sees to that."""

    def __init__(self, system: System, timeout: float | None) -> None:
        self._system = system
        self._end = None if timeout is None else system.uptime() + timeout

    def ask(self, *argv: str) -> str:
        """Run the command, and return what it printed. Raises ReadError unless it succeeds."""
        done = self.run(*argv)
        if done.code:
            raise ReadError(f"{argv[0]} exited {done.code}: {quoted(done.stderr or done.stdout)}")
        return done.stdout

    def run(self, *argv: str) -> Completed:
        left = None if self._end is None else max(0.0, self._end - self._system.uptime())
        try:
            return self._system.run_with(self._found(argv), left, env=self._environment())
        except ReadError as error:
            if self._end is not None and self._system.uptime() >= self._end:
                raise ReadError(f"Slurm did not answer {argv[0]} within {option('read_timeout')}") from error
            raise

    def start(self, *argv: str) -> Command:
        """Start a command with no time limit, and in this process's group, so that Ctrl-C reaches it."""
        return Command(self._found(argv), None, env=self._environment())

    def _found(self, argv: tuple[str, ...]) -> list[str]:
        folder = None if self._system.which(argv[0]) else self._installation.folder
        program = self._system.which(f"{folder}/{argv[0]}" if folder else argv[0])
        if program is None:
            raise ReadError(f"Slurm's command {argv[0]} is neither on the PATH nor in /usr/local/bin", permanent=True)
        return [program, *argv[1:]]

    def _environment(self) -> dict[str, str]:
        own = {name: value for name, value in os.environ.items() if not name.startswith(_AS_FLAGS)}
        conf = None if "SLURM_CONF" in own else self._installation.conf
        return {**own, **({"SLURM_CONF": conf} if conf else {}), "LC_ALL": "C"}

    @cached_property
    def _installation(self) -> Installation:
        return find_installation(self._system) if self._system.uid() == 0 else Installation()
