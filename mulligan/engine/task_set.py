"""Task sets and their scenarios: what set-ups are drawn from, and how a set-up becomes a world."""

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
    """What episodes are drawn from: a whole task, or one of its user turns after the known-good history."""

    tasks: "TaskSet"
    id: str
    group: str
    turns: range
    trimmed: bool = False
    """Only the tools that the task needs are offered, and a few others."""
    _sites: dict[FaultType, list[Fault]] = field(default_factory=dict, init=False)

    @property
    def workflow(self) -> str:
        return f"{self.tasks.name}/{self.group}"

    @cached_property
    def graph(self) -> TaskGraph:
        """Where each seed makes another task of it, this is the graph of a typical one."""
        return self.tasks.graph(self.id, Setup(workflow=self.workflow, seed=0, distractors=2))

    @property
    def has_reference(self) -> bool:
        return self.graph.task.calls is not None

    def __str__(self) -> str:
        whole = len(self.turns) == len(self.graph.task.user)
        return f"{self.tasks.name}/{self.id}" + ("" if whole else f", user turn {self.turns[0] + 1}")

    @cached_property
    def _steps(self) -> dict[str, Step]:
        """Faults strike only the calls that the task needs, and that work."""
        graph = self.graph
        steps = (step for step in graph.of_turns(self.turns) if step.node.ok and step.call.name != graph.task.stop)
        return {step.id: step for step in steps if graph.is_needed(step, graph.route)}

    def sites(self, kind: FaultType) -> list[Fault]:
        """Every fault of one type that might strike it. Whether one shows is known only by playing it."""
        if kind not in self._sites:
            self._sites[kind] = self._find_sites(kind)
        return self._sites[kind]

    def _find_sites(self, kind: FaultType) -> list[Fault]:
        graph = self.graph
        if not self.has_reference:  # nothing says which tools it will take, or which of them write
            names = [name for name in graph.task.tool_names if name != graph.task.stop and kind in _WITHOUT_CALLS]
            return [Fault(type=kind, step=nth_call(name, 1)) for name in names]
        return [fault for step in self._steps.values() if self._applies(kind, step) for fault in forms(kind, step.id)]

    def _applies(self, kind: FaultType, step: Step) -> bool:
        part = TaskRef(id=self.id, version="", turns=(step.turn, self.turns.stop))
        return solver_of(self.graph, part, None).fault_applies(Fault(type=kind, step=step.id))

    def may_end(self, fault: Fault, *, stopped: bool) -> bool:
        """Whether the right ending under that fault may be to stop, or else to finish."""
        if not stopped:
            return not fault.permanent or len(self.graph.routes) > 1
        writes = fault.step in self._steps and self._steps[fault.step].writes
        return fault.permanent or (fault.type.times_out and writes)

    def setup(self, common: Setup) -> Setup:
        """Its own set-up, from one that has the seed, the faults and the recipe's options.

        A mistake is planted in the first user turn that is played, since a script has no words to end one.
        """
        planted = [self._steps[fault.step].turn for fault in common.faults if fault.type.planted]
        tools = self.tasks.needed_tools(self.id, common.distractors) if self.trimmed else None
        own = self.tasks.varied(self.id, common.but(workflow=self.workflow))
        turns = min(planted, default=self.turns.start), self.turns.stop
        version = self.tasks.graph(self.id, own).version
        return own.but(task=TaskRef(id=self.id, version=version, turns=turns, tools=tools))


class TaskSet(ABC):
    """What an entry of `world.domains` names: tasks, each of which is run when it is first needed."""

    name: str
    is_declared: ClassVar[bool] = False
    """Whether its author has declared what its tools do, so that the reference must pass every task under any fault."""
    needed_tools: Callable[[str, int], tuple[str, ...] | None]
    """For a task and a number of distractors, the tools of a `trimmed` scenario, if not all of its own."""

    @abstractmethod
    def graph(self, name: str, setup: Setup) -> TaskGraph:
        """The graph of a task, as that set-up varies it."""

    @abstractmethod
    def scenarios(self, settings: WorldSettings, split: Split, composed: int) -> Sequence[Scenario]:
        """Those of a split that the settings allow, with up to `composed` new ones if it can compose any."""

    @abstractmethod
    def to_check(self, split: Split, composed: int) -> tuple[Sequence[Scenario], dict[str, str]]:
        """What `mulligan check` plays of a split, and why each other task is left out."""

    def seeds_to_check(self, seeds: int) -> list[Setup]:
        """A set-up for each seed at which `mulligan check` plays a scenario. One will do if no seed varies a task."""
        return [Setup(workflow="", seed=0)]

    def own_findings(self, composed: int, seeds: int) -> Json:
        """What `mulligan check` reports beside what it finds by play, with any more `problems`."""
        return {"problems": []}

    def varied(self, name: str, common: Setup) -> Setup:
        """The set-up without the options that do not vary this task."""
        return common.but(distractors=0, vary_names=False, tier="plain")

    @property
    def version(self) -> str | None:
        """A hash of its tasks, if they may come from elsewhere than the file that defines it."""
        return None

    def scenario_of(self, task_hash: str) -> Scenario | None:
        """The whole task that a log names by a hash of its id."""
        return None

    def why_unsound(self, scenario: Scenario) -> str | None:
        """Why an episode of it could prove nothing, if it could not."""
        return None

    def has_unseen_tools(self, steps: Sequence[Step]) -> bool | None:
        """Whether these steps need a tool that no training task offers, if that is known."""
        return None

    def upgraded(self, setup: Setup) -> Setup:
        """The set-up of a stored episode that names no task, in today's form if it has one."""
        return setup

    def world(self, setup: Setup) -> ExecutedWorld:
        graph = setup.task and self.graph(setup.task.id, setup)
        if not (graph and setup.task and graph.version == setup.task.version):
            raise MulliganError(f"a stored episode was made in another version of {setup.workflow}")
        graph = graph.greeted if setup.greets else graph
        world = ExecutedWorld(solver_of(graph, setup.task, setup.system_prompt), setup)
        if steps := graph.of_turns(world.solver.turns):
            world.min_rounds, world.min_calls = _least_rounds(world.solver), len(steps)
            world.unseen_tools = self.has_unseen_tools(steps)
        return world


@lru_cache(maxsize=1024)
def _least_rounds(solver: ReferenceSolver) -> int:
    """The reference's rounds without a fault: the graph's waves, and a turn for each time that it speaks."""
    return len(played(ExecutedWorld(solver, Setup(workflow="", seed=0)))[1])


def played(world: ExecutedWorld, *, idle: bool = False) -> tuple[bool, Rounds]:
    """Whether the reference passes, or an agent that only ever answers with nothing, and in which rounds."""
    rounds: tuple[Round, ...] = ()
    most = _MOST_ROUNDS_A_STEP * (len(world.solver.graph.steps) + len(world.solver.turns))
    while len(rounds) < most and (move := Move() if idle else world.solver.move(rounds)):
        action = Action(calls=move.calls) if move.calls else Action(ending="answer", answer=move.answer)
        rounds, ending = world.advance(rounds, Round(turn=Turn(text=move.answer, calls=move.calls), action=action))
        if ending:
            return world.judge(rounds, ending).passed, rounds
    return False, rounds
