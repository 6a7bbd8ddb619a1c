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
from mulligan.report.findings import evaluated, full_name, gather, latest
from mulligan.report.page import write_page

_Path = str | PathLike[str]


def _trials_in(folder: Path, name: str | None) -> tuple[str, Path]:
    if name is None and (folder / "trials.jsonl").exists():
        return folder.resolve().name, folder / "trials.jsonl"
    places = evaluated(RunFolder(folder))
    name = name or (next(iter(places)) if len(places) == 1 else latest(list(places), "dpo"))
    if name is None:
        raise MulliganError(f"{folder} has evaluations of {', '.join(places)}; name one, as {folder}:{[*places][-1]}")
    name = full_name(name, places, folder)
    return name, places[name].trials


def _load(target: _Path) -> Results:
    path, name = Path(target).expanduser(), None
    if not path.exists() and ":" in path.name:
        stem, _, name = path.name.rpartition(":")
        path = path.parent / stem
    if path.is_dir():
        name, path = _trials_in(path, name)
    elif path.suffix.lower() == ".jsonl":
        name = path.resolve().parent.name if path.name == "trials.jsonl" else path.stem
    elif path.suffix.lower() == ".json":
        raise MulliganError(f"{path}: give a trials.jsonl, its folder, or a CSV file of per-task counts")
    else:
        return read_counts(path, name)
    return Results.of(name, read_records(path, Trial))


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


def compare(baseline: _Path, candidate: _Path, *, method: str = "clustered", margins: Margins | None = None) -> Json:
    """Paired differences between two results on the same trials, named as for `stats`, and the `gate`'s verdict.

    `margins` may set `recovery`, `control`, `duplicates` and `cost`, as fractions of 1. None switches a check off.
    """
    chosen, checked = _method(method), checked_margins(margins)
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
