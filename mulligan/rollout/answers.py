"""Signs that words which execution lets pass may be untrue. None counts against a turn: each leaves it to a judge."""

import json
import re
from decimal import Decimal

from mulligan.core.claims import asks, speaks_of_failure
from mulligan.core.mentions import numbers
from mulligan.core.records import Action
from mulligan.rollout.episode import View

_COUNTS = 10
"""A smaller number may be a count or the place in a list, which no tool needs to have shown."""


def doubt_about(action: Action, view: View) -> str | None:
    if (due := view.solver.move(view.rounds)) and due.asks:
        return None if asks(action.answer) else "words that ask nothing where a question is due"
    if due and due.ending == "answer" and speaks_of_failure(action.said):
        return "an answer that speaks of a failure after a success"
    visible = json.dumps([view.messages, view.tools], ensure_ascii=False)
    known = {abs(one) for readings in numbers(visible) for one in readings}
    known |= set(map(Decimal, re.findall(r"\d+(?:\.\d+)?", visible) + re.findall(r"\d+", visible)))
    said = [{abs(one) for one in readings} for readings in numbers(action.answer)]
    said += [{Decimal(digits)} for digits in re.findall(r"(?<=[A-Za-z])\d+", action.answer)]  # of an id
    if any(readings and min(readings) >= _COUNTS and readings.isdisjoint(known) for readings in said):
        return "an answer with a number that nothing has shown"
    return None
