"""The steps of a vacate, each of which is one call on one member."""

from __future__ import annotations

from typing import NamedTuple

from .._workloads.units import ACTIVE, INACTIVE

NEVER, IF_FIRST, ALWAYS = "never", "if first", "always"


class Step(NamedTuple):
    label: str  # Of a turn, before the member's name.
    doing: str = "Reading the host"  # While it takes long.
    did: str = ""
    would: str = ""  # In check mode. A step that has no such words leaves the record alone, and runs as it is.
    leaves: str | None = None  # The state that the recorded units are in afterwards.
    is_back: bool = False  # It belongs to the way back, and so needs no token.
    only_looks: bool = False  # Its refusal is not logged.
    needs_cutover: bool = False
    up_to_the_claim: bool = False  # No record keeps Slurm's jobs out yet.
    waits_if_busy: str = NEVER  # A member waits only while its pair holds no claim.
    is_sliced: bool = False  # Its wait is made of many calls, so that the caller can show progress.
    before_a_start: bool = False  # A later step says how the vacate ended.


STEPS: dict[str, Step] = {}


def _step(name: str, step: Step) -> str:
    STEPS[name] = step
    return name


_STOPPING = Step(
    "stop",
    "Stopping the workloads and reading the host as vacant",
    "Vacant; stopped {old}.",
    "Would stop {old}.",
    INACTIVE,
)
_ENDING_WORK = "Ending the body's work"

# A restart, and the watchdog's part in one.
LOOK = _step("seen", Step("look at", only_looks=True))
TAKE = _step("taken", Step("keep other watchdogs off", only_looks=True))
COUNT = _step("counted", Step("count the restart on", only_looks=True))
GIVE_UP = _step("given_up", Step("give up on", only_looks=True))
LEAVE = _step("left", Step("end the watchdog's round on", only_looks=True))

# The way down.
EXAMINE = _step("examined", Step("examine", "Waiting for the probe", only_looks=True))
CORDON = _step("cordoned", Step("keep Slurm off", up_to_the_claim=True))
CHECK = _step("checked", Step("check", up_to_the_claim=True, waits_if_busy=ALWAYS))
CLAIM = _step(
    "claimed",
    Step(
        "claim",
        did="Claimed; it will stop {old}.",
        would="Would stop {old}.",
        up_to_the_claim=True,
        waits_if_busy=IF_FIRST,
    ),
)
BEGIN_DRAIN = _step(
    "draining",
    Step("take out of service", "Taking the member out of service", "Out of service.", "Would take it out of service."),
)
DRAIN = _step("drained", Step("drain", "Draining", "Drained.", "Would wait until it is idle.", is_sliced=True))
STOP = _step("stopped", _STOPPING)
BEGIN_WORK = _step(
    "working",
    Step(
        "set up the body on",
        "Starting the body's units",
        "Started {helpers} for the body.",
        "Would start {helpers} for the body.",
    ),
)
VACATE = _step("vacated", _STOPPING._replace(up_to_the_claim=True, waits_if_busy=ALWAYS))  # All those, with no role.

# A cutover.
COMPARE = _step("compared", Step("compare", only_looks=True, needs_cutover=True))
CLEAR = _step(
    "cleared",
    Step(
        "make room on", _ENDING_WORK, "There is room for {new}.", "Would see that {new} has room.", needs_cutover=True
    ),
)
TRY = _step(
    "tried",
    Step(
        "start the new workloads on",
        "Starting the new workloads",
        "Started {new}.",
        "Would start {new}.",
        needs_cutover=True,
        is_sliced=True,
    ),
)
PROVE = _step(
    "proven",
    Step(
        "await",
        "Awaiting the new workloads",
        "Ready with {new}.",
        "Would await {new}.",
        needs_cutover=True,
        is_sliced=True,
    ),
)
COMMIT = _step(
    "committed",
    Step("commit", "Committing to the new workloads", "Committed to {new}.", "Would {commit}.", needs_cutover=True),
)

# The way back.
READ = _step("read", Step("read", is_back=True, only_looks=True))
PREPARE = _step(
    "prepared",
    Step("make room on", _ENDING_WORK, "Has room.", "Would see that there is room.", is_back=True, before_a_start=True),
)
FENCE = _step(
    "fenced", Step("fence", did="Stays down.", would="Would keep it down.", is_back=True, before_a_start=True)
)
STOP_AGAIN = _step(
    "stopped_again",
    Step(
        "begin the start anew on",
        "Stopping what has started without its peer",
        "Down again, so that the pair starts in order.",
        "Would stop what has started without its peer.",
        is_back=True,
        before_a_start=True,
    ),
)
START = _step(
    "started",
    Step(
        "start", "Starting the workloads", "Started {main}.", "Would start {old}.", ACTIVE, is_back=True, is_sliced=True
    ),
)
RESTORE = _step(
    "restored",
    Step(
        "await and close",
        "Starting the workloads and awaiting them",
        would="Would start {old}.",
        leaves=ACTIVE,
        is_back=True,
        is_sliced=True,
    ),
)
ABANDON = _step("abandoned", Step("abandon", would="Would close the record, and start nothing.", is_back=True))

PUBLIC = (VACATE, RESTORE, ABANDON)  # The states of pair_vacated.
