"""The twelve mistakes that can be planted in a turn. Each gives the spoilt calls, or None where it cannot apply."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mulligan.agent.progress import Progress
from mulligan.core.records import Call, Json
from mulligan.core.taxonomy import FaultType
from mulligan.world.tasks import Brief
from mulligan.world.workflows import Step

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
        return list(self.progress.due.values())

    @property
    def call(self) -> Call | None:
        return None if self.step.id in self.progress.unsure else self.progress.due.get(self.step.id)

    @property
    def values(self) -> Json:
        return self.brief.given | {k: v for output in self.progress.outputs.values() for k, v in output.items()}

    def instead(self, *calls: Call) -> list[Call]:
        return [new for old in self.calls for new in (calls if old == self.call else [old])]

    def guessed(self) -> Call:
        """The step's call with a made-up value for each input that does not exist yet."""
        known = self.brief.arguments(self.step, self.progress.outputs)
        guesses = {
            name: 0 if schema["type"] == "integer" else self.rng.choice([f"<{name}>", "unknown", "X1"])
            for name, schema in self.step.tool.parameters.items()
        }
        return Call(name=self.step.id, arguments=guesses | known)

    def distraction(self) -> Call | None:
        """A working call of a tool that the job does not need."""
        needed = {tool for step in self.brief.workflow.steps for r in step.routes for tool in (r, r.probe)}
        spare = [t for t in self.brief.tools.values() if t not in needed and t.parameters.keys() <= self.values.keys()]
        if not spare:
            return None
        tool = self.rng.choice(spare)
        return Call(name=tool.name, arguments={name: self.values[name] for name in tool.parameters})


def _with_argument(change: Callable[[Site, str, Any], Json | None]) -> Callable[[Site], Calls]:
    def mistake(site: Site) -> Calls:
        if site.call is None:
            return None
        target = site.rng.choice(list(site.call.arguments))
        changed = change(site, target, site.call.arguments[target])
        if changed is None:
            return None
        parts = [changed if name == target else {name: value} for name, value in site.call.arguments.items()]
        return site.instead(site.call.but(arguments={name: value for part in parts for name, value in part.items()}))

    return mistake


def _renamed(site: Site, name: str, value: Any) -> Json:
    return {site.rng.choice([f"{name}_id", f"{name}_name", f"{name}s", "id", "value"]): value}


def _retyped(site: Site, name: str, value: Any) -> Json:
    return {name: str(value) if isinstance(value, int) else site.rng.choice([[value], {"id": value}])}


def _invalid(site: Site, name: str, value: Any) -> Json:
    return {name: -value if isinstance(value, int) else site.rng.choice([value[:-1], value[1:], f"{value}0"])}


def _miswired(site: Site, name: str, value: Any) -> Json | None:
    if name not in site.step.producers:
        return None
    others = [other for output in site.progress.outputs.values() for other in output.values() if other != value]
    return {name: site.rng.choice(others)} if others else None


def _misnamed(site: Site) -> Calls:
    if site.call is None:
        return None
    verb, _, noun = site.call.name.partition("_")
    name = site.rng.choice([f"{noun}_{verb}", f"{verb}_{noun}s", f"do_{noun}", f"{verb}{noun.title()}"])
    return site.instead(site.call.but(name=name))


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
    return awaited if awaited <= site.progress.due.keys() else set()


def _beside_producer(site: Site) -> Calls:
    return [*site.calls, site.guessed()] if _awaited(site) else None


def _without_producer(site: Site) -> Calls:
    awaited = _awaited(site)
    others = [call for step, call in site.progress.due.items() if step not in awaited]
    return [*others, site.guessed()] if awaited else None


MISTAKES: dict[FaultType, Callable[[Site], Calls]] = {
    FaultType.PARAMETER_ERROR: _with_argument(_renamed),
    FaultType.TYPE_ERROR: _with_argument(_retyped),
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
