"""Asking Docker or Podman through its own command, and never starting it by asking.

A Docker that is down is read from its files, under the `data-root` of `daemon.json` or in the usual place. If they are
elsewhere, or the reader is not root, the host is not read. Docker would start a container that has ever run if its
policy is `always`; if it is `on-failure`, unless it exited 0 or has used up its retries; and if it is `unless-stopped`,
unless somebody stopped it.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import IO, Any

from ..._core.errors import ReadError
from ..._core.spelling import either
from ..._os.accounts import account_of, environment_of, identity_of
from ..._os.children import Completed
from ..._os.system import Account, System, quoted
from ..systemd.systemctl import Systemctl
from ..units import DEACTIVATING, DOCKER, DOWN_STATES, OWN_CONTAINER, PODMAN
from .cgroups import live_containers
from .container import PROJECT_LABEL, UNLESS_STOPPED, Container, parse_config, parse_inspect

DAEMON = "docker.service"
DISK_IS_FULL = "(?i)no space left on device|disk is full|disk quota exceeded"
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_NO_SUCH = r"(?i)no such (container|object)"
_NOT_LISTENING = r"(?i)cannot connect to the docker daemon|failed to connect to the docker API.*no such file"


class Down(ReadError):
    """The engine does not run, so it has no containers but those that have outlived it."""


class NotInstalled(ReadError):
    pass


class NoAnswer(ReadError):
    pass


class Engine:
    """Docker or Podman: the system's or, with `account`, that user's rootless one."""

    def __init__(self, system: System, name: str, user: str | None, timeout: float) -> None:
        self.system, self.name, self._timeout = system, name, timeout
        if system.which(name) is None and not system.exists(f"/snap/bin/{name}"):
            raise NotInstalled(f"{name} is not installed; correct the entry's engine, or make it optional", True)
        self.account = self._owner(user)
        self.title = name.title() if self.account is None else f"the {name.title()} of {self.account.name}"

    def _owner(self, user: str | None) -> Account | None:
        """Find the account whose rootless engine this is, if any.

        With Docker, `user` may only be whom the entry's commands run as.
        """
        account, uid = self.system.account(user or "0"), self.system.uid()
        if account is None:
            raise NotInstalled(f"there is no user {user}", permanent=True)
        signs = (f"{account.home}/.config/systemd/user/{DAEMON}", f"/run/user/{account.uid}/docker.sock")
        if uid not in (0, account.uid) and (self.name == PODMAN or account.uid):
            remedy = either("use become", "use sudo")
            raise ReadError(f"only root can ask about the {self.name} containers of {account.name}; {remedy}", True)
        return account if account.uid and (self.name == PODMAN or any(map(self.system.exists, signs))) else None

    def check_up(self) -> None:
        """Raise Down where a call would start the daemon, and with it every container that restarts `always`."""
        if self.account and not self.system.exists(f"/run/user/{self.account.uid}"):
            raise Down(f"{self.account.name} has no session; run loginctl enable-linger {self.account.name}")
        if self.name == DOCKER:
            daemon, socket = Systemctl(self.system, self.account, self._timeout).show(
                [DAEMON, "docker.socket"], ["Job"]
            )
            if daemon.get("Job") or daemon["ActiveState"] in ("activating", DEACTIVATING):
                raise ReadError(f"{self.title} is starting or stopping, and may start its containers")
            if daemon["ActiveState"] in DOWN_STATES and socket["ActiveState"] not in DOWN_STATES:
                raise Down(f"{self.title} is down")

    def argv(self, *words: str) -> list[str]:
        """Make the command line for this engine. The caller's DOCKER_HOST or context may point at another host."""
        program = self.name if self.system.which(self.name) else f"/snap/bin/{self.name}"
        folder = f"/run/user/{self.account.uid}" if self.account else "/run"
        return [program, *([f"--host=unix://{folder}/docker.sock"] if self.name == DOCKER else []), *words]

    def run(
        self,
        *words: str,
        timeout: float | None = None,
        stdin: IO[bytes] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Completed:
        """Run the engine's command. What may be secret goes through `stdin` or `env`, which no `ps` shows."""
        argv, seconds = self.argv(*words), timeout or self._timeout
        try:
            if stdin is None:
                done = self.system.run(argv, seconds, self.account)
            else:
                account = self.account or account_of(self.system, str(self.system.uid()))
                argv[0] = self.system.which(argv[0]) or argv[0]
                own = environment_of(account, {"PATH": _PATH, **(env or {})})
                done = self.system.run_with(argv, seconds, stdin=stdin, env=own, **identity_of(account))
        except ReadError as error:
            if error.permanent:
                raise
            remedy = f"look at journalctl -u {DAEMON}, and restart it" if self.name == DOCKER else "try podman ps"
            raise NoAnswer(f"{self.title} does not answer ({error}); {remedy}") from None
        if done.code and re.search(_NOT_LISTENING, done.stderr):
            raise Down(f"{self.title} is down")
        if done.code and re.search("(?i)permission denied while trying to connect", done.stderr):
            remedy = either("use become", "use sudo")
            raise ReadError(f"{self.title} denies access; {remedy}, or join the group docker", permanent=True)
        return done

    def call(self, *words: str, timeout: float | None = None, **feed: Any) -> str:
        """Run it, and return its output or raise. Only the error of a mere read quotes the engine."""
        done = self.run(*words, timeout=timeout, **feed)
        if done.code and words[0] in ("ps", "version"):
            raise ReadError(f"{self.name} {words[0]} exited {done.code}: {quoted(done.stderr)}")
        if done.code:
            raise self.failure(words[0], done)
        return done.stdout

    def failure(self, verb: str, done: Completed) -> ReadError:
        """Make the error for a command that has failed. It has none of the engine's words, but names a full disk."""
        error = self.system.failure(f"{self.name} {verb}", done)
        if re.search(DISK_IS_FULL, done.stderr):
            return ReadError(f"{error}, since the disk with the files of {self.title} is full; free some of it")
        return error

    def describe(self, kind: str, name: str) -> dict[str, Any] | None:
        """Give all that `inspect` says of a container, an image, a network or a volume, or None if there is none."""
        done = self.run(kind, "inspect", "--", name)
        if done.code and re.search(f"{_NO_SUCH}|no such (image|network|volume)|not known|not found", done.stderr):
            return None
        if done.code:
            raise self.failure("inspect", done)
        try:
            return dict(json.loads(done.stdout)[0])
        except (IndexError, TypeError, ValueError):
            raise ReadError(f"the engine's description of the {kind} {name} is not understood") from None

    def inspect(self, names: Sequence[str]) -> list[Container]:
        """Inspect those that exist. An engine also takes the start of an id for a name, so callers compare."""
        if not names:
            return []
        done = self.run("container", "inspect", "--", *names)
        errors = [line for line in done.stderr.splitlines() if line.lower().startswith("error")]
        if done.code and not (errors and all(re.search(_NO_SUCH, line) for line in errors)):
            raise ReadError(f"{self.name} inspect exited {done.code}: {quoted(done.stderr)}")
        return parse_inspect(done.stdout or "[]")

    def project(self, name: str) -> list[Container]:
        return self.inspect(self.call("ps", "--all", "--quiet", f"--filter=label={PROJECT_LABEL}={name}").split())

    def running(self) -> list[Container]:
        return self.inspect(self.call("ps", "--quiet").split())

    def sleepers(self) -> list[Container]:
        """The stopped containers that Docker starts whenever it starts itself."""
        stopped = self.call("ps", "--all", "--quiet", "--filter=status=exited").split() if self.name == DOCKER else []
        return [each for each in self.inspect(stopped) if each.starts_with_docker and each.policy != UNLESS_STOPPED]

    def on_disk(self) -> list[Container]:
        """List the containers that a Docker that is down has in its files, but for those that have outlived it."""
        if self.name != DOCKER:
            return []
        folder, found = _containers_folder(self.system, self.account), []
        live = live_containers(self.system, DOCKER, str(self.account.uid) if self.account else None)
        try:
            for each in sorted({*self.system.list_folders(folder)} - {*live}):
                files = [f"{folder}/{each}/{name}.json" for name in ("config.v2", "hostconfig")]
                if self.system.exists(files[0]):  # Docker passes over what it cannot load.
                    found.append(parse_config(self.system.read(files[0]), self.system.read(files[1]), "exited"))
        except OSError as error:
            remedy = either("use become", "use sudo") if isinstance(error, PermissionError) else "start it"
            raise ReadError(f"{self.title} is down, and {folder} does not tell what it would start; {remedy}") from None
        return [each for each in found if each]

    def names(self, prefix: str | None = None) -> list[str]:
        """List the containers whose names begin so or, with no prefix, all but the collection's own."""
        names = self.call("ps", "--all", "--format={{.Names}}").split()
        return [name for name in names if (name.startswith(prefix) if prefix else not name.startswith(OWN_CONTAINER))]

    def survivors(self) -> list[Container]:
        """List the containers that have outlived an engine that is down, as with Docker's live-restore."""
        uid = str(self.account.uid) if self.account else None
        found = []
        for container_id in live_containers(self.system, self.name, uid):
            container = read_config(self.system, container_id, self.account)
            if container is None:
                raise ReadError(f"{self.title} is down, and its container {container_id[:12]} runs on; start it")
            found.append(container)
        return found


def read_config(system: System, container_id: str, account: Account | None = None) -> Container | None:
    return parse_config(system.read_optional(f"{_containers_folder(system, account)}/{container_id}/config.v2.json"))


def _containers_folder(system: System, account: Account | None) -> str:
    settings, root = "/etc/docker", "/var/lib/docker"
    if account:
        settings, root = f"{account.home}/.config/docker", f"{account.home}/.local/share/docker"
    elif system.exists("/snap/bin/docker"):
        settings, root = "/var/snap/docker/current/config", "/var/snap/docker/common/var-lib-docker"
    with contextlib.suppress(KeyError, TypeError, ValueError):
        root = json.loads(system.read_optional(f"{settings}/daemon.json"))["data-root"] or root
    return f"{root}/containers"
