"""Reads per-task counts in the format that UndoBench publishes.

The file is a CSV file with a row for each task, or for each task, arm and seed.
"""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_csv
from mulligan.eval.intervals import Sample
from mulligan.eval.results import Results

COUNTS = ("pairs", "control_ok", "fault_ok", "both_ok")
_TASK = ("workflow", "task_id")
_Counts = tuple[int, int, int, int]


def _columns(path: Path, header: list[str]) -> tuple[list[str], str]:
    """Returns the header's column names in their standard spelling, and the name of the task's column."""
    names = [re.sub(r"[\s-]+", "_", name.lower()) for name in header]
    task = next((name for name in _TASK if name in names), " or ".join(_TASK))
    if lacking := [name for name in (task, *COUNTS) if name not in names]:
        raise MulliganError(f"{path}: its first row must be the header, and it lacks {', '.join(lacking)}")
    if twice := [name for name in (task, *COUNTS, "arm", "seed") if names.count(name) > 1]:
        raise MulliganError(f"{path}: the column {twice[0]} appears twice; rename or remove one of the two")
    return names, task


def _whole(text: str) -> int | None:
    """Parses a whole number from a cell, or returns None if the cell is ambiguous or has lost digits.

    For example, 1.000 is one in some locales and a thousand in others, and 1.2E+02 is how a narrow column shows 123.
    """
    if plain := re.fullmatch(r"([0-9]{1,15})([.,]00?)?", text):
        return int(plain[1])
    match = re.fullmatch(r"([0-9])(?:[.,]([0-9]*))?[eE]\+?([0-9]{1,2})", text)
    digits, power = (match[2] or "", int(match[3])) if match else ("", 1)
    return int(match[1] + digits[:power]) if match and len(digits) >= power and not digits[power:].strip("0") else None


def _counts(row: dict[str, str], where: str) -> _Counts:
    numbers = []
    for name in COUNTS:
        if (number := _whole(row[name])) is None:
            raise MulliganError(
                f"{where}: {name} is '{row[name]}', and must be a whole number with all its digits shown"
            )
        numbers.append(number)
    pairs, control, fault, both = numbers
    if not pairs:
        raise MulliganError(f"{where}: pairs is 0; remove the row of a task that was not run")
    if both > min(control, fault) or control + fault - both > pairs:
        raise MulliganError(
            f"{where}: of {pairs} pairs, {control} controls and {fault} faulted runs cannot pass with {both} in common"
        )
    return pairs, control, fault, both


def _arms(path: Path) -> dict[str, dict[str, dict[str, _Counts]]]:
    """Returns a file's counts by arm, task and seed."""
    (_, header), *rows = read_csv(path) or [(1, [])]
    names, task = _columns(path, header)
    arms: dict[str, dict[str, dict[str, _Counts]]] = defaultdict(lambda: defaultdict(dict))
    for number, cells in rows:
        where, row = f"{path}, row {number}", dict.fromkeys(names, "") | dict(zip(names, cells, strict=False))
        if any(cells[len(names) :]):
            raise MulliganError(f"{where}: it has more cells than the header; look for a comma inside a number or name")
        if not row[task] or row[task].lower() in ("total", "totals", "sum"):
            raise MulliganError(f"{where}: it names no {task}; if it is a row of totals, take it out")
        seeds = arms[row.get("arm", "")][row[task]]
        if (seed := row.get("seed", "")) in seeds:
            raise MulliganError(
                f"{where}: {row[task]} has a row already; add a column named arm or seed to tell the rows apart"
            )
        seeds[seed] = _counts(row, where)
    if not arms:
        raise MulliganError(f"{path} has no row below its header")
    return arms


def read_counts(path: Path, arm: str | None) -> Results:
    """Returns one arm's results from a file of counts.

    The arm's seeds are pooled within each task, so its intervals are over tasks and not over training runs.
    """
    arms = _arms(path)
    if arm not in arms and (arm is not None or len(arms) > 1):
        has = f"the arms {', '.join(arms)}; name one, as {path}:{next(iter(arms))}" if any(arms) else "no column arm"
        raise MulliganError(f"{path} has {has}")
    tasks = dict(sorted(arms[next(iter(arms)) if arm is None else arm].items()))
    pairs, control, fault, both = np.array([np.sum([*seeds.values()], 0) for seeds in tasks.values()], dtype=float).T
    rows = np.arange(len(tasks))
    samples = {
        "pass_at_1": Sample(rows, fault, pairs),
        "control": Sample(rows, control, pairs),
        "crsr": Sample(rows, both, control),
    }
    keys = [f"{task} with {sorted({counts[0] for counts in seeds.values()})} pairs" for task, seeds in tasks.items()]
    groups = {"workflow": {task: rows == index for index, task in enumerate(tasks)}}
    return Results(arm or path.stem, keys, samples, groups, from_counts=True)


def counts_of(results: Results) -> dict[str, list[int]]:
    """Returns the `COUNTS` of each workflow, over its graded trials."""
    control, fault = results.samples["control"], results.samples["pass_at_1"]
    table = np.column_stack([fault.counts, control.totals, fault.totals, control.totals * fault.totals]).astype(int)
    graded = {workflow: table[rows & (fault.counts > 0)] for workflow, rows in results.groups["workflow"].items()}
    return {workflow: own.sum(axis=0).tolist() for workflow, own in graded.items() if len(own)}
