"""Print what was discovered as plain lines that can be pasted, and write them into a folder."""

from __future__ import annotations

from pathlib import Path

from ansible.utils.display import Display

from ..module_utils._core.errors import OptionError
from ..module_utils._discovery.host_vars import has_variables, host_vars
from ..plugin_utils._action import FleetAction, Result


class ActionModule(FleetAction):
    INVENTORY = ()
    CARRIES = ()

    def act(self, args: Result) -> Result:
        hosts, hostvars = self._task_vars["ansible_play_hosts_all"], self._task_vars["hostvars"]
        found = {host: hostvars[host].get("__discover_found", {}) for host in hosts}
        files = host_vars(found)
        texts = {host: "".join(f"{line}\n" for line in lines) for host, lines in files.items()}
        Display().display("\n".join(f"# host_vars/{host}.yml\n{text}" for host, text in texts.items()))
        changed = False
        for host in (host for host in hosts if "dest" in args and has_variables(files[host])):
            if found[host]["has_variables"]:
                # The file would have only what is missing, and would outrank a group's list.
                Display().warning(f"{host} has variables already, so it gets no file. Merge the lines above by hand.")
                continue
            path = Path(str(args["dest"]), f"{host.replace('/', '_')}.yml").expanduser()
            try:
                changed |= self._write(path, f"---\n{texts[host]}")
            except OSError as error:
                raise OptionError("dest", f"{path} could not be written: {error.strerror}") from None
        return {"changed": changed, "host_vars": texts}

    def _write(self, path: Path, text: str) -> bool:
        """Write the file unless the host has one. Ansible reads only one of these places, so it could hide another."""
        others = (path.with_name(path.stem + suffix) for suffix in ("", ".yml", ".yaml", ".json"))
        if taken := next((each for each in others if each.exists()), None):
            if taken != path or path.read_bytes() != text.encode():
                Display().warning(f"{taken} exists, and is left as it is. Merge the lines above into it by hand.")
            return False
        if not self._task.check_mode:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
        return True
