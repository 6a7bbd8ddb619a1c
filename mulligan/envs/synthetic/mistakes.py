"""The twelve mistakes that can be planted in a graph's turn. Each gives the spoilt calls, or None where it cannot."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from mulligan.core.records import Call, Json
from mulligan.core.taxonomy import FaultType
from mulligan.envs.synthetic.progress import Progress
from mulligan.envs.synthetic.solution import known_values
from mulligan.envs.synthetic.tasks import Brief
from mulligan.envs.synthetic.tools import wait
from mulligan.envs.synthetic.workflows import Step, Workflow
from mulligan.faults.mistakes import IN_ONE_CALL, spoilt, swapped

Calls = list[Call] | None


@dataclass(frozen=True)
class Site:
    """A step, at a point of an episode where a mistake might be made about it."""

    brief: Brief
    progress: Progress
    step: Step
    rng: random.Random

    @property
    def calls(self) -> list[Call]:
        return self.progress.calls

    @property
    def call(self) -> Call | None:
        """The call that would finish the step, if that is what is due."""
        due = self.progress.due.get(self.step.id)
        return due if due and due.name in self.step.ends and self.step.id not in self.progress.unsure else None

    @property
    def values(self) -> Json:
        return self.progress.given | {k: v for output in self.progress.outputs.values() for k, v in output.items()}

    def instead(self, *calls: Call) -> list[Call]:
        return [new for old in self.calls for new in (calls if old == self.call else [old])]

    def changed(self, change: Callable[[Call], Call | None]) -> Calls:
        """The due calls, with a change to the step's. It is made to the values, whether or not they are in a body."""
        if self.call is None or not (wrong := change(self.call.but(arguments=self.brief.values(self.call)))):
            return None
        return self.instead(wrong.but(arguments=self.step.ends[self.call.name].sending(wrong.arguments)))

    def guessed(self) -> Call:
        """The step's call with a made-up value for each input that does not exist yet."""
        known = known_values(self.step, self.progress.given, self.progress.outputs)
        guesses = {}
        for name, schema in self.step.tool.inputs.items():
            text = self.rng.choice([f"<{name}>", "unknown", "X1"])
            guesses[name] = {"integer": 0, "number": 0, "array": [text]}.get(str(schema.get("type")), text)
        return self.step.tool.call(guesses | known)

    def distraction(self) -> Call | None:
        """A working call of a read that the job does not need."""
        others = [t for t in self.brief.tools.values() if t not in self.brief.workflow.tools and t is not wait]
        spare = [tool for tool in others if tool.writes == "no" and tool.inputs.keys() <= self.values.keys()]
        if not spare:
            return None
        return self.rng.choice(spare).call(self.values)


def _in_the_call(kind: FaultType) -> Callable[[Site], Calls]:
    def mistake(site: Site) -> Calls:
        tools = site.brief.tools
        return site.changed(lambda call: spoilt(kind, call, site.rng, tools, list(tools[call.name].inputs)))

    return mistake


def _miswired(site: Site) -> Calls:
    if site.call is None or not (inputs := site.step.ends[site.call.name].inputs):
        return None
    name = site.rng.choice(list(inputs))
    values = [value for output in site.progress.outputs.values() for value in output.values()]
    others = (
        [other for other in values if other != site.brief.values(site.call)[name]]
        if name in site.step.producers
        else []
    )
    return site.changed(lambda call: swapped(call, name, {name: site.rng.choice(others)})) if others else None


def _unsuitable(site: Site) -> Calls:
    other = site.distraction()
    return site.instead(other) if site.call and other else None


def _redundant(site: Site) -> Calls:
    extra = site.distraction() or (site.call if site.step.tool.writes == "no" else None)
    return site.instead(site.call, extra) if site.call and extra else None


def _held_back(site: Site) -> Calls:
    """Only a step that others wait for: a final step left out would need a repair, as `Toolcall_Missing` does."""
    return site.instead() if site.call and len(site.calls) > 1 and site.step not in site.brief.workflow.final else None


def _forgotten(site: Site) -> Calls:
    return site.instead() if site.call and len(site.calls) > 1 and site.step in site.brief.workflow.final else None


def _awaited(site: Site) -> set[str]:
    """The step's unfinished producers, if all of them could run now."""
    awaited = {producer.id for producer in site.step.producers.values()} - site.progress.outputs.keys()
    at_hand = {name for name, call in site.progress.due.items() if call.name in site.progress.steps[name].step.ends}
    return awaited if awaited <= at_hand else set()


def _beside_producer(site: Site) -> Calls:
    return [*site.calls, site.guessed()] if _awaited(site) else None


def _without_producer(site: Site) -> Calls:
    awaited = _awaited(site)
    others = [call for step, call in site.progress.due.items() if step not in awaited]
    return [*others, site.guessed()] if awaited else None


MISTAKES: dict[FaultType, Callable[[Site], Calls]] = {
    **{kind: _in_the_call(kind) for kind in IN_ONE_CALL},
    FaultType.TOOLCALL_MISSING: _forgotten,
    FaultType.TOOLCALL_REDUNDANCY: _redundant,
    FaultType.TOOL_SELECT_ERROR: _unsuitable,
    FaultType.SERIAL_ERROR: _beside_producer,
    FaultType.PARALLELISM_ERROR: _held_back,
    FaultType.DEPENDENCE_ERROR: _miswired,
    FaultType.DEPENDENCE_NULL: _without_producer,
}


def could_plant(kind: FaultType, step: Step, workflow: Workflow) -> bool:
    """False where the graph alone rules a mistake out."""
    has_company = any(other.wave == step.wave for other in workflow.steps if other is not step)
    return {
        FaultType.SERIAL_ERROR: bool(step.producers),
        FaultType.DEPENDENCE_NULL: bool(step.producers),
        FaultType.DEPENDENCE_ERROR: bool(step.producers) and sum(s.wave < step.wave for s in workflow.steps) > 1,
        FaultType.TOOLCALL_MISSING: has_company and step in workflow.final,
        FaultType.PARALLELISM_ERROR: has_company and step not in workflow.final,
    }.get(kind, True)
