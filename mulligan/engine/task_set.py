"""Task sets and their scenarios. Set-ups are drawn from scenarios, and a task set turns a set-up into a world."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import ClassVar

from mulligan.core.errors import MulliganError
from mulligan.core.recipe import WorldSettings
from mulligan.core.records import Action, Fault, Json, Round, Setup, Split, TaskRef, Turn
from mulligan.core.taxonomy import FaultType
from mulligan.engine.base import Move, Rounds
from mulligan.engine.graph import TaskGraph
from mulligan.engine.route import Step
from mulligan.engine.solver import ReferenceSolver
from mulligan.engine.world import ExecutedWorld, nth_call
from mulligan.faults.table import forms

_MOST_ROUNDS_A_STEP = 4
_WITHOUT_CALLS = (FaultType.TIMEOUT_ERROR, FaultType.LOST_REPLY, FaultType.RATE_LIMIT)

solver_of = lru_cache(maxsize=1024)(ReferenceSolver)


@dataclass(frozen=True, eq=False)
class Scenario:
    """A source of episodes: a whole task, or one user turn after the known-good history of the earlier ones."""

    tasks: "TaskSet"
    id: str
    group: str
    turns: range
    trimmed: bool = False
    """True if only the tools that the task needs are offered, with a few distractors."""
    _sites: dict[FaultType, list[Fault]] = field(default_factory=dict, init=False)

    @property
    def workflow(self) -> str:
        return f"{self.tasks.name}/{self.group}"

    @cached_property
    def graph(self) -> TaskGraph:
        """The task's graph. If each seed gives a different task, this is the graph of a typical one."""
        return self.tasks.graph(self.id, Setup(workflow=self.workflow, seed=0, distractors=2))

    @property
    def has_reference(self) -> bool:
        return self.graph.task.calls is not None

    def __str__(self) -> str:
        whole = len(self.turns) == len(self.graph.task.user)
        return f"{self.tasks.name}/{self.id}" + ("" if whole else f", user turn {self.turns[0] + 1}")

    @cached_property
    def _steps(self) -> dict[str, Step]:
        """The steps that can be faulted, by id: the calls that succeed and that the task needs."""
        graph = self.graph
        steps = (step for step in graph.of_turns(self.turns) if step.node.ok and step.call.name != graph.task.stop)
        return {step.id: step for step in steps if graph.is_needed(step, graph.route)}

    def sites(self, kind: FaultType) -> list[Fault]:
        """Returns every fault of this type that might apply to the scenario.

        Only playing it shows whether a fault really fires.
        """
        if kind not in self._sites:
            self._sites[kind] = self._find_sites(kind)
        return self._sites[kind]

    def _find_sites(self, kind: FaultType) -> list[Fault]:
        graph = self.graph
        if not self.has_reference:  # nothing says which tools an agent will call, or which of them write
            names = [name for name in graph.task.tool_names if name != graph.task.stop and kind in _WITHOUT_CALLS]
            return [Fault(type=kind, step=nth_call(name, 1)) for name in names]
        return [fault for step in self._steps.values() if self._applies(kind, step) for fault in forms(kind, step.id)]

    def _applies(self, kind: FaultType, step: Step) -> bool:
        part = TaskRef(id=self.id, version="", turns=(step.turn, self.turns.stop))
        return solver_of(self.graph, part, None).fault_applies(Fault(type=kind, step=step.id))

    def may_end(self, fault: Fault, *, stopped: bool) -> bool:
        """Returns whether, under this fault, the right ending may be to stop (if `stopped`) or to finish (if not)."""
        if not stopped:
            return not fault.permanent or len(self.graph.routes) > 1
        writes = fault.step in self._steps and self._steps[fault.step].writes
        return fault.permanent or (fault.type.times_out and writes)

    def setup(self, common: Setup) -> Setup:
        """Returns the scenario's set-up, from a `common` one that has the seed, the faults and the recipe's options.

        An episode with a planted mistake starts at that mistake's user turn, since a script has no words with which to
        end an earlier turn.
        """
        planted = [self._steps[fault.step].turn for fault in common.faults if fault.type.planted]
        tools = self.tasks.needed_tools(self.id, common.distractors) if self.trimmed else None
        own = self.tasks.varied(self.id, common.but(workflow=self.workflow))
        turns = min(planted, default=self.turns.start), self.turns.stop
        version = self.tasks.graph(self.id, own).version
        return own.but(task=TaskRef(id=self.id, version=version, turns=turns, tools=tools))


class TaskSet(ABC):
    """The tasks that one entry of `world.domains` names. Each task is run when it is first needed."""

    name: str
    is_declared: ClassVar[bool] = False
    """True if the author has declared what the tools do. The reference must then pass every task under any fault."""
    needed_tools: Callable[[str, int], tuple[str, ...] | None]
    """Returns the tools of a `trimmed` scenario, given its task and number of distractors, or None for all tools."""

    @abstractmethod
    def graph(self, name: str, setup: Setup) -> TaskGraph:
        """Returns the graph of a task, in the variant that this set-up gives."""

    @abstractmethod
    def scenarios(self, settings: WorldSettings, split: Split, composed: int) -> Sequence[Scenario]:
        """Returns the scenarios of a split that the settings allow, and up to `composed` new ones if it can."""

    @abstractmethod
    def to_check(self, split: Split, composed: int) -> tuple[Sequence[Scenario], dict[str, str]]:
        """Returns the scenarios of a split that `mulligan check` plays, and why each other task is left out."""

    def seeds_to_check(self, seeds: int) -> list[Setup]:
        """Returns a set-up for each seed at which `mulligan check` plays a scenario.

        One is enough if seeds do not vary the tasks.
        """
        return [Setup(workflow="", seed=0)]

    def own_findings(self, composed: int, seeds: int) -> Json:
        """Returns what `mulligan check` reports besides its findings from play, with any further `problems`."""
        return {"problems": []}

    def varied(self, name: str, common: Setup) -> Setup:
        """Returns the set-up with those options turned off that do not vary this task."""
        return common.but(distractors=0, vary_names=False, tier="plain")

    @property
    def version(self) -> str | None:
        """A hash of the tasks, if they can change without a change to the file that defines the set."""
        return None

    def scenario_of(self, task_hash: str) -> Scenario | None:
        """Returns the whole task that a log names by a hash of its id, or None if there is no such task."""
        return None

    def why_unsound(self, scenario: Scenario) -> str | None:
        """Returns the reason why an episode of this scenario could prove nothing, or None if the scenario is sound."""
        return None

    def has_unseen_tools(self, steps: Sequence[Step]) -> bool | None:
        """Returns whether these steps need a tool that no training task offers, or None if that is not known."""
        return None

    def upgraded(self, setup: Setup) -> Setup:
        """Converts the set-up of a stored episode that names no task to today's form, if it has one."""
        return setup

    def world(self, setup: Setup) -> ExecutedWorld:
        graph = setup.task and self.graph(setup.task.id, setup)
        if not (graph and setup.task and graph.version == setup.task.version):
            raise MulliganError(f"a stored episode was made in another version of {setup.workflow}")
        world = ExecutedWorld(solver_of(graph, setup.task, setup.system_prompt), setup)
        if steps := graph.of_turns(world.solver.turns):
            world.min_rounds, world.min_calls = _least_rounds(world.solver), len(steps)
            world.unseen_tools = self.has_unseen_tools(steps)
        return world


@lru_cache(maxsize=1024)
def _least_rounds(solver: ReferenceSolver) -> int:
    """Counts the reference's rounds without a fault: one for each wave of calls, and one each time that it speaks."""
    return len(played(ExecutedWorld(solver, Setup(workflow="", seed=0)))[1])


def played(world: ExecutedWorld, *, idle: bool = False) -> tuple[bool, Rounds]:
    """Plays the episode with the reference or, if `idle`, an agent that answers with nothing.

    Returns whether it passed, and its rounds.
    """
    rounds: tuple[Round, ...] = ()
    most = _MOST_ROUNDS_A_STEP * (len(world.solver.graph.steps) + len(world.solver.turns))
    while len(rounds) < most and (move := Move() if idle else world.solver.move(rounds)):
        action = Action(calls=move.calls) if move.calls else Action(ending="answer", answer=move.answer)
        rounds, ending = world.advance(rounds, Round(turn=Turn(text=move.answer, calls=move.calls), action=action))
        if ending:
            return world.judge(rounds, ending).passed, rounds
    return False, rounds
