"""Logs for tests, written a step at a time."""

import json

from support import lines

from mulligan import import_episodes

NO_WORLD = "generate={episodes: 0, stop_episodes: 0, clean_episodes: 0, student_samples: 0}"
ALL_TRAINED, ALL_HELD_OUT = ["logs.validation=0", "logs.test=0"], ["logs.validation=1", "logs.test=0"]


def tool(name, **types):
    parameters = {"type": "object", "properties": {k: {"type": t} for k, t in types.items()}, "required": list(types)}
    return {"type": "function", "function": {"name": name, "description": f"Does {name}.", "parameters": parameters}}


TOOLS = [
    tool("get_order", customer="string"),
    tool("refund", order="string", amount="integer"),
    tool("think", thought="string"),
    tool("escalate", summary="string"),
]
LOOK = ("get_order", {"customer": "C1"}, '{"order": "O7"}')
REFUSED = ("refund", {"order": "O7", "amount": 90}, "Error: amount is too high")
REFUND = ("refund", {"order": "O7", "amount": 9}, '{"refund": "R1"}')
LOST = (*REFUND[:2], "Error: the request timed out")
THINK = ("think", {"thought": "Hm."}, "")


def log(*steps, request="Refund me.", **fields):
    """A step is the agent's words, `{"user": words}`, a call as (name, arguments, result), or a list of calls."""
    messages = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": request}]
    for step in steps:
        if isinstance(step, str | dict):
            role, text = ("assistant", step) if isinstance(step, str) else ("user", step["user"])
            messages.append({"role": role, "content": text})
            continue
        calls = list(enumerate(step if isinstance(step, list) else [step]))
        functions = [(f"c{n}", {"name": name, "arguments": json.dumps(given)}) for n, (name, given, _) in calls]
        made = [{"id": id_, "type": "function", "function": function} for id_, function in functions]
        messages.append({"role": "assistant", "content": None, "tool_calls": made})
        messages += [{"role": "tool", "tool_call_id": f"c{n}", "content": c[2]} for n, c in calls if c[2] is not None]
    return {"messages": messages, "tools": TOOLS} | fields


def write_logs(path, *records):
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), encoding="utf-8")
    return path


def imported(folder, *records, **options):
    """The findings and the episodes, which are in `folder/run`."""
    folder.mkdir(exist_ok=True)
    found = import_episodes([write_logs(folder / "logs.jsonl", *records)], folder / "run", **options)
    return found, lines(folder / "run/episodes.jsonl")


def exchanges(episode):
    """Each call with its result, as its messages pair them by id."""
    messages = episode["messages"]
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    results = {message["tool_call_id"]: message["content"] for message in messages if message["role"] == "tool"}
    assert len({call["id"] for call in calls}) == len(calls)
    return [(c["function"]["name"], json.loads(c["function"]["arguments"]), results.get(c["id"])) for c in calls]


def calls(*made):
    """A scripted server's reply."""
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments, *_ in made]
    return {"content": "", "tool_calls": [{"id": "x", "type": "function", "function": one} for one in functions]}
