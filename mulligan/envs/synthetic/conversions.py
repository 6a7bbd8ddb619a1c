"""A result in another unit is as good as a right one, once the agent has converted it rightly."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from mulligan.core.history import Seen
from mulligan.core.records import Call, Json
from mulligan.envs.synthetic.signs import Unit
from mulligan.envs.synthetic.tasks import Brief


def with_conversions(brief: Brief, history: list[Seen], next_calls: Sequence[Call]) -> tuple[list[Seen], bool]:
    """The history with each such result in the right unit, and whether any other is left."""
    found, left = [], False
    for seen in history:
        tool = brief.tools[seen.call.name] if seen.ok else None
        unit = next((s for s in tool.signs if isinstance(s, Unit) and s.flaw({}, seen.reply)), None) if tool else None
        if tool and unit:
            right = unit.converted(tool.output(seen.reply))
            if _passed_on(brief, right, [later for later in history if later.round > seen.round], next_calls):
                text = json.dumps(seen.reply | right | {"unit": unit.name})
                seen = replace(seen, result=seen.result.but(text=text))
            else:
                left = True
        found.append(seen)
    return found, left


def _passed_on(brief: Brief, right: Json, later: list[Seen], next_calls: Sequence[Call]) -> bool:
    """Whether a call sent one of these values before any reply had shown it."""

    def holds(values: Json) -> bool:
        return any(values.get(name) == value for name, value in right.items())

    shown = next((seen.round for seen in later if seen.ok and holds(seen.reply)), None)
    calls = [seen.call for seen in takewhile(lambda seen: shown is None or seen.round <= shown, later)]
    return any(holds(brief.values(call)) for call in (*calls, *(next_calls if shown is None else ())))
