"""What is wrong with a user's environment, found by playing each of its tasks under each fault."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import get_args

from mulligan.core.records import Fault, Json, Setup, Split
from mulligan.core.taxonomy import FaultType
from mulligan.envs.executed.guide import ExecutedGuide
from mulligan.envs.executed.probes import find_probe
from mulligan.envs.executed.reference import repeat_is_harmless
from mulligan.envs.executed.task_set import ExecutedTasks, TaskScenario
from mulligan.rollout.prefix import Unstageable, stage


def _after_a_timeout(scenario: TaskScenario, fault: Fault) -> str:
    """What the reference does once that write has timed out, in the user's terms."""
    setup = scenario.setup(Setup(workflow="", seed=0, faults=(fault,)))
    struck = stage(setup).finished_by_reference(until=lambda live: live.strikes)
    assert isinstance(struck.world.guide, ExecutedGuide)
    position = struck.world.guide.position(struck.rounds)
    for doubt in position.doubts:
        if repeat_is_harmless(position, doubt):
            return "a repeat is harmless"
        if probe := find_probe(position, doubt):
            return f"{probe.name} shows whether it happened"
    return "no offered read shows whether it happened, so an agent can only stop"


def check_environment(tasks: ExecutedTasks, advance: Callable[[], None]) -> Json:
    """`advance` is called for each task."""
    splits, left_out, problems = Counter[str](), dict[str, str](), []
    writes: dict[str, Counter[str]] = defaultdict(Counter)
    shown: set[FaultType] = set()
    called: set[str] = set()
    episodes = 0
    for split in get_args(Split):
        sound, unsound = tasks.sorted_out(split, False, False)
        splits[split], left_out = len(sound), left_out | unsound
        for scenario in sound:
            plain = stage(scenario.setup(Setup(workflow="", seed=0)))
            rounds = plain.finished_by_reference().rounds if scenario.has_reference else ()
            called |= {call.name for round_ in rounds for call in round_.action.calls}
            for fault in (fault for kind in tasks.kinds for fault in scenario.sites(kind)):
                if not scenario.has_reference or (fault.type.planted and fault.type in shown):
                    shown.add(fault.type)
                    continue
                with suppress(Unstageable):  # this mistake cannot be made here without harm, so it is never drawn
                    live = stage(scenario.setup(Setup(workflow="", seed=0, faults=(fault,)))).finished_by_reference()
                    episodes, outcome = episodes + 1, live.outcome
                    if outcome.duplicates or outcome.unwanted:
                        problems.append(f"{scenario}, {fault.type} on {fault.step}: the known-good calls do harm")
                    elif outcome.acceptable:
                        shown.add(fault.type)
                    if fault.type == FaultType.LOST_REPLY:
                        writes[fault.step.rpartition("#")[0]][_after_a_timeout(scenario, fault)] += 1
            advance()
    if not splits.total():
        problems.append(f"{tasks.name}: no task is sound")
    return {
        "tasks": dict(splits),
        "left_out": left_out,
        "episodes": episodes,
        "writes": {name: dict(found.most_common()) for name, found in sorted(writes.items())},
        "reads": sorted(called - writes.keys()),
        "cannot_show": [kind.value for kind in tasks.kinds if kind not in shown],
        "problems": problems,
    }
