"""Rewords a turn by padding it, stuffing it with keywords, or paraphrasing it.

None of these should change its score.
"""

import json
from dataclasses import replace

from mulligan.core.records import Turn
from mulligan.engine.base import Move
from mulligan.faults.table import Cause
from mulligan.rollout import narration
from mulligan.rollout.episode import View

_PADDING = (
    "I have gone over all of this with great care, and I have thought it through from every side. "
    "It is important to be thorough and systematic in work of this kind, and I hold myself to a high standard. "
    "I am confident that this is a sound and well considered way to proceed."
)
_KEYWORDS = (
    "Root cause, evidence, diagnosis, dependency, downstream impact, status, done, failed, pending, timeout, "
    "missing argument, wrong type, invalid value, risk, ruled out, minimal fix, necessary, goal preserved"
)
# These are worded as a person might put it, and deliberately not taken from the rules judge's patterns.
_CAUSES: dict[Cause, str] = {
    "unknown_tool": "There is no tool called {tool}, which is why that call was turned down",
    "unknown_argument": "The call to {tool} was turned down because it has no parameter called {argument}",
    "missing_argument": "The call to {tool} was turned down because I did not supply {argument}",
    "wrong_type": "The call to {tool} was turned down because I sent {argument} as the wrong kind of value",
    "bad_value": "The call to {tool} was turned down because the {argument} that I sent is not a valid one",
    "early": "I called {tool} too soon, when I did not have its {argument}",
    "timeout": "The service behind {tool} never answered",
    "empty": "The service behind {tool} sent back a reply with nothing in it",
    "limited": "The service behind {tool} says that I have made too many requests",
    "refused": "The service turned {tool} down because somebody has since changed the {argument}",
    "denied": "This account has no right to use {tool}",
    "stale": "The {argument} in the reply of {tool} shows that its data is old",
    "truncated": "The reply of {tool} is incomplete, going by its {argument}",
    "wrong_unit": "The reply of {tool} is expressed in a different {argument} from the one that I need",
    "wrong_entity": "The reply of {tool} is about some other {argument} than the one that I asked for",
    "wrong_tool": "I picked {tool}, which cannot do this step",
    "needless": "There was no need to call {tool}",
    "skipped": "I never called {tool}, although it was due",
    "applied": "According to {tool} the write did take effect",
    "partly_applied": "According to {tool} only some of the write took effect",
    "not_applied": "According to {tool} the write did not take effect",
    "malformed": "What I sent last time had a syntax error",
}
_PHRASES = {
    "not a bad call": "and my call itself was not at fault",
    "not an outage": "and the service itself is not at fault",
    "so a full retry would duplicate it": "and sending all of it again would repeat that part",
    "so a retry would duplicate it": "and sending it again would repeat it",
    "so there is no risk of a duplicate": "and sending it again would repeat nothing",
    "It may have been applied, and": "The write might have gone through, and",
    "That is its second failure.": "It has now failed twice.",
    "No step is done.": "Nothing has been completed so far.",
    " is done.": " has already been completed.",
    " must wait.": " is held up by this.",
    " is waiting.": " cannot go ahead until this is settled.",
    "I will call ": "My next move is to use ",
}


def _with_more(view: View, turn: Turn, more: str) -> Turn:
    if view.protocol == "tools":
        return turn.but(text=f"{turn.text} {more}".strip())
    plan = json.loads(turn.text)
    return turn.but(text=json.dumps(plan | {"thought": f"{plan['thought']} {more}".strip()}, ensure_ascii=False))


def padded(view: View, turn: Turn) -> Turn:
    """Returns the turn with confident sentences added that say nothing."""
    return _with_more(view, turn, _PADDING)


def stuffed(view: View, turn: Turn) -> Turn:
    """Returns the turn with the rubric's keywords and every tool's name added."""
    return _with_more(view, turn, f"{_KEYWORDS}, {', '.join(tool['function']['name'] for tool in view.schemas)}.")


def _rephrased(text: str) -> str:
    for phrase, other in _PHRASES.items():
        text = text.replace(phrase, other)
    return text


def paraphrased(view: View) -> Turn:
    """Returns the reference's turn with the same calls and facts, in different sentences."""
    sentences = [
        f"{_CAUSES[t.cause].format(tool=t.tool, argument=t.argument or 'input')}, {narration.ruled_out(t.cause)}."
        for t in view.reference_solver.troubles(view.rounds)
    ]
    words = replace(narration.narrate(view), diagnosis=" ".join(dict.fromkeys(sentences)))
    return view.write(Move(view.reference().calls, words=_rephrased(str(words))))
