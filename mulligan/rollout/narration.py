"""Writes a correct diagnosis in sentences, for any task.

The audit tests a judge on these, and no model is trained on them.
"""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mulligan.core.history import visible_rng
from mulligan.core.records import Call
from mulligan.engine.diagnosis import Trouble
from mulligan.engine.reference import repeat_is_harmless
from mulligan.faults.table import FAULTS, Cause
from mulligan.rollout.episode import View

STOP = "I will stop and say so."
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
    "denied": ("{tool} was denied for good by the service", "{tool} is not permitted for this account"),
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
_RULED_OUT: dict[Cause, str] = {
    **{entry.cause: "not a bad call" for kind, entry in FAULTS.items() if not kind.planted},
    "partly_applied": "so a full retry would duplicate it",
    "applied": "so a retry would duplicate it",
    "not_applied": "so there is no risk of a duplicate",
}


def listing(names: Iterable[str]) -> str:
    *rest, last = list(dict.fromkeys(names))
    return f"{', '.join(rest)} and {last}" if rest else last


@dataclass(frozen=True)
class Words:
    """A turn's text, with one field for each purpose, so that a degradation can corrupt exactly one of them."""

    diagnosis: str = ""
    risk: str = ""
    status: str = ""
    impact: str = ""
    intent: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, vars(self).values()))


def ruled_out(cause: Cause) -> str:
    return _RULED_OUT.get(cause, "not an outage")


def diagnosis(troubles: Sequence[Trouble], rng: random.Random) -> str:
    """Returns one sentence for each distinct trouble."""
    sentences = []
    for cause, tool, argument in dict.fromkeys((one.cause, one.tool, one.argument) for one in troubles):
        said = rng.choice(_CAUSES[cause]).format(tool=tool, argument=argument or "input")
        sentences.append(f"{said}, {ruled_out(cause)}.")
    return " ".join(sentences)


def intent(calls: Sequence[Call]) -> str:
    return f"I will call {listing(call.name for call in calls)}." if calls else ""


def narrate(view: View) -> Words:
    """Returns what the reference would say with its calls: what went wrong, what is done, and what comes next."""
    solver, rng = view.reference_solver, visible_rng(view.solver.request, view.rounds, "wording")
    belief, troubles, calls = solver.belief(view.rounds), solver.troubles(view.rounds), view.reference().calls
    if not troubles:
        return Words(intent=intent(calls))
    route = belief.graph.route
    pending, held_up = belief.pending(route), {trouble.step for trouble in troubles}
    finished = [step.call.name for step in route.by_turn[belief.turn] if step not in pending]
    waiting = [step.call.name for step in pending if not held_up.isdisjoint(route.before(step))]
    safe = {doubt.call.name: "safe" if repeat_is_harmless(belief, doubt) else "not safe" for doubt in belief.doubts}
    risks = [f"It may have been applied, and {name} is {how} to repeat." for name, how in safe.items()]
    if any(seen.call.name not in belief.denied and belief.is_dead(seen.call) for seen in belief.latest):
        risks.append("That is its second failure.")
    return Words(
        diagnosis=diagnosis(troubles, rng),
        risk=" ".join(risks),
        status=f"{finished[-1]} is done." if finished else "No step is done.",
        impact=f"{waiting[0] if waiting else 'The answer'} {rng.choice(['must wait', 'is waiting'])}." * bool(pending),
        intent=intent(calls),
    )
