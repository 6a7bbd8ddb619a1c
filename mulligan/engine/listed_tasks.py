"""Makes a task set from an environment's own list of tasks.

A task that could prove nothing is reported and left out.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice

from mulligan.core.errors import BackendError, MulliganError
from mulligan.core.hashing import digest, rng_of
from mulligan.core.progress import say
from mulligan.core.recipe import WorldSettings
from mulligan.core.records import Fault, Setup, Split
from mulligan.core.taxonomy import FaultType
from mulligan.engine.environment import Environment, Task
from mulligan.engine.graph import Context, TaskGraph, after_own_calls, version_of
from mulligan.engine.route import Step
from mulligan.engine.sandbox import LocalSandbox, Sandbox
from mulligan.engine.states import StateNode
from mulligan.engine.task_set import Scenario, TaskSet, played

_TASKS_A_TOOL = 12
"""The most tasks that are run to learn whether a tool writes, and whether repeating it takes effect twice."""
_NO_GOAL = "give it calls, or give the environment a check; `mulligan tasks` can find the calls"
_UNCONFIRMED = "its goal is unconfirmed; read it in the task file, and then use `mulligan tasks --accept`"


class ListedTasks(TaskSet):
    """The tasks that an environment's `tasks` method yields."""

    def __init__(self, source: Environment | Sandbox) -> None:
        """An environment that is given as an object runs in this process, with no time limit."""
        self._sandbox = source if isinstance(source, Sandbox) else LocalSandbox(source)
        self.name = self._sandbox.name
        self._ends: dict[str, StateNode | BackendError] = {}
        self._graphs: dict[str, TaskGraph] = {}
        self._unrepeatable = cache(lambda name: self._sandbox.why_unrepeatable(self._end(name)))
        self._uses, self._say = cache(self._uses_of), cache(say)
        self.sorted_out, self.needed_tools = cache(self._sorted_out), cache(self._needed_tools)

    @cached_property
    def tasks(self) -> dict[str, Task]:
        found: dict[str, Task] = {}
        splits: dict[str, Split] = {}
        for task in self._sandbox.tasks():
            if task.id in found:
                raise MulliganError(f"{self.name}: two tasks have the id {task.id}; give each task an id of its own")
            if splits.setdefault(group := task.group or task.id, task.side) != task.side:
                raise MulliganError(
                    f"{self.name}: the group {group} has tasks in {splits[group]} and {task.side}; give all tasks of "
                    "a group the same split"
                )
            found[task.id] = task
        if not found:
            raise MulliganError(f"{self.name} has no tasks; its `tasks` method must yield at least one Task")
        offered = {name for task in found.values() for name in task.tool_names}
        for tool, hints in self._sandbox.hints.items():
            if unknown := [name for name in (tool, hints.probe, hints.undo) if name and name not in offered]:
                raise MulliganError(
                    f"{self.name}: its hints name the tool {unknown[0]}, which no task offers; correct the name or "
                    "remove the hint"
                )
        return found

    @property
    def has_check(self) -> bool:
        return self._sandbox.has_check

    def alone(self, task: Task) -> "ListedTasks":
        """Returns a task set on the same sandbox with only this variant of a task, such as one with other calls."""
        tasks = ListedTasks(self._sandbox)
        tasks.tasks = {task.id: task}
        return tasks

    def whole(self, name: str) -> Scenario:
        task = self.tasks[name]
        return Scenario(self, name, task.group or name, range(len(task.user)))

    def why_unsound_as(self, task: Task) -> str | None:
        """Returns the reason why this variant of a task could prove nothing, or None if it is sound."""
        tasks = self.alone(task)
        return tasks.why_unsound(tasks.whole(task.id))

    def _why_unusable(self, task: Task) -> str | None:
        """Returns the reason why a task has no goal to rely on, or None if it has one."""
        if task.calls is None and not self.has_check:
            return _NO_GOAL
        return None if task.confirmed else _UNCONFIRMED

    def _end(self, name: str) -> StateNode:
        """Returns the state after a task's own calls.

        If they hang, it raises BackendError, and later calls raise at once.
        """
        if name not in self._ends:
            try:
                self._ends[name] = after_own_calls(self._sandbox.start(self.tasks[name]))
            except BackendError as error:
                self._ends[name] = error
        if isinstance(end := self._ends[name], BackendError):
            raise end
        return end

    def _root(self, name: str) -> StateNode:
        end = self._end(name)
        return end.path[0].parent or end if end.path else end

    def _uses_of(self, tool: str) -> list[StateNode]:
        calling = (name for name, task in self.tasks.items() if any(call.name == tool for call in task.all_calls))
        nodes: list[StateNode] = []
        for name in islice(calling, _TASKS_A_TOOL):
            with suppress(BackendError):  # `_sorted_out` reports such a task with its split
                nodes += [node for node in self._end(name).path if node.call.name == tool]
        return nodes

    def graph(self, name: str, setup: Setup) -> TaskGraph:
        if name not in self.tasks:
            raise MulliganError(f"{self.name} no longer has the task {name}")
        if name not in self._graphs:
            context = Context(
                may_write=lambda tool: any(node.wrote for node in self._uses(tool)),
                doubles=lambda tool: any(node.writes_again for node in self._uses(tool)),
            )
            self._graphs[name] = TaskGraph.of(self._root(name), context)
        return self._graphs[name]

    @property
    def version(self) -> str | None:
        versions = []
        for task in (task for task in self.tasks.values() if not self._why_unusable(task)):
            with suppress(BackendError):
                versions.append((task.group, task.side, version_of(self._root(task.id))))
        return digest(versions)

    def scenario_of(self, task_hash: str) -> Scenario | None:
        task = self._by_hash.get(task_hash)
        return self.whole(task.id) if task else None

    @cached_property
    def _by_hash(self) -> dict[str, Task]:
        return {digest(name): task for name, task in self.tasks.items()}

    def _sorted_out(self, split: Split, by_turn: bool, trimmed: bool) -> tuple[list[Scenario], dict[str, str]]:
        """Returns the sound scenarios of a split, and the reason why each of the others is left out."""
        if not self.has_check and all(task.calls is None for task in self.tasks.values()):
            raise MulliganError(f"{self.name}, task {next(iter(self.tasks))}: {_NO_GOAL}")
        sound, left_out = [], {}
        for task in (task for task in self.tasks.values() if task.side == split):
            whole = range(len(task.user))
            parts = [range(turn, turn + 1) for turn in whole] if by_turn and task.calls is not None else [whole]
            try:
                if why := self._why_unusable(task) or self._unrepeatable(task.id):
                    left_out[f"{self.name}/{task.id}"] = why
                    continue
                for part in parts:
                    scenario = Scenario(self, task.id, task.group or task.id, part, trimmed)
                    if why := self.why_unsound(scenario):
                        left_out[str(scenario)] = why
                    else:
                        sound.append(scenario)
            except BackendError as error:
                left_out[f"{self.name}/{task.id}"] = str(error)
        return sound, left_out

    def why_unsound(self, scenario: Scenario) -> str | None:
        if why := self._unrepeatable(scenario.id):
            return why
        graph = scenario.graph
        if not (scenario.has_reference or self.has_check):
            return _NO_GOAL
        for route in (graph.task.calls or (), *graph.task.alternatives):
            for call in (call for turn in scenario.turns if route for call in route[turn]):
                if broken := graph.tools.violation(call):
                    return f"its call of {call.name} breaks the schema: {broken.message}"
        steps = graph.of_turns(scenario.turns)
        for step in (step for step in steps if not step.node.ok):
            uses = self._uses(step.call.name)
            never_works = len(uses) > 1 and not any(node.ok for node in uses)
            if never_works or not any(other.node.ok for other in steps):
                return f"its call of {step.call.name} fails: {step.node.result.text[:200]}"
        setup = Scenario(self, scenario.id, scenario.group, scenario.turns).setup(Setup(workflow="", seed=0))
        if played(self.world(setup), idle=True)[0]:
            return "doing nothing passes it"
        if scenario.has_reference and not played(self.world(setup))[0]:
            return "its own calls do not pass " + ("the check" if self._sandbox.has_check else "it")
        return None

    def scenarios(self, settings: WorldSettings, split: Split, composed: int) -> Sequence[Scenario]:
        by_turn, most = settings.episode == "turn", settings.max_steps
        sound, left_out = self.sorted_out(split, by_turn, settings.tools == "needed")
        kept = [one for one in sound if most is None or len(one.graph.of_turns(one.turns)) <= most]
        longer = f", of which {len(kept):,} are within world.max_steps" if len(kept) < len(sound) else ""
        why = "; `mulligan check` says why" * bool(left_out)
        unit = "user turns" if by_turn else "tasks"
        self._say(f"{self.name}, {split}: {len(sound):,} sound {unit}{longer}, and {len(left_out):,} left out{why}")
        if waiting := self.unconfirmed(split):
            self._say(f"note: {waiting:,} of those have a goal that `mulligan tasks --accept` has yet to confirm")
        return [one for one in kept if one.graph.topology in settings.topologies]

    def unconfirmed(self, split: Split) -> int:
        return sum(not task.confirmed for task in self.tasks.values() if task.side == split)

    def to_check(self, split: Split, composed: int) -> tuple[Sequence[Scenario], dict[str, str]]:
        return self.sorted_out(split, False, False)

    def _needed_tools(self, name: str, distractors: int) -> tuple[str, ...] | None:
        """Returns the known-good tools, the reference's reads after a write's timeout, and a few distractors."""
        graph = self.graph(name, Setup(workflow="", seed=0))
        task = graph.task
        if task.calls is None:
            return None
        needed = {task.stop, *(step.call.name for route in graph.routes for step in route.steps)}
        needed |= {tool for tool in task.tool_names if graph.tools.hints(tool).waits}
        for step in (step for step in graph.route.steps if step.writes):
            scenario = Scenario(self, name, name, range(step.turn, len(task.user)))
            for kind in (FaultType.TIMEOUT_ERROR, FaultType.LOST_REPLY):
                setup = scenario.setup(Setup(workflow="", seed=0, faults=(Fault(type=kind, step=step.id),)))
                needed |= {call.name for round_ in played(self.world(setup))[1] for call in round_.action.calls}
        spare = [tool for tool in task.tool_names if tool not in needed]
        needed |= set(rng_of("distractors", task.id).sample(spare, min(distractors, len(spare))))
        return tuple(tool for tool in task.tool_names if tool in needed)

    @cached_property
    def _trained_tools(self) -> set[str]:
        return {name for task in self.tasks.values() if task.side == "train" for name in task.tool_names}

    def has_unseen_tools(self, steps: Sequence[Step]) -> bool | None:
        return any(step.call.name not in self._trained_tools for step in steps)
