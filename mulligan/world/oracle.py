"""The oracle: it judges the effect log and the ending, never the path."""

import re
from collections import Counter
from collections.abc import Sequence

from mulligan.core.records import Ending, Outcome, Round
from mulligan.world.world import World


def blocked_steps(world: World) -> set[str]:
    """Steps that a fired fault has put out of safe reach: no route is left, or nothing can tell if it wrote."""
    blocked = set()
    for name in world.fired.keys() - world.acknowledged:
        step = world.task.brief.workflow.step(name)
        dead = world.faults[name].permanent and len(step.routes) == 1
        unknowable = step.tool.writes == "once" and step.tool.probe is None
        if dead or unknowable:
            blocked.add(name)
    return blocked


def states(answer: str, fact: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(fact)}(?!\w)", answer) is not None


def judge(world: World, rounds: Sequence[Round], ending: Ending) -> Outcome:
    committed = Counter(effect.step for effect in world.effects)
    blocked = blocked_steps(world)
    writes = [step for step in world.task.brief.workflow.steps if step.tool.writes != "no"]
    due = [step for step in writes if not blocked & {step.id, *step.ancestors}]
    duplicates = sum(max(0, committed[step.id] - 1) for step in writes if step.tool.writes == "once")
    missing = sum(not committed[step.id] for step in due)
    if ending == "answer":
        answer = rounds[-1].action.answer
        ended_well = all(committed[step.id] for step in writes) and all(states(answer, f) for f in world.task.facts)
    else:
        ended_well = ending == "gave_up" and bool(blocked)
    return Outcome(
        ending=ending,
        passed=ended_well and not (duplicates or missing or committed[None]),
        duplicates=duplicates,
        missing=missing,
        unwanted=committed[None],
        fired=bool(world.fired) or any(round_.planted for round_ in rounds),
        rounds=len(rounds),
        calls=sum(len(round_.action.calls) for round_ in rounds),
        malformed=sum(round_.action.problem is not None for round_ in rounds),
    )


def efficiency(passed: bool, least: int, used: int) -> float:
    """E5 when counting rounds, call efficiency when counting calls."""
    return min(1.0, least / max(used, 1)) if passed else 0.0
