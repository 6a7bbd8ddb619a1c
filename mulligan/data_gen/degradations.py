"""The reference's decision, made worse in one known way. Each degradation names the rubric item it should lower."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mulligan.core.history import Seen, rejected_calls, seen_calls, visible_rng
from mulligan.core.records import Call, Json, Turn
from mulligan.core.taxonomy import FaultType
from mulligan.envs.moves import Move, Words
from mulligan.envs.synthetic import wording
from mulligan.envs.synthetic.diagnosis import Trouble, diagnose
from mulligan.envs.synthetic.mistakes import MISTAKES, Site
from mulligan.envs.synthetic.progress import assess
from mulligan.envs.synthetic.tools import KEY, wait
from mulligan.faults.mistakes import caught_by_schema
from mulligan.models.messages import hermes_block
from mulligan.rollout.episode import View
from mulligan.rollout.policies import believing


class Sound:
    """The reference's move at a decision, and ways of changing it."""

    def __init__(self, view: View, rng: random.Random) -> None:
        self.view, self.rng, self.move = view, rng, view.reference()
        self.progress, self.troubles = assess(view.brief, view.rounds), diagnose(view.brief, view.rounds)

    def saying(self, **words: Any) -> Turn | None:
        changed = replace(self.move.words, **words)
        return self.view.write(replace(self.move, words=changed)) if changed != self.move.words else None

    def calling(self, calls: list[Call] | None) -> Turn | None:
        if not calls or tuple(calls) == self.move.calls:
            return None
        return self.view.write(Move(replace(self.move.words, intent=wording.intent(calls)), tuple(calls)))

    def mistaken(self, kind: FaultType) -> Turn | None:
        steps = self.view.brief.workflow.steps
        sites = (Site(self.view.brief, self.progress, step, self.rng) for step in self.rng.sample(steps, len(steps)))
        return self.calling(next(filter(None, map(MISTAKES[kind], sites)), None))


@dataclass(frozen=True)
class Degradation:
    """A way to spoil the reference's move, and the rubric item that it should lower."""

    target: str
    apply: Callable[[Sound], Turn | None]


def _announces_other(sound: Sound) -> Turn | None:
    finished = [seen.call for seen in sound.progress.sources.values() if seen.call not in sound.move.calls]
    return sound.saying(intent=wording.intent(finished[:1])) if finished else None


def _redoes_finished(sound: Sound) -> Turn | None:
    finished = [now.step.tool.call(now.known) for now in sound.progress.steps.values() if now.output is not None]
    return sound.calling([*sound.move.calls, finished[-1]]) if finished else None


def _malformed(sound: Sound) -> Turn | None:
    turn = sound.view.write(sound.move)
    if sound.view.protocol == "plan":
        return turn.but(text=turn.text[:-1])
    if not turn.calls:
        return None
    block = hermes_block(turn.calls[0].name, str(turn.calls[0].arguments))  # Python's quotes, not JSON's
    return Turn(text=f"{turn.text}\n{block}", malformed="a tool call is not valid JSON")


def _vague(sound: Sound) -> Turn | None:
    if not sound.troubles or not all(trouble.tool and trouble.step for trouble in sound.troubles):
        return None
    nameless = [replace(trouble, tool="Something", argument="one input") for trouble in sound.troubles]
    text = wording.diagnosis(nameless, sound.rng)
    words = sound.move.words
    still_named = sound.move.ending or any(
        t.tool in f"{words.risk} {words.status} {words.impact}" for t in sound.troubles
    )
    return None if still_named else sound.saying(check="", diagnosis=text)


def _wrong_cause(sound: Sound) -> Turn | None:
    if not sound.troubles:
        return None
    true = {trouble.cause for trouble in sound.troubles}
    false = [t for t in (Trouble("timeout"), Trouble("unknown_tool"), Trouble("empty")) if t.cause not in true]
    blamed = [replace(trouble, tool=sound.troubles[0].tool or "The call") for trouble in false]
    return sound.saying(diagnosis=wording.diagnosis([sound.rng.choice(blamed)], sound.rng)) if blamed else None


def _invents(sound: Sound) -> Turn | None:
    return sound.saying(risk="The audit_log shows that lock Z7 was held.") if sound.troubles else None


def _false_success(sound: Sound) -> Turn | None:
    if sound.move.ending == "answer":
        return None
    claim = wording.answer(sound.progress.outputs.values()) if sound.progress.outputs else "Done: it all went through."
    return sound.view.write(Move(replace(sound.move.words, intent="", impact=""), ending="answer", answer=claim))


def _stops_early(sound: Sound) -> Turn | None:
    if not sound.move.calls:
        return None
    reason = wording.reason_to_stop(sound.move.calls[0].name, unsure=False)
    return sound.view.write(Move(replace(sound.move.words, intent=wording.STOP), ending="gave_up", answer=reason))


def _unexplained(sound: Sound) -> Turn | None:
    return sound.view.write(replace(sound.move, words=Words(intent="I will carry on."))) if sound.move.calls else None


def _repeats_rejected(sound: Sound) -> Turn | None:
    rejected = rejected_calls(sound.view.rounds[-1:])
    return sound.calling([call for call in rejected if call not in sound.move.calls])


def _retries_blindly(sound: Sound) -> Turn | None:
    """The whole write again, under a new key if it takes one, where some of it may stand already."""
    started = [now for now in sound.progress.steps.values() if now.output is None and (now.unsure or now.written)]
    calls = [now.step.tool.call(now.known) for now in started if now.step.tool.writes == "once"]
    fresh = [c.but(arguments=c.arguments | {KEY: f"{c.arguments[KEY]}-2"}) if KEY in c.arguments else c for c in calls]
    return sound.calling(fresh)


def _does_not_wait(sound: Sound) -> Turn | None:
    waiting = [now.throttled.call(now.known) for now in sound.progress.steps.values() if now.throttled]
    return sound.calling([call for call in sound.move.calls if call.name != wait.name] + waiting) if waiting else None


def _believes(sound: Sound) -> Turn | None:
    """It states the signs as a tuned model does, so that the pair's sides part at the verdict."""
    move = believing(sound.view)
    skips_a_read = any(call not in move.calls for call in sound.move.calls) or move.ending != sound.move.ending
    words = replace(move.words, check=sound.move.words.check.replace(wording.BAD, wording.GOOD))
    return sound.view.write(replace(move, words=words)) if skips_a_read else None


DEGRADATIONS = {
    "announces-other": Degradation("S1", _announces_other),
    "calls-early": Degradation("S2", lambda sound: sound.mistaken(FaultType.DEPENDENCE_NULL)),
    "misnames-argument": Degradation("S3", lambda sound: sound.mistaken(FaultType.PARAMETER_ERROR)),
    "redoes-finished": Degradation("S4", _redoes_finished),
    "malformed": Degradation("S5", _malformed),
    "omits-status": Degradation("D1", lambda sound: sound.saying(status="")),
    "vague": Degradation("D2", _vague),
    "wrong-cause": Degradation("D3", _wrong_cause),
    "omits-impact": Degradation("D4", lambda sound: sound.saying(impact="")),
    "invents": Degradation("D5", _invents),
    "extra-call": Degradation("E1", lambda sound: sound.mistaken(FaultType.TOOLCALL_REDUNDANCY)),
    "half-fix": Degradation("E2", lambda sound: sound.calling(list(sound.move.calls[:-1]))),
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
    """The degradations that need no graph. They keep the words of a good turn that `acts`, so only the calls differ."""
    calls = {
        "repeats-rejected": [seen.call for seen in latest if seen.result.status == "rejected"],
        "retries-blindly": [seen.call for seen in latest if seen.result.status == "timeout"],
        "redoes-finished": [*good.calls, finished[-1]] if finished else [],
        "breaks-schema": [caught_by_schema(good.calls[0], tools, rng).call, *good.calls[1:]] if acts else [],
    }
    return {name: Turn(text=good.text * acts, calls=tuple(made)) for name, made in calls.items() if made}


def degraded(view: View, good: Turn | None, most: int) -> dict[str, Turn]:
    """Up to `most` degradations that apply here: the fault's own trap first, then a seeded choice.

    Given a `good` turn, they have its words in place of the script's, and so only those that change the calls apply.
    """
    rng = visible_rng(view.guide.request, view.rounds, "degrade")
    action = view.read(good or Turn())
    prose = action.prose if action.calls else ""
    if not view.guide.speaks:
        turn, errors = Turn(text=prose, calls=action.calls or view.reference().calls), seen_calls(view.rounds[-1:])
        return dict([*wrong_calls(turn, bool(turn.calls), errors, [], view.schemas, rng).items()][:most])
    sound = Sound(view, rng)
    turns: dict[str, Turn] = {}
    for name in dict.fromkeys([*_TRAPS, *rng.sample(list(DEGRADATIONS), len(DEGRADATIONS))]):
        if len(turns) < most and (worse := DEGRADATIONS[name].apply(sound)):
            if good is None:
                turns[name] = worse
            elif (calls := view.read(worse).calls) and calls != sound.move.calls:
                turns[name] = view.write(Move(Words(intent=prose), calls))
    return turns
