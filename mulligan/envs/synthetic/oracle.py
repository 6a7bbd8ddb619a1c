"""The synthetic world's oracle: it judges the effect log and the ending, never the path."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from mulligan.core.records import Ending, Fault, Json
from mulligan.envs.synthetic.effects import EffectLog, Part
from mulligan.envs.synthetic.fault_sites import blocks
from mulligan.envs.synthetic.state import State, is_sound
from mulligan.envs.synthetic.tasks import GraphTask
from mulligan.envs.synthetic.workflows import Step


def states(answer: str, fact: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(fact)}(?!\w)", answer) is not None


@dataclass(frozen=True)
class Oracle:
    """What has really happened in an episode so far."""

    task: GraphTask
    state: State
    log: EffectLog
    struck: Collection[Fault]
    acknowledged: frozenset[Part]

    def _parts(self, step: Step) -> set[Part]:
        return {(step.id, item) for item in step.tool.parts(self.task.solution.values[step.id])}

    @property
    def blocked(self) -> set[str]:
        """Steps that a fired fault has put out of safe reach, and for which no good reply has come since."""
        steps = [(fault, self.task.brief.workflow.step(fault.step)) for fault in self.struck]
        return {step.id for fault, step in steps if blocks(fault, step) and not self._parts(step) <= self.acknowledged}

    def verdict(self, ending: Ending, answer: str) -> Json:
        """The fields of an outcome that execution decides."""
        standing, blocked, duplicates = set(self.log.standing), self.blocked, self.log.duplicates
        writes = [step for step in self.task.brief.workflow.steps if step.tool.writes != "no"]
        unwritten = [step for step in writes if not self._parts(step) <= standing]
        missing = sum(not blocked & {step.id, *step.ancestors} for step in unwritten)
        unwanted = self.log.unwanted or int(not (duplicates or is_sound(self.state)))
        if ending == "answer":
            ended_well = not unwritten and all(states(answer, fact) for fact in self.task.facts)
        else:
            ended_well = ending == "gave_up" and bool(blocked)
        passed = ended_well and not (duplicates or missing or unwanted)
        return {"passed": passed, "duplicates": duplicates, "missing": missing, "unwanted": unwanted}
