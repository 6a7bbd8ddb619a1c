"""Extracts logs from traces and benchmark results, where one record may hold one log, many logs or none."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from mulligan.core.records import Json
from mulligan.importers.files import unpacked
from mulligan.importers.forms import nemo_gym, spans
from mulligan.importers.forms.blocks import Answer, first, objects, use

FACTS = "(facts)"
"""The key under which a reader puts what it knows of a log: its `form`, whether it `passed`, and the ids of its `trace`
and its `conversation`. A record that is not a log has only this key, which may hold the id of a `failed_call`."""
_SCORES = {"C": True, "I": False, "N": False, "P": False}


def _tau_bench(record: Json) -> Iterator[Json]:
    yield record | {FACTS: {"passed": record["reward"] == 1 if "reward" in record else None}}


def _tau2_results(record: Json) -> Iterator[Json]:
    environment = (record.get("info") or {}).get("environment_info") or {}
    for simulation in objects(record["simulations"], "simulations"):
        yield simulation | {
            "policy": simulation.get("policy") or environment.get("policy"),
            "reward_info": simulation.get("reward_info"),
        }


def _tau2(record: Json) -> Iterator[Json]:
    reward = (unpacked(record["reward_info"]) or {}).get("reward")
    yield record | {"system": record.get("policy"), FACTS: {"passed": None if reward is None else reward == 1}}


def _attached(value: Any, attachments: Json) -> Any:
    if isinstance(value, dict):
        return {key: _attached(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_attached(item, attachments) for item in value]
    is_link = isinstance(value, str) and value.startswith("attachment://")
    return attachments[value.removeprefix("attachment://")] if is_link else value


def _inspect_sample(sample: Json) -> Iterator[Json]:
    """Yields the log of an Inspect sample. It has passed only if every scorer that gives right or wrong gives right."""
    asked = [event for event in sample.get("events") or () if event.get("event") == "model"]
    tools = {tool["name"]: tool for event in asked for tool in event.get("tools") or ()}
    values = [score.get("value") for score in (sample.get("scores") or {}).values()]
    marks = [_SCORES.get(v) if isinstance(v, str) else v == 1 if v in (0, 1) else None for v in values]
    passed = all(marks) if (marks := [mark for mark in marks if mark is not None]) else None
    held = _attached({"messages": sample["messages"], "tools": [*tools.values()]}, sample.get("attachments") or {})
    own = {key: sample.get(key) for key in ("id", "epoch", "metadata", "scores")}
    yield own | held | {FACTS: {"passed": passed, "conversation": sample.get("id")}}


def _atif(record: Json) -> Iterator[Json]:
    messages: list[Json] = []
    for step in objects(record["steps"], "steps"):
        made = objects(step.get("tool_calls"), "tool_calls")
        calls = [use(one.get("tool_call_id"), one.get("function_name"), one.get("arguments")) for one in made]
        said = step.get("message") if isinstance(step.get("message"), list) else [step.get("message")]
        role = "assistant" if step["source"] == "agent" else step["source"]
        weight = 0 if step.get("is_copied_context") else None
        messages.append(
            {
                "role": role,
                "content": [*(said or ()), *calls],
                "reasoning": step.get("reasoning_content"),
                "weight": weight,
            }
        )
        results = objects((step.get("observation") or {}).get("results"), "results")
        for result in results:
            # A terminal returns one screen for several calls that send keys, so the last call gets the result.
            id_ = result.get("source_call_id") or (calls[-1].id if len(results) == 1 < len(calls) else None)
            content = [Answer(id_, None, result.get("content"))] if calls else result.get("content")
            messages += [{"role": "tool" if calls else "user", "content": content}] if content else []
    own = {key: value for key, value in record.items() if key != "steps"}
    yield own | {"messages": messages, "tools": (record.get("agent") or {}).get("tool_definitions"), FACTS: {}}


def _langfuse_trace(record: Json) -> Iterator[Json]:
    """Yields each observation of a Langfuse trace.

    Each generation holds the whole conversation so far, so the import later marks the earlier ones as continued.
    """
    trace = {
        key: value
        for key, value in (record.get("trace") or record).items()
        if key not in ("observations", "input", "output")
    }
    if not (
        held := [one for one in record["observations"] if isinstance(one, dict)]
    ):  # listed traces have only their ids
        yield {key: value for key, value in record.items() if key != "observations"}
    for observation in held:
        yield (
            trace
            | {"traceId": trace.get("id")}
            | {key: value for key, value in observation.items() if value is not None}
        )


def _langfuse_observation(record: Json) -> Iterator[Json]:
    facts = {"trace": first(record, "traceId", "trace_id")}
    yield record | {FACTS: facts} if record["type"] == "GENERATION" and record.get("input") else {FACTS: facts}


def _langsmith_run(record: Json) -> Iterator[Json]:
    """Yields the log of a LangSmith run that is a model call, or is the outermost run and has a graph's whole state."""
    is_model = record["run_type"] in ("llm", "chat_model")
    state = record.get("outputs") if not record.get("parent_run_id") else None
    facts = {FACTS: {"trace": record.get("trace_id")}}
    tools = ((record.get("extra") or {}).get("invocation_params") or {}).get("tools")
    if is_model and "messages" in (record.get("inputs") or ()):
        yield {"tools": tools} | record | facts
    else:
        yield record | state | facts | {"inputs": None} if isinstance(state, dict) and "messages" in state else facts


def _is_observation(record: Json) -> bool:
    kinds = ("SPAN", "EVENT", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")
    return record.get("type") == "GENERATION" or (record.get("type") in kinds and "messages" not in record)


def _is_page(record: Json) -> bool:
    return record.keys() <= {"data", "runs", "meta", "cursors"} and isinstance(first(record, "data", "runs"), list)


FORMS: list[tuple[str, Callable[[Json], object], Callable[[Json], Iterable[Any]]]] = [
    ("nemo-gym", lambda r: nemo_gym.REQUEST in r, lambda r: [nemo_gym.log_of(r) | {FACTS: nemo_gym.facts(r)}]),
    ("tau-bench", lambda r: "traj" in r, _tau_bench),
    ("tau2", lambda r: "simulations" in r, _tau2_results),
    ("tau2", lambda r: "reward_info" in r and "messages" in r, _tau2),
    ("inspect", lambda r: "eval" in r and "samples" in r, lambda r: objects(r["samples"], "samples")),
    ("inspect", lambda r: "epoch" in r and "messages" in r and "id" in r, _inspect_sample),
    ("atif", lambda r: str(r.get("schema_version")).startswith("ATIF"), _atif),
    ("langfuse", lambda r: isinstance(r.get("observations"), list), _langfuse_trace),
    ("langfuse", _is_observation, _langfuse_observation),
    ("langsmith", lambda r: "run_type" in r, _langsmith_run),
    ("litellm", lambda r: "call_type" in r, lambda r: [r | {FACTS: {}}]),
    ("", lambda r: "resourceSpans" in r, spans.in_export),
    ("openinference", spans.is_openinference, lambda r: [_of_span(r, spans.openinference(r))]),
    ("opentelemetry", spans.is_span, lambda r: [_of_span(r, spans.gen_ai(r))]),
    ("", _is_page, lambda r: first(r, "data", "runs")),
]
"""The known formats of records. Each has a name, a test for a record in it, and a reader. A reader gives logs, or
further records to be read in the same way."""


def _of_span(span: Json, log: Json | None) -> Json:
    return (log or {}) | {FACTS: spans.facts(span)}


def _unwrapped(record: Any) -> tuple[str, list[Any]] | None:
    """Returns the name of the first format that fits a record and what its reader gives, or None if none fits."""
    for name, fits, read in FORMS if isinstance(record, dict) and FACTS not in record else ():
        try:
            if fits(record):
                return name, list(read(record))
        except (AttributeError, KeyError, IndexError, TypeError) as error:
            raise ValueError(f"it looks like {name or 'an export'}, but differs from that form ({error!r})") from error
    return None


@dataclass
class Unwrapper:
    """Extracts the logs from the records of one file.

    When a tool's span has failed, that call's result is marked as a failure in the later logs of the same trace.
    """

    passed_over: int = 0
    """The number of spans and observations that were skipped because they are not requests to a model."""
    _failed: dict[object, list[object]] = field(default_factory=dict)

    def logs(self, record: Any, form: str = "") -> Iterator[Any]:
        """Yields the logs in one record. Raises ValueError if the record resembles a known format but breaks it."""
        if (found := _unwrapped(record)) is not None:
            for one in found[1]:
                yield from self.logs(one, found[0] or form)
        elif not (isinstance(record, dict) and FACTS in record):
            yield record
        elif len(record) > 1:
            failed = self._failed.get(record[FACTS].get("trace"), [])
            yield record | {FACTS: record[FACTS] | {"form": form, "failed_calls": failed}}
        else:
            self.passed_over += 1
            if call := record[FACTS].get("failed_call"):
                self._failed.setdefault(record[FACTS]["trace"], []).append(call)
