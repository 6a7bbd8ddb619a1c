"""The oracle: it judges the effect log and the ending, never the path."""

import re
from collections.abc import Sequence

from mulligan.core.records import Ending, Outcome, Round
from mulligan.envs.synthetic.effects import Part
from mulligan.envs.synthetic.fault_sites import blocks
from mulligan.envs.synthetic.state import is_sound
from mulligan.envs.synthetic.workflows import Step
from mulligan.envs.synthetic.world import World


def _parts(world: World, step: Step) -> set[Part]:
    return {(step.id, item) for item in step.tool.parts(world.task.solution.values[step.id])}


def blocked_steps(world: World) -> set[str]:
    """Steps that a fired fault has put out of safe reach, and for which no good reply has come since."""
    steps = [world.task.brief.workflow.step(name) for name in world.fired]
    return {s.id for s in steps if blocks(world.faults[s.id], s) and not _parts(world, s) <= world.acknowledged}


def states(answer: str, fact: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(fact)}(?!\w)", answer) is not None


def judge(world: World, rounds: Sequence[Round], ending: Ending) -> Outcome:
    standing, blocked = world.log.standing, blocked_steps(world)
    writes = [step for step in world.task.brief.workflow.steps if step.tool.writes != "no"]
    unwritten = [step for step in writes if not _parts(world, step) <= set(standing)]
    missing = sum(not blocked & {step.id, *step.ancestors} for step in unwritten)
    duplicates, unwanted = (
        world.log.duplicates,
        world.log.unwanted or int(not (world.log.duplicates or is_sound(world.state))),
    )
    if ending == "answer":
        ended_well = not unwritten and all(states(rounds[-1].action.answer, fact) for fact in world.task.facts)
    else:
        ended_well = ending == "gave_up" and bool(blocked)
    return Outcome(
        ending=ending,
        passed=ended_well and not (duplicates or missing or unwanted),
        duplicates=duplicates,
        missing=missing,
        unwanted=unwanted,
        fired=bool(world.fired) or any(round_.planted for round_ in rounds),
        rounds=len(rounds),
        calls=sum(len(round_.action.calls) for round_ in rounds),
        malformed=sum(round_.action.problem is not None for round_ in rounds),
    )


def efficiency(passed: bool, least: int, used: int) -> float:
    """E5 when counting rounds, call efficiency when counting calls."""
    return min(1.0, least / max(used, 1)) if passed else 0.0
