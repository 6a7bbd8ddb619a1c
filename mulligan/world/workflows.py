"""How a domain is written: tools, workflows over them, and a function that fills the state."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from string import Formatter

from mulligan.core.records import Json, Split
from mulligan.world.state import State
from mulligan.world.tools import Tool


@dataclass(frozen=True, eq=False)
class Step:
    routes: tuple[Tool, ...]
    """Tools that each do the job, with the same arguments and result. The first is the usual one."""
    producers: dict[str, "Step"] = field(default_factory=dict)
    """For each argument that does not come from the request, the step that supplies it."""

    @property
    def tool(self) -> Tool:
        return self.routes[0]

    @property
    def id(self) -> str:
        return self.tool.name

    @cached_property
    def ancestors(self) -> frozenset[str]:
        return frozenset(name for step in self.producers.values() for name in (step.id, *step.ancestors))

    @cached_property
    def wave(self) -> int:
        return 1 + max((step.wave for step in self.producers.values()), default=0)


class Workflow:
    """A job. An argument comes from the latest earlier step that gives a field of its name, or else from the request.

    The answer must state what each final step returned.
    """

    def __init__(self, name: str, split: Split, steps: Sequence[Tool | tuple[Tool, ...]], *requests: str) -> None:
        self.name, self.split, self.requests = name, split, requests
        suppliers: dict[str, Step] = {}
        self.steps: list[Step] = []
        for entry in steps:
            routes = entry if isinstance(entry, tuple) else (entry,)
            step = Step(routes, {arg: suppliers[arg] for arg in routes[0].parameters if arg in suppliers})
            suppliers |= dict.fromkeys(step.tool.gives, step)
            self.steps.append(step)
        self.given = sorted({arg for step in self.steps for arg in step.tool.parameters if arg not in step.producers})
        for request in requests:
            if absent := set(self.given) - {part[1] for part in Formatter().parse(request)}:
                raise ValueError(f"workflow {name}: '{request}' does not say {', '.join(sorted(absent))}")
        self.final = [step for step in self.steps if not self.downstream(step)]

    def downstream(self, step: Step) -> list[Step]:
        return [other for other in self.steps if step.id in other.ancestors]

    def step(self, name: str) -> Step:
        return next(step for step in self.steps if step.id == name)


@dataclass(frozen=True, eq=False)
class Domain:
    name: str
    populate: Callable[[State, random.Random], Json]
    """Fills the state, and returns the values that a request may mention."""
    workflows: Sequence[Workflow]

    @cached_property
    def tools(self) -> list[Tool]:
        routes = [route for workflow in self.workflows for step in workflow.steps for route in step.routes]
        return list(dict.fromkeys([*routes, *(route.probe for route in routes if route.probe)]))
