"""A chat completion by way of OpenAI's Responses API, the only one in which its newest models both think and call.

As on chat completions, the model is not sent its own hidden reasoning from earlier turns.
"""

from collections.abc import Collection, Iterator
from typing import Any

from openai.types.chat import ChatCompletion

from mulligan.core.records import Json

_RENAMED = dict.fromkeys(("max_tokens", "max_completion_tokens"), "max_output_tokens")
_NOT_OFFERED = {"seed", "n"}
_FINISH_REASONS = {"max_output_tokens": "length", "content_filter": "content_filter"}


def _items(message: Json) -> Iterator[Json]:
    if message["role"] == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
        return
    calls = message.get("tool_calls") or ()
    if message["content"] or not calls:
        yield {"role": message["role"], "content": message["content"]}
    for call in calls:
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def responses_body(chat: Json, options: Collection[str]) -> Json:
    """The request for a chat completion, as one for a response. Fields that the user's `options` set all stay."""
    unwanted = _NOT_OFFERED.difference(options)
    body = {_RENAMED.get(name, name): value for name, value in chat.items() if name not in unwanted}
    body["input"] = [item for message in body.pop("messages") for item in _items(message)]
    if "tools" in body:  # here a tool is strict by default, which would make every optional argument a required one
        body["tools"] = [{"type": "function", "strict": False, **tool["function"]} for tool in body["tools"]]
    if effort := body.pop("reasoning_effort", None):
        body["reasoning"] = {"effort": effort} | body.get("reasoning", {})
    if verbosity := body.pop("verbosity", None):
        body["text"] = {"verbosity": verbosity}
    if shape := body.pop("response_format", None):
        body["text"] = body.get("text", {}) | {"format": {"type": shape["type"], **shape.get("json_schema", {})}}
    return {"store": False} | body  # or OpenAI would keep the user's conversations for 30 days


def _choice(response: Json) -> Json:
    output = response["output"]
    parts = [part for item in output if item["type"] == "message" for part in item["content"]]
    calls = [
        {"id": item["call_id"], "type": "function", "function": {"name": item["name"], "arguments": item["arguments"]}}
        for item in output
        if item["type"] == "function_call"
    ]
    message = {
        "role": "assistant",
        "content": "\n".join(part["text"] for part in parts if part["type"] == "output_text"),
        "refusal": next((part["refusal"] for part in parts if part["type"] == "refusal"), None),
        "tool_calls": calls,
    }
    why = (response.get("incomplete_details") or {}).get("reason", "")
    finish = "stop" if response["status"] == "completed" else _FINISH_REASONS.get(why, "error")
    return {"message": message, "finish_reason": finish}


def as_completion(response: Any) -> ChatCompletion:
    """A response in the form of a chat completion. Raises ValueError if it is no response."""
    try:
        used = response.get("usage") or {}
        usage = {
            "prompt_tokens": used.get("input_tokens"),
            "prompt_tokens_details": used.get("input_tokens_details"),
            "completion_tokens": used.get("output_tokens"),
            "total_tokens": used.get("total_tokens"),
        }
        return ChatCompletion.construct(model=response.get("model"), choices=[_choice(response)], usage=usage)
    except (TypeError, AttributeError, KeyError) as error:
        raise ValueError("the body is not a response") from error
