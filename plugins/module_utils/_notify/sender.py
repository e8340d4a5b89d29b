"""What sends a host's notifications. systemd starts it for an entry in the outbox, and it ends by itself."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from .._core.errors import ReadError
from .._gate.events import Event
from .._os.machine import OUTBOX, PRIVATE, Machine
from .._state.codec import each, fields
from .._vacate.events import THE_HOST
from .._vacate.probe import why_not_ready
from .messages import Mailbox, Message, message_for
from .options import Receiver
from .settings_file import UNSENT_FILE, read_receivers

_POLL, _MOST_AT_ONCE = 0.25, 16
_MESSAGES = each(fields(Message, "event first_at last_at times", texts=each()))


class Sender:
    """Its mailboxes, and all that it stores, go by the receivers' keys."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._stored = self._read_unsent()
        self._boxes = {key: Mailbox(unsent) for key, unsent in self._stored.items()}
        self._sending: dict[Mailbox, Future[str | None]] = {}

    def run(self) -> None:
        with ThreadPoolExecutor(_MOST_AT_ONCE) as threads:  # So that a slow receiver holds up no other.
            while self._tick(threads):
                self._machine.sleep(_POLL)

    def _tick(self, threads: ThreadPoolExecutor) -> bool:
        """Take in what is new, and send what is due. Tells whether there is more to do."""
        host, receivers = read_receivers(self._machine)
        self._boxes = {each.key: self._boxes.get(each.key) or Mailbox() for each in receivers}
        boxes = {self._boxes[each.key]: each for each in receivers}
        taken = self._take_in(boxes)
        uptime, clock = self._machine.uptime(), self._machine.clock()
        for box, receiver in boxes.items():
            if box in self._sending and self._sending[box].done():
                self._settle(box, self._sending.pop(box).result())
            if message := box.take(uptime, clock):
                self._sending[box] = threads.submit(self._send, receiver, message.body(receiver, host, clock))
        self._store_unsent()
        for path in taken:
            self._machine.remove(path)
        return not all(box.is_idle(uptime) for box in boxes)

    def _take_in(self, boxes: Mapping[Mailbox, Receiver]) -> list[str]:
        names = self._machine.list_dir(OUTBOX) if self._machine.exists(OUTBOX) else []
        paths = [f"{OUTBOX}/{name}" for name in sorted(names) if not name.startswith(".")]
        for entry in map(self._machine.read_optional, paths):
            for box, receiver in boxes.items():
                with contextlib.suppress(KeyError, ValueError):
                    if message := message_for(entry, receiver.events, self._machine.clock()):
                        box.add(message)
        return paths

    def _send(self, receiver: Receiver, body: str) -> str | None:
        """Send it, and say why that failed."""
        call = receiver.call
        if not call.argv:
            plain = (("Content-Type", "text/plain; charset=utf-8"),) if receiver.is_text else ()
            return why_not_ready(self._machine, call._replace(body=body, headers=(*plain, *call.headers)), call.timeout)
        try:
            code = self._machine.run_with_input(call.argv, f"{body}\n".encode(), call.timeout).code
        except (OSError, ReadError) as error:
            return str(error)
        return f"{call.argv[0]} exited {code}" if code else None

    def _settle(self, box: Mailbox, problem: str | None) -> None:
        box.settle(problem is None, self._machine.uptime())
        if box.failures == 1:
            msg = f"A notification could not be sent: {problem}. The host tries again."
            self._machine.log(Event("not_notified", msg, THE_HOST, is_trouble=True).entry())

    def _read_unsent(self) -> dict[str, list[Message]]:
        with contextlib.suppress(AttributeError, KeyError, OSError, TypeError, ValueError):
            stored = json.loads(self._machine.read(UNSENT_FILE))["unsent"]
            return {key: list(_MESSAGES.read(data)) for key, data in stored.items()}
        return {}

    def _store_unsent(self) -> None:
        """Keep them over a boot. With a full disk they are sent all the same."""
        unsent = {key: box.unsent for key, box in self._boxes.items() if box.unsent}
        with contextlib.suppress(OSError):
            if not unsent:
                self._machine.remove(UNSENT_FILE)
            elif unsent != self._stored:
                data = {key: _MESSAGES.write(messages) for key, messages in unsent.items()}
                self._machine.write(UNSENT_FILE, json.dumps({"version": 1, "unsent": data}).encode(), PRIVATE)
            self._stored = unsent
