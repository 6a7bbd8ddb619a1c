"""A user's environment as a source of tasks. Those that could prove nothing are named and left out."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

from pydantic import ValidationError

from mulligan.core.errors import BackendError, MulliganError
from mulligan.core.hashing import digest, rng_of
from mulligan.core.progress import say
from mulligan.core.recipe import WorldSettings
from mulligan.core.records import Action, Fault, Round, Setup, Split, TaskRef, Turn
from mulligan.core.taxonomy import FaultType
from mulligan.envs.base import Rounds, Scenario, TaskSet
from mulligan.envs.environment import Environment, Task
from mulligan.envs.executed.guide import ExecutedGuide, guide_of
from mulligan.envs.executed.solution import KnownCall, KnownRoute, place
from mulligan.envs.executed.states import Executor
from mulligan.envs.executed.values import words_in
from mulligan.envs.executed.world import ExecutedWorld
from mulligan.envs.moves import Move
from mulligan.envs.user_code import domain_code
from mulligan.faults.injector import INJECTED, durations
from mulligan.faults.mistakes import IN_ONE_CALL

_MOST_ROUNDS_A_STEP = 4


@dataclass(frozen=True, eq=False)
class TaskScenario(Scenario):
    """A whole task, or one of its user turns after the known-good history."""

    tasks: "ExecutedTasks"
    solution: KnownRoute
    turns: range
    trimmed: bool = False

    @property
    def workflow(self) -> str:  # type: ignore[override]
        return f"{self.tasks.name}/{self.solution.task.group or self.solution.task.id}"

    @property
    def has_reference(self) -> bool:  # type: ignore[override]
        return self.solution.task.calls is not None

    def __str__(self) -> str:
        whole = len(self.turns) == len(self.solution.task.user)
        return f"{self.tasks.name}/{self.solution.task.id}" + ("" if whole else f", user turn {self.turns[0] + 1}")

    @cached_property
    def _steps(self) -> dict[str, KnownCall]:
        steps = filter(self.solution.is_needed, self.solution.of(self.turns))
        return {step.id: step for step in steps if step.call.name != self.solution.task.stop}

    def sites(self, kind: FaultType) -> list[Fault]:
        if not self.has_reference:  # nothing says which tools it will take, or which of them write
            names = [name for name in self.solution.task.tool_names if name != self.solution.task.stop]
            strikes = kind in INJECTED and kind != FaultType.NULL_ERROR
            return [Fault(type=kind, step=place(name, 1)) for name in names if strikes]
        return [fault for step in self._steps.values() if _can_strike(kind, step) for fault in durations(kind, step.id)]

    def may_end(self, fault: Fault, *, stopped: bool) -> bool:
        doubtful = fault.type.times_out and fault.step in self._steps and self._steps[fault.step].writes
        return (fault.permanent or doubtful) if stopped else not fault.permanent

    def setup(self, common: Setup) -> Setup:
        """A mistake is planted in the first user turn that is played, since a script has no words to end one."""
        if common.protocol != "tools":
            raise MulliganError(f"{self.tasks.name} has no graph of steps, so agent.protocol must be tools")
        planted = [self._steps[fault.step].turn for fault in common.faults if fault.type.planted]
        tools = self.tasks.needed_tools(self.solution, common.distractors) if self.trimmed else None
        turns = min(planted, default=self.turns.start), self.turns.stop
        part = TaskRef(id=self.solution.task.id, version=self.solution.version, turns=turns, tools=tools)
        return common.but(
            workflow=self.workflow, task=part, distractors=0, vary_names=False, wordless=False, tier="plain"
        )


def _can_strike(kind: FaultType, step: KnownCall) -> bool:
    if kind in IN_ONE_CALL:
        return kind == FaultType.TOOL_NAME_ERROR or bool(step.call.arguments)
    if kind == FaultType.NULL_ERROR:
        return not step.writes and bool(words_in(step.point.result.text))
    return kind in INJECTED and (step.writes or kind != FaultType.LOST_REPLY)


class ExecutedTasks(TaskSet):
    """An environment's tasks. Each is run when its split is first needed."""

    kinds = (*INJECTED, *IN_ONE_CALL)

    def __init__(self, environment: Environment) -> None:
        self.name = environment.name or type(environment).__name__.lower()
        if not self.name.isidentifier():
            raise MulliganError(f"environment '{self.name}': use only letters, digits and underscores in its name")
        self._environment, self._executor = environment, Executor(environment, self.name)
        self._solved: dict[str, KnownRoute | BackendError] = {}
        self._unrepeatable = cache(lambda solution: self._executor.why_unrepeatable(solution.goals[-1]))
        self.sorted_out, self.needed_tools = cache(self._sorted_out), cache(self._needed_tools)
        self._least, self._say_once = cache(_least), cache(say)

    @cached_property
    def tasks(self) -> dict[str, Task]:
        found: dict[str, Task] = {}
        splits: dict[str, Split] = {}
        with domain_code(f"tasks of {self.name}"):
            for task in self._listed():
                if task.id in found:
                    raise MulliganError(f"{self.name}: two tasks have the id {task.id}")
                if task.calls is None and not self._executor.has_check:
                    raise MulliganError(f"{self.name}, task {task.id}: give it calls, or give the environment a check")
                if splits.setdefault(group := task.group or task.id, task.side) != task.side:
                    raise MulliganError(f"{self.name}: the group {group} has tasks in {splits[group]} and {task.side}")
                found[task.id] = task
        if not found:
            raise MulliganError(f"{self.name} has no tasks")
        return found

    def solution(self, name: str) -> KnownRoute:
        """Raises BackendError if the task's own calls hang, and again at once whenever it is asked for."""
        if name not in self._solved:
            try:
                self._solved[name] = KnownRoute(self.tasks[name], self._executor, lambda: self._doubling)
            except BackendError as error:
                self._solved[name] = error
        if isinstance(solved := self._solved[name], BackendError):
            raise solved
        return solved

    def _solutions(self) -> Iterator[KnownRoute]:
        for name in self.tasks:
            with suppress(BackendError):  # such a task is named where its split is sorted out
                yield self.solution(name)

    def _listed(self) -> Iterator[Task]:
        number = 0
        try:
            for number, task in enumerate(self._environment.tasks(), 1):
                if not isinstance(task, Task):
                    raise MulliganError(f"{self.name}: task {number} is a {type(task).__name__}, and must be a Task")
                yield task
        except ValidationError as error:
            first = error.errors()[0]
            named = first["input"].get("id") if isinstance(first["input"], dict) else None
            parts = [".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")]
            raise MulliganError(
                f"{self.name}, task {named or f'after the {number} good ones'}: {': '.join(filter(None, parts))}"
            ) from error

    @property
    def version(self) -> str:
        return digest([(one.task.group, one.task.side, one.version) for one in self._solutions()])

    @cached_property
    def by_hash(self) -> dict[str, Task]:
        """As a log names them."""
        return {digest(name): task for name, task in self.tasks.items()}

    def _sorted_out(self, split: Split, by_turn: bool, trimmed: bool) -> tuple[list[TaskScenario], dict[str, str]]:
        """The sound scenarios of a split, and why each of the others is left out."""
        sound, left_out = [], {}
        for task in (task for task in self.tasks.values() if task.side == split):
            whole = range(len(task.user))
            try:
                parts = [range(turn, turn + 1) for turn in whole] if by_turn and task.calls is not None else [whole]
                for scenario in (TaskScenario(self, self.solution(task.id), part, trimmed) for part in parts):
                    if why := self.why_unsound(scenario):
                        left_out[str(scenario)] = why
                    else:
                        sound.append(scenario)
            except BackendError as error:
                left_out[f"{self.name}/{task.id}"] = str(error)
        return sound, left_out

    def why_unsound(self, scenario: TaskScenario) -> str | None:
        solution = scenario.solution
        if why := self._unrepeatable(solution):
            return why
        if failing := [turn for turn in scenario.turns if turn in solution.problems]:
            return solution.problems[failing[0]]
        setup = TaskScenario(self, solution, scenario.turns).setup(Setup(workflow="", seed=0))
        if _played(self._world(setup), idle=True)[0]:
            return "doing nothing passes it"
        if scenario.has_reference and not _played(self._world(setup))[0]:
            return "its own calls do not pass " + ("the check" if self._executor.has_check else "it")
        return None

    def scenarios(self, settings: WorldSettings, split: Split, composed: int) -> list[TaskScenario]:
        by_turn = settings.episode == "turn"
        sound, left_out = self.sorted_out(split, by_turn, settings.tools == "needed")
        most = settings.max_steps
        kept = [one for one in sound if most is None or len(one.solution.of(one.turns)) <= most]
        longer = f", of which {len(kept):,} are within world.max_steps" if len(kept) < len(sound) else ""
        why = "; `mulligan check` says why" * bool(left_out)
        unit = "user turns" if by_turn else "tasks"
        self._say_once(
            f"{self.name}, {split}: {len(sound):,} sound {unit}{longer}, and {len(left_out):,} left out{why}"
        )
        return kept

    def _needed_tools(self, solution: KnownRoute, distractors: int) -> tuple[str, ...] | None:
        """The task's known-good tools, the reads that the reference takes when a write times out, and a few others."""
        task = solution.task
        if task.calls is None:
            return None
        needed = {task.stop, *(step.call.name for step in solution.steps)}
        for step in (step for step in solution.steps if step.writes):
            scenario = TaskScenario(self, solution, range(step.turn, len(task.user)))
            for kind in (FaultType.TIMEOUT_ERROR, FaultType.LOST_REPLY):
                setup = scenario.setup(Setup(workflow="", seed=0, faults=(Fault(type=kind, step=step.id),)))
                needed |= {call.name for round_ in _played(self._world(setup))[1] for call in round_.action.calls}
        spare = [name for name in task.tool_names if name not in needed]
        needed |= set(rng_of("distractors", task.id).sample(spare, min(distractors, len(spare))))
        return tuple(name for name in task.tool_names if name in needed)

    def _world(self, setup: Setup) -> ExecutedWorld:
        if setup.task is None or setup.task.id not in self.tasks:
            raise MulliganError(f"{self.name} no longer has the task of {setup.workflow}")
        if (solution := self.solution(setup.task.id)).version != setup.task.version:
            raise MulliganError(f"a stored episode was made in another version of {self.name}/{setup.task.id}")
        return ExecutedWorld(guide_of(solution, setup.task, setup.system_prompt), setup)

    @cached_property
    def _doubling(self) -> set[str]:
        return {step.call.name for one in self._solutions() for step in one.steps if step.point.writes_again}

    @cached_property
    def _trained_tools(self) -> set[str]:
        return {name for task in self.tasks.values() if task.side == "train" for name in task.tool_names}

    def start(self, setup: Setup) -> ExecutedWorld:
        world = self._world(setup)
        steps = world.guide.solution.of(world.guide.turns)
        world.unseen_tools = any(step.call.name not in self._trained_tools for step in steps) if steps else None
        if steps:
            world.min_rounds, world.min_calls = self._least(world.guide), len(steps)
        return world


def _least(guide: ExecutedGuide) -> int:
    """The reference's rounds without a fault."""
    return len(_played(ExecutedWorld(guide, Setup(workflow="", seed=0)))[1])


def _played(world: ExecutedWorld, *, idle: bool = False) -> tuple[bool, Rounds]:
    """Whether the reference passes, or an agent that only ever answers with nothing, and in which rounds."""
    rounds: tuple[Round, ...] = ()
    most = _MOST_ROUNDS_A_STEP * (len(world.guide.solution.steps) + len(world.guide.turns))
    while len(rounds) < most and (move := Move() if idle else world.guide.move(rounds)):
        action = Action(calls=move.calls) if move.calls else Action(ending="answer", answer=move.answer)
        rounds, ending = world.advance(rounds, Round(turn=Turn(text=move.answer, calls=move.calls), action=action))
        if ending:
            return world.judge(rounds, ending).passed, rounds
    return False, rounds
