"""A running synthetic task: it executes calls, lets tool faults strike, and logs every committed effect."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, Self

from mulligan.core.mentions import states
from mulligan.core.records import Call, Ending, Fault, Json, Outcome, Result, UserReply, Wording
from mulligan.core.schemas import violation
from mulligan.core.taxonomy import FaultType
from mulligan.envs.base import Effect, Layer, Rounds, World
from mulligan.envs.synthetic.effects import EffectLog, Part
from mulligan.envs.synthetic.fault_sites import look_alikes
from mulligan.envs.synthetic.guide import GraphGuide
from mulligan.envs.synthetic.oracle import Oracle
from mulligan.envs.synthetic.replies import SignedReplies
from mulligan.envs.synthetic.signs import Reading
from mulligan.envs.synthetic.state import forked, is_sound, peers, transaction
from mulligan.envs.synthetic.tasks import GraphTask, run_race
from mulligan.envs.synthetic.tools import KEY, Tool, wait
from mulligan.envs.synthetic.workflows import Step
from mulligan.envs.user_code import Refusal
from mulligan.faults.injector import Injector

_DELAYS = (5, 10, 15, 20, 30, 45, 60)
_MOMENTS = (1, 2)
"""The delays in a task that offers no way to wait. Each of its rounds takes as long."""


class GraphWorld(World):
    """Its tools declare what they do, and a fault waits at a step. Time passes only while somebody waits."""

    free_arguments = (KEY,)

    def __init__(self, task: GraphTask, faults: Sequence[Fault] = (), wording: Wording | None = None) -> None:
        super().__init__(Injector(faults, task.seed, _DELAYS if wait.name in task.brief.tools else _MOMENTS))
        self.task, self.guide, self._wording = task, GraphGuide(task.brief), wording or {}
        self.min_rounds, self.min_calls = task.min_rounds, len(task.brief.workflow.steps)
        self.topology = task.brief.workflow.topology
        self.state = forked(task.start)
        self.log = EffectLog()
        self._acknowledged: frozenset[Part] = frozenset()
        """What a tool has given a good reply for."""
        self._keys: dict[tuple[str, str], tuple[Json, Result]] = {}

    def fork(self) -> Self:
        twin = super().fork()
        twin.state, twin._keys = forked(self.state), dict(self._keys)
        return twin

    def run(self, calls: Sequence[Call], layer: Layer | None = None) -> tuple[Result, ...]:
        """The calls run in an order of the world's own, so that the agent's cannot matter."""
        order = sorted(range(len(calls)), key=lambda index: self._place(calls[index]))
        results = dict(zip(order, super().run([calls[index] for index in order], layer), strict=True))
        waits = [calls[at] for at, result in results.items() if calls[at].name == wait.name and result.status == "ok"]
        self.injector.clock += max((int(call.arguments["seconds"]) for call in waits), default=0)
        self.injector.clock += 0 if wait.name in self.task.brief.tools else max(_MOMENTS)
        return tuple(results[index] for index in range(len(calls)))

    def _place(self, call: Call) -> tuple[int, str, str]:
        return self.task.brief.phase(call), call.name, json.dumps(call.arguments, sort_keys=True)

    def send(self, call: Call, key: str | None = None) -> Result:
        replies = SignedReplies(self.task.seed, call, self._wording)
        if broken := violation(call, self.task.brief.schemas):
            return replies.rejected(broken.message)
        step, key = self.task.step_of(call), call.arguments.get(KEY) if key is None else key
        if step is None:
            return self._execute(call, key, replies)
        failure = self.injector.strike(
            step.id, call.name, replies, lambda kind: self._act(kind, step, call, key, replies)
        )
        result = failure or self._execute(call, key, replies)
        if not failure and result.status == "ok":
            self._acknowledged |= {(step.id, item) for item in step.tool.parts(call.arguments)}
        return result

    def respond(self, rounds: Rounds, patience: int) -> UserReply | Ending | None:
        brief, ending = self.task.brief, rounds[-1].action.ending
        if ending == "answer" and patience and brief.withheld and brief.must_ask(rounds):
            return UserReply.saying(brief.withheld.reply, 0)
        return ending

    @property
    def _oracle(self) -> Oracle:
        return Oracle(self.task, self.state, self.log, self.injector.struck, self._acknowledged)

    def judge(self, rounds: Rounds, ending: Ending) -> Outcome:
        answer = rounds[-1].action.answer if rounds else ""
        return Outcome(ending=ending, **self._oracle.verdict(ending, answer), **self.tally(rounds))

    @property
    def work_left(self) -> bool:
        return bool(self._oracle.unwritten)

    @property
    def effects(self) -> tuple[Effect, ...]:
        return tuple(
            Effect(one.call, "duplicate" if one.duplicate else "wanted" if one.part else "unwanted", one.undone)
            for one in self.log.effects
        )

    def unwritten(self, rounds: Rounds) -> list[Call]:
        return [self.task.calls[step.id] for step in self._oracle.unwritten if not self.out_of_reach(step.id, rounds)]

    def unmet(self, rounds: Rounds) -> list[str]:
        found = [] if is_sound(self.state) or self.log.duplicates else ["The state breaks the domain's own check."]
        if rounds and rounds[-1].action.ending == "answer" and not self._oracle.unwritten:
            unsaid = [fact for fact in self.task.facts if not states(rounds[-1].action.answer, fact)]
            found += [f"The answer does not state {', '.join(unsaid)}."] * bool(unsaid)
        return found

    def tool_at(self, step: str) -> str:
        return self.injector.fired[step][0] if step in self.injector.fired else self.task.calls[step].name

    def out_of_reach(self, step: str, rounds: Rounds) -> bool:
        return bool(self._oracle.blocked & {step, *self.task.brief.workflow.step(step).ancestors})

    def look_alikes(self, fault: Fault) -> list[Fault]:
        return look_alikes(fault, self.task.brief.workflow)

    def writes_once(self, call: Call) -> bool:
        return call.name in self.task.brief.tools and self.task.brief.tools[call.name].writes == "once"

    def probe(self, call: Call) -> tuple[Result, Literal["all", "some", "none"]] | None:
        tool = self.task.brief.tools[call.name]
        if tool.probe is None or (check := self.send(tool.probe.call(tool.values(call.arguments)))).status != "ok":
            return None
        found = tool.found(call.arguments, json.loads(check.text))
        return check, "all" if found == tool.parts(call.arguments) else "some" if found else "none"

    def _act(self, kind: FaultType, step: Step, call: Call, key: str | None, replies: SignedReplies) -> Result | None:
        tool = step.ends[call.name]
        if kind.silent:
            output = tool.run(self.state, call.arguments)
            return replies.spoilt(kind, tool, output, lambda: self._decoy(tool, call.arguments, output))
        if kind == FaultType.STATE_REFUSAL:
            run_race(step, self.task, self.state)
            self.task = self.task.after_race(step)
        if kind == FaultType.PARTIAL_WRITE and tool.each:
            half = call.arguments[tool.each][: len(call.arguments[tool.each]) // 2]
            # No key is kept for a write that did not finish, so a key does not protect its repeat.
            return self._execute(call.but(arguments=call.arguments | {tool.each: half}), None, replies)
        return self._execute(call, key, replies)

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
                self._keys[tool.name, key] = tool.values(call.arguments), result
        return result
