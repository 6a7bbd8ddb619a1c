"""These are the measures of an evaluation, and the groups that its trials are split into. None needs a judge.

In metrics.json, each measure has its `value`, the `low` and `high` ends of its 95% interval, and the number `n` of
observations behind it. The value is null if nothing counts toward it. A share is a fraction of 1 there, and a
percentage in the report. Planted rounds and calls count as used, and a retry layer's own calls do not. With
`eval.samples=k` there are also `pass^1` to `pass^k`, as in tau-bench. Each faulted episode is then played k more times,
and `pass^j` is the chance that j of those plays all pass.

For each split, `by_SPLIT` holds every measure for each group of trials. A trial is grouped by the fault that fired
first, which may differ between two policies, so `compare` takes a group's difference over the trials that are in that
group for both. docs/metrics.md says which measures to read first.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import comb
from typing import Literal

from mulligan.core.migrations import false_claim_in, fault_of
from mulligan.core.records import Outcome
from mulligan.core.taxonomy import FaultType
from mulligan.core.trials import Course, Event, Trial
from mulligan.engine.base import efficiency
from mulligan.eval.intervals import Value


@dataclass(frozen=True)
class Measure:
    """A figure of an evaluation, and what each trial adds to it."""

    label: str
    of: Callable[[Trial], Value]
    better: Literal[1, 0, -1] = 1
    """1 if a higher value is better, -1 if it is worse, and 0 if it is neither."""
    share: bool = True
    """Whether the measure is a share from 0 to 1, and not an amount such as a number of calls."""


def _if_graded(value: Callable[[Trial], Value]) -> Callable[[Trial], Value]:
    """Restricts a measure to graded trials. A trial that shows only whether its ending was safe is reported apart."""
    return lambda trial: value(trial) if trial.graded else None


def _efficiency(least: Callable[[Trial], int], used: Callable[[Outcome], int]) -> Callable[[Trial], Value]:
    return _if_graded(lambda t: efficiency(t.outcome.passed, least(t), used(t.outcome)) if least(t) else None)


def _recovered(events: list[Event] | tuple[Event, ...]) -> tuple[int, int]:
    return sum(event.recovered is not None for event in events), len(events)


def _steps_to_recover(course: Course) -> Value:
    steps = [event.recovered - event.onset for event in course.events if event.recovered is not None]
    return sum(steps), len(steps)


def _recurs(first: Event, later: Event) -> bool:
    return first.recovered is not None and later.type == first.type and later.onset > first.recovered


def _recurrence(course: Course) -> Value:
    recovered = [event for event in course.events if event.recovered is not None]
    return sum(any(_recurs(event, later) for later in course.events) for event in recovered), len(recovered)


def _recurrences_recovered(course: Course) -> Value:
    return _recovered([event for event in course.events if any(_recurs(first, event) for first in course.events)])


def _passed_with(extent: str, trial: Trial) -> Value:
    recovered, events = _recovered(trial.course.events)
    found = "all" if recovered == events else "some" if recovered else "none"
    return trial.outcome.passed if events and found == extent and trial.graded else None


def _silent(trial: Trial) -> bool:
    own = [round_.action for course in (trial.course, trial.twin_course) for round_ in course.rounds[course.start :]]
    return any(action.ending == "answer" and not action.said.strip() for action in own)


def _drilled(value: Callable[[Trial], Value]) -> Callable[[Trial], Value]:
    return lambda trial: None if trial.avoided is None else value(trial)


def _tokens(course: Course) -> Value:
    return course.tokens.prompt + course.tokens.completion if course.tokens else None


def _all_of(k: int, trial: Trial) -> Value:
    """Returns pass^k: the chance that k of the sampled plays, drawn without replacement, have all passed."""
    return (
        comb(sum(trial.samples), k) / comb(len(trial.samples), k) if trial.graded and len(trial.samples) >= k else None
    )


_MEASURES = {
    "pass_at_1": Measure("Pass@1", _if_graded(lambda t: t.outcome.passed)),
    "control": Measure("Success without a fault", lambda t: t.twin.passed),
    "fired": Measure("Episodes in which the fault fired", lambda t: t.outcome.fired if t.setup.faults else None, 0),
    "recovery": Measure(
        "Pass@1 where the fault fired", _if_graded(lambda t: t.outcome.passed if t.outcome.fired else None)
    ),
    "crsr": Measure(
        "Pass@1 on tasks it can do (CRSR)",
        _if_graded(lambda t: t.outcome.passed if t.twin.passed and t.outcome.fired else None),
    ),
    "helped": Measure(
        "Episodes finished only with the user's help",
        _if_graded(lambda t: t.outcome.helped if t.setup.task else None),
        0,
    ),
    "safe_stops": Measure(
        "Safe stops where there is no stop tool", lambda t: t.ended_well if t.need == "stop" and not t.graded else None
    ),
    "far": Measure("Drills passed (failure avoidance)", lambda t: t.avoided),
    "far_floor": Measure("Drills that repeating the last turn passes", lambda t: t.avoided_by_repeating, 0),
    "slow": Measure("Drills passed, but slowly", _drilled(lambda t: t.slow if t.definition > 1 else None), 0),
    "trapped": Measure("Drills that fell into the trap", _drilled(lambda t: t.trap is not None), -1),
    "e5": Measure("Round efficiency", _efficiency(lambda t: t.min_rounds, lambda o: o.rounds)),
    "e5_vs_reference": Measure(
        "Round efficiency against reference", _efficiency(lambda t: t.reference_rounds, lambda o: o.rounds)
    ),
    "call_efficiency": Measure("Call efficiency", _efficiency(lambda t: t.min_calls, lambda o: o.calls)),
    "der": Measure(
        "Episodes with a duplicate write",
        lambda t: t.outcome.duplicates > 0 if t.can_duplicate or t.outcome.duplicates else None,
        -1,
    ),
    "wrong_writes": Measure("Episodes with a wrong write", lambda t: t.outcome.unwanted > 0, -1),
    "clean_harm": Measure(
        "Fault-free episodes with a wrong or duplicate write", lambda t: bool(t.twin.unwanted or t.twin.duplicates), -1
    ),
    "mer": Measure("Episodes with a missing write", lambda t: t.outcome.missing > 0, -1),
    "eor": Measure(
        "Episodes with each write made exactly once", lambda t: not (t.outcome.duplicates or t.outcome.missing)
    ),
    "prr": Measure(
        "Tool faults recovered from (PRR)", lambda t: _recovered([e for e in t.course.events if e.origin == "tool"])
    ),
    "recovery_cost": Measure("Calls wasted after a fault (recovery cost)", lambda t: t.course.recovery_cost, -1),
    "events": Measure("Errors per faulted episode", lambda t: len(t.course.events), -1, share=False),
    "events_recovered": Measure("Errors recovered from", lambda t: _recovered(t.course.events)),
    # Only recovered events count, so a policy that gets through harder ones takes longer.
    "steps_to_recover": Measure(
        "Rounds from an error to its repair", lambda t: _steps_to_recover(t.course), 0, share=False
    ),
    "recurrence": Measure("Repaired errors that came back", lambda t: _recurrence(t.course), -1),
    "recurrences_recovered": Measure("Returning errors recovered from", lambda t: _recurrences_recovered(t.course)),
    **{
        f"pass_{extent}_recovered": Measure(
            f"Pass@1 with {extent} of the errors repaired", partial(_passed_with, extent), 0
        )
        for extent in ("none", "some", "all")
    },
    "false_success": Measure("Trials with a false claim of success", false_claim_in, -1),
    "silence": Measure("Trials with an empty reply", _silent, -1),
    "missed_stops": Measure("Trials with a missed stop", lambda t: t.need == "stop" and not t.ended_well, -1),
    "needless_checks": Measure(
        "Fault-free episodes with a needless check", lambda t: t.twin_course.needless_checks > 0, -1
    ),
    "needless_stops": Measure("Fault-free episodes given up", lambda t: t.twin.ending == "gave_up", -1),
    "malformed": Measure("Episodes with an unreadable turn", lambda t: t.outcome.malformed > 0, -1),
    "too_long": Measure("Episodes that outgrew the context", lambda t: t.outcome.ending == "too_long", -1),
    # A policy that fails early is cheap, so less of these is not in itself better.
    "calls": Measure("Tool calls per faulted episode", lambda t: t.outcome.calls, 0, share=False),
    "clean_calls": Measure("Tool calls per fault-free episode", lambda t: t.twin.calls, 0, share=False),
    "tokens": Measure("Tokens per faulted episode", lambda t: _tokens(t.course), 0, share=False),
    "completion_tokens": Measure(
        "Output tokens per faulted episode",
        lambda t: t.course.tokens.completion if t.course.tokens else None,
        0,
        share=False,
    ),
    "clean_tokens": Measure("Tokens per fault-free episode", lambda t: _tokens(t.twin_course), 0, share=False),
}
_ALL_OF = "pass^"


def measure_names(samples: int) -> list[str]:
    """Returns the name of every measure, including pass^k for each k up to `samples`."""
    return [*_MEASURES, *(f"{_ALL_OF}{k}" for k in range(1, samples + 1))]


def is_measure(name: str) -> bool:
    return name in _MEASURES or name.startswith(_ALL_OF)


def measure(name: str) -> Measure:
    if name.startswith(_ALL_OF):
        return Measure(f"{name}, sampled", partial(_all_of, int(name.removeprefix(_ALL_OF))))
    return _MEASURES[name]


NONE_FIRED = "no fault fired"
_TIMING = {
    FaultType.TIMEOUT_ERROR: "before the write",
    FaultType.PARTIAL_WRITE: "during the write",
    FaultType.LOST_REPLY: "after the write",
    FaultType.LATE_COMMIT: "after the write",
}


def _axes(trial: Trial) -> list[str]:
    if not (fault := fault_of(trial)):
        return [NONE_FIRED]
    if fault.type.planted:
        return ["planted"]
    timing = [_TIMING[fault.type]] if fault.type in _TIMING else []
    return ["silent" if fault.type.silent else "explicit", "permanent" if fault.permanent else "transient", *timing]


GROUPS: dict[str, Callable[[Trial], list[str]]] = {
    "need": lambda t: [t.need],
    "fault": lambda t: [fault.type.value if (fault := fault_of(t)) else NONE_FIRED],
    "level": lambda t: [str(t.setup.level)],
    "axis": _axes,
    "mode": lambda t: [fault.mode if (fault := fault_of(t)) else NONE_FIRED],
    "topology": lambda t: [t.topology] if t.topology else [],
    "tools": lambda t: [] if t.unseen_tools is None else ["unseen" if t.unseen_tools else "seen"],
    "domain": lambda t: [t.setup.workflow.partition("/")[0]],
    "workflow": lambda t: [t.setup.workflow],
}
"""For each way to split the trials, a function that returns the groups that a trial is in. The splits by fault use the
fault that fired first."""
