"""`make install` and `make uninstall`: the gpufleet command on this machine, with no Ansible.

The variables are in host_vars.json, which an inventory can take as it is. If that lists nothing, discover fills it in.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "plugins"))

from module_utils._cli.bundle import is_same_bundle
from module_utils._cli.console import say, warn
from module_utils._cli.flags import did_you_mean
from module_utils._cli.install import GROUP_OPTIONS, INSTALL_OPTIONS, install
from module_utils._cli.notifying import with_notifications
from module_utils._cli.saved import SETTINGS, is_valid
from module_utils._cli.watcher_code import watcher_code
from module_utils._core.errors import OptionError, ReadError, Refused
from module_utils._core.options import Options, with_defaults
from module_utils._discovery.findings import discover
from module_utils._discovery.host_vars import host_vars
from module_utils._discovery.one_host import has_a_peer, variables_of
from module_utils._jobs.listing import list_jobs
from module_utils._options.settings import parse_settings
from module_utils._os.machine import PRIVATE, Machine
from module_utils._state.record_file import VACATES
from module_utils._state.state_file import FOLDER
from module_utils._watch.preflight import check_workloads
from module_utils._watch.service import WatcherService
from module_utils._watch.settings_file import read_settings
from module_utils._workloads.containers.copy_file import OF_A_MODEL, load_copies
from module_utils._workloads.entries import BLANK

ROOT = Path(__file__).resolve().parents[1]
FILE = ROOT / "host_vars.json"
OPTIONS: Options = {**INSTALL_OPTIONS, "watcher_state": {"type": "str", "choices": ["present", "absent"]}}
NAMES = {f"{'cli' if name in GROUP_OPTIONS else 'gpufleet'}_{name}": name for name in INSTALL_OPTIONS}
NAMES["watcher_state"] = "watcher_state"
LISTS = ("gpufleet_units", "gpufleet_optional_units", "gpufleet_workloads")


def main(machine: Machine, arguments: Sequence[str]) -> int:
    try:
        if machine.uid() != 0:
            raise Refused(f"It needs root: run sudo make {arguments[0]}.")
        if arguments[0] == "uninstall":
            remove_all(machine)
            return 0
        options = options_of(completed(machine, read_variables(machine)))
        result = with_notifications(lambda given, _check: install_all(machine, given), True)(options, False)
    except OptionError as error:
        name = next((key for key, each in NAMES.items() if each == error.option.partition(".")[0]), error.option)
        warn(f"Nothing was installed. In {FILE}, {name}: {error.problem}")
        return 1
    except (ReadError, Refused) as error:
        warn(str(error))
        return 1
    for warning in result["warnings"]:
        warn(f"warning: {warning}")
    say(f"{'Installed' if result['changed'] else 'Up to date:'} {result['path']}, with the variables in {FILE}.")
    return 0


def install_all(machine: Machine, options: Mapping[str, Any]) -> dict[str, Any]:
    """Install the command, and do what the role `watcher` would. With no `watcher_state`, one that is on stays on."""
    watcher, stored = WatcherService(machine, options, watcher_code), read_settings(machine)
    stays_on = options["watcher_state"] == "present" if options["watcher_state"] else bool(stored and stored.always)
    if stays_on:
        check_workloads(machine, options)
    result = install(machine, options, present=True, check_mode=False)
    if stays_on:
        result["changed"] |= watcher.install(is_same_bundle, check_mode=False)
        say("The watcher is always on.")
    elif watcher.uninstall(check_mode=False):
        result["changed"] = True
        say("The watcher is no longer always on.")
    return {**result, "warnings": list(dict.fromkeys((*result["warnings"], *watcher.warnings)))}


def remove_all(machine: Machine) -> None:
    if VACATES.read(machine).record or any(job.is_live for job in list_jobs(machine)):
        raise Refused("Nothing was removed, since a job, a hold or a vacate needs it; see gpufleet status.")
    options, is_watched = with_defaults({}, OPTIONS), read_settings(machine)
    changed = install(machine, options, present=False, check_mode=False)["changed"]
    WatcherService(machine, options, watcher_code).uninstall(check_mode=False)
    say("Removed the gpufleet command." if changed else "The gpufleet command is not installed.")
    if is_watched:
        say("The watcher removes itself, but stays for 20 minutes after a restore, or 4 hours if that cut work short.")
    if load_copies(machine, OF_A_MODEL):
        say(f"The copies of the models' containers stay: {FOLDER}/{OF_A_MODEL}-*, and the images gpufleet-model.")


def read_variables(machine: Machine) -> dict[str, Any]:
    if not FILE.exists():
        if machine.exists(SETTINGS):
            raise Refused(
                "The command is installed already, from an inventory or another clone, whose variables this would "
                "lose. Install it from there, or run sudo make uninstall first."
            )
        return {}
    try:
        variables = json.loads(FILE.read_bytes())
    except ValueError as error:
        raise Refused(f"Nothing was installed, since {FILE} is not valid JSON: {error}.") from None
    if not isinstance(variables, dict):
        raise Refused(f"Nothing was installed, since {FILE} is not a mapping of variables.")
    return variables


def options_of(variables: Mapping[str, Any]) -> dict[str, Any]:
    for name, value in variables.items():
        if name not in NAMES:
            hint = did_you_mean(name, NAMES) or did_you_mean(name.removeprefix("gpufleet_"), NAMES)
            raise OptionError(name, f"is no variable of the command{hint}")
        if BLANK in json.dumps(value):
            example = '["spark-1", "spark-2"]' if name == "gpufleet_pair" else '["/opt/launch.sh", "--detach"]'
            raise OptionError(name, f"still has {BLANK}; write a list there, such as {example}, and install again")
        if value is not None and not is_valid(spec := OPTIONS[NAMES[name]], value):
            kinds = {"bool": ["true", "false"], "str": ["a string"]}
            raise OptionError(name, f"must be {' or '.join(spec.get('choices') or kinds[spec['type']])}")
    options = with_defaults({NAMES[name]: value for name, value in variables.items()}, OPTIONS)
    return {**options, "group_may_vacate": bool(options["group_may_vacate"])}  # So that no cli_group means no members.


def completed(machine: Machine, variables: dict[str, Any]) -> dict[str, Any]:
    """Show what discover finds. If the variables list no workload, add its findings to them and to the file."""
    options = options_of(variables)
    found = {**discover(machine, parse_settings(options)), "pair": options["pair"] or ()}
    lines = host_vars({"this host": found})["this host"]
    if has_a_peer(found) and not found["pair"]:
        lines.append(f"gpufleet_pair: [{BLANK}]  # It seems to be in a pair. List the members, or delete this.")
    say("\n".join(["Found on this host:", *(f"  {line}" for line in lines), ""]))
    if any(variables.get(name) for name in LISTS):
        return variables
    if not found["is_whole"]:
        raise Refused("Nothing was installed, since a model could be missing from that. Mend the problem above.")
    variables = {
        **variables_of(found),
        **{name: value for name, value in variables.items() if value is not None and value != []},
    }
    owner = (FILE if FILE.exists() else ROOT).stat()  # Commands can hold secrets, so it is for that user alone.
    machine.write(str(FILE), json.dumps(variables, indent=2).encode() + b"\n", PRIVATE, (owner.st_uid, owner.st_gid))
    return variables


if __name__ == "__main__":
    sys.exit(main(Machine(), sys.argv[1:]))
