"""A task: one workflow with seeded values, what the agent is shown of it, and its hidden goal."""

from dataclasses import dataclass
from functools import lru_cache

from mulligan.core.errors import MulliganError, nearest
from mulligan.core.hashing import rng_of
from mulligan.core.recipe import WorldSettings
from mulligan.core.records import Call, Json, Setup, Split
from mulligan.world.domains import DOMAINS
from mulligan.world.state import State
from mulligan.world.tools import Tool
from mulligan.world.workflows import Step, Workflow


@dataclass(frozen=True, eq=False)
class Brief:
    """What a teacher may know: the request, the tools and the graph, but no value that only a tool can supply."""

    workflow: Workflow
    request: str
    given: Json
    tools: dict[str, Tool]

    @property
    def schemas(self) -> list[Json]:
        return [tool.schema for tool in self.tools.values()]

    def arguments(self, step: Step, outputs: dict[str, Json]) -> Json:
        """Those of a step's arguments that are known, given the outputs of finished steps."""
        known = {}
        for name in step.tool.parameters:
            if name not in step.producers:
                known[name] = self.given[name]
            elif step.producers[name].id in outputs:
                known[name] = outputs[step.producers[name].id][name]
        return known


@dataclass(frozen=True, eq=False)
class Task:
    brief: Brief
    start: State
    calls: dict[str, Call]
    """The right call for each step. Those that write are the goal's effects."""
    facts: tuple[str, ...]

    @property
    def min_rounds(self) -> int:
        return 1 + max(step.wave for step in self.brief.workflow.steps)

    def step_of(self, call: Call) -> Step | None:
        for step in self.brief.workflow.steps:
            if call.arguments == self.calls[step.id].arguments and any(call.name == r.name for r in step.routes):
                return step
        return None


def invoke(tool: Tool, state: State, arguments: Json) -> Json:
    # JSON Schema takes 5.0 for an integer, so it must have the effect and get the id that 5 does.
    typed = {name: int(v) if tool.parameters[name].get("type") == "integer" else v for name, v in arguments.items()}
    value = tool.function(state, **typed)
    return dict(zip(tool.gives, value if len(tool.gives) > 1 else [value], strict=True))


def task_of(setup: Setup) -> Task:
    return _task(setup.workflow, setup.seed, setup.distractors)


@lru_cache(maxsize=512)
def _task(name: str, seed: int, distractors: int) -> Task:
    domain = DOMAINS[name.partition("/")[0]]
    workflow = next(workflow for workflow in domain.workflows if f"{domain.name}/{workflow.name}" == name)
    rng = rng_of(name, seed)
    state = State(seed)
    values = domain.populate(state, rng)
    request = rng.choice(workflow.requests).format(**values)

    routes = [route for step in workflow.steps for route in step.routes]
    needed = [*routes, *(route.probe for route in routes if route.probe)]
    # A distractor only reads, and gives nothing that the job uses, so it is never a valid route in disguise.
    used = {field for tool in needed for field in (*tool.gives, *tool.parameters)}
    spare = [tool for tool in domain.tools if tool.writes == "no" and not used & set(tool.gives)]
    rng.shuffle(spare)
    spare.sort(key=lambda tool: not set(tool.parameters) <= used)  # those that could be called come first
    offered = needed + spare[:distractors]
    rng.shuffle(offered)
    brief = Brief(workflow, request, {arg: values[arg] for arg in workflow.given}, {t.name: t for t in offered})

    scratch = state.fork()
    outputs: dict[str, Json] = {}
    calls = {}
    for step in workflow.steps:
        calls[step.id] = Call(name=step.id, arguments=brief.arguments(step, outputs))
        outputs[step.id] = invoke(step.tool, scratch, calls[step.id].arguments)
    return Task(brief, state, calls, tuple(str(v) for step in workflow.final for v in outputs[step.id].values()))


def workflow_names(settings: WorldSettings, split: Split) -> list[str]:
    for name in settings.domains or ():
        if name not in DOMAINS:
            raise MulliganError(f"world.domains: unknown domain '{name}'; the nearest is '{nearest(name, DOMAINS)}'")
    names = [
        f"{domain}/{workflow.name}"
        for domain in (DOMAINS if settings.domains is None else dict.fromkeys(settings.domains))
        for workflow in DOMAINS[domain].workflows
        if workflow.split == split and len(workflow.steps) <= (settings.max_steps or len(workflow.steps))
    ]
    if not names:
        raise MulliganError(f"world.domains and world.max_steps leave no workflow in the {split} split")
    return names
