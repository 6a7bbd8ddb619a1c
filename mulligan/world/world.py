"""A running world: it executes calls, lets tool faults strike, and logs every committed effect."""

import copy
import json
from collections.abc import Sequence
from dataclasses import dataclass

from mulligan.core.hashing import rng_of
from mulligan.core.records import Call, Fault, Result
from mulligan.core.taxonomy import FaultType
from mulligan.world.state import Refusal
from mulligan.world.tasks import Task, invoke
from mulligan.world.tools import violation
from mulligan.world.workflows import Step

_TIMEOUTS = ("Error: timed out after 30 s", "Error: 504 gateway timeout", "Error: the request timed out")
_EMPTY = ("{}", "null", "[]")


@dataclass(frozen=True)
class Effect:
    call: Call
    step: str | None
    """The step it fulfils, or None for a write that nobody asked for."""
    clock: int


class World:
    def __init__(self, task: Task, faults: Sequence[Fault] = ()) -> None:
        self.task = task
        self.state = task.start.fork()
        self.faults = {fault.step: fault for fault in faults if not fault.type.planted}
        self.effects: list[Effect] = []
        self.fired: dict[str, str] = {}
        """For each step whose fault has fired, the route it bound to."""
        self.acknowledged: set[str] = set()
        """Steps for which the agent has had a good reply."""

    def fork(self) -> "World":
        twin = copy.copy(self)
        twin.state, twin.faults = self.state.fork(), dict(self.faults)
        twin.effects, twin.fired, twin.acknowledged = list(self.effects), dict(self.fired), set(self.acknowledged)
        return twin

    def run(self, calls: Sequence[Call]) -> tuple[Result, ...]:
        """One parallel round. Reads go first, so that none sees a write of the same round."""
        self.state.clock += 1
        tools = self.task.brief.tools
        writes = [call.name in tools and tools[call.name].writes != "no" for call in calls]
        results = {index: self._call(calls[index]) for index in sorted(range(len(calls)), key=writes.__getitem__)}
        return tuple(results[index] for index in range(len(calls)))

    def _call(self, call: Call) -> Result:
        if broken := violation(call, self.task.brief.schemas):
            return Result(status="rejected", text=f"Error: {broken.message}")
        step = self.task.step_of(call)
        fault = self._striking(step, call) if step else None
        if fault is None:
            result = self._execute(call, step)
            if step and result.status == "ok":
                self.acknowledged.add(step.id)
            return result
        if fault.timing == "after":
            self._execute(call, step)
        # The wording must not depend on the fault's variant, or it would give the hidden state away.
        rng = rng_of(self.state.seed, call.name)
        if fault.type == FaultType.NULL_ERROR:
            return Result(status="empty", text=rng.choice(_EMPTY))
        return Result(status="timeout", text=rng.choice(_TIMEOUTS))

    def _striking(self, step: Step, call: Call) -> Fault | None:
        fault = self.faults.get(step.id)
        if fault is None:
            return None
        if step.id not in self.fired:
            self.fired[step.id] = call.name
            return fault
        return fault if fault.permanent and self.fired[step.id] == call.name else None

    def _execute(self, call: Call, step: Step | None) -> Result:
        tool = self.task.brief.tools[call.name]
        self.state.sql("BEGIN")
        try:
            output = invoke(tool, self.state, call.arguments)
        except (Refusal, OverflowError, UnicodeEncodeError) as refusal:  # SQLite cannot hold every JSON value
            self.state.sql("ROLLBACK")
            return Result(status="rejected", text=f"Error: {refusal}")
        self.state.sql("COMMIT")
        if tool.writes != "no":
            self.effects.append(Effect(call, step.id if step else None, self.state.clock))
        return Result(status="ok", text=json.dumps(output))


def variants(fault: Fault, step: Step) -> list[Fault]:
    """Every form of a tool fault. All look the same when they first strike."""
    forms = [fault.but(permanent=permanent, timing="before") for permanent in (False, True)]
    if step.tool.writes != "no":
        forms.append(fault.but(permanent=False, timing="after"))
    return forms
