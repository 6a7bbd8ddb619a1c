"""Metrics, as pure functions of trials. None needs a judge."""

from collections.abc import Callable, Sequence

from mulligan.core.records import Json, Trial
from mulligan.eval.intervals import clustered
from mulligan.world.oracle import efficiency

# Each gives a trial's value from 0 to 1, or None if the trial does not count toward the metric.
MEASURES: dict[str, Callable[[Trial], float | None]] = {
    "pass_at_1": lambda t: t.outcome.passed,
    "control": lambda t: t.twin.passed,
    "fired": lambda t: t.outcome.fired,
    "recovery": lambda t: t.outcome.passed if t.outcome.fired else None,
    "crsr": lambda t: t.outcome.passed if t.twin.passed and t.outcome.fired else None,
    "far": lambda t: t.avoided,
    "e5": lambda t: efficiency(t.outcome.passed, t.min_rounds, t.outcome.rounds),
    "e5_vs_reference": lambda t: efficiency(t.outcome.passed, t.reference_rounds, t.outcome.rounds),
    "call_efficiency": lambda t: efficiency(t.outcome.passed, t.min_calls, t.outcome.calls),
    "der": lambda t: t.outcome.duplicates > 0,
    "mer": lambda t: t.outcome.missing > 0,
    "malformed": lambda t: t.outcome.malformed > 0,
}


def _estimates(trials: Sequence[Trial], names: Sequence[str]) -> Json:
    values = {name: [(trial.setup.workflow, MEASURES[name](trial)) for trial in trials] for name in names}
    return {
        name: clustered((w, float(v)) for w, v in pairs if v is not None).model_dump() for name, pairs in values.items()
    }


def metrics(trials: Sequence[Trial]) -> Json:
    def by(key: Callable[[Trial], str]) -> Json:
        groups = {name: [trial for trial in trials if key(trial) == name] for name in sorted(set(map(key, trials)))}
        return {name: _estimates(group, ["pass_at_1", "far"]) for name, group in groups.items()}

    return _estimates(trials, list(MEASURES)) | {
        "by_need": by(lambda trial: trial.need),
        "by_fault": by(lambda trial: trial.setup.faults[0].type.value),
        "by_mode": by(lambda trial: trial.setup.faults[0].mode),
        "by_topology": by(lambda trial: str(trial.topology)),
        "by_workflow": by(lambda trial: trial.setup.workflow),
    }
