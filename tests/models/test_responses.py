"""OpenAI's newest models, on loopback: they take tools only in the Responses API, whose forms OpenAI's client has."""

import json
from pathlib import Path

import pytest
from openai.types.responses import Response, ResponseInputItemParam, ToolParam
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from pydantic import TypeAdapter
from support import CALLS_ONLY, ask, lines, scripted_server

from mulligan import Run
from mulligan.core.errors import BackendError
from mulligan.core.recipe import Recipe, Source
from mulligan.core.records import Call
from mulligan.core.schemas import function_schema
from mulligan.models.backend import Request
from mulligan.models.messages import CUT_OFF
from mulligan.models.template_probe import ASK, CONVERSATION, TOOLS

NO_TOOLS = (
    "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. To use function tools, use "
    "/v1/responses or set reasoning_effort to 'none'."
)
USAGE = {
    "input_tokens": 1000,
    "input_tokens_details": {"cached_tokens": 200, "cache_write_tokens": 800},
    "output_tokens": 50,
    "output_tokens_details": {"reasoning_tokens": 40},
    "total_tokens": 1050,
}
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": []}


def saying(**part):
    part = {"type": "refusal"} | part if "refusal" in part else {"type": "output_text", "annotations": []} | part
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}


def first_tool(body):
    call = {"type": "function_call", "call_id": "c1", "name": body["tools"][0]["name"], "arguments": "{}"}
    return {"output": [THOUGHT, saying(text="Looking."), call]}


def newest(answer=first_tool, on_chat=(400, {}, NO_TOOLS)):
    def reply(body):
        if "messages" in body:
            return on_chat
        if unknown := body.keys() - ResponseCreateParamsNonStreaming.__annotations__.keys():
            return 400, {}, f"Unknown parameter: '{min(unknown)}'."
        if "temperature" in body:
            return 400, {}, "Unsupported parameter: 'temperature' is not supported with this model."
        if any("." in tool["name"] for tool in body.get("tools", ())):
            return 400, {}, "Invalid 'tools[0].name': string does not match pattern."
        fixed = {"id": "r", "object": "response", "created_at": 0, "model": "m-1", "status": "completed", "tools": []}
        whole = fixed | {"parallel_tool_calls": True, "tool_choice": "auto", "usage": USAGE} | answer(body)
        return Response.model_validate(whole).model_dump_json().encode()

    return reply


def one_request(reply, request, **source):
    with scripted_server(reply) as (url, seen):
        recipe = Recipe(model="unused", runtime={"retries": 0})
        return ask(Source(name="m", url=url, **source), recipe, Path(), request)[0], seen


def test_a_teacher_needs_only_a_name_and_a_url_and_is_charged_for_its_cache_writes(tmp_path):
    with scripted_server(newest()) as (url, seen):
        teacher = f"generate.teacher={{name: m, url: '{url}', price: {{input: 5, output: 30, cached_input: 0.5}}}}"
        small = ["generate={episodes: 2, stop_episodes: 0, clean_episodes: 0}", "runtime.concurrency=1"]
        counts = Run("smoke", tmp_path, ["model=unused", *small, *CALLS_ONLY, teacher]).generate()
    taught = [one["turn"] for one in lines(tmp_path / "candidates.jsonl") if one["source"] == "teacher"]
    assert taught and all(turn["calls"] for turn in taught)
    assert [body["path"] for body in seen] == ["/v1/chat/completions"] + ["/v1/responses"] * (counts["requests"] + 1)
    assert counts["cost"] == pytest.approx(counts["requests"] * (800 * 6.25 + 200 * 0.5 + 50 * 30) / 1e6)


def test_a_history_and_the_users_effort_arrive_whole_and_nothing_is_stored():
    reply, seen = one_request(
        newest(), Request(CONVERSATION, 99, TOOLS, samples=2), options={"reasoning_effort": "low"}
    )
    sent = seen[-1]
    TypeAdapter(list[ResponseInputItemParam]).validate_python(sent["input"])
    TypeAdapter(list[ToolParam]).validate_python(sent["tools"])
    assert (sent["reasoning"], sent["max_output_tokens"], sent["store"]) == ({"effort": "low"}, 99, False)
    assert [tool["strict"] for tool in sent["tools"]] == [False] * len(TOOLS)
    calls = [call for message in CONVERSATION for call in message.get("tool_calls", ())]
    assert [(item["call_id"], item["arguments"]) for item in sent["input"] if "arguments" in item] == [
        (call["id"], call["function"]["arguments"]) for call in calls
    ]
    assert [item["call_id"] for item in sent["input"] if "output" in item] == [call["id"] for call in calls]
    words = [item.get("content", item.get("output")) for item in sent["input"] if "arguments" not in item]
    assert words == [
        message["content"] for message in CONVERSATION if message["content"] or "tool_calls" not in message
    ]
    assert (reply.served.model, reply.turns[0].text) == ("m-1", "Looking.")


def test_other_refusals_are_met_there_too():
    reply, _ = one_request(newest(), Request(ASK, 99, [function_schema("orders.get", "", {}, [])]))
    assert reply.turns[0].calls == (Call(name="orders.get", arguments={}),)


def test_a_field_of_the_users_own_is_not_given_up():
    with pytest.raises(BackendError, match="Unknown parameter: 'seed'"):
        one_request(newest(), Request(ASK, 99, TOOLS), options={"seed": 1})


def test_a_judge_that_has_no_chat_completions_at_all_gets_its_schema():
    on_chat = 404, {}, "This model is only supported in v1/responses and not in v1/chat/completions."
    verdict = newest(lambda body: {"output": [saying(text=json.dumps(body["text"]))]}, on_chat)
    reply, _ = one_request(verdict, Request(ASK, 99, schema={"type": "object"}))
    shape = {"type": "json_schema", "name": "reply", "schema": {"type": "object"}, "strict": True}
    assert json.loads(reply.turns[0].text) == {"format": shape}


def stopped(reason):
    return {"output": [THOUGHT], "status": "incomplete", "incomplete_details": {"reason": reason}}


def test_a_reply_that_was_all_thinking_is_cut_off():
    reply, _ = one_request(newest(lambda body: stopped("max_output_tokens")), Request(ASK, 99, TOOLS))
    assert reply.turns[0].malformed == CUT_OFF


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (stopped("content_filter"), "content_filter"),
        ({"output": [saying(refusal="No.")]}, "refusal"),
        ({"output": [], "status": "failed"}, "error"),
    ],
)
def test_a_providers_failure_is_no_turn_of_the_models(answer, why):
    with pytest.raises(BackendError, match=f"gave no reply of 'm': {why}"):
        one_request(newest(lambda body: answer), Request(ASK, 99, TOOLS))


@pytest.mark.parametrize("body", [b"[]", b"{}", b'{"status": "completed", "output": [1]}', b"<html>"])
def test_a_body_that_is_no_response_is_no_reply(body):
    with pytest.raises(BackendError, match="sent no chat completion"):
        one_request(lambda sent: (400, {}, NO_TOOLS) if "messages" in sent else body, Request(ASK, 99, TOOLS))
