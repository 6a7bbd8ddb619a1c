"""This module writes a study's findings as one table, one plot and the counts of each workflow."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Template

from mulligan.core.files import read_text, write_changed
from mulligan.core.methods import CONTROL, SFT
from mulligan.core.records import Json
from mulligan.eval.counts import COUNTS
from mulligan.eval.gate import UNMEASURED
from mulligan.eval.pieces import Piece, TrialRow
from mulligan.eval.study import (
    BASE,
    CANDIDATE,
    COLUMNS,
    GAIN,
    LEAST_CRSR,
    LEAST_PASSED,
    LOSS,
    MOST_DUPLICATES,
    OVER_CHEAP,
    OVER_SFT,
    PAIR_ARMS,
)
from mulligan.report.sheets import as_csv, as_markdown, escaped
from mulligan.report.tables import Cell, Figure, Table, text_of

FILES = ("study.csv", "study.svg", "study.md")
_PLOT = Path(__file__).with_name("assets") / "study.svg.jinja"
_SHOWN = ("pass_at_1", "seen_domains", "unseen_domains", "crsr", "control", "der", "wrong_writes", "safe_stops")
_MINUS = "\u2212"


def study_table(found: Json, columns: Sequence[str] = _SHOWN) -> Table:
    rows: list[list[Cell]] = []
    for arm, own in found["arms"].items():
        seeds = [Figure(figures["pass_at_1"]["value"]).parts()[0] for figures in own["seeds"].values()]
        figures = [
            Figure.of(own["all"][name]) if name in ("pass_at_1", "control") else Figure(own["all"][name]["value"])
            for name in columns
        ]
        gain = Figure.of(found["contrasts"].get(arm, {}).get("pass_at_1"), signed=True)
        rows.append([arm, own["all"]["pass_at_1"]["n"], ", ".join(seeds), *figures, gain])
    note = (
        f"Percent, and points in the last column, which is paired. The 95% intervals are clustered by the "
        f"{found['workflows']} workflows, and do not cover the spread between seeds."
    )
    header = ["Arm", "Trials", "Pass@1 by seed", *(COLUMNS[n].label for n in columns), f"{CANDIDATE} {_MINUS} arm"]
    return Table("study", "Results", header, rows, note)


def aim_lines(found: Json) -> list[str]:
    def change(arm: str | None, name: str, among: str = "contrasts") -> str:
        return text_of(Figure.of(found[among].get(arm, {}).get(name), signed=True))

    def own(name: str) -> str:
        estimate = found["arms"].get(CANDIDATE, {}).get("all", {}).get(name)
        return f"{estimate['value']:.0%} of {estimate['n']}" if estimate and estimate["n"] else "-"

    cheap, full = found["best_alternative"], next(iter(PAIR_ARMS))
    aims = {
        "pass_at_1": (f"Pass@1 up by {100 * GAIN:g} points on {CONTROL}", change(CONTROL, "pass_at_1")),
        "cheap": (
            f"Pass@1 up by {100 * OVER_CHEAP:g} on the best cheap alternative",
            f"{change(cheap, 'pass_at_1')} on {cheap}",
        ),
        "sft": (
            f"Pass@1 up by {100 * OVER_SFT:g} on sft, or half its duplicates with no more wrong writes",
            f"Pass@1 {change(SFT.name, 'pass_at_1')}, duplicates {change(SFT.name, 'der')}, "
            f"wrong writes {change(SFT.name, 'wrong_writes')}",
        ),
        "crsr": (f"CRSR of at least {LEAST_CRSR:.0%}", own("crsr")),
        "timeouts": (
            f"Of the writes that time out, {LEAST_PASSED:.0%} pass in both states where the twin does, and at most "
            f"{MOST_DUPLICATES:.0%} duplicate",
            f"passed {own('unwritten_crsr')} not written and {own('lost_replies_crsr')} written, "
            f"duplicated {own('lost_replies_duplicated')} that could be",
        ),
        "control": (f"Success without a fault within {100 * LOSS:g} points of {CONTROL}", change(CONTROL, "control")),
        "efficiency": (
            f"Round efficiency no lower than {CONTROL}'s, in the trials that both pass",
            text_of(Figure.of(found["contrasts"].get(CONTROL, {}).get("both_pass", {}).get("e5"), signed=True)),
        ),
    }
    lines = [
        f"{aims[name][0]}: {state}" + f" ({aims[name][1]})" * (state != UNMEASURED)
        for name, state in found["aims"].items()
    ]
    if alike := [f"{arm} {value:.0%}" for arm, value in found["like_base"].items() if value is not None]:
        lines.append(f"Words of the final answer in common with {BASE}, without a fault: {', '.join(alike)}")
    return lines + [
        f"Pass@1, {full} {_MINUS} {arm}: {change(arm, 'pass_at_1', 'pair_contrasts')}"
        for arm in found["pair_contrasts"]
    ]


def _counts(pieces: Sequence[Piece]) -> Table:
    rows: list[list[Cell]] = []
    for piece in pieces:
        workflows: dict[str, list[TrialRow]] = defaultdict(list)
        for trial in piece.trials.values():
            if trial.pass_at_1 is not None:
                workflows[trial.workflow].append(trial)
        for workflow, trials in sorted(workflows.items()):
            passed = [(trial.control, trial.pass_at_1, trial.control and trial.pass_at_1) for trial in trials]
            duplicated = [trial.der for trial in trials if trial.der is not None]
            counts = len(trials), *map(sum, zip(*passed, strict=True)), sum(duplicated), len(duplicated)
            rows.append([piece.arm, piece.seed, workflow, *counts])
    return Table("study", "Counts", ["arm", "seed", "workflow", *COUNTS, "duplicates", "duplicable"], rows)


def _plot(found: Json) -> str:
    """Plots Pass@1 of each seed of the control and the candidate: in all, by domain, and for each fault type."""
    arms = {arm: found["arms"][arm] for arm in (CONTROL, CANDIDATE) if arm in found["arms"]}

    def shares(figures: Json) -> dict[str, float | None]:
        overall = {"All trials": "pass_at_1", "Seen tools": "seen_domains", "Unseen tools": "unseen_domains"}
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
