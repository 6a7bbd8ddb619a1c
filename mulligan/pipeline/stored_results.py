"""Statistics, comparisons and reports of stored results. None of them asks a model."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import get_args

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_records
from mulligan.core.folder import RunFolder
from mulligan.core.records import Json, Trial
from mulligan.eval.comparison import comparison
from mulligan.eval.counts import read_counts
from mulligan.eval.gate import Margins, checked_margins
from mulligan.eval.intervals import Method
from mulligan.eval.metrics import metrics
from mulligan.eval.results import Results
from mulligan.eval.suites.gates import GATED, suite_comparison
from mulligan.report.contents import evaluated, full_name, gather, latest
from mulligan.report.page import write_page

_Path = str | PathLike[str]


def _find(target: _Path, suite: str | None = None) -> tuple[str | None, Path]:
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
    name = name or (next(iter(places)) if len(places) == 1 else latest(list(places), "dpo"))
    if name is None:
        raise MulliganError(f"{path} has evaluations of {', '.join(places)}; name one, as {path}:{[*places][-1]}")
    name = full_name(name, places, path)
    return name, places[name].trials.with_name(file)


def _load(target: _Path) -> Results:
    name, path = _find(target)
    if path.suffix.lower() == ".json":
        raise MulliganError(f"{path}: give a trials.jsonl, its folder, or a CSV file of per-task counts")
    return (
        Results.of(str(name), read_records(path, Trial)) if path.suffix.lower() == ".jsonl" else read_counts(path, name)
    )


def _compare_in(suite: str, targets: tuple[_Path, _Path], method: str, margins: Margins) -> Json:
    if suite not in GATED or method != "clustered":
        raise MulliganError(f"only the suites {', '.join(GATED)} can be compared, and only by the clustered method")
    (a, first), (b, second) = (_find(target, suite) for target in targets)
    if absent := [path for path in (first, second) if not path.exists()]:
        raise MulliganError(f"there is no {absent[0]}")
    if first == second:
        raise MulliganError(f"both sides are {first}; name two policies")
    names = (a, b) if a and b and a != b else tuple(map(str, targets))
    return suite_comparison(suite, dict(zip(names, (first, second), strict=True)), margins)


def _method(name: str) -> Method:
    known: tuple[Method, ...] = get_args(Method)
    if name not in known:
        raise MulliganError(f"there is no method '{name}'; the methods are {', '.join(known)}")
    return known[known.index(name)]


def stats(results: _Path, *, method: str = "clustered") -> Json:
    """Every measure with its interval, in the shape of metrics.json.

    `results` is a trials.jsonl or its folder, a run folder as `DIR:POLICY`, or a CSV file of per-task counts, as
    `FILE:ARM` if it has several. `method` is `clustered`, or `percentile` for UndoBench's bootstrap.
    """
    return metrics(_load(results), _method(method))


def compare(
    baseline: _Path,
    candidate: _Path,
    *,
    method: str = "clustered",
    margins: Margins | None = None,
    suite: str | None = None,
) -> Json:
    """Paired differences between two results on the same trials, named as for `stats`, and the `gate`'s verdict.

    `margins` may set `recovery`, `control`, `duplicates` and `cost`, as fractions of 1. None switches a check off.
    With `suite`, which is `logs`, `bfcl` or `regression`, they are compared on its cases in place of the trials.
    """
    chosen, checked = _method(method), checked_margins(margins)
    if suite is not None:
        return _compare_in(suite, (baseline, candidate), method, checked)
    a, b = _load(baseline), _load(candidate)
    if a.name == b.name:
        a, b = replace(a, name=str(baseline)), replace(b, name=str(candidate))
    return comparison(a, b, chosen, checked)


def write_report(
    folder: _Path, *, baseline: str | None = None, candidate: str | None = None, margins: Margins | None = None
) -> Path:
    """Write a run folder's report.html and its tables, and return the first's path.

    The verdict is on the last `dpo` against `clean`, or else `base`, unless two other policies are named.
    """
    run = RunFolder(Path(folder).expanduser())
    write_page(run, gather(run, baseline, candidate, checked_margins(margins)))
    return run.report
