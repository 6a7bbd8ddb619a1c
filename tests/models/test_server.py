import asyncio

import pytest
from support import scripted_server

from mulligan import MulliganError
from mulligan.core.recipe import RuntimeSettings, Source
from mulligan.core.records import Call, Turn
from mulligan.models.backend import Request
from mulligan.models.server import ServerBackend

CALL = Call(name="f", arguments={"a": 1})


def complete(url, **source):
    async def once():
        backend = ServerBackend(Source(name="m", url=url, **source), RuntimeSettings())
        try:
            return await backend.complete(Request([{"role": "user", "content": "Hi."}], 8))
        finally:
            await backend.close()

    return asyncio.run(once())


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


def test_a_busy_server_is_asked_again():
    answers = iter([429, 500, {"content": "Yes."}])
    with scripted_server(lambda body: next(answers)) as (url, _):
        assert complete(url).text == "Yes."


def test_only_the_named_key_is_sent_and_it_reaches_no_message(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unrelated-secret")
    monkeypatch.setenv("JUDGE_KEY", "named-secret")
    with scripted_server(lambda body: 401) as (url, seen):
        for source in ({}, {"api_key_env": "JUDGE_KEY"}):
            with pytest.raises(MulliganError, match="401") as caught:
                complete(url, **source)
            assert "secret" not in str(caught.value)
    assert [request["authorization"] for request in seen] == ["Bearer none", "Bearer named-secret"]
