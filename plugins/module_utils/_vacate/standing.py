"""The words and rules of the watchdog that a host and the controller share."""

from __future__ import annotations

from .._state.record import CLAIMED, Record

THE_WATCHDOG = "the watchdog"  # The holder of its vacates.
MOST_RESTARTS, WINDOW = 3, 2 * 3600.0

# Kinds of obstacle.
NO_ROOM, NO_PEER = "no_room", "no_peer"
NOT_STARTED, NOT_READY, NOT_PROVEN = "not_started", "not_ready", "not_proven"

LIVE = "live"  # Somebody has the host.
BLOCKED = "blocked"  # Something is in the way that no start would remove.
UNDER_WAY = "under_way"  # A restore is at work.
STALLED = "stalled"  # All that it lacks is a start of the whole pair, in order.


def standing_of(record: Record, is_watchdog: bool) -> str:
    """Judge the record. A watchdog asks only while no other is at work, so one that has a watchdog's name was left."""
    if not record.restored_by:
        return STALLED if is_watchdog and record.holder == THE_WATCHDOG and record.phase != CLAIMED else LIVE
    if not record.problem:
        return UNDER_WAY
    return STALLED if {*record.obstacle[:1]} & {NO_PEER, NOT_STARTED, NOT_READY, NOT_PROVEN} else BLOCKED


def giving_up(whom: str) -> str:
    return (
        f"The watchdog has given up on {whom}, after {MOST_RESTARTS} restarts, "
        "until somebody runs gpufleet.admission.restart."
    )
