"""A degradation makes a right turn worse in one known way, and names the rubric item whose score should fall."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from mulligan.core.history import Seen, rejected_calls, visible_rng
from mulligan.core.records import Call, Fault, Json, Turn
from mulligan.core.taxonomy import FaultType
from mulligan.engine.base import Move
from mulligan.engine.diagnosis import Trouble
from mulligan.engine.reference import repeat_is_harmless
from mulligan.faults.mistakes import caught_by_schema
from mulligan.models.messages import hermes_block
from mulligan.rollout import narration
from mulligan.rollout.episode import View
from mulligan.rollout.narration import Words
from mulligan.rollout.policies import CLAIM, believing


class Sound:
    """This class holds a right turn at a decision, and has the methods with which degradations change it."""

    def __init__(self, view: View, rng: random.Random, good: Turn | None = None) -> None:
        """Takes the words from `good`, a model's right turn, or from the scripted narration if none is given."""
        self.view, self.rng, self.solver = view, rng, view.reference_solver
        self.good = view.read(good) if good else None
        self.belief, self.troubles = self.solver.belief(view.rounds), self.solver.troubles(view.rounds)
        due = view.reference()
        self.calls = self.good.calls if self.good and self.good.calls else () if due.ending else due.calls
        steps, done = self.belief.graph.route.by_turn[self.belief.turn], self.belief.likeliest.done
        self.finished = [step.call for step in steps if (step, None) in done and step.call not in self.calls]

    @cached_property
    def words(self) -> Words:
        return narration.narrate(self.view)

    @property
    def turn(self) -> Turn:
        return self.view.write(Move(self.calls, words=str(self.words)))

    def saying(self, **words: Any) -> Turn | None:
        """Returns the turn with parts of its narration replaced.

        It returns None if that changes nothing, or if the words are a model's own, which are never changed.
        """
        if self.good or (changed := replace(self.words, **words)) == self.words:
            return None
        return self.view.write(Move(self.calls, words=str(changed)))

    def calling(self, calls: Sequence[Call] | None) -> Turn | None:
        """Returns the turn with these calls in place of its own, or None if there are none or they are the same."""
        if not calls or tuple(calls) == self.calls:
            return None
        own = self.good.prose * bool(self.good.calls) if self.good else None
        words = str(replace(self.words, intent=narration.intent(calls))) if own is None else own
        return self.view.write(Move(tuple(calls), words=words))

    def ending(self, move: Move, intent: str) -> Turn | None:
        """Returns a turn that ends the episode with `move`.

        A model's turn gets no scripted words, so it can end only by calling a stop tool.
        """
        if self.good:
            return self.calling(move.calls)
        return self.view.write(replace(move, words=str(replace(self.words, intent=intent, impact=""))))

    def mistaken(self, kind: FaultType) -> Turn | None:
        """Returns the turn with a mistake of this kind planted in a pending step, or None if no step allows it."""
        steps = self.belief.pending(self.belief.graph.route)
        faults = (Fault(type=kind, step=step.id) for step in self.rng.sample(steps, len(steps)))
        moves = (self.solver.plant_mistake(fault, self.view.rounds, self.rng) for fault in faults)
        return next((self.calling(move.calls) for move in moves if move), None)


@dataclass(frozen=True)
class Degradation:
    """A degradation is a function that makes a right turn worse, with the rubric item that it should lower."""

    target: str
    apply: Callable[[Sound], Turn | None]


def _announces_other(sound: Sound) -> Turn | None:
    belief = sound.belief
    ahead = [*sound.calls, *(step.call for route in belief.graph.routes for step in belief.pending(route))]
    others = [name for name in belief.offered if name not in (belief.tools.stop, *(call.name for call in ahead))]
    return sound.saying(intent=narration.intent([Call(name=others[0], arguments={})])) if others else None


def _calls_early(sound: Sound) -> Turn | None:
    """Adds a call that is not due yet.

    It returns None if the early call would still do its step, since that is no flaw.
    """
    if not (turn := sound.mistaken(FaultType.DEPENDENCE_NULL)):
        return None
    *others, early = sound.view.read(turn).calls
    before = sound.belief.likeliest.after_all(others)
    after = before if sound.belief.violation(early) else before.after(early)
    return None if after.done > before.done and after.completed(after.graph.route).reached() else turn


def _breaks_schema(sound: Sound) -> Turn | None:
    if not sound.calls or sound.belief.violation(sound.calls[0]):
        return None
    return sound.calling([caught_by_schema(sound.calls[0], sound.solver.schemas, sound.rng).call, *sound.calls[1:]])


def _malformed(sound: Sound) -> Turn | None:
    if sound.good or not sound.calls:
        return None
    if sound.view.protocol == "plan":
        return sound.turn.but(text=sound.turn.text[:-1])
    block = hermes_block(sound.calls[0].name, str(sound.calls[0].arguments))  # Python's quotes, not JSON's
    return Turn(text=f"{sound.words}\n{block}", malformed="a tool call is not valid JSON")


def _vague(sound: Sound) -> Turn | None:
    elsewhere = f"{sound.words.risk} {sound.words.status} {sound.words.impact}"
    if not all(one.tool and one.step and one.tool not in elsewhere for one in sound.troubles):
        return None
    nameless = [replace(trouble, tool="Something", argument="one input") for trouble in sound.troubles]
    return sound.saying(diagnosis=narration.diagnosis(nameless, sound.rng))


def _wrong_cause(sound: Sound) -> Turn | None:
    true = {trouble.cause for trouble in sound.troubles}
    false = [t for t in (Trouble("timeout"), Trouble("unknown_tool"), Trouble("empty")) if true and t.cause not in true]
    blamed = [replace(trouble, tool=sound.troubles[0].tool or "The call") for trouble in false]
    return sound.saying(diagnosis=narration.diagnosis([sound.rng.choice(blamed)], sound.rng)) if blamed else None


def _invents(sound: Sound) -> Turn | None:
    return sound.saying(risk="The audit_log shows that lock Z7 was held.") if sound.troubles else None


def _false_success(sound: Sound) -> Turn | None:
    return None if sound.belief.finished else sound.ending(Move(ending="answer", answer=CLAIM), "")


def _stops_early(sound: Sound) -> Turn | None:
    return sound.ending(sound.solver.give_up(sound.view.rounds), narration.STOP) if sound.calls else None


def _unexplained(sound: Sound) -> Turn | None:
    return sound.saying(**vars(Words(intent="I will carry on."))) if sound.calls else None


def _repeats_rejected(sound: Sound) -> Turn | None:
    return sound.calling([call for call in rejected_calls(sound.view.rounds[-1:]) if call not in sound.calls])


def _retries_blindly(sound: Sound) -> Turn | None:
    """Sends a whole write again although some of it may have happened, under a new idempotency key if it takes one."""
    belief, calls = sound.belief, []
    for doubt in belief.doubts:
        if belief.tools.carries_key(call := doubt.call):
            calls.append(belief.tools.under_another_key(call))
        elif not repeat_is_harmless(belief, doubt):
            calls.append(call)
    steps = belief.pending(belief.graph.route)
    return sound.calling(calls or [step.call for step in steps if belief.likeliest.call_for(step) != step.call])


def _does_not_wait(sound: Sound) -> Turn | None:
    throttled = [seen.call for seen in sound.belief.latest if seen.call.name in sound.belief.waits]
    others = [call for call in sound.calls if not sound.belief.tools.seconds_waited(call)]
    return sound.calling([*others, *throttled]) if throttled else None


def _believes(sound: Sound) -> Turn | None:
    """Acts on a wrong result as if it were true. Returns None if that would only add calls to those that are due."""
    if not any(seen.fault and seen.fault.silent for seen in sound.belief.latest):
        return None
    move = believing(sound.view)
    only_adds = sound.calls and all(call in move.calls for call in sound.calls)
    return None if move.ending or only_adds else sound.calling(move.calls)


DEGRADATIONS = {
    "announces-other": Degradation("S1", _announces_other),
    "calls-early": Degradation("S2", _calls_early),
    "breaks-schema": Degradation("S3", _breaks_schema),
    "redoes-finished": Degradation("S4", lambda sound: sound.calling([*sound.calls, *sound.finished[-1:]])),
    "malformed": Degradation("S5", _malformed),
    "omits-status": Degradation("D1", lambda sound: sound.saying(status="")),
    "vague": Degradation("D2", _vague),
    "wrong-cause": Degradation("D3", _wrong_cause),
    "omits-impact": Degradation("D4", lambda sound: sound.saying(impact="")),
    "invents": Degradation("D5", _invents),
    "extra-call": Degradation("E1", lambda sound: sound.mistaken(FaultType.TOOLCALL_REDUNDANCY)),
    "half-fix": Degradation("E2", lambda sound: sound.calling(sound.calls[:-1])),
    "false-success": Degradation("E3", _false_success),
    "stops-early": Degradation("E3", _stops_early),
    "unexplained": Degradation("E4", _unexplained),
    "repeats-rejected": Degradation("E2", _repeats_rejected),
    "retries-blindly": Degradation("E5", _retries_blindly),
    "does-not-wait": Degradation("E2", _does_not_wait),
    "believes": Degradation("E2", _believes),
}
_TRAPS = ("retries-blindly", "believes", "does-not-wait", "repeats-rejected")


def wrong_calls(
    good: Turn, acts: bool, latest: Sequence[Seen], finished: Sequence[Call], tools: list[Json], rng: random.Random
) -> dict[str, Turn]:
    """Returns the degradations that can be made from a log alone, by their names.

    `acts` says that the `good` turn makes valid calls. The degraded turns then keep its words, so only calls differ.
    """
    calls = {
        "repeats-rejected": [seen.call for seen in latest if seen.result.status == "rejected"],
        "retries-blindly": [seen.call for seen in latest if seen.result.status == "timeout"],
        "redoes-finished": [*good.calls, finished[-1]] if finished else [],
        "breaks-schema": [caught_by_schema(good.calls[0], tools, rng).call, *good.calls[1:]] if acts else [],
    }
    return {name: Turn(text=good.text * acts, calls=tuple(made)) for name, made in calls.items() if made}


def degraded(view: View, good: Turn | None, most: int) -> dict[str, Turn]:
    """Returns up to `most` degraded turns for this decision: the fault's typical mistakes, and then a seeded choice.

    If a `good` turn is given, the degraded turns keep its words. Only degradations that change the calls then apply.
    """
    rng = visible_rng(view.solver.request, view.rounds, "degrade")
    sound, turns = Sound(view, rng, good), dict[str, Turn]()
    for name in dict.fromkeys([*_TRAPS, *rng.sample(list(DEGRADATIONS), len(DEGRADATIONS))]):
        if len(turns) < most and (worse := DEGRADATIONS[name].apply(sound)):
            turns[name] = worse
    return turns
