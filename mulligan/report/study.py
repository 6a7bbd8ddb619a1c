"""A study's findings as one table, one plot and the counts of each workflow."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Template

from mulligan.core.files import read_text, write_changed
from mulligan.core.records import Json
from mulligan.eval.counts import COUNTS
from mulligan.eval.pieces import Piece, Row
from mulligan.eval.study import CANDIDATE, COLUMNS, CONTROL, GAIN, LEAST_PASSED, LOSS, MOST_DUPLICATES
from mulligan.report.sheets import as_csv, as_markdown, escaped
from mulligan.report.tables import Cell, Figure, Table

FILES = ("study.csv", "study.svg", "study.md")
_PLOT = Path(__file__).with_name("assets") / "study.svg.jinja"
_AIMS = {
    "pass_at_1": f"Pass@1 up by {100 * GAIN:g} points on {CONTROL}",
    "far": f"Failure avoidance up by {100 * GAIN:g} points on {CONTROL}",
    "control": f"Success without a fault within {100 * LOSS:g} points of {CONTROL}",
    "lost_replies": f"At most {MOST_DUPLICATES:.0%} of lost replies duplicated, and at least {LEAST_PASSED:.0%} passed",
    "sft": "Pass@1 no worse than sft",
}


def study_table(found: Json, columns: Sequence[str] = tuple(COLUMNS)) -> Table:
    def row(label: str, seeds: Sequence[object], figures: Json, *, signed: bool = False) -> list[Cell]:
        trials = next(iter(filter(None, map(figures.get, COLUMNS))))["n"]
        cells = [Figure.of(figures.get(name), signed=signed) for name in columns]
        return [label, ", ".join(map(str, seeds)), trials, *cells]

    rows = []
    for arm, own in found["arms"].items():
        rows += [row(arm, [seed], figures) for seed, figures in own["seeds"].items()]
        rows += [row(arm, own["seeds"], own["all"])] if len(own["seeds"]) > 1 else []
    for arm, contrast in found["contrasts"].items():
        label, both = f"{CANDIDATE} \u2212 {arm}", contrast["both_pass"]
        rows.append(row(label, contrast["seeds"], contrast, signed=True))
        if both.keys() & set(columns) and arm in found["trained"]:
            rows.append(row(f"{label}, where both pass", contrast["seeds"], both, signed=True))
    note = (
        f"Percent, and points in the paired differences, with 95% intervals clustered by the {found['workflows']} "
        "workflows. They do not cover the spread between seeds, so a difference on one seed is exploratory."
    )
    return Table("study", "Results", ["Arm", "Seeds", "Trials", *(COLUMNS[n].label for n in columns)], rows, note)


def aim_lines(found: Json) -> list[str]:
    return [f"{_AIMS[name]}: {state}" for name, state in found["aims"].items()]


def _counts(pieces: Sequence[Piece]) -> Table:
    rows: list[list[Cell]] = []
    for piece in pieces:
        workflows: dict[str, list[Row]] = defaultdict(list)
        for trial in piece.trials.values():
            workflows[trial.workflow].append(trial)
        for workflow, trials in sorted(workflows.items()):
            passed = [(trial.control, trial.pass_at_1, trial.control and trial.pass_at_1) for trial in trials]
            rows.append([piece.arm, piece.seed, workflow, len(trials), *map(sum, zip(*passed, strict=True))])
    return Table("study", "Counts", ["arm", "seed", "workflow", *COUNTS], rows)


def _plot(found: Json) -> str:
    """Pass@1 of each seed of the control and the candidate: in all, by domain, and for each fault type."""
    arms = {arm: found["arms"][arm] for arm in (CONTROL, CANDIDATE) if arm in found["arms"]}

    def shares(figures: Json) -> dict[str, float | None]:
        overall = {"All trials": "pass_at_1", "Seen domains": "seen_domains", "Unseen domains": "unseen_domains"}
        estimates = {label: figures[name] for label, name in overall.items()} | figures["by_fault"]
        return {label: estimate["value"] for label, estimate in estimates.items()}

    rows: dict[str, Json] = defaultdict(dict)
    for arm, own in arms.items():
        seeds = [shares(figures) for figures in own["seeds"].values()]
        for label, mean in shares(own["all"]).items():
            if mean is not None:
                rows[label][arm] = {"mean": mean, "seeds": [s[label] for s in seeds if s.get(label) is not None]}
    template = Template(read_text(_PLOT), autoescape=True, trim_blocks=True, keep_trailing_newline=True)
    return str(template.render(rows=rows, arms=(CONTROL, CANDIDATE)))


def write_study(folder: Path, pieces: Sequence[Piece], found: Json) -> None:
    aims = "\n".join(f"- {escaped(line)}" for line in aim_lines(found))
    to_do = [f"Still to do: {escaped(', '.join(found['to_do']))}."] if found["to_do"] else []
    page = ["# Study", *to_do, as_markdown(study_table(found)), "![Pass@1 by fault type](study.svg)", "## Aims", aims]
    # Without the mark for Excel, which scripts would read as part of the first column's name.
    counts = as_csv(_counts(pieces)).removeprefix("\ufeff").replace("\r\n", "\n")
    for name, text in zip(FILES, (counts, _plot(found), "\n\n".join(page) + "\n"), strict=True):
        write_changed(folder / name, text)
