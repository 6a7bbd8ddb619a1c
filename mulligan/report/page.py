"""This module writes the report: one HTML file that loads nothing, and its tables as CSV and Markdown."""

import base64
import hashlib
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from mulligan.core.files import read_text, write_changed
from mulligan.core.folder import RunFolder
from mulligan.data_gen.explanations import reason_meaning
from mulligan.eval.counts import COUNTS, counts_of
from mulligan.eval.measures import GROUPS
from mulligan.report import data, metric_tables, training
from mulligan.report.case_sets import case_sets
from mulligan.report.contents import TRIALS, ReportContents
from mulligan.report.episodes import TRIAL_COLUMNS
from mulligan.report.gate_text import gate_table
from mulligan.report.packs import PACK
from mulligan.report.policies import rounds_of
from mulligan.report.sheets import as_csv, as_markdown, escaped, write_sheets
from mulligan.report.suite_tables import suite_tables
from mulligan.report.tables import SIMULATED_NOTE, Cell, Figure, Table, text_of
from mulligan.report.terms import SPLITS, TERMS
from mulligan.report.verdicts import gates_of, overall

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("view.js", "rounds.js", "heat.js", "cases.js", "decisions.js", "start.js")


def _trial_tables(found: ReportContents) -> list[Table]:
    if not found.trial_sets:
        return []
    metrics, compared = found.trial_sets[TRIALS].metrics, found.gates.get(TRIALS)
    return [
        metric_tables.headline(metrics, compared),
        *(metric_tables.contrasts(compared) if compared else []),
        metric_tables.all_measures(metrics),
        *(metric_tables.by_group(metrics, split, ["pass_at_1"]) for split in GROUPS),
    ]


def _other_trials(found: ReportContents) -> list[Table]:
    return [
        replace(
            metric_tables.headline(own.metrics),
            name=f"headline-{name}",
            title=f"Other trials: {', '.join(own.results)}",
            case_set=name,
        )
        for name, own in found.trial_sets.items()
        if name != TRIALS
    ]


def _for_sheets_only(found: ReportContents) -> list[Table]:
    results = {name: own for one in found.trial_sets.values() for name, own in one.results.items()}
    counts: list[list[Cell]] = [
        [name, workflow, *row] for name, own in results.items() for workflow, row in counts_of(own).items()
    ]
    metrics = {name: own for one in found.trial_sets.values() for name, own in one.metrics.items()}
    tables = [
        metric_tables.every_figure(metrics),
        Table("counts", "Counts", ["arm", "workflow", *COUNTS], counts),
        Table("trials", "Trials", TRIAL_COLUMNS, [row for name in results for row in found.episodes[name].rows]),
    ]
    return tables if results else []


def _with_mark(table: Table) -> Table:
    return replace(table, header=[*table.header, "Tool results"], rows=[[*row, "simulated"] for row in table.rows])


def _link(cell: Cell, case_set: str) -> str | None:
    """Returns the address of the cases behind a figure."""
    if not (cases := getattr(cell, "cases", None)) or (isinstance(cell, Figure) and cell.value is None):
        return None
    return "#" + urlencode({"at": "episodes", "set": case_set} | {key: value for key, value in cases.items() if value})


def _as_of(rounds: dict[str, RunFolder]) -> str:
    """Returns when the last stage finished. Release 0.1.0 kept no times."""
    return max(
        (entry.finished or "" for own in rounds.values() for entry in own.manifest().stages.values()), default=""
    )


def write_page(folder: RunFolder, found: ReportContents) -> None:
    """Writes report.html and the files of report-tables/."""
    rounds, gates, verdict = rounds_of(folder), gates_of(found), overall(found)
    funnels = [pair for suffix, own in rounds.items() if (pair := data.funnel(own, suffix))]
    data_notes = [note for suffix, own in rounds.items() for note in data.data_notes(own, suffix)]
    suites, others = {suite: suite_tables(suite, own) for suite, own in found.suites.items()}, _other_trials(found)
    checks = [replace(gate_table(gate.compared), title=f"The gate: {gate.cases}") for gate in gates]
    tables = [
        *checks,
        *_trial_tables(found),
        *others,
        *(table for group in (*suites.values(), *funnels) for table in group),
    ]
    script = '"use strict";\n' + "".join(read_text(_ASSETS / name) for name in _SCRIPTS)
    pages = Environment(loader=FileSystemLoader(_ASSETS), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    pages.filters |= {"text": text_of, "link": _link, "reason_meaning": reason_meaning}
    pages.tests["figure"] = lambda cell: isinstance(cell, Figure)
    pages.globals["terms"] = TERMS
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}  # by default it sorts the keys
    settings = [entry.settings for entry in folder.manifest().stages.values()]
    page = pages.get_template("page.html.jinja").render(
        model=next(filter(None, (one.get("model") or one.get("model.name") for one in settings)), ""),
        as_of=_as_of(rounds),
        verdict=verdict,
        gates=list(zip(gates, checks, strict=True)),
        notes=[*found.notes, *data_notes],
        data_notes=data_notes,
        tables={table.name: table for table in tables},
        others=others,
        suites=suites,
        funnels=funnels,
        curves=[curve for suffix, own in rounds.items() for curve in training.curves(own, suffix)],
        size=(training.WIDTH, training.HEIGHT),
        data={
            "pack": PACK,
            "sets": list(case_sets(found).items()),
            "sample": data.sampled(rounds),
            "terms": TERMS,
            "splits": SPLITS,
        },
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    steps = (step for gate in gates for step in gate.next_steps)
    said = [*verdict.reasons, *(gate.line for gate in gates[1:]), *steps, *found.notes, *data_notes]
    prose = [f"# {escaped(verdict.headline)}", *map(escaped, said)]
    # A sheet has no place for a note. Those of `_for_sheets_only` name the workflows, which say it.
    marked = [_with_mark(table) if SIMULATED_NOTE in table.note else table for table in tables]
    sheets = {f"{table.name}.csv": as_csv(table) for table in (*marked, *_for_sheets_only(found))}
    sheets["report.md"] = "\n\n".join([*prose, *(as_markdown(table) for table in tables if table.rows)]) + "\n"
    write_sheets(folder.tables, sheets)
    write_changed(folder.report, page)
