"""A running world: it executes calls, lets tool faults strike, and logs every committed effect."""

import copy
import json
from collections.abc import Callable, Sequence
from contextlib import suppress

from mulligan.core.hashing import rng_of
from mulligan.core.records import Call, Fault, Json, Result, Wording
from mulligan.core.schemas import violation
from mulligan.core.taxonomy import FaultType
from mulligan.envs.synthetic.effects import EffectLog, Part
from mulligan.envs.synthetic.replies import SignedReplies
from mulligan.envs.synthetic.signs import Reading
from mulligan.envs.synthetic.state import Refusal, forked, peers, transaction
from mulligan.envs.synthetic.tasks import Task, run_race
from mulligan.envs.synthetic.tools import KEY, Tool, wait
from mulligan.envs.synthetic.workflows import Step

Layer = Callable[["World", Call], Result]
"""What lies between an agent and the tools. It may send a call any number of times."""

_DELAYS = (5, 10, 15, 20, 30, 45, 60)


class World:
    def __init__(self, task: Task, faults: Sequence[Fault] = (), wording: Wording | None = None) -> None:
        self.task, self._wording = task, wording or {}
        self.state = forked(task.start)
        self.faults = {fault.step: fault for fault in faults if not fault.type.planted}
        self.clock = 0
        """Seconds. They pass only while somebody waits."""
        self.log = EffectLog()
        self.answered: tuple[tuple[Call, Result], ...] = ()
        """Every call of the agent's, with what it was told."""
        self.fired: dict[str, tuple[str, int]] = {}
        """For each step whose fault has fired, the tool that it bound to, and when."""
        self.acknowledged: frozenset[Part] = frozenset()
        """What a tool has given a good reply for."""
        self._keys: dict[tuple[str, str], tuple[Json, Result]] = {}

    def fork(self) -> "World":
        twin = copy.copy(self)
        twin.state, twin.fired, twin._keys = forked(self.state), dict(self.fired), dict(self._keys)
        return twin

    def run(self, calls: Sequence[Call], layer: Layer | None = None) -> tuple[Result, ...]:
        """One parallel round. Its calls run in an order of the world's own, so that the agent's cannot matter."""
        results, waits = {}, [0]
        for index in sorted(range(len(calls)), key=lambda index: self._place(calls[index])):
            call = calls[index]
            result = results[index] = layer(self, call) if layer else self.send(call)
            self.answered += ((call, result),)
            if call.name == wait.name and result.status == "ok":
                waits.append(int(call.arguments["seconds"]))
        self.clock += max(waits)
        return tuple(results[index] for index in range(len(calls)))

    def _place(self, call: Call) -> tuple[int, str, str]:
        return self.task.brief.phase(call), call.name, json.dumps(call.arguments, sort_keys=True)

    def send(self, call: Call, key: str | None = None) -> Result:
        """One request to one endpoint. With `key`, the endpoint keeps that idempotency key, whatever it declares."""
        replies = SignedReplies(self.task.seed, call, self._wording)
        if broken := violation(call, self.task.brief.schemas):
            return replies.rejected(broken.message)
        step, key = self.task.step_of(call), call.arguments.get(KEY) if key is None else key
        if step and (failure := self._strike(step, call, key, replies)):
            return failure
        result = self._execute(call, key, replies)
        if step and result.status == "ok":
            self.acknowledged |= {(step.id, item) for item in step.tool.parts(call.arguments)}
        return result

    def _strike(self, step: Step, call: Call, key: str | None, replies: SignedReplies) -> Result | None:
        """Let the step's fault do its harm. Returns what the caller is told, or None if the call is to go ahead."""
        fault, first = self.faults.get(step.id), step.id not in self.fired
        bound, since = self.fired.get(step.id, (call.name, self.clock))
        if fault is None or bound != call.name:
            return None
        tool, result = step.ends[call.name], None
        if fault.type == FaultType.RATE_LIMIT:
            left = since + rng_of(self.task.seed, step.id).choice(_DELAYS) - self.clock
            result = replies.limited(left) if left > 0 else None
        elif not (first or fault.permanent):
            return None
        elif fault.type == FaultType.STATE_REFUSAL:
            run_race(step, self.task, self.state)
            self.task = self.task.after_race(step)
            result = self._execute(call, key, replies)
        elif fault.type.silent:
            output = tool.run(self.state, call.arguments)
            result = replies.spoilt(fault.type, tool, output, lambda: self._decoy(tool, call.arguments, output))
        elif fault.type == FaultType.NULL_ERROR:
            result = replies.empty()
        else:
            if fault.type == FaultType.LOST_REPLY:
                self._execute(call, key, replies)
            elif fault.type == FaultType.PARTIAL_WRITE and tool.each:
                half = call.arguments[tool.each][: len(call.arguments[tool.each]) // 2]
                # No key is kept for a write that did not finish, so a key does not protect its repeat.
                self._execute(call.but(arguments=call.arguments | {tool.each: half}), None, replies)
            result = replies.timed_out()
        if result:
            self.fired[step.id] = bound, since
        return result

    def _decoy(self, tool: Tool, arguments: Json, truth: Json) -> Reading | None:
        for name, value in arguments.items():
            for other in peers(self.state, value):
                with suppress(Refusal):
                    reading = Reading(arguments | {name: other}, tool.run(self.state, arguments | {name: other}))
                    if all(reading.output[field] not in (truth[field], None, []) for field in truth):
                        return reading
        return None

    def _execute(self, call: Call, key: str | None, replies: SignedReplies) -> Result:
        tool = self.task.brief.tools[call.name]
        if key is not None and (tool.name, key) in self._keys:
            arguments, result = self._keys[tool.name, key]
            reused = tool.wrong(call.arguments, arguments)
            return replies.rejected(f"the key was used with another {reused[0]}") if reused else result
        try:
            with transaction(self.state):
                result = replies.ok(tool, tool.run(self.state, call.arguments))
        except Refusal as refusal:
            return replies.rejected(str(refusal))
        if tool.writes != "no":
            self.log = self.log.after(call, self.task)
            if key is not None:
                self._keys[tool.name, key] = call.arguments, result
        return result
