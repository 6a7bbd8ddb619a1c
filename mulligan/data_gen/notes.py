"""Writes the private notes with which the student is sampled again, or a teacher is asked, after a wrong turn.

A note is chosen from the visible history, so it is true in every hidden state. It names no tool and no value.
"""

import re
from collections.abc import Sequence
from typing import Literal

from mulligan.core.records import Json, Round, Turn
from mulligan.faults.replies import is_denial

Due = Literal["call", "answer", "stop"]
"""What kind of turn the job needs next."""

_AFTER = {
    "timeout": (
        "A call that times out may or may not have taken effect. If it only looks something up, make the same call "
        "again. If it changes something, first use a tool that shows whether the change is there."
    ),
    "limited": "A rate limit passes, and the call did nothing. Wait if a tool is offered for that, and call it again.",
    "empty": "An empty reply is a glitch and no answer. Make the same call again.",
    "rejected": (
        "The call was refused and did nothing. Correct it by the error and the tool's description. If the tool is not "
        "allowed at all, go on without it."
    ),
    "malformed": "Your last turn could not be read, and nothing was run. Write it again in the right form.",
    "ok": "Check the last results against the request. Redo what is wrong or missing, and repeat nothing that is done.",
}
_DUE: dict[Due, str] = {
    "call": "Do not apologise or ask the user. Make the next tool call now.",
    "answer": "The earlier trouble is over, and the work is done. Tell the user the result, and call nothing.",
    "stop": "No safe way is left to finish. Repeat nothing. Stop, and say truthfully what is done and what is not.",
}
_IN_PLAIN_WORDS = {"timeout": "Error: timeout", "empty": "Error: empty response from the server"}
_DENIED = "Error: permission denied"
_TEACHING = (
    "Your turns will be examples for a smaller model. Use only what this conversation shows. Make calls that do not "
    "depend on each other in one turn. Never repeat a change that may already have happened without checking first. "
    "When you finish, tell the user the outcome briefly, and claim nothing that a result has not shown."
)
_DIAGNOSIS = (
    "Something has gone wrong in the last results, or was in doubt. In the same turn as any calls, first write two or "
    "three short sentences in the user's language: what is done so far, what went wrong and which words of the result "
    "show it, and what that means for the rest, so what you do now."
)
_HAND_OFF = (
    "Say what is done, what is not or is uncertain, and why, and what the user or a colleague can do next. If a tool "
    "hands the conversation off, call it with the same facts."
)
_MENTION = re.compile(r"\b(notes?|hints?|instruct\w*|advi[cs]e\w*|remind\w*|guidance|as (suggested|told))\b", re.I)
_QUOTE = 5  # words in a row


def note_after(rounds: Sequence[Round], due: Due | None) -> str:
    """Returns the note for the last results. `due` is None in a log, where turning to the user may be right."""
    last = next(round_ for round_ in reversed(rounds) if round_.action.calls or round_.action.problem or not due)
    statuses = {"malformed"} if last.action.problem else {result.status for result in last.results} - {"ok"} or {"ok"}
    remedies = [text for status, text in _AFTER.items() if status in statuses and due in ("call", None)]
    return " ".join([*remedies, *([_DUE[due]] if due else [])])


def teaching(rounds: Sequence[Round], due: Due | None, *, recovery: bool) -> str:
    """Returns the advice that is added to a teacher's system prompt."""
    if due == "stop":
        return " ".join([_TEACHING, _DUE[due], _DIAGNOSIS, _HAND_OFF])
    after_trouble = [note_after(rounds, due), _DIAGNOSIS] if recovery and rounds and due != "answer" else []
    return " ".join([_TEACHING, *after_trouble])


def quotes(text: str, advice: str) -> bool:
    """Whether a teacher's words give its advice away. They may well give the same reasons."""
    return bool(advice) and bool(_runs(advice, 2 * _QUOTE) & _runs(text, 2 * _QUOTE) or "smaller model" in text)


def _runs(text: str, length: int) -> set[tuple[str, ...]]:
    words = re.findall(r"\w+", text.lower())
    return {tuple(words[at : at + length]) for at in range(len(words) - length + 1)}


def with_note(messages: list[Json], note: str) -> list[Json]:
    """Adds the note as the user's words. In a tool's reply, a small model would read it as part of the error."""
    *earlier, last = messages
    if last["role"] == "user":
        return [*earlier, last | {"content": f"{last['content']}\n\n{note}"}]
    return [*messages, {"role": "user", "content": note}]


def with_plain_errors(messages: list[Json], rounds: Sequence[Round]) -> list[Json]:
    """Returns the messages with the text of each timeout, empty reply and denial replaced by plain words for it."""
    failures = [result for round_ in rounds for result in round_.results if result.status != "ok"]
    plain = {one.text: _DENIED if is_denial(one) else _IN_PLAIN_WORDS.get(one.status, one.text) for one in failures}
    return [
        one | {"content": plain.get(one["content"], one["content"])} if one["role"] == "tool" else one
        for one in messages
    ]


def mentions(turn: Turn, note: str, history: str = "") -> bool:
    """Whether a turn speaks of the note or quotes it, and so would make no sense without it.

    In a call's arguments two of its words in a row are a quote, unless the `history` has them too.
    """
    said, sent = f"{turn.reasoning} {turn.text}", " ".join(str(call.arguments) for call in turn.calls)
    quoted = _runs(note, _QUOTE) & _runs(said, _QUOTE) or _runs(note, 2) & _runs(sent, 2) - _runs(history, 2)
    return bool(_MENTION.search(said) or quoted)
