"""Reads BFCL's single-turn tasks with their answers, and checks whether a model's calls are an accepted answer."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.hashing import digest
from mulligan.core.records import Call, Episode, Json, Origin
from mulligan.core.schemas import violation
from mulligan.importers.files import FileEntry, entries, unpacked
from mulligan.importers.schemas import declared
from mulligan.models.messages import require_storable

ANSWERS = "possible_answer"
_LEFT_OUT = ""

Answer = list[tuple[str, Json]]
"""A task's answer: for each expected call, the tool's name and the values that are accepted for each argument."""


def read_answers(tasks: Path) -> dict[str, Any]:
    """Returns each task's ground truth by its id, from the file of the same name in `possible_answer/`."""
    path = tasks.parent / ANSWERS / tasks.name
    if not path.is_file():
        raise MulliganError(f"{tasks} holds BFCL tasks, and their answers are not in {path}")
    answers = {}
    for entry in entries(path):
        if entry.problem or not (isinstance(entry.value, dict) and entry.value.keys() >= {"id", "ground_truth"}):
            raise MulliganError(f"{entry.where}: {entry.problem or 'an answer needs an id and a ground_truth'}")
        answers[str(entry.value["id"])] = unpacked(entry.value["ground_truth"])
    return answers


def read_task(entry: FileEntry, answers: dict[str, Any]) -> Episode:
    """Converts one BFCL task to an episode with no rounds. Raises ValueError if the task cannot be read."""
    row = entry.value
    if not isinstance(row, dict) or not row.keys() >= {"id", "question", "function"}:
        raise ValueError("not a BFCL task, which has an id, a question and a function")
    name, turns, functions = str(row["id"]), unpacked(row["question"]), unpacked(row["function"])
    if not (isinstance(turns, list) and len(turns) == 1 and _all(turns[0], dict) and turns[0]):
        raise ValueError("its question is not one turn of messages; tasks of several turns are not supported")
    if not all(isinstance(message.get(key), str) for message in turns[0] for key in ("role", "content")):
        raise ValueError("a message of its question lacks a role or a text")
    truth = answers.get(name)
    if not (_all(truth, dict) and all(_all([*call.values()], dict) for call in truth or ())):
        raise ValueError(f"{ANSWERS}/{entry.path.name} has no list of calls for {name}")
    if not _all(functions, dict):
        raise ValueError("'function' is not a list of objects")
    require_storable([row, truth])
    tools = list(map(declared, functions))
    kept = {"id": name, "ground_truth": truth}
    origin = Origin(format="bfcl", file=entry.path.name, line=entry.number, group=name, row=kept)
    return Episode(id=digest(row), protocol="tools", messages=turns[0], tools=tools, rounds=(), origin=origin)


def _all(value: Any, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def plain_name(name: str) -> str:
    """Returns a tool's name with underscores for dots, since OpenAI-style servers may refuse a dot.

    Every model gets the same names, so that figures can be compared.
    """
    return name.replace(".", "_")


def offered_tools(task: Episode) -> list[Json]:
    """Returns the task's tools as the model is shown them, without dots in their names."""
    return [
        tool | {"function": tool["function"] | {"name": plain_name(tool["function"]["name"])}} for tool in task.tools
    ]


def answer_of(task: Episode) -> Answer:
    assert task.origin
    return [(plain_name(name), accepted) for call in task.origin.row["ground_truth"] for name, accepted in call.items()]


def _options(accepted: Any) -> list[Any]:
    return accepted if isinstance(accepted, list) else [accepted]


def _first(accepted: Json) -> Json:
    """Returns the first accepted value of each argument. An argument that has no accepted value is left out."""
    given = {name: [one for one in _options(options) if one != _LEFT_OUT] for name, options in accepted.items()}
    return {name: _concrete(options[0]) for name, options in given.items() if options}


def _concrete(value: Any) -> Any:
    return (
        _first(value) if isinstance(value, dict) else list(map(_concrete, value)) if isinstance(value, list) else value
    )


def accepted_calls(task: Episode) -> list[Call]:
    """Returns one right set of calls for the task, with the first accepted value of each argument."""
    return [Call(name=name, arguments=_first(accepted)) for name, accepted in answer_of(task)]


def faults(task: Episode) -> Iterator[str]:
    """Yields each way in which a task's answer contradicts the task's own schemas.

    Such a task cannot tell a right call from a wrong one.
    """
    tools = offered_tools(task)
    for call, (_, accepted) in zip(accepted_calls(task), answer_of(task), strict=True):
        if broken := violation(call, tools):
            yield f"{call.name}: {broken.message}"
        for schema in (tool["function"]["parameters"] for tool in tools if tool["function"]["name"] == call.name):
            for name in schema["required"]:
                if _LEFT_OUT in _options(accepted.get(name, [])):
                    yield f"{call.name}: {name} is required, and the answer may leave it out"


def _fits(arguments: Json, accepted: Json) -> bool:
    absent = all(_LEFT_OUT in _options(accepted[name]) for name in accepted.keys() - arguments.keys())
    return absent and all(any(_equal(v, one) for one in _options(accepted.get(n, []))) for n, v in arguments.items())


def _equal(value: Any, right: Any) -> bool:
    if isinstance(right, dict):
        return isinstance(value, dict) and _fits(value, right)
    if isinstance(right, list):
        return isinstance(value, list) and len(value) == len(right) and all(map(_equal, value, right))
    if isinstance(right, str) and isinstance(value, str):
        return _standard(value) == _standard(right)
    return bool(value == right) and isinstance(value, bool) == isinstance(right, bool)


def _standard(text: str) -> str:
    """Normalises a text as BFCL does before it compares: case, spaces and some punctuation are ignored."""
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')


def matches(calls: Sequence[Call], answer: Answer, tools: list[Json]) -> bool:
    """Whether every call fits its schema, and the calls match the answer's calls one to one, in any order."""
    from scipy.optimize import linear_sum_assignment

    calls = [call.but(name=plain_name(call.name)) for call in calls]
    if len(calls) != len(answer) or any(violation(call, tools) for call in calls):
        return False
    fit = [[call.name == name and _fits(call.arguments, accepted) for name, accepted in answer] for call in calls]
    return not fit or all(
        fit[row][column] for row, column in zip(*linear_sum_assignment(fit, maximize=True), strict=True)
    )
