"""The twelve mistakes that can be planted in a turn. Each gives the spoilt calls, or None where it cannot apply."""

import random
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

from mulligan.core.records import Call, Json
from mulligan.core.schemas import words_of
from mulligan.core.taxonomy import FaultType
from mulligan.envs.synthetic.progress import Progress
from mulligan.envs.synthetic.tasks import Brief
from mulligan.envs.synthetic.tools import wait
from mulligan.envs.synthetic.workflows import Step, Workflow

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
        return self.brief.given | {k: v for output in self.progress.outputs.values() for k, v in output.items()}

    def instead(self, *calls: Call) -> list[Call]:
        return [new for old in self.calls for new in (calls if old == self.call else [old])]

    def guessed(self) -> Call:
        """The step's call with a made-up value for each input that does not exist yet."""
        known = self.brief.arguments(self.step, self.progress.outputs)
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


def swapped(call: Call, target: str, changed: Json) -> Call:
    """The call with other arguments in the place of one."""
    parts = [changed if name == target else {name: value} for name, value in call.arguments.items()]
    return call.but(arguments={name: value for part in parts for name, value in part.items()})


def _with_argument(change: Callable[[Site, str, Any], Json | None]) -> Callable[[Site], Calls]:
    def mistake(site: Site) -> Calls:
        if site.call is None or not (inputs := site.step.ends[site.call.name].inputs):
            return None
        target = site.rng.choice(list(inputs))
        changed = change(site, target, site.call.arguments[target])
        if changed is None:
            return None
        return site.instead(swapped(site.call, target, changed))

    return mistake


def renamed(rng: random.Random, name: str, value: Any) -> Json:
    return {rng.choice([f"{name}_id", f"{name}_name", f"{name}s", "id", "value"]): value}


def retyped(rng: random.Random, name: str, value: Any) -> Json:
    if isinstance(value, list):
        return {name: ", ".join(map(str, value))}
    return {name: rng.choice([[value], {"id": value}]) if isinstance(value, str) else str(value)}


def _invalid(site: Site, name: str, value: Any) -> Json:
    def spoilt(item: Any) -> Any:
        if isinstance(item, list):
            return [*item[:-1], *map(spoilt, item[-1:])]
        if isinstance(item, str):
            return site.rng.choice([item[:-1], item[1:], f"{item}0"])
        return -item if isinstance(item, int | float) else None

    return {name: spoilt(value)}


def _miswired(site: Site, name: str, value: Any) -> Json | None:
    if name not in site.step.producers:
        return None
    others = [other for output in site.progress.outputs.values() for other in output.values() if other != value]
    return {name: site.rng.choice(others)} if others else None


def misnamed(rng: random.Random, call: Call, real: Container[str]) -> Call:
    first, *rest = words_of(call.name)
    near = ["_".join([*rest, first]), "_".join([first, *rest]), first + "".join(map(str.title, rest))]
    names = [name for name in (*near, f"{call.name}s", "_".join(["do", *rest])) if name not in real]
    return call.but(name=rng.choice(names or [f"{call.name}_tool"]))


def _misnamed(site: Site) -> Calls:
    return site.instead(misnamed(site.rng, site.call, site.brief.tools)) if site.call else None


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
    FaultType.PARAMETER_ERROR: _with_argument(lambda site, name, value: renamed(site.rng, name, value)),
    FaultType.TYPE_ERROR: _with_argument(lambda site, name, value: retyped(site.rng, name, value)),
    FaultType.PARAMETER_INVALID: _with_argument(_invalid),
    FaultType.PARAMETER_MISSING: _with_argument(lambda site, name, value: {}),
    FaultType.TOOLCALL_MISSING: _forgotten,
    FaultType.TOOLCALL_REDUNDANCY: _redundant,
    FaultType.TOOL_NAME_ERROR: _misnamed,
    FaultType.TOOL_SELECT_ERROR: _unsuitable,
    FaultType.SERIAL_ERROR: _beside_producer,
    FaultType.PARALLELISM_ERROR: _held_back,
    FaultType.DEPENDENCE_ERROR: _with_argument(_miswired),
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
