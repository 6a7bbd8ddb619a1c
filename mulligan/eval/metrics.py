"""Computes the content of metrics.json: every measure with its interval, overall and for each group of trials."""

from mulligan.core.records import Json
from mulligan.eval.intervals import Method, Sample, clustered, clustered_amount, percentile, unclustered
from mulligan.eval.measures import measure
from mulligan.eval.results import Results


def _estimate(name: str, sample: Sample, method: Method) -> Json:
    interval = percentile if method == "percentile" else clustered if measure(name).share else clustered_amount
    return interval(sample).model_dump()


def _with_rsr(estimates: Json) -> Json:
    """Adds `rsr`, which is UndoBench's name for Pass@1."""
    return estimates | {"rsr": estimates["pass_at_1"]}


def metrics(results: Results, method: Method = "clustered") -> Json:
    samples = results.samples
    found = _with_rsr({name: _estimate(name, sample, method) for name, sample in samples.items()})
    if method == "percentile":  # UndoBench gives both
        shares = {name: unclustered(sample).model_dump() for name, sample in samples.items() if measure(name).share}
        found["wilson"] = _with_rsr(shares)
    for split, groups in results.groups.items():
        # With indexes in place of masks, the time for a group depends on its own size and not on all the trials.
        members = {label: mask.nonzero()[0] for label, mask in groups.items()}
        found[f"by_{split}"] = {
            label: _with_rsr({name: _estimate(name, sample.where(rows), method) for name, sample in samples.items()})
            for label, rows in members.items()
        }
    return found | results.marks | ({"unanswered": results.unanswered} if results.unanswered else {})
