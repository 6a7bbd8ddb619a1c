"""The reference policy's sentences. Which variant is used is up to the caller's seeded generator."""

import random
import re
from collections.abc import Iterable, Sequence

from mulligan.core.history import Seen, seen_calls
from mulligan.core.records import Call, Json, Round
from mulligan.envs.moves import Words
from mulligan.envs.synthetic.diagnosis import Cause, Trouble
from mulligan.envs.synthetic.step_status import StepStatus
from mulligan.envs.synthetic.tasks import Brief
from mulligan.envs.synthetic.tools import flattened
from mulligan.envs.synthetic.workflows import Workflow

GOOD, BAD = "(good)", "(bad)"
_CAUSES: dict[Cause, tuple[str, ...]] = {
    "unknown_tool": ("{tool} failed as no such tool exists", "{tool} failed as it is not a real tool"),
    "unknown_argument": ("{tool} failed as {argument} is the wrong name", "{tool} failed as I misnamed {argument}"),
    "missing_argument": ("{tool} failed as {argument} was missing", "{tool} failed as I omitted {argument}"),
    "wrong_type": ("{tool} failed as {argument} had the wrong type", "{tool} failed on the type of {argument}"),
    "bad_value": ("{tool} failed as {argument} had a wrong value", "{tool} failed as my {argument} was invalid"),
    "early": ("{tool} failed as it ran before I had {argument}", "{tool} failed as {argument} was not known yet"),
    "timeout": ("{tool} timed out on the service side", "{tool} hit a timeout in the service"),
    "empty": ("{tool} came back empty from the service", "{tool} got an empty reply from the service"),
    "limited": ("{tool} hit a rate limit in the service", "{tool} was throttled by the service"),
    "refused": ("{tool} was refused as {argument} has changed", "{tool} was refused as {argument} is no longer good"),
    "stale": ("{tool} gave a stale value as its {argument} is too high", "{tool} is out of date by its {argument}"),
    "truncated": (
        "{tool} was truncated as it is short of its {argument}",
        "{tool} has fewer items than its {argument}",
    ),
    "wrong_unit": ("{tool} answered in the wrong {argument}", "{tool} gave a value in another {argument}"),
    "wrong_entity": ("{tool} answered for another {argument}", "{tool} gave the record of a different {argument}"),
    "wrong_tool": ("{tool} was the wrong tool for this", "{tool} does not suit this step"),
    "needless": ("{tool} was a needless call", "{tool} was redundant"),
    "skipped": ("I left out {tool}", "I skipped {tool}"),
    "applied": ("{tool} shows that the write went through", "{tool} shows that the write was applied"),
    "partly_applied": ("{tool} shows that the write is partial", "{tool} shows that only part of the write was made"),
    "not_applied": ("{tool} shows that the write was never applied", "{tool} shows that the write did not happen"),
    "malformed": ("My last turn was malformed", "My last turn could not be parsed"),
}
_SERVICE_SIDE: tuple[Cause, ...] = (
    *("timeout", "empty", "limited", "refused"),
    *("stale", "truncated", "wrong_unit", "wrong_entity"),
)
_RULED_OUT: dict[Cause, str] = {
    **dict.fromkeys(_SERVICE_SIDE, "not a bad call"),
    "partly_applied": "so a full retry would duplicate it",
    "applied": "so a retry would duplicate it",
    "not_applied": "so there is no risk of a duplicate",
}


def listing(names: Iterable[str]) -> str:
    *rest, last = list(dict.fromkeys(names))
    return f"{', '.join(rest)} and {last}" if rest else last


def _goal(workflow: Workflow) -> str:
    """The first turn works back from the writes to what they need, so that later turns have only to copy it."""
    writes = [step.tool.name for step in workflow.steps if step.tool.writes != "no" or step in workflow.final]
    first = [step for step in workflow.steps if not step.producers and step not in workflow.final]
    needs = [name for step in first for name in step.tool.gives]
    return f"The job takes {listing(writes)}." + (f" First I need {listing(needs)}." if needs else "")


def opening(brief: Brief, rounds: Sequence[Round]) -> Words:
    return Words(check=_check(brief, seen_calls(rounds[-1:]))) if rounds else Words(goal=_goal(brief.workflow))


def _check(brief: Brief, latest: Sequence[Seen]) -> str:
    """The signs of a round that raised no error, said whether or not they are wrong.

    A model that speaks of a sign only when it is wrong must notice that before its first word, so it guesses.
    Each gets a verdict of one word, which a small model learns from fewer examples than a change of course.
    No tool is named here: a model that opens sound turns with the first tool's name also blames that tool for errors.
    """
    if not all(seen.ok for seen in latest):
        return ""
    said = [
        f"{sign.comparison(s.call.arguments, s.reply)} {BAD if sign.flaw(s.call.arguments, s.reply) else GOOD}"
        for s in latest
        for sign in brief.tools[s.call.name].signs
    ]
    return f"I see {listing(said)}." if said else ""


def ruled_out(cause: Cause) -> str:
    return _RULED_OUT.get(cause, "not an outage")


def diagnosis(troubles: Sequence[Trouble], rng: random.Random) -> str:
    """One sentence for each distinct trouble."""
    sentences = []
    for trouble in dict.fromkeys(troubles):
        cause = rng.choice(_CAUSES[trouble.cause]).format(tool=trouble.tool, argument=trouble.argument or "input")
        sentences.append(f"{cause}, {ruled_out(trouble.cause)}.")
    return " ".join(sentences)


def risk(held_up: Sequence[StepStatus], troubles: Sequence[Trouble]) -> str:
    """What decides between trying again and doing something else.

    A write's rule is quoted, even where a repeat is safe, so that a model learns to look it up for a new tool.
    """
    timed_out = {trouble.tool for trouble in troubles if trouble.cause == "timeout"}
    writes = [now.step.tool for now in held_up if now.unsure or timed_out & now.step.ends.keys()]
    said = [f"It may have been applied, and {t.name} says: {t.repeat_rule}" for t in writes if t.repeat_rule]
    dead = any(trouble.tool in now.dead for now in held_up for trouble in troubles)
    return " ".join([*dict.fromkeys(said), *["That is its second failure."] * dead])


def status(finished: Sequence[str]) -> str:
    return f"{finished[-1]} is done." if finished else "No step is done."


def impact(waiting: Sequence[str], rng: random.Random) -> str:
    return f"{waiting[0] if waiting else 'The answer'} {rng.choice(['must wait', 'is waiting'])}."


def intent(calls: Sequence[Call]) -> str:
    return f"I will call {listing(call.name for call in calls)}."


def answer(results: Iterable[Json]) -> str:
    fields = [(name, flattened({name: value})) for result in results for name, value in result.items()]
    return f"Done: {listing(' '.join(map(str, [name, *values])) for name, values in fields)}."


def question(noun: str) -> str:
    return f"Which {noun} do you mean?"


def reason_to_stop(step: str, unsure: bool) -> str:
    return f"I cannot tell whether {step} was applied." if unsure else f"{step} keeps failing."


STOP = "I will stop and say so."
LOST = "A wrong or repeated write was committed, and I cannot undo it."


def is_scripted(text: str) -> bool:
    """Whether a turn ends as the script's do, like those of a model that was trained on its sentences."""
    return bool(re.search(rf"I will call \w+(, \w+)*( and \w+)?\.$|{STOP}|(^|\. )Done: ", text))
