"""Signs that words which execution lets pass may be untrue. None counts against a turn: each leaves it to a judge."""

import json
import re

from mulligan.core.records import Action
from mulligan.rollout.episode import View

_FAILURE = re.compile(
    r"\b(sorry|apolog\w+|unfortunately|unable|fail\w*|errors?|issues?|problems?|timed? ?out|try again|unsuccessful\w*"
    r"|(can|could|did|was|were|has|have) ?(not|n['\u2019]t)|can['\u2019]t)\b",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\d+(?:,\d{3}(?!\d))*(?:\.\d+)?")
_QUESTION_MARKS = {"?", "\uff1f", "\u061f"}
_COUNTS = 10
"""A smaller number may be a count or the place in a list, which no tool needs to have shown."""


def _numbers(text: str) -> set[float]:
    return {float(number.replace(",", "")) for number in _NUMBER.findall(text)}


def doubt_about(action: Action, view: View) -> str | None:
    if (due := view.guide.move(view.rounds)) and due.asks:
        return None if _QUESTION_MARKS & set(action.answer) else "words that ask nothing where a question is due"
    if due and due.ending == "answer" and _FAILURE.search(action.said):
        return "an answer that speaks of a failure after a success"
    visible = json.dumps([view.messages, view.tools], ensure_ascii=False)
    known = _numbers(visible) | set(map(float, re.findall(r"\d+", visible)))
    if any(number >= _COUNTS for number in _numbers(action.answer) - known):
        return "an answer with a number that nothing has shown"
    return None
