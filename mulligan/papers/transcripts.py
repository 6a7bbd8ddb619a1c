"""Formats an episode as plain text for a model to read. Each round is one step, counted from 1."""

import json
from collections.abc import Sequence

from mulligan.core.records import Json, Round
from mulligan.engine.base import Solver
from mulligan.rubric.transcript import message_line


def _step(number: int, round_: Round, prose: bool) -> str:
    action = round_.action
    lines = [action.prose] if prose and action.prose and not action.ending else []
    lines += [
        f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)}) -> {result.text}"
        for call, result in zip(action.calls, round_.results, strict=True)
    ]
    if action.problem:
        lines.append(f"Nothing was run: {action.problem}")
    if action.ending:
        lines.append(f"{'Answered.' if action.ending == 'answer' else 'Gave up.'} {action.answer}".strip())
    if round_.user:
        lines.append(f"The user said: {round_.user.text}")
    return f"Step {number}: " + "\n  ".join(lines)


def request_of(solver: Solver) -> str:
    """Returns the user's request, followed by whatever was said and called in earlier user turns."""
    *earlier, request = (message for message in solver.opening if message["role"] != "system")
    return "\n  Before that, ".join([request["content"], *map(message_line, earlier)])


def transcript(request: str, rounds: Sequence[Round], *, last: int | None = None, prose: bool = False) -> str:
    """Returns the request and the numbered steps, or only the `last` few steps.

    What the agent said beside its calls is left out unless `prose` is true.
    """
    steps = [_step(number, round_, prose) for number, round_ in enumerate(rounds, 1)]
    return "\n".join([f"Request: {request}", *steps[-(last or len(steps)) :]])


def tool_list(schemas: Sequence[Json]) -> str:
    functions = (schema["function"] for schema in schemas)
    lines = (f"{f['name']}({', '.join(f['parameters']['properties'])}): {f['description']}" for f in functions)
    return "\n".join(["Tools:", *lines])
