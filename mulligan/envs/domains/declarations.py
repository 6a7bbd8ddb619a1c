"""Tests a domain's declarations against its data. The engine trusts them, so `mulligan check` runs these tests."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from mulligan.core.errors import BackendError, MulliganError
from mulligan.core.mentions import states
from mulligan.core.records import Json, Setup
from mulligan.core.taxonomy import FaultType
from mulligan.engine.task_set import Scenario
from mulligan.engine.user_code import Refusal
from mulligan.engine.worker import WorkerStopped
from mulligan.envs.domains.compiler import CompiledWorkflow
from mulligan.envs.domains.solution import order_matters
from mulligan.envs.domains.state import State, contents, forked, is_sound
from mulligan.envs.domains.tools import Tool, flattened
from mulligan.envs.domains.workflows import Domain, Step, Workflow


def leaks(domain: str, workflows: Sequence[Workflow]) -> Iterator[str]:
    """Yields a message for each held-out workflow whose steps are all in a workflow of another split."""
    for held in (workflow for workflow in workflows if workflow.split != "train"):
        for other in workflows:
            inside = held.graph <= other.graph if other.split == "train" else held.graph == other.graph
            if inside and other.split != held.split:
                yield (
                    f"{domain}/{held.name}: it is a {held.split} workflow, "
                    f"but the {other.split} workflow {other.name} has all its steps"
                )


def false_declaration(domain: Domain, workflow: Workflow, scenario: Scenario, seed: int) -> str | None:
    """Returns the first problem with a workflow at this seed, or None if it has none."""
    try:
        return next(_problems(CompiledWorkflow(domain, workflow, Setup(workflow="", seed=seed)), scenario), None)
    except WorkerStopped as error:
        return str(error)
    except BackendError:
        raise
    except (MulliganError, Refusal) as error:
        return str(error)


def _problems(compiled: CompiledWorkflow, scenario: Scenario) -> Iterator[str]:
    state, workflow = forked(compiled.start), compiled.workflow
    for step in workflow.steps:
        values, output = compiled.solution.values[step.id], compiled.solution.outputs[step.id]
        if any(value in (None, []) for value in output.values()):
            yield f"{step.id} returns nothing"
        before = contents(state)
        for route in step.routes:
            own = forked(state)
            for tool in route:
                result = tool.output(tool.run(own, values))
                if tool.writes == "no" and contents(own) != before:
                    yield f"{tool.name} changes the state, but is not declared as a write"
            if route[-1].writes == "no" and result != output:
                yield f"{route[-1].name} gives another result than {step.id}"
        if step.tool.writes != "no":
            yield from _about_a_repeat(step, state, values)
            step.tool.run(state, values)
    if not is_sound(state):
        yield "the check hook objects to the state after its own steps"
    if write := order_matters(workflow, compiled.start, compiled.given):
        yield f"{write.id} changes the result of a step that does not depend on it, so their order matters"
    if all(states(compiled.request, fact) for fact in compiled.tasks()[0].answer_contains):
        yield "the request gives away all that the answer must state"
    for step in workflow.steps:
        yield from _about_its_faults(step, scenario)


def _after(state: State, values: Json, *tools: Tool) -> State:
    after = forked(state)
    for tool in tools:
        with suppress(Refusal):
            tool.run(after, values)
    return after


def _about_a_repeat(step: Step, state: State, values: Json) -> Iterator[str]:
    tool, once = step.tool, _after(state, values, step.tool)
    remedies: list[tuple[Tool, ...]] = [(tool, tool)] if tool.writes == "overwrite" else []
    remedies += [(tool.inverse, tool), (tool, tool.inverse, tool)] if tool.inverse else []
    remedies += step.routes[1:]
    if any(contents(_after(state, values, *calls)) != contents(once) for calls in remedies):
        yield f"the state ends up other than without a fault, so what {step.id} declares about a repeat is untrue"
    if tool.probe:
        before, after = (flattened(tool.probe.run(forked(one), values)) for one in (state, once))
        items = values[tool.each] if tool.each else []
        shows = (
            all(item in after and item not in before for item in items)
            if items
            else None in before and None not in after
        )
        if not shows:
            yield f"{tool.probe.name} does not show whether {step.id} has happened, so it is no probe for it"


def _about_its_faults(step: Step, scenario: Scenario) -> Iterator[str]:
    def strikes(kind: FaultType) -> bool:
        return any(fault.step == name for fault in scenario.sites(kind))

    name = f"{step.id}#1"
    for sign in (sign for sign in step.tool.signs if not strikes(sign.fault)):
        yield (
            f"{step.id} has no wrong value to give for {sign.fault}: "
            "it needs another entity with another result, or a longer list"
        )
    if scenario.graph.race_before(scenario.graph.steps[name]) and not strikes(FaultType.STATE_REFUSAL):
        yield f"{step.id} does not refuse after its race, or the read before it gives no value that it then accepts"
