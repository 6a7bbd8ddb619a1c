import asyncio
import threading
import time
from email.utils import formatdate
from pathlib import Path

import pytest
from support import ask, free_port, scripted_server

from mulligan import MulliganError
from mulligan.core.errors import BackendError, TooLongError
from mulligan.core.recipe import Recipe, RuntimeSettings, Source
from mulligan.core.records import Call, Turn
from mulligan.models.backend import Request
from mulligan.models.endpoints import RetryableError
from mulligan.models.server import ServerBackend

CALL = Call(name="f", arguments={"a": 1})


HI = Request([{"role": "user", "content": "Hi."}], 8)
YES = {"content": "Yes."}


def complete_all(url, count, runtime=None, **source):
    recipe = Recipe(model="unused", runtime=runtime or {})
    return ask(Source(name="m", url=url, **source), recipe, Path(), *[HI] * count)


def complete(url, runtime=None, **source):
    return complete_all(url, 1, runtime, **source)[0].turns[0]


def with_arguments(arguments):
    return {
        "content": None,
        "tool_calls": [{"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}],
    }


@pytest.mark.parametrize(
    ("message", "turn"),
    [
        (with_arguments('{"a": 1}'), Turn(calls=[CALL])),
        ({"content": 'So.<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>'}, Turn(text="So.", calls=[CALL])),
        ({"content": "Yes.", "reasoning_content": "Hm."}, Turn(text="Yes.", reasoning="Hm.")),
        ({"content": None}, Turn()),
        ({"content": "Half \ud83d"}, Turn(text="Half ?")),
    ],
)
def test_replies_are_read_in_each_shape_that_servers_send(message, turn):
    with scripted_server(lambda body: message) as (url, _):
        assert complete(url) == turn


@pytest.mark.parametrize(
    "message", [with_arguments('{"a": oops'), {"content": "It is oops", "finish_reason": "length"}]
)
def test_broken_arguments_and_cut_replies_are_kept_as_malformed(message):  # pitfall 14
    with scripted_server(lambda body: message) as (url, _):
        turn = complete(url)
    assert turn.malformed and "oops" in turn.text and not turn.calls


@pytest.mark.parametrize("trouble", [429, 500, b'{"choices": [', b'{"error": "busy"}'])
def test_a_server_in_trouble_is_asked_again(trouble):
    answers = iter([trouble, YES])
    with scripted_server(lambda body: next(answers)) as (url, _):
        assert complete(url).text == "Yes."


def test_no_request_goes_out_before_retry_after_has_passed():
    times = []

    def reply(body):
        times.append(time.monotonic())
        return (429, {"Retry-After": "1"}, "slow down") if len(times) == 1 else YES

    with scripted_server(reply) as (url, _):
        assert complete(url).text == "Yes."
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(("header", "seconds"), [("120", 120), (90, 90), ("soon", None), ("inf", None), ("nan", None)])
def test_retry_after_is_read_as_seconds_or_as_a_date(header, seconds):
    sent = formatdate(time.time() + header, usegmt=True) if isinstance(header, int) else header
    with scripted_server(lambda body: (429, {"retry-after": sent}, "slow down")) as (url, _):
        backend = ServerBackend(Source(name="m", url=url), RuntimeSettings())
        with pytest.raises(RetryableError) as failure:
            asyncio.run(backend._post(Request([{"role": "user", "content": "Hi"}], 8), url))
    assert failure.value.retry_after == (seconds and pytest.approx(seconds, abs=5))


def test_a_rate_limit_uses_up_no_retries_while_other_requests_get_through():
    lock, last = threading.Lock(), [0.0]

    def reply(body):
        with lock:
            if time.monotonic() - last[0] < 0.05:
                return 429, {"retry-after-ms": "100"}, "slow down"
            last[0] = time.monotonic()
        return YES

    with scripted_server(reply) as (url, seen):
        assert len(complete_all(url, 12, {"retries": 3})) == 12
    assert len(seen) > 24


@pytest.mark.parametrize(
    ("answer", "kind", "requests"),
    [
        (500, BackendError, 3),
        ((400, {}, "flagged by the content filter"), BackendError, 1),
        ((400, {}, "This model's maximum context length is 8 tokens"), TooLongError, 1),
        ((429, {}, "insufficient_quota"), MulliganError, 1),
        (404, MulliganError, 1),
    ],
)
def test_only_what_may_pass_is_retried(answer, kind, requests):
    with scripted_server(lambda body: answer) as (url, seen), pytest.raises(MulliganError) as caught:
        complete(url, {"retries": 2})
    assert (type(caught.value), len(seen)) == (kind, requests)


def test_a_server_that_hangs_is_given_up_on():
    released = threading.Event()
    with scripted_server(lambda body: released.wait() and YES) as (url, _):
        with pytest.raises(BackendError, match=r"runtime\.timeout"):
            complete(url, {"timeout": 0.2, "retries": 0})
        released.set()


def test_several_endpoints_share_the_load_and_a_dead_one_costs_nothing():
    with scripted_server(lambda body: YES) as (one, first), scripted_server(lambda body: YES) as (two, second):
        complete_all(f"{one}, {two}", 8)
        assert len(first) == len(second) == 4
        complete_all([f"http://127.0.0.1:{free_port()}/v1", two], 8, {"retries": 0})
        assert len(second) == 12


def test_options_add_replace_and_remove_fields_of_a_request():
    with scripted_server(lambda body: YES) as (url, seen):
        complete(url, options={"max_tokens": None, "max_completion_tokens": 99, "temperature": 1})
    assert "max_tokens" not in seen[0] and (seen[0]["max_completion_tokens"], seen[0]["temperature"]) == (99, 1)


def test_only_the_named_key_is_sent_and_it_reaches_no_message(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unrelated-secret")
    monkeypatch.setenv("JUDGE_KEY", "named-secret")
    with scripted_server(lambda body: 401) as (url, seen):
        for source in ({}, {"api_key_env": "JUDGE_KEY"}):
            with pytest.raises(MulliganError, match="401") as caught:
                complete(url, **source)
            assert "secret" not in str(caught.value)
    assert [request["authorization"] for request in seen] == ["Bearer none", "Bearer named-secret"]


@pytest.mark.parametrize(
    ("failure", "requests"),
    [
        ({"finish_reason": "error"}, 2),
        ({"finish_reason": "insufficient_system_resource"}, 2),
        ({"finish_reason": "content_filter"}, 1),
        ({"refusal": "I cannot help with that."}, 1),
    ],
)
def test_a_providers_failure_under_status_200_is_no_turn_of_the_models(failure, requests):  # pitfall 33
    with scripted_server(lambda body: YES | failure) as (url, seen), pytest.raises(BackendError, match="gave no reply"):
        complete(url, {"retries": 1})
    assert len(seen) == requests
    with scripted_server(lambda body: [YES | failure, {"content": "No."}]) as (url, _):
        assert complete_all(url, 1)[0].turns == (Turn(text="No."),)


BLOCK = '<tool_call>\n{"name": "f", "arguments": {"a": 1}}\n</tool_call>'
PARTS = [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}, {"type": "text", "text": "No such plant."}]


@pytest.mark.parametrize(
    ("content", "turn"),
    [
        (f"I could send {BLOCK} now.\n</think>\n\n{BLOCK}", Turn(reasoning=f"I could send {BLOCK} now.", calls=[CALL])),
        (f"A <tool_call> is due.</think>{BLOCK}", Turn(reasoning="A <tool_call> is due.", calls=[CALL])),
        (f"{BLOCK}? No.</think>Sorry.", Turn(reasoning=f"{BLOCK}? No.", text="Sorry.")),
        (BLOCK.replace("1", '"</think>"'), Turn(calls=[CALL.but(arguments={"a": "</think>"})])),
        (PARTS, Turn(text="No such plant.", reasoning="hm")),
    ],
)
def test_reasoning_is_told_from_the_reply_and_a_call_that_it_drafts_is_not_run(content, turn):  # pitfall 31
    with scripted_server(lambda body: {"content": content}) as (url, _):
        assert complete(url) == turn
