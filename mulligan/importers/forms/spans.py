"""Reads OpenTelemetry spans that follow its own GenAI conventions or OpenInference's."""

from collections.abc import Iterator
from typing import Any

from mulligan.core.records import Json
from mulligan.importers.files import unpacked
from mulligan.importers.forms.blocks import first

_ERROR = (2, "2", "ERROR", "STATUS_CODE_ERROR")


def in_export(record: Json) -> list[Json]:
    """Returns the spans of an OTLP export, with the spans of failed tool calls first."""
    found = [
        span
        for one in record["resourceSpans"]
        for scope in one.get("scopeSpans", ())
        for span in scope.get("spans", ())
    ]
    return sorted(({"attributes": []} | span for span in found), key=lambda span: not facts(span).get("failed_call"))


def _value(typed: Json) -> Any:
    if "arrayValue" in typed:
        return list(map(_value, typed["arrayValue"].get("values", ())))
    if "kvlistValue" in typed:
        return {pair["key"]: _value(pair["value"]) for pair in typed["kvlistValue"].get("values", ())}
    return int(typed["intValue"]) if "intValue" in typed else next(iter(typed.values()), None)


def _flat(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if (
        isinstance(value, dict | list)
        and not path.endswith(("arguments", "json_schema", "content"))
        and not path.startswith("gen_ai.")
    ):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flat(item, f"{path}.{key}".lstrip("."))
    else:
        yield path, value


def _attributes(span: Json) -> Json:
    """Returns a span's attributes by their dotted names.

    OTLP lists attributes, Phoenix nests them, and a table has a column for each.
    """
    held = unpacked(span.get("attributes")) or {}
    if isinstance(held, list):
        return {pair["key"]: _value(pair["value"]) for pair in held}
    columns = {key.removeprefix("attributes."): unpacked(v) for key, v in span.items() if key.startswith("attributes.")}
    nested = {
        f"gen_ai.{a}.{b}": v
        for a, own in held.get("gen_ai", {}).items()
        if isinstance(own, dict)
        for b, v in own.items()
    }
    return dict(_flat({key: value for key, value in (held | columns).items() if key != "gen_ai"}, "")) | nested


def is_span(record: Json) -> bool:
    ids = {"span_id", "spanId", "trace_id", "traceId", "context", "context.span_id"}
    return (
        "messages" not in record and bool(ids & record.keys()) and any(key.startswith("attributes") for key in record)
    )


def is_openinference(record: Json) -> bool:
    attributes = _attributes(record) if is_span(record) else {}
    asks = any(key.startswith("llm.input_messages") for key in attributes)
    return asks and attributes.get("openinference.span.kind", "LLM") == "LLM"


def facts(span: Json) -> Json:
    """Returns the ids of a span's trace and conversation, and the id of its tool call if that call failed."""
    attributes, status = _attributes(span), span.get("status") or span
    trace = first(span, "trace_id", "traceId", "context.trace_id") or (span.get("context") or {}).get("trace_id")
    code = first(status, "status_code", "code") if isinstance(status, dict) else status
    call = first(attributes, "gen_ai.tool.call.id", "tool.id", "tool_call.id") if code in _ERROR else None
    return {
        "trace": trace,
        "conversation": first(attributes, "gen_ai.conversation.id", "session.id"),
        "failed_call": call,
    }


def _listed(attributes: Json, prefix: str) -> list[Json]:
    """Rebuilds a list of objects from flat attributes such as `PREFIX.0.role`."""
    found: dict[int, Json] = {}
    for key, value in attributes.items():
        index, _, rest = key.removeprefix(f"{prefix}.").partition(".")
        if key.startswith(f"{prefix}.") and index.isdecimal():
            found.setdefault(int(index), {})[rest] = value
    return [found[index] for index in sorted(found)]


def _beside(attributes: Json) -> Json:
    """Returns the attributes that are not part of the log, so that `--outcome` and `--group-by` can name them."""
    return {
        "attributes": {
            key: value
            for key, value in attributes.items()
            if not key.startswith(("llm.", "gen_ai.input", "gen_ai.output", "input.", "output."))
        }
    }


def _openinference_message(held: Json) -> Json:
    parts = _listed(held, "message.contents")
    content = [{key.removeprefix("message_content."): value for key, value in part.items()} for part in parts]
    calls = [
        {
            key: call.get(f"tool_call.{path}")
            for key, path in (("id", "id"), ("name", "function.name"), ("arguments", "function.arguments"))
        }
        for call in _listed(held, "message.tool_calls")
    ]
    if name := held.get("message.function_call_name"):
        calls.append({"name": name, "arguments": held.get("message.function_call_arguments_json")})
    own = {key: held.get(f"message.{key}") for key in ("role", "name", "tool_call_id")}
    content = [part for part in content if part.get("type") != "tool_use"]  # `calls` already has them
    # Each item of the Responses API is logged as a message of its own, so consecutive ones join into one turn.
    return own | {"content": content or held.get("message.content"), "tool_calls": calls, "joins": True}


def openinference(span: Json) -> Json:
    """Returns the log in an OpenInference span."""
    attributes = _attributes(span)
    messages = [one for side in ("input", "output") for one in _listed(attributes, f"llm.{side}_messages")]
    tools = [tool["tool.json_schema"] for tool in _listed(attributes, "llm.tools")]
    return _beside(attributes) | {"messages": list(map(_openinference_message, messages)), "tools": tools}


def _indexed_message(held: Json) -> Json:
    return held | {"role": held.get("role", "assistant"), "tool_calls": _listed(held, "tool_calls")}


def gen_ai(span: Json) -> Json | None:
    """Returns the log in a GenAI span, or None unless the span is a request to a model and has its messages.

    It also reads the older convention, in which each field of a message is an attribute of its own.
    """
    attributes = _attributes(span)
    if attributes.get("gen_ai.operation.name") in ("invoke_agent", "execute_tool", "invoke_workflow"):
        return None
    asked, replies = (unpacked(attributes.get(f"gen_ai.{side}.messages")) for side in ("input", "output"))
    asked = asked or list(map(_indexed_message, _listed(attributes, "gen_ai.prompt")))
    replies = replies or list(map(_indexed_message, _listed(attributes, "gen_ai.completion")))
    if isinstance(asked, str) or isinstance(replies, str):
        raise ValueError(
            "its messages are cut short or are no JSON; raise the exporter's limit on an attribute's length"
        )
    tools = attributes.get("gen_ai.tool.definitions") or _listed(attributes, "llm.request.functions")
    log = {"messages": [*asked, *replies], "system": attributes.get("gen_ai.system_instructions"), "tools": tools}
    return _beside(attributes) | log if asked else None
