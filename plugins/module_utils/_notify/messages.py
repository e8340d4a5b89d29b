"""The messages for one receiver: which entries become one, when each is due, and how it reads."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from .._core.times import timestamp
from .options import ROLLBACK, Receiver

_SHORTEST_QUIET, _LONGEST_QUIET, _QUIET_GROWS = 60.0, 3600.0, 5
_FIRST_RETRY, _LONGEST_RETRY = 2.0, 120.0
_KEPT_FOR = 3 * 86400.0
_TEXTS, _LATE = 3, 90.0


class Message(NamedTuple):
    """One or more entries of the same event."""

    event: str
    texts: tuple[str, ...]  # The latest few that differ in more than their figures.
    first_at: float  # By the wall clock.
    last_at: float
    times: int = 1

    def joined(self, later: Message) -> Message:
        texts = tuple({_gist(text): text for text in (*self.texts, *later.texts)}.values())[-_TEXTS:]
        return self._replace(texts=texts, last_at=later.last_at, times=self.times + later.times)

    def text(self, host: str, clock: float) -> str:
        """Word it. A chat would take `<!channel>` or `@everyone` in somebody's name for a command."""
        since = timestamp(self.first_at)
        note = f" ({self.times} times since {since})" if self.times > 1 else f" (at {since})" * self._is_late(clock)
        text = f"{host}: {' '.join(self.texts)}{note}".replace("<", "\u2039").replace(">", "\u203a")
        return re.sub(r"(?<!\w)@", "\uff20", text)

    def body(self, receiver: Receiver, host: str, clock: float) -> str:
        if receiver.is_text:
            return self.text(host, clock)
        own = {"text": self.text(host, clock), "host": host, "event": self.event, "count": self.times}
        return json.dumps({**own, "time": timestamp(self.last_at), **(receiver.call.body or {})})

    def _is_late(self, clock: float) -> bool:
        return clock - self.first_at > _LATE


def message_for(entry: str, events: Collection[str], clock: float) -> Message | None:
    """Make the message for an entry of the journal, if it is one of these events."""
    fields: Mapping[str, str] = dict(re.findall(r"(?m)^GPUFLEET_(\w+)=(.*)$", entry))
    details, event = json.loads(fields["DETAILS"]), fields["EVENT"]
    if ROLLBACK in events and event == "restore" and details.get("result") == "rolled_back":
        event = ROLLBACK
    return Message(event, (fields["MSG"],), clock, clock) if event in events and not details.get("quiet") else None


class _Sent(NamedTuple):
    at: float  # An uptime.
    quiet: float  # For so long its repeats are held back.
    gists: frozenset[str]


class Mailbox:
    """The first message of an event goes at once. Its repeats are folded, and go ever more rarely."""

    def __init__(self, waiting: Iterable[Message] = ()) -> None:
        self._waiting = {message.event: message for message in waiting}
        self._sent: dict[str, _Sent] = {}
        self._on_its_way: Message | None = None
        self._retry_at = 0.0
        self.failures = 0  # In a row.

    @property
    def unsent(self) -> list[Message]:
        return [*filter(None, [self._on_its_way]), *self._waiting.values()]

    def add(self, message: Message) -> None:
        earlier = self._waiting.get(message.event)
        self._waiting[message.event] = earlier.joined(message) if earlier else message

    def take(self, uptime: float, clock: float) -> Message | None:
        """Give the next that is due. `settle` must follow."""
        self._waiting = {event: it for event, it in self._waiting.items() if clock - it.last_at < _KEPT_FOR}
        due = [each for each in self._waiting.values() if uptime >= max(self._retry_at, self._due_at(each))]
        if self._on_its_way or not due:
            return None
        self._on_its_way = self._waiting.pop(min(due, key=lambda each: each.first_at).event)
        return self._on_its_way

    def settle(self, has_arrived: bool, uptime: float) -> None:
        message, self._on_its_way = self._on_its_way, None
        self.failures = 0 if has_arrived else self.failures + 1
        if message and has_arrived:
            last = self._sent.get(message.event)
            goes_on = last and uptime < last.at + 2 * last.quiet
            quiet = min(_LONGEST_QUIET, last.quiet * _QUIET_GROWS) if last and goes_on else _SHORTEST_QUIET
            self._sent[message.event] = _Sent(uptime, quiet, frozenset(map(_gist, message.texts)))
        elif message:
            later = self._waiting.get(message.event)
            self._waiting[message.event] = message.joined(later) if later else message
            self._retry_at = uptime + min(_LONGEST_RETRY, _FIRST_RETRY * 2.0 ** min(self.failures - 1, 10))

    def is_idle(self, uptime: float) -> bool:
        return not self.unsent and all(uptime >= each.at + 2 * each.quiet for each in self._sent.values())

    def _due_at(self, message: Message) -> float:
        last = self._sent.get(message.event)
        if last is None:
            return 0
        return last.at + (last.quiet if {*map(_gist, message.texts)} <= last.gists else _SHORTEST_QUIET)


def _gist(text: str) -> str:
    """Leave out the figures that stand by themselves, and not those of a name such as spark-2."""
    return re.sub(r"(?<![\w-])[0-9][\w.:-]*", "", text)
