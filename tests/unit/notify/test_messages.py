"""Which entries become which messages, and when those go."""

import json

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import OptionError
from ansible_collections.gpufleet.admission.plugins.module_utils._gate.events import Event
from ansible_collections.gpufleet.admission.plugins.module_utils._notify.messages import Mailbox, Message, message_for
from ansible_collections.gpufleet.admission.plugins.module_utils._notify.options import (
    EVENTS,
    NEED_A_PERSON,
    parse_notify,
)
from lab.image import ROOT

URL = "https://example.org/hunter2"


def message(text="Refused.", event="fence", at=0):
    return Message(event, (text,), at, at)


def deliveries(arrivals, seconds, works=lambda now: True):
    """When each message arrives, and how many entries it stands for."""
    box, found = Mailbox(), []
    for now in range(seconds):
        for each in arrivals(now):
            box.add(each)
        if taken := box.take(now, now):
            found += [(now, taken.times)] * works(now)
            box.settle(works(now), now)
    return found, box


def test_a_thousand_hits_in_an_hour_make_five_messages_that_count_them_all():
    found, box = deliveries(lambda now: [message(f"Refused pid {now}.", at=now)] * (now % 3 == 0 and now < 3000), 13000)
    assert (found, box.is_idle(13000)) == ([(0, 1), (60, 20), (360, 100), (1860, 500), (5460, 379)], True)


def test_news_waits_a_minute_at_most_and_another_event_not_at_all():
    def arrivals(now):
        more = {400: message("Refused spark-2."), 401: message("Ended.", "ended")}
        return [*[message("Refused spark-1.")] * (now < 390), *filter(None, [more.get(now)])]

    assert deliveries(arrivals, 500)[0] == [(0, 1), (60, 60), (360, 300), (401, 1), (420, 30)]


def test_a_receiver_that_is_down_gets_one_message_later_unless_that_takes_three_days():
    found, box = deliveries(lambda now: [message(at=now)] * (now < 5), 700, works=lambda now: now > 500)
    assert (found, box.failures) == ([(606, 5)], 0)
    box = Mailbox([message()])
    assert (box.is_idle(0), box.take(0, 3 * 86400), box.is_idle(0)) == (False, None, True)


def test_a_message_says_when_it_is_late_or_folded_and_names_stay_text():
    first = message("Held by <!channel> @here a@b.")
    assert first.text("spark", 90) == "spark: Held by \u2039!channel\u203a \uff20here a@b."
    assert message().text("spark", 91) == "spark: Refused. (at 1970-01-01T00:00:00Z)"
    for text in "ABCD":
        first = first.joined(message(f"{text}.", at=5))
    assert json.loads(first.body(parse_notify(URL)[0], "spark", 6)) == {
        "text": "spark: B. C. D. (5 times since 1970-01-01T00:00:00Z)",
        "host": "spark",
        "event": "fence",
        "count": 5,
        "time": "1970-01-01T00:00:05Z",
    }


@pytest.mark.parametrize(
    ("event", "details", "events", "sent_as"),
    [
        ("ended", {}, NEED_A_PERSON, "ended"),
        ("fence", {"quiet": True}, EVENTS, None),
        ("restore", {"result": "restored"}, NEED_A_PERSON, None),
        ("restore", {"result": "rolled_back"}, NEED_A_PERSON, "rollback"),
        ("restore", {"result": "rolled_back"}, ["restore"], "restore"),
        ("not_notified", {}, EVENTS, None),
    ],
)
def test_which_entries_are_sent(event, details, events, sent_as):
    entry = Event(event, "a\nGPUFLEET_EVENT=ended", "ops", details=details).entry().decode()
    assert message_for(entry, events, 0) == (sent_as and message("a\\nGPUFLEET_EVENT=ended", sent_as))


def test_every_event_of_the_history_can_be_chosen():
    rows = (ROOT / "docs/status.md").read_text().partition("## Events")[2].partition("WHO is")[0].splitlines()
    named = {name for row in rows if row.startswith("| `") for name in row.split("|")[1].split("`")[1::2]}
    assert named ^ set(EVENTS) == {"not_notified", "rollback"}


@pytest.mark.parametrize("typed", [URL, [URL], {"url": URL}, json.dumps([{"url": URL, "format": "JSON"}])])
def test_a_receiver_as_people_type_it(typed):
    ((call, events, is_text, _twins),) = parse_notify(typed)
    assert (call.url, call.timeout, events, is_text) == (URL, 60, NEED_A_PERSON, False)


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"format": "html"}, "notify.format: 'html' is not json or text"),
        ({"events": "fence,fense"}, "notify.events: 'fense' is not all or one of admitted, body_ended, "),
        ({"body": "hunter2"}, "notify.body: is a mapping of more keys for the JSON, such as {chat_id: 7}"),
        ({"event": "fence"}, "notify: unknown key 'event'; the keys are url, "),
        ({"url": "ntfy.sh/hunter2"}, "notify.url: is not a URL such as "),
    ],
)
def test_a_bad_receiver_is_refused_by_name_and_without_its_secret(keys, problem):
    with pytest.raises(OptionError) as raised:
        parse_notify([{"url": URL, **keys}])
    assert (str(raised.value)[: len(problem)], "hunter2" in str(raised.value)) == (problem, False)


def test_receivers_that_differ_only_in_a_header_are_told_apart_and_keep_their_keys_when_it_is_corrected():
    def keys(*tokens):
        return [each.key for each in parse_notify([{"url": "http://a/", "headers": {"Key": it}} for it in tokens])]

    assert (len({*keys("a", "b")}), keys("a", "b") == keys("c", "b"), keys("a") == keys("a", "b")[:1]) == (
        2,
        True,
        True,
    )


def test_the_oldest_goes_first_and_age_counts_from_the_entry():
    now = 1.8e9
    box = Mailbox([message("New.", "ended", now), message("Old.", at=now - 1)])
    assert box.take(0, now).text("spark", now) == "spark: Old."


def test_repeats_go_at_the_first_pace_again_after_two_quiet_spells():
    def second_and_third(pause):
        return deliveries(lambda now: [message(at=now)] * (now in (0, pause, pause + 1)), 500)[0][1:]

    assert (second_and_third(119), second_and_third(120)) == ([(119, 1), (419, 1)], [(120, 1), (180, 1)])
    _found, box = deliveries(lambda now: [message()], 1)
    assert (box.is_idle(119), box.is_idle(120)) == (False, True)


def test_a_body_is_kept_and_a_receiver_is_no_number():
    assert parse_notify({"url": URL, "body": {"chat_id": 7}})[0].call.body == {"chat_id": 7}
    with pytest.raises(OptionError) as raised:
        parse_notify([URL, 7])
    assert (
        str(raised.value) == "notify: is a list of URLs, of commands, or of mappings such as {url: URL, format: text}"
    )
