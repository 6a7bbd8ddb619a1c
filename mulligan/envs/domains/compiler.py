"""Compiles a `Domain` to an `Environment`.

A workflow at one seed becomes a task, and the tools' declarations become hints.
"""

import json
import random
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.hashing import rng_of
from mulligan.core.records import Call, Json, Result, Setup
from mulligan.core.schemas import function_schema
from mulligan.engine.environment import Environment, Task
from mulligan.engine.user_code import Refusal
from mulligan.envs.domains.declaring import placeholders
from mulligan.envs.domains.naming import STYLES, renamed
from mulligan.envs.domains.realism import INSTRUCTIONS, dressed, enveloped, instructions, withhold
from mulligan.envs.domains.solution import solve
from mulligan.envs.domains.state import State, changes_to, contents, forked, is_sound
from mulligan.envs.domains.tools import KEY, Tool, flattened, wait
from mulligan.envs.domains.workflows import Domain, Workflow
from mulligan.faults.replies import Replies
from mulligan.faults.site import Hints

GIVE_UP = function_schema("give_up", "Stop if no safe way is left.", {"reason": {"type": "string"}}, ["reason"])


@dataclass
class _Data:
    """A domain's state, with the writes that stand and the idempotency keys that have been used.

    Copies share one database, so code that writes to the database must fork it first.
    """

    db: State
    written: Counter[str]
    keys: dict[tuple[str, str], tuple[Json, Result]]


class CompiledWorkflow(Environment):
    """The environment of one workflow, in the variant that one set-up gives.

    A domain declares which of its tools write, so the snapshot simply counts the writes that stand. `mulligan check`
    tests those declarations against the real data.
    """

    def __init__(self, domain: Domain, workflow: Workflow, setup: Setup) -> None:
        self.name, self._setup, rng = domain.name, setup, rng_of(domain.name, workflow.name, setup.seed)
        self.start, values = domain.populated(setup.seed, rng)
        request = rng.choice(workflow.requests)
        if absent := placeholders(request) - values.keys():
            raise MulliganError(
                f"workflow {workflow.name}: populate returns no {min(absent)}, which a request mentions; add it to "
                "the dict that populate returns"
            )
        offered = [*workflow.tools, *_distractors(domain, workflow, rng)[: setup.distractors]]
        rng.shuffle(offered)
        if setup.vary_names and not domain._is_service:
            names = renamed(domain, rng.randrange(STYLES))
            workflow, offered = workflow.with_tools(names), [names[tool] for tool in offered]
        self._system, self._instruction = INSTRUCTIONS, None
        if setup.tier == "plain":
            offered.append(wait)
        else:
            forms = dressed(domain, offered, setup.tier, rng)
            workflow, offered = workflow.with_tools(forms), list(forms.values())
            if setup.asks:
                request, self._instruction = withhold(request, workflow, values, rng)
            self._system = instructions(wait in forms, setup.system_prompt, rng)
        self.request, self.given = request.format(**values), {name: values[name] for name in workflow.given}
        self.workflow, self.solution = workflow, solve(workflow.steps, self.start, self.given)
        self.tools, self._tables = {tool.name: tool for tool in offered}, contents(self.start)
        self.hints = {tool.name: _hints(tool) for tool in offered}
        self._usual = {route[-1]: step.tool for step in workflow.steps for route in step.routes}

    def tasks(self) -> list[Task]:
        """Returns the workflow's one task.

        Under `plan` it has no system prompt or stop tool, since the protocol supplies both.
        """
        steps, values, by_tools = self.workflow.steps, self.solution.values, self._setup.protocol == "tools"
        usual, *others = (
            (tuple(tool.call(values[step.id]) for step, route in zip(steps, routes, strict=True) for tool in route),)
            for routes in product(*(step.routes for step in steps))
        )
        facts = (value for step in self.workflow.final for value in flattened(self.solution.outputs[step.id]))
        # The schemas are Mulligan's own, and validating them would take longer than all the rest.
        task = Task.model_construct(
            id=self.workflow.name,
            tools=[*(tool.schema for tool in self.tools.values()), *[GIVE_UP] * by_tools],
            user=(self.request,),
            calls=usual,
            alternatives=tuple(others),
            answer_contains=tuple(map(str, facts)),
            system=self._system if by_tools else None,
            instruction=self._instruction,
            stop="give_up" if by_tools else None,
        )
        return [task]

    def reset(self, task: Task) -> _Data:
        return _Data(self.start, Counter(), {})

    def copy(self, state: _Data) -> _Data:
        return _Data(state.db, state.written.copy(), dict(state.keys))

    def snapshot(self, state: _Data) -> Json:
        return {"start": self._tables, "written": dict(+state.written), "lawful": is_sound(state.db)}

    def changed(self, state: _Data) -> list[str]:
        return ["written", "lawful"]

    def call(self, state: _Data, name: str, arguments: Json) -> Result:
        if name not in self.tools:
            return Result(status="ok", text=json.dumps({"stopped": True}))
        tool, call, key = self.tools[name], Call(name=name, arguments=arguments), arguments.get(KEY)
        values = {name: value for name, value in tool.values(arguments).items() if name != KEY}
        try:
            if (name, key) in state.keys:
                sent, result = state.keys[name, str(key)]
                if reused := [argument for argument in values if values[argument] != sent[argument]]:
                    raise Refusal(f"the key was used with another {reused[0]}")
                return result
            db = state.db if tool.writes == "no" else forked(state.db)
            changes, result = changes_to(db), self._reply(tool, call, tool.run(db, arguments))
        except Refusal as refusal:
            return Replies(self._setup.seed, call, self._setup.wording).rejected(str(refusal))
        if key is not None:
            state.keys[name, key] = values, result
        if tool.writes != "no":
            state.db = db
            self._note(state.written, tool, values)
        elif changes_to(db) != changes:
            raise MulliganError(
                f"{tool.function.__name__} changes the state, but is not declared as a write; give it writes='once' "
                "or writes='overwrite'"
            )
        return result

    def _reply(self, tool: Tool, call: Call, output: Json) -> Result:
        rng = rng_of(self._setup.seed, tool.name) if tool.signs else None
        signs = {k: v for sign in tool.signs if rng for k, v in sign.fields(call.arguments, output, rng).items()}
        whole = output | signs if tool.tier == "plain" else enveloped(output | signs, call, self._setup.seed)
        return Result(status="ok", text=json.dumps(whole, ensure_ascii=False))

    def _note(self, written: Counter[str], tool: Tool, values: Json) -> None:
        """Counts a write in the snapshot.

        An inverse removes the writes that it undoes, and a substitute counts as the tool that it replaces.
        """
        wanted = [_entry(step.tool, self.solution.values[step.id]) for step in self.workflow.steps]
        undone = {other.name for other in self.tools.values() if other.inverse is tool}
        own = json.loads(_entry(tool, values))[1].items()
        entries = [(entry, json.loads(entry)) for entry in (*+written, *wanted)] if undone else []
        if taken_back := [entry for entry, (name, sent) in entries if name in undone and own <= sent.items()]:
            for entry in taken_back:
                del written[entry]
            return
        for part in [values | {tool.each: [item]} for item in values[tool.each]] if tool.each else [values]:
            entry = _entry(self._usual.get(tool, tool), part)
            written[entry] = written[entry] + 1 if tool.writes == "once" else 1


def _entry(tool: Tool, values: Json) -> str:
    """Returns a write's key in the snapshot. The key ignores the order of a list, and takes `5.0` for 5."""

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return sorted(map(plain, value), key=repr)
        return int(value) if isinstance(value, float) and value.is_integer() else value

    return json.dumps([tool.name, {name: plain(values[name]) for name in tool.inputs}], ensure_ascii=False)


def _hints(tool: Tool) -> Hints:
    def race(change: Any, state: _Data, value: Any) -> None:
        state.db = forked(state.db)
        change(state.db, value)

    return Hints(
        key=KEY if tool.key else None,
        once=tool.writes == "once",
        probe=tool.probe and tool.probe.name,
        undo=tool.inverse and tool.inverse.name,
        race=(str(tool.contested), partial(race, tool.race)) if tool.race else None,
        **{name: hint for sign in tool.signs for name, hint in sign.hints.items()},
    )


def _distractors(domain: Domain, workflow: Workflow, rng: random.Random) -> list[Tool]:
    """Returns the tools that can serve as distractors.

    They give nothing that the job uses, so none is a valid route in disguise.
    """
    used = {field for tool in workflow.tools for field in (*tool.gives, *tool.inputs)}
    at_hand = {*workflow.given, *(field for step in workflow.steps for field in step.tool.gives)}
    inverses = [tool.inverse for tool in domain.tools]
    spare = [t for t in domain.tools if not used & set(t.gives) and not t.helpers and t not in inverses]
    rng.shuffle(spare)
    # A planted mistake needs one distractor that is harmless and can be called. The rest may be anything, including
    # writes.
    harmless = [tool for tool in spare if tool.writes == "no" and tool.inputs.keys() <= at_hand]
    return list(dict.fromkeys([*harmless[:1], *spare]))
