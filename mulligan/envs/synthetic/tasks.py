"""A task: one workflow with seeded values, what the agent is shown of it, and its hidden goal."""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from mulligan.core.errors import MulliganError
from mulligan.core.hashing import rng_of
from mulligan.core.records import Call, Json, Result, Round, Tier
from mulligan.core.taxonomy import FaultType
from mulligan.envs.synthetic.declaring import placeholders
from mulligan.envs.synthetic.naming import STYLES, renamed
from mulligan.envs.synthetic.realism import INSTRUCTIONS, Withheld, dressed, instructions, withhold
from mulligan.envs.synthetic.solution import Solution, solve
from mulligan.envs.synthetic.state import State, forked
from mulligan.envs.synthetic.tools import Tool, flattened, wait
from mulligan.envs.synthetic.workflows import Domain, Step, Workflow
from mulligan.envs.user_code import domain_code


@dataclass(frozen=True, eq=False)
class Brief:
    """What a teacher may know: the request, the tools and the graph, but no value that only a tool can supply."""

    workflow: Workflow
    request: str
    given: Json
    tools: dict[str, Tool]
    system_prompt: str | None
    instructions: str = INSTRUCTIONS
    """What the oracle will ask for, in the words of the `tools` protocol."""
    withheld: Withheld | None = None

    @cached_property
    def schemas(self) -> list[Json]:
        return [tool.schema for tool in self.tools.values()]

    def must_ask(self, rounds: Sequence[Round]) -> bool:
        """Whether the request left out a value that the user has not given since."""
        return self.withheld is not None and not any(round_.user for round_ in rounds)

    def told(self, rounds: Sequence[Round]) -> Json:
        """The values that the user has given."""
        lacking = self.withheld.name if self.withheld and self.must_ask(rounds) else None
        return {name: value for name, value in self.given.items() if name != lacking}

    def values(self, call: Call) -> Json:
        return self.tools[call.name].values(call.arguments) if call.name in self.tools else call.arguments

    def owner(self, tool: str) -> Step | None:
        """The step on one of whose routes a tool lies."""
        return self.workflow.owners.get(tool)

    def phase(self, call: Call) -> int:
        """When in its round a call runs: reads first, so that none sees a write of that round, and undoing last."""
        tool = self.tools.get(call.name)
        if tool is None or tool.writes == "no":
            return 0
        return 2 if any(step.tool.inverse is tool for step in self.workflow.steps) else 1

    def flaw(self, call: Call, result: Result) -> tuple[FaultType, str] | None:
        """The silent fault that a reply betrays, and the field that betrays it."""
        for sign in self.tools[call.name].signs if result.status == "ok" else ():
            if field := sign.flaw(call.arguments, json.loads(result.text)):
                return sign.fault, field
        return None


@dataclass(frozen=True, eq=False)
class GraphTask:
    """A workflow with one seed's values: what the agent is shown, the state that it starts in, and its solution."""

    brief: Brief
    seed: int
    start: State
    solution: Solution

    @property
    def calls(self) -> dict[str, Call]:
        """The usual call for each step. Those that write are the goal's effects."""
        return {step.id: step.tool.call(self.solution.values[step.id]) for step in self.brief.workflow.steps}

    @property
    def facts(self) -> list[str]:
        return [str(value) for step in self.brief.workflow.final for value in flattened(self.solution.outputs[step.id])]

    @property
    def min_rounds(self) -> int:
        return 1 + bool(self.brief.withheld) + max(step.wave for step in self.brief.workflow.steps)

    def step_of(self, call: Call) -> Step | None:
        """The step that a call finishes, or writes a part of."""
        step = self.brief.owner(call.name)
        right = step and call.name in step.ends and step.ends[call.name].made(call, self.solution.values[step.id])
        return step if right else None

    def after_race(self, step: Step) -> "GraphTask":
        """The same request, once somebody else has made the step's contested argument stale."""
        start = forked(self.start)
        run_race(step, self, start)
        return replace(self, start=start, solution=solve(self.brief.workflow.steps, start, self.brief.given))


def run_race(step: Step, task: GraphTask, state: State) -> None:
    assert step.tool.race and step.tool.contested
    with domain_code(f"the race of {step.id}"):
        step.tool.race(state, task.solution.values[step.id][step.tool.contested])


@lru_cache(maxsize=256)
def seeded_task(
    domain: Domain,
    workflow: Workflow,
    seed: int,
    distractors: int,
    vary_names: bool,
    prompt: str | None,
    tier: Tier = "plain",
    asks: bool = False,
) -> GraphTask:
    rng = rng_of(domain.name, workflow.name, seed)
    state, values = domain.populated(seed, rng)
    wording = rng.choice(workflow.requests)
    if absent := placeholders(wording) - values.keys():
        raise MulliganError(f"workflow {workflow.name}: populate returns no {min(absent)}, which a request mentions")
    offered = [*workflow.tools, *_distractors(domain, workflow, rng)[:distractors]]
    rng.shuffle(offered)
    if vary_names and not domain._keeps_names:
        names = renamed(domain, rng.randrange(STYLES))
        workflow, offered = workflow.with_tools(names), [names[tool] for tool in offered]
    given = {name: values[name] for name in workflow.given}
    brief = Brief(workflow, wording.format(**values), given, {tool.name: tool for tool in (*offered, wait)}, prompt)
    if tier != "plain":
        tools = dressed(domain, offered, tier, rng)
        workflow, withheld = workflow.with_tools(tools), withhold(workflow, values, rng) if asks else None
        request = withheld.left_out_of(wording).format(**values) if withheld else brief.request
        named = {tool.name: tool for tool in tools.values()}
        brief = Brief(workflow, request, given, named, prompt, instructions(wait in tools, prompt, rng), withheld)
    return GraphTask(brief, seed, state, solve(workflow.steps, state, given))


def _distractors(domain: Domain, workflow: Workflow, rng: random.Random) -> list[Tool]:
    """Tools that give nothing that the job uses, so that none is a valid route in disguise."""
    used = {field for tool in workflow.tools for field in (*tool.gives, *tool.inputs)}
    at_hand = {*workflow.given, *(field for step in workflow.steps for field in step.tool.gives)}
    inverses = [tool.inverse for tool in domain.tools]
    spare = [t for t in domain.tools if not used & set(t.gives) and not t.helpers and t not in inverses]
    rng.shuffle(spare)
    # A planted mistake needs one that is harmless and can be called. The rest may be anything, writes included.
    harmless = [tool for tool in spare if tool.writes == "no" and tool.inputs.keys() <= at_hand]
    return list(dict.fromkeys([*harmless[:1], *spare]))
