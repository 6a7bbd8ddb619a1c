"""Statistics, comparisons and reports of stored results. None of them asks a model.

The suites and the page import the whole engine, so they are imported only where they are needed.
"""

from dataclasses import replace
from pathlib import Path
from typing import get_args

from mulligan.core.errors import MulliganError
from mulligan.core.files import AnyPath, read_records
from mulligan.core.folder import RunFolder
from mulligan.core.methods import ARMS, LAST_FIRST
from mulligan.core.records import Json
from mulligan.core.trials import Trial
from mulligan.eval.comparison import comparison
from mulligan.eval.counts import read_counts
from mulligan.eval.gate import Margins, checked_margins
from mulligan.eval.intervals import Method
from mulligan.eval.metrics import metrics
from mulligan.eval.results import Results, unanswered_in
from mulligan.report.policies import EvaluatedPolicy, evaluated, full_name, latest
from mulligan.report.trial_gate import GateSide, completed_gate, evaluated_on


def _find(target: AnyPath, suite: str | None = None) -> tuple[str | None, Path]:
    """The name that a target gives or implies, and its file."""
    path, name, file = Path(target).expanduser(), None, f"{suite or 'trials'}.jsonl"
    if not path.exists() and ":" in path.name:
        stem, _, name = path.name.rpartition(":")
        path = path.parent / stem
    if name is None and (path / file).exists() and not (path / "manifest.json").exists():
        path = path / file
    if not path.is_dir():
        own = path.resolve().parent.name if path.name == file else path.stem
        return own if path.suffix.lower() == ".jsonl" else name, path
    places = evaluated(RunFolder(path), suite)
    name = name or (next(iter(places)) if len(places) == 1 else latest(list(places), *LAST_FIRST[:-1]))
    if name is None:
        raise MulliganError(f"{path} has evaluations of {', '.join(places)}; name one, as {path}:{[*places][-1]}")
    name = full_name(name, places, path)
    return name, places[name].trials.with_name(file)


def _owner(path: Path, suite: str | None = None) -> EvaluatedPolicy | None:
    """The policy whose results these are, if the file is still in its run folder."""
    place = path.resolve().parent
    in_a_run = place.parent.name == "eval" and (place.parent.parent / "manifest.json").exists()
    is_own = in_a_run and path.stem == (suite or "trials")
    return EvaluatedPolicy(RunFolder(place.parents[1]), place.name) if is_own else None


def _conduct(trials: Path) -> Path | None:
    """The conduct suite's cases, also where they were copied out of a run folder together with the trials."""
    beside = trials.with_name("conduct.jsonl")
    return (
        owner.conduct if (owner := _owner(trials)) else beside if trials.stem == "trials" and beside.exists() else None
    )


def _current(target: AnyPath, suite: str | None = None) -> tuple[str | None, Path, list[str]]:
    """As `_find`, with what a verdict must say of these results. Fails if their model or tools have changed since."""
    name, path = _find(target, suite)
    if not (owner := _owner(path, suite)):
        return name, path, []
    owner.require_current(suite)
    return name, path, owner.note(f"/{suite}" if suite else "")


def _load(name: str | None, path: Path) -> Results:
    if path.suffix.lower() == ".json":
        raise MulliganError(f"{path}: give a trials.jsonl, its folder, or a CSV file of per-task counts")
    if path.suffix.lower() != ".jsonl":
        return read_counts(path, name)
    unanswered = unanswered_in(path.with_name("metrics.json")) if path.stem == "trials" else 0
    return Results.of(str(name), read_records(path, Trial), unanswered)


def _method(name: str) -> Method:
    known: tuple[Method, ...] = get_args(Method)
    if name not in known:
        raise MulliganError(f"there is no method '{name}'; the methods are {', '.join(known)}")
    return known[known.index(name)]


def stats(results: AnyPath, *, method: str = "clustered") -> Json:
    """Every measure with its interval, in the shape of metrics.json.

    `results` is a trials.jsonl or its folder, a run folder as `DIR:POLICY`, or a CSV file of per-task counts, as
    `FILE:ARM` if it has several. `method` is `clustered`, or `percentile` for UndoBench's bootstrap.
    """
    return metrics(_load(*_current(results)[:2]), _method(method))


def compare(
    baseline: AnyPath,
    candidate: AnyPath,
    *,
    method: str = "clustered",
    margins: Margins | None = None,
    suite: str | None = None,
) -> Json:
    """Paired differences between two results on the same trials, named as for `stats`, and the `gate`'s verdict.

    `margins` sets the gate's, by their names, as fractions of 1. None switches a check off.
    With `suite`, which is `logs`, `bfcl`, `regression` or `conduct`, they are compared on its cases alone.
    """
    chosen, checked = _method(method), checked_margins(margins)
    if suite is not None:
        from mulligan.eval.suites.gates import GATED, suite_comparison

        if suite not in GATED or method != "clustered":
            raise MulliganError(f"only the suites {', '.join(GATED)} can be compared, and only by the clustered method")
    (a, first, of_a), (b, second, of_b) = _current(baseline, suite), _current(candidate, suite)
    if suite is None:
        one, two = _load(a, first), _load(b, second)
        if one.name == two.name:
            one, two = replace(one, name=str(baseline)), replace(two, name=str(candidate))
        sides = (GateSide(results, _owner(path), _conduct(path)) for results, path in ((one, first), (two, second)))
        found = completed_gate(comparison(one, two, chosen, checked), *sides, margins=checked)
    elif absent := [path for path in (first, second) if not path.exists()]:
        raise MulliganError(f"there is no {absent[0]}")
    elif first == second:
        raise MulliganError(f"both sides are {first}; name two policies")
    else:
        names = (a, b) if a and b and a != b else (str(baseline), str(candidate))
        found = suite_comparison(suite, dict(zip(names, (first, second), strict=True)), checked)
        found["evaluated_on"] = evaluated_on(found, [_owner(path, suite) for path in (first, second)])
    return found | {"notes": [*found.get("notes", ()), *of_a, *of_b]}


def write_report(
    folder: AnyPath, *, baseline: str | None = None, candidate: str | None = None, margins: Margins | None = None
) -> Path:
    """Write a run folder's report.html and its tables, and return the first's path.

    The verdict is on the last trained arm against `clean`, or else `base`, unless two other policies are named.
    """
    from mulligan.report.choice import Choice, write_chosen

    run = RunFolder(Path(folder).expanduser())
    if not any(name == "build" or name in ARMS or name.startswith("eval/") for name in run.manifest().stages):
        raise MulliganError(f"{run.root} holds nothing to report; run `mulligan build` or `mulligan eval` first")
    write_chosen(run, Choice(baseline=baseline, candidate=candidate, margins=dict(margins or {})))
    return run.report
