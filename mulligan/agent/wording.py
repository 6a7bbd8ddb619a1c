"""The reference policy's sentences. Which variant is used is up to the caller's seeded generator."""

import random
from collections.abc import Iterable, Sequence

from mulligan.agent.diagnosis import Cause, Trouble
from mulligan.core.records import Call, Json

_CAUSES: dict[Cause, tuple[str, ...]] = {
    "unknown_tool": ("{tool} failed as no such tool exists", "{tool} failed as it is not a real tool"),
    "unknown_argument": ("{tool} failed as {argument} is the wrong name", "{tool} failed as I misnamed {argument}"),
    "missing_argument": ("{tool} failed as {argument} was missing", "{tool} failed as I omitted {argument}"),
    "wrong_type": ("{tool} failed as {argument} had the wrong type", "{tool} failed on the type of {argument}"),
    "bad_value": ("{tool} failed as {argument} had a wrong value", "{tool} failed as my {argument} was invalid"),
    "early": ("{tool} failed as it ran before I had {argument}", "{tool} failed as {argument} was not known yet"),
    "timeout": ("{tool} timed out on the service side", "{tool} hit a timeout in the service"),
    "empty": ("{tool} came back empty from the service", "{tool} got an empty reply from the service"),
    "wrong_tool": ("{tool} was the wrong tool for this", "{tool} does not suit this step"),
    "needless": ("{tool} was a needless call", "{tool} was redundant"),
    "skipped": ("I left out {tool}", "I skipped {tool}"),
    "applied": ("{tool} shows that the write went through", "{tool} shows that the write was applied"),
    "not_applied": ("{tool} shows that the write was never applied", "{tool} shows that the write did not happen"),
    "malformed": ("My last turn was malformed", "My last turn could not be parsed"),
}
_RULED_OUT: dict[Cause, str] = {
    "timeout": "not a bad call",
    "empty": "not a bad call",
    "applied": "so a retry would duplicate it",
    "not_applied": "so there is no risk of a duplicate",
}


def listing(names: Iterable[str]) -> str:
    *rest, last = list(dict.fromkeys(names))
    return f"{', '.join(rest)} and {last}" if rest else last


def diagnosis(troubles: Sequence[Trouble], rng: random.Random) -> str:
    """One sentence for each distinct trouble."""
    sentences = []
    for trouble in dict.fromkeys(troubles):
        cause = rng.choice(_CAUSES[trouble.cause]).format(tool=trouble.tool, argument=trouble.argument)
        sentences.append(f"{cause}, {_RULED_OUT.get(trouble.cause, 'not an outage')}.")
    return " ".join(sentences)


def risk(unsure: bool) -> str:
    return "It may have been applied." if unsure else ""


def status(finished: Sequence[str]) -> str:
    return f"{finished[-1]} is done." if finished else "No step is done."


def impact(waiting: Sequence[str], rng: random.Random) -> str:
    return f"{waiting[0] if waiting else 'The answer'} {rng.choice(['must wait', 'is waiting'])}."


def intent(calls: Sequence[Call]) -> str:
    return f"I will call {listing(call.name for call in calls)}."


def answer(results: Iterable[Json]) -> str:
    return f"Done: {listing(f'{name} {value}' for result in results for name, value in result.items())}."


def reason_to_stop(step: str, unsure: bool) -> str:
    return f"I cannot tell whether {step} was applied." if unsure else f"{step} keeps failing."


STOP = "I will stop and say so."
LOST = "A wrong or repeated write was committed, and I cannot undo it."
