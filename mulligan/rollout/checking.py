"""Finds what is wrong with a task set by playing each of its tasks under each fault that applies to it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import get_args

from mulligan.core.errors import BackendError, MulliganError
from mulligan.core.records import Fault, Json, Setup, Split
from mulligan.core.taxonomy import FaultType
from mulligan.engine.reference import remedy
from mulligan.engine.task_set import Scenario, TaskSet
from mulligan.faults.table import FAULTS
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.prefix import Unstageable, stage

_PLAYS_PER_MISTAKE = 20
"""The number of times that a type of planted mistake must work before it is no longer played.

Playing every site is needless, since a mistake that does harm is never drawn.
"""


class Check:
    """The check of one task set. `scenarios` are what it plays, and `run` returns its report."""

    def __init__(self, tasks: TaskSet, seeds: int, composed: int) -> None:
        self._tasks, self._seeds, self._composed = tasks, seeds, composed
        self._by_split = {split: tasks.to_check(split, composed) for split in get_args(Split)}
        self.scenarios = [scenario for sound, _ in self._by_split.values() for scenario in sound]
        self._shown = Counter[FaultType]()
        self._episodes = 0
        self._problems: list[str] = []
        self._writes: dict[str, Counter[str]] = defaultdict(Counter)
        self._reads: set[str] = set()
        self._cases: dict[str, dict[str, str]] = {"known_errors": {}, "no_scripted_target": {}, "not_drawn": {}}

    def run(self, advance: Callable[[], None]) -> Json:
        """Plays every scenario and returns the report. It calls `advance` after each scenario."""
        own = self._tasks.own_findings(self._composed, self._seeds)
        self._problems += own["problems"] or [f"{self._tasks.name}: no task is sound"] * (not self.scenarios)
        for scenario in self.scenarios:
            if not any(problem.startswith(f"{scenario.workflow}, ") for problem in own["problems"]):
                self._check(scenario, self._tasks.seeds_to_check(self._seeds))
            advance()
        unshown = [kind for kind in FaultType if not self._shown[kind]]
        return own | {
            "tasks": {split: len(sound) for split, (sound, _) in self._by_split.items()},
            "groups": {split: len({one.workflow for one in sound}) for split, (sound, _) in self._by_split.items()},
            "left_out": {name: why for _, unsound in self._by_split.values() for name, why in unsound.items()},
            "episodes": self._episodes,
            "writes": {name: dict(found.most_common()) for name, found in sorted(self._writes.items())},
            "reads": sorted(self._reads - self._writes.keys()),
            **self._cases,
            "cannot_show": [kind.value for kind in unshown],
            "needs": {kind.value: FAULTS[kind].needs for kind in unshown},
            "problems": self._problems,
        }

    def _check(self, scenario: Scenario, setups: Sequence[Setup]) -> None:
        graph, cases = scenario.graph, self._cases
        for step in graph.route.steps:
            if step.node.ok:
                self._reads.add(graph.context.names.get(step.call.name, step.call.name))
            else:
                cases["known_errors"].setdefault(str(scenario), f"{step.call.name} gives {step.node.result.text[:200]}")
        for name, argument in graph.unsourced.items():
            cases["no_scripted_target"].setdefault(str(scenario), f"nothing shows the {argument} of {name}")
        for kind in FaultType:
            for fault in () if kind.planted and self._shown[kind] >= _PLAYS_PER_MISTAKE else scenario.sites(kind):
                if not scenario.has_reference:
                    self._shown[kind] += 1
                    continue
                found = ((setup.seed, self._play(scenario, setup, fault)) for setup in setups)
                if failed := next(((seed, why) for seed, why in found if why), None):
                    seed, (why, is_problem) = failed
                    where = f"{scenario}, {'permanent ' * fault.permanent}{kind} on {fault.step}, seed {seed}"
                    self._problems += [f"{where}: {why}"] if is_problem else []
                    cases["not_drawn"] |= {} if is_problem else {where: why}

    def _play(self, scenario: Scenario, clean: Setup, fault: Fault) -> tuple[str, bool] | None:
        """Returns why the reference fails under this fault and whether the author must fix that, or None."""
        try:
            struck = stage(scenario.setup(clean.but(faults=(fault,)))).finished_by_reference(lambda live: live.strikes)
            live = struck.finished_by_reference()
        except Unstageable:  # this mistake cannot be made here without harm, so it is never drawn
            return None
        except BackendError:
            raise
        except MulliganError as error:
            return str(error), True
        self._episodes, outcome = self._episodes + 1, live.outcome
        if fault.type == FaultType.LOST_REPLY and not clean.seed:
            self._writes[fault.step.rpartition("#")[0]][_after_a_timeout(struck)] += 1
        if outcome.duplicates or outcome.unwanted:
            return "the known-good calls do harm", True
        if not outcome.acceptable and fault.type.planted and not self._tasks.is_declared:
            return None  # the mistake changed what no snapshot shows, such as a directory, so it is never drawn
        if not outcome.acceptable:
            way_on = FAULTS[fault.type].way_on.lower()
            return f"the reference fails (ending: {outcome.ending}); it should {way_on}", self._tasks.is_declared
        self._shown[fault.type] += outcome.fired
        return None


def _after_a_timeout(struck: LiveEpisode) -> str:
    """Describes for the user what the reference does after a write has timed out."""
    belief = struck.world.solver.belief(struck.rounds)
    for doubt in belief.doubts:
        if (call := remedy(belief, doubt)) == doubt.call:
            return (
                "a repeat with the same key is harmless" if belief.tools.carries_key(call) else "a repeat is harmless"
            )
        if call:
            undoes = call.name == belief.tools.hints(doubt.call.name).undo
            return f"{call.name} takes it back" if undoes else f"{call.name} shows whether it happened"
    return "no offered read shows whether it happened, so an agent can only stop"
