"""Solves a workflow in one state, by running its steps on a fork."""

from collections.abc import Sequence
from dataclasses import dataclass

from mulligan.core.errors import BackendError, MulliganError
from mulligan.core.records import Json
from mulligan.engine.user_code import Refusal
from mulligan.envs.domains.state import State, forked
from mulligan.envs.domains.workflows import Step, Workflow


@dataclass(frozen=True)
class Solution:
    """The arguments and the output of each step of a workflow, in one state."""

    values: dict[str, Json]
    """For each step, the right value of every argument on any of its routes."""
    outputs: dict[str, Json]


def solve(steps: Sequence[Step], start: State, given: Json) -> Solution:
    state, solution = forked(start), Solution({}, {})
    for step in steps:
        known = given | {name: solution.outputs[producer.id][name] for name, producer in step.producers.items()}
        values = solution.values[step.id] = {name: known[name] for name in step.tool.inputs}
        try:
            for route in step.routes:
                for hop in route[:-1]:
                    values |= hop.output(hop.run(state, values))
            solution.outputs[step.id] = step.tool.output(step.tool.run(state, values))
        except Refusal as refusal:
            raise MulliganError(f"the step {step.id} refuses its right call, with {values}: {refusal}") from refusal
    return solution


def order_matters(workflow: Workflow, start: State, given: Json) -> Step | None:
    """Returns a write that changes the arguments or result of a step that is independent of it, or None.

    An agent could not know that their order matters.
    """
    writes = [step for step in workflow.steps if step.tool.writes != "no"]
    usual = solve(workflow.steps, start, given)
    for write in writes:
        first = sorted(workflow.steps, key=lambda step: step is not write and step.id not in write.ancestors)
        last = sorted(workflow.steps, key=lambda step: step is write or write.id in step.ancestors)
        try:
            if any(solve(order, start, given) != usual for order in (first, last)):
                return write
        except BackendError:
            raise
        except MulliganError:
            return write
    return None
