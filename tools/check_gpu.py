"""`make gpu`: the readers and the allocation check on this machine's own GPUs, with nothing installed."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "plugins"))

from module_utils._cli.caller import this_caller
from module_utils._cli.console import say, warn
from module_utils._cli.doctor import DOCTOR_FLAGS, examine, show
from module_utils._cli.flags import misuse, parse_flags
from module_utils._cli.help import describe_flags
from module_utils._cli.saved import SETTINGS
from module_utils._cli.verbs import INTERRUPTED, USAGE
from module_utils._core.errors import OptionError
from module_utils._core.spelling import speak_to_the_shell
from module_utils._doctor.checkup import check_up
from module_utils._os.machine import Machine


def main(machine: Machine, arguments: Sequence[str]) -> int:
    """Run the checks, with the flags of `gpufleet doctor`. Where that is installed, its settings say what serves."""
    speak_to_the_shell()
    try:
        given, words = parse_flags(arguments, {**DOCTOR_FLAGS, "json": {"type": "bool"}, "help": {"type": "bool"}})
        if given.get("help"):
            say(f"FLAGS takes --json, and the flags of gpufleet doctor:\n{describe_flags(DOCTOR_FLAGS, DOCTOR_FLAGS)}")
            return 0
        if words:
            raise OptionError(repr(words[0]), "is not a flag, and FLAGS takes nothing else")
        if machine.exists(SETTINGS):
            findings = examine(machine, {"allocate": True, "caller": this_caller().name, **given}, only_gpus=True)
        else:
            findings = check_up(machine, {"allocate": True, "holder": this_caller().name, **given}, only_gpus=True)
    except OptionError as error:
        warn(misuse(error, DOCTOR_FLAGS))
        return USAGE
    except KeyboardInterrupt:
        return INTERRUPTED
    if any((finding.check, finding.code) == ("gpus", "none") for finding in findings):
        warn("This machine has no NVIDIA GPU, so nothing was checked.")
        return 1
    return show(findings, given.get("json", False))


if __name__ == "__main__":
    sys.exit(main(Machine(), sys.argv[1:]))
