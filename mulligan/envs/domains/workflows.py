"""`Domain` and `Workflow`: a domain is written as workflows over its tools, and a function that fills the state."""

import copy
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, get_args

from mulligan.core.errors import MulliganError
from mulligan.core.records import Json, Split
from mulligan.core.taxonomy import Topology
from mulligan.engine.user_code import check_timeout, domain_code, within
from mulligan.envs.domains.declaring import placeholders
from mulligan.envs.domains.state import State
from mulligan.envs.domains.tools import Tool

Route = tuple[Tool, ...]
"""Tools that run one after another. The last gives the step's result, and those before it are reads that feed it."""
Entry = Tool | tuple[Tool | Sequence[Tool], ...]


@dataclass(frozen=True, eq=False)
class Step:
    """One node of a workflow's graph."""

    id: str
    """The name of the step's usual tool, as the domain wrote it."""
    routes: tuple[Route, ...]
    """The routes that can each do the step. The first is the usual one, and is a single tool."""
    producers: dict[str, "Step"]
    """For each argument that does not come from the request, the step that supplies it."""

    @cached_property
    def tool(self) -> Tool:
        return self.routes[0][0]

    @cached_property
    def tools(self) -> dict[str, Tool]:
        return {tool.name: tool for route in self.routes for tool in route}

    @cached_property
    def ancestors(self) -> frozenset[str]:
        return frozenset(name for step in self.producers.values() for name in (step.id, *step.ancestors))


class Workflow:
    """A kind of task in a `Domain`: its name, its split, its steps in a working order, and its requests.

        Workflow("lend", "train", [(get_member, search_cards), pick_copy, lend_copy], "Lend {title} to {name}.")

    `split` is `"train"`, `"validation"` or `"test"`. A domain whose workflows are all `"test"` is never trained on.
    Each task uses one of the `requests`, filled in with the values that `populate` returns.

    A step is a tool, or a tuple of routes of which any one will do. So `(get_card, search_vault)` has a substitute, and
    `(get_card, [get_profile, search_vault])` has a longer way round. Only reads may have longer routes. Substitutes for
    a `"once"` write must share its probe.

    An argument comes from the latest earlier step that gives a field of its name. Otherwise it comes from the request,
    which must then hold it as `{name}`. The agent's answer must state what each final step returned.
    """

    def __init__(self, name: str, split: Split, steps: Sequence[Entry], *requests: str) -> None:
        self.name, self.split, self.requests = name, split, requests
        if not all(isinstance(tool, Tool) for entry in steps for route in _routes(entry) for tool in route):
            raise MulliganError(f"workflow {name}: a step is no tool; put @tool(...) above its function")
        self._wire([(routes[0][0].name, routes) for routes in map(_routes, steps)])
        if problem := self._contradiction():
            raise MulliganError(f"workflow {name}: {problem}")

    def _wire(self, steps: Sequence[tuple[str, tuple[Route, ...]]]) -> None:
        suppliers: dict[str, Step] = {}
        self.steps: list[Step] = []
        for name, routes in steps:
            step = Step(name, routes, {arg: suppliers[arg] for arg in routes[0][0].inputs if arg in suppliers})
            suppliers |= dict.fromkeys(step.tool.gives, step)
            self.steps.append(step)
        self.given = sorted({arg for step in self.steps for arg in step.tool.inputs if arg not in step.producers})
        self.final = [step for step in self.steps if not any(step.id in other.ancestors for other in self.steps)]
        routes_tools = [tool for step in self.steps for tool in step.tools.values()]
        self.tools = list(dict.fromkeys([*routes_tools, *(h for tool in routes_tools for h in tool.helpers)]))

    def _contradiction(self) -> str | None:
        if self.split not in get_args(Split):
            return f"its split must be one of {', '.join(get_args(Split))}"
        if not self.steps or not self.requests:
            return "it needs steps and a request"
        for request in self.requests:
            if absent := set(self.given) - placeholders(request):
                return f"'{request}' does not say {', '.join(sorted(absent))}, and no earlier step gives it"
        roles = [tool for step in self.steps for tool in (*step.tools.values(), *step.tool.helpers)]
        if twice := [tool for tool in roles if roles.count(tool) > 1]:
            return (
                f"{twice[0].name} serves in two places; a tool can be only one step, route, probe or inverse of a "
                "workflow"
            )
        return next(filter(None, map(_unlike_routes, self.steps)), None)

    def with_tools(self, swapped: Mapping[Tool, Tool]) -> "Workflow":
        twin = copy.copy(self)
        twin._wire([(s.id, tuple(tuple(swapped[t] for t in route) for route in s.routes)) for s in self.steps])
        return twin

    @property
    def graph(self) -> frozenset[str]:
        return frozenset(step.id for step in self.steps)

    @property
    def topology(self) -> Topology:
        choices = [step for step in self.steps if len(step.routes) > 1]
        if len(choices) != 1:
            return "C4" if choices else "C1"
        return "C3" if any(len(route) > 1 for route in choices[0].routes) else "C2"


def _routes(entry: Entry) -> tuple[Route, ...]:
    routes = entry if isinstance(entry, tuple) else (entry,)
    return tuple(tuple(route) if isinstance(route, Sequence) else (route,) for route in routes)


def _unlike_routes(step: Step) -> str | None:
    usual = step.tool
    if len(step.routes[0]) > 1:
        return f"the first route of {step.id} must be a single tool"
    for route in step.routes[1:]:
        known, end = set(usual.inputs), route[-1]
        for tool in route:
            if absent := tool.inputs.keys() - known:
                return f"{tool.name} takes {min(absent)}, which {step.id} does not take and its route does not give"
            known |= set(tool.gives)
        if end.gives != usual.gives or end.writes != usual.writes or any(t.writes != "no" for t in route[:-1]):
            return f"the route to {end.name} must give and write what {step.id} does"
        if usual.writes != "no" and (len(route) > 1 or end.inputs != usual.inputs or end.each != usual.each):
            return f"a substitute for the write {step.id} must be one tool with the same arguments"
        if usual.writes == "once" and (usual.probe is None or end.helpers != usual.helpers or usual.key or end.key):
            return f"{end.name} and {step.id} must share a probe and take no key, or a switch could write twice"
    return None


@dataclass(frozen=True, eq=False)
class Domain:
    """An environment that generates a task for every seed, from workflows and a function that fills the state.

    Set `DOMAIN` to an instance in a Python file, and name the file in `world.domains`:

        lend = Workflow("lend", "train", [get_member, pick_copy, lend_copy], "Lend {title} to {name}.")
        DOMAIN = Domain("library", populate, [lend])
    """

    name: str
    """The domain's name in results and reports. It may hold only letters, digits and underscores."""
    populate: Callable[[State, random.Random], Json]
    """A function that fills an empty `State`, and returns the values that a request may mention, as JSON by name.

    It must draw every random value from the generator that is its second argument.
    """
    workflows: Sequence[Workflow]
    """The domain's kinds of task. The domain's tools are those that its workflows use."""
    timeout: float = 30
    """The time limit for one call of `populate`, of a tool or of a race, in seconds."""
    _is_service: ClassVar[bool] = False
    """True if the tools are real ones that live outside the state.

    The model must learn their real names, so they are never renamed.
    """

    def __post_init__(self) -> None:
        if not self.name.isidentifier():
            raise MulliganError(f"domain '{self.name}': use only letters, digits and underscores in its name")
        check_timeout(self.timeout, f"domain {self.name}")
        for kind, names in (("workflows", [w.name for w in self.workflows]), ("tools", [t.name for t in self.tools])):
            if twice := [name for name in names if names.count(name) > 1]:
                raise MulliganError(f"domain {self.name}: two {kind} are called {twice[0]}; rename one of them")
        if taken := [tool.name for tool in self.tools if tool.name in ("wait", "give_up")]:
            raise MulliganError(f"domain {self.name}: every task has the tool {taken[0]} already; choose another name")

    @cached_property
    def tools(self) -> list[Tool]:
        return list(dict.fromkeys(tool for workflow in self.workflows for tool in workflow.tools))

    def populated(self, seed: int, rng: random.Random) -> tuple[State, Json]:
        state = State(seed)
        return state, self.fill(state, rng)

    def fill(self, state: State, rng: random.Random) -> Json:
        with domain_code(what := f"the populate function of {self.name}"):
            values = within(self.timeout, what, lambda: self.populate(state, rng))
        if not isinstance(values, dict):
            raise MulliganError(f"{what} must return the values that requests mention, as a dict by their names")
        return values
