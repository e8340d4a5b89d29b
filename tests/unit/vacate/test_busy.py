"""A probe's answer must be one, and a probe that gets none proves nothing."""

import json
import math
from urllib.parse import urlsplit

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import OptionError, ReadError
from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate import busy
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.completions import why_no_answer
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.probe_options import parse_nested_probe

READY = {"url": "http://localhost/v1/completions", "body": {"max_tokens": 8}}
REPEATS = "gave a completion that only repeats one character"
HUNG = "http://localhost gave no answer, and made no progress, for 2m"
LATE = "http://localhost gave no answer within 20m"


def openai(text, tokens=8):
    return json.dumps({"choices": [{"text": text}], "usage": {"completion_tokens": tokens}})


@pytest.mark.parametrize(
    ("reply", "keys", "why"),
    [
        (openai(" Paris."), {}, None),
        (openai("!!!!!!!!"), {}, REPEATS),
        (openai(" ! ! ! !"), {}, REPEATS),
        (openai("\n\n\n\n"), {}, REPEATS),
        (openai("!!!!", tokens=1), {}, None),
        (openai(" 7", tokens=2), {}, None),
        (openai(""), {}, None),
        ('{"choices": [{"message": {"content": null, "reasoning_content": "!!!!"}}]}', {}, REPEATS),
        ('{"content": "GGGG", "tokens_predicted": 4}', {}, REPEATS),
        ('{"response": "!"}\n{"response": "!"}\n{"response": "", "eval_count": 2}\n', {}, REPEATS),
        ('data: {"choices": [{"delta": {"content": "!"}}]}\n\n' * 2 + "data: [DONE]\n", {}, REPEATS),
        ('[{"generated_text": "...."}]', {}, REPEATS),
        ('{"generated_text": "...."}', {"body": {"parameters": {"max_new_tokens": 1}}}, None),
        ('{"generated_text": "...."}', {"body": {"parameters": {"max_new_tokens": 16}}}, REPEATS),
        ("........", {}, None),
        ("[" * 100_000, {}, None),
        (openai("!!!!"), {"expect": "^!+$"}, None),
        (openai("paris"), {"expect": "(?i)Paris"}, None),
        ('{"prompt": "Say OK", "content": "no"}', {"expect": "OK"}, "gave a completion that does not match expect"),
        ('{"status": "ok"}', {"expect": '"ok"'}, None),
        ("503", {"expect": 200}, "gave an answer that does not match expect"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_counts_as_an_answer(reply, keys, why):
    assert why_no_answer(parse_nested_probe("ready", {**READY, **keys}), reply) == why


@pytest.mark.parametrize(
    ("expect", "problem"),
    [
        ("(", "is not a regular expression: missing ), unterminated subpattern at position 0"),
        (True, "is not plain text; quote it"),
    ],
)
def test_a_bad_expect_is_refused_by_name(expect, problem):
    with pytest.raises(OptionError) as raised:
        parse_nested_probe("ready", {**READY, "expect": expect})
    assert str(raised.value) == f"ready.expect: {problem}"


@pytest.fixture
def server(host, monkeypatch):
    """Answers without a socket. Each path has what gives its reply at that time: bytes, a status or None."""
    paths, side_by_side = {}, host.side_by_side

    def answered(jobs, timeout, meanwhile=None):
        if "probe" not in jobs:
            return side_by_side(jobs, timeout, meanwhile)
        reply, end = paths.get(urlsplit(jobs["probe"].args[0].url).path, lambda: 404), host.now + timeout
        while (answer := reply()) is None and host.now < end:
            host.sleep(1)
            if meanwhile:
                meanwhile()
        return {"probe": ReadError("late") if answer is None else answer}

    monkeypatch.setattr(host, "side_by_side", answered)
    host.serve()
    paths["/v1/completions"] = lambda: None
    return paths


def judged(host):
    began = host.now
    condition = busy.Server(host, parse_settings(host.options)).condition(parse_nested_probe("ready", READY))
    return "busy" if condition.is_busy else condition.why_unready, round((host.now - began) / 30) * 30


@pytest.mark.parametrize(
    ("path", "counter", "moves", "expected"),
    [
        ("/metrics", "vllm:generation_tokens_total", True, ("busy", 30)),
        ("/metrics", 'vllm:kv_cache_usage_perc{engine="0"}', True, ("busy", 30)),
        ("/v1/metrics", "prompt_tokens_total", True, ("busy", 30)),
        ("/metrics", "vllm:iteration_tokens_total_count", False, (HUNG, 120)),
        ("/metrics", "llamacpp:n_decode_total", False, (HUNG, 120)),
        ("/metrics", "sglang:generation_tokens_total", False, (LATE, 1200)),
        ("/metrics", "http_requests_total", True, (LATE, 1200)),
        ("/elsewhere", "vllm:generation_tokens_total", True, (LATE, 1200)),
    ],
)
def test_a_server_that_does_not_answer_is_judged_by_its_counters(host, server, path, counter, moves, expected):
    server[path] = lambda: b"%s %f\n" % (counter.encode(), host.now * moves + 1)
    assert judged(host) == expected


@pytest.mark.parametrize(("share", "expected"), [(0.01, (HUNG, 120)), (0.5, (LATE, 1200))])
def test_one_that_does_not_even_show_its_metrics_is_hung_only_if_it_computes_nothing(
    host, server, monkeypatch, share, expected
):
    server["/metrics"] = lambda: None
    monkeypatch.setattr(busy, "cpu_seconds", lambda system, pid: system.now * share)
    assert judged(host) == expected


@pytest.mark.parametrize(
    ("after", "reply", "moves", "expected"),
    [
        (600, openai("Paris").encode(), False, (None, 600)),
        (10, openai("!!!!").encode(), True, (f"http://localhost {REPEATS}", 0)),
        (0, 503, True, ("busy", 0)),
        (0, 503, False, ("http://localhost answered 503", 0)),
        (0, 500, True, ("http://localhost answered 500", 0)),
    ],
)
def test_an_answer_that_comes_in_time_decides(host, server, after, reply, moves, expected):
    due = host.now + after
    server["/v1/completions"] = lambda: reply if host.now >= due else None
    server["/metrics"] = lambda: b"vllm:generation_tokens_total %f\n" % (host.now * moves)
    assert judged(host) == expected


def drained(host, path="/metrics", **options):
    """How long the drain took."""
    began = host.now
    result = host.does("claimed", "drained", drain={"idle": {"url": f"http://localhost{path}"}}, **options)
    return math.floor(host.now - began), result["warnings"]


def test_a_drain_waits_for_a_busy_server_whose_probe_gets_no_answer_and_not_for_a_hung_one(host, server):
    done = host.now + 200
    page = "vllm:iteration_tokens_total_count {}\nvllm:num_requests_running {}\n"
    server["/metrics"] = lambda: page.format(host.now, int(host.now < done)).encode()
    assert drained(host, ready=READY) == (201, [])
    host.does("abandoned")
    server["/metrics"] = lambda: page.format(7, 1).encode()
    warning = f"The server's probe already fails ({HUNG}), so its requests are not waited for."
    assert drained(host, ready=READY, token="u") == (120, [warning])
    host.does("abandoned", token="u")
    assert drained(host, ready=READY, token="v", unready=True)[0] == 0


@pytest.mark.parametrize("sign", ["sglang:num_used_tokens {busy}", 'sglang:realtime_tokens_total{{mode="a"}} {count}'])
def test_a_drain_waits_for_a_prefill_that_sglangs_gauges_do_not_count(host, server, sign):
    done = host.now + 60
    page = f"sglang:num_running_reqs 0\nsglang:num_queue_reqs 0\n{sign}\n"
    server["/metrics"] = lambda: page.format(busy=int(host.now < done), count=min(host.now, done) // 5).encode()
    assert drained(host)[0] in (69, 70)


@pytest.mark.parametrize(
    ("path", "page"),
    [
        ("/v1/metrics", "num_requests_running {}\nnum_requests_waiting 0"),
        ("/prometheus/metrics", "trtllm_num_requests_running 0\ntrtllm_num_requests_waiting {}"),
    ],
)
def test_a_drain_knows_nim_and_trtllm(host, server, path, page):
    done = host.now + 20
    server[path] = lambda: page.format(int(host.now < done)).encode()
    assert drained(host, path) == (21, [])


def test_an_empty_page_is_idle_only_where_tgi_has_had_no_request(host, server):
    server["/metrics"] = lambda: b""
    assert "has no gauge of requests in flight" in host.refuses(
        "claimed", drain={"idle": {"url": "http://localhost/metrics"}}
    )
    server["/info"] = lambda: b'{"router": "text-generation-router"}'
    assert drained(host) == (1, [])
