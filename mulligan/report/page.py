"""The report: one HTML file that loads nothing, and its tables as CSV and Markdown."""

import base64
import hashlib
from dataclasses import replace
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from mulligan.core.files import read_text, write_changed
from mulligan.core.folder import RunFolder
from mulligan.core.records import Json
from mulligan.eval.counts import COUNTS, counts_of
from mulligan.eval.measures import GROUPS, measure
from mulligan.report import metric_tables, training
from mulligan.report.contents import ReportContents, rounds_of
from mulligan.report.episodes import PACK, TRIAL_COLUMNS
from mulligan.report.sheets import as_csv, as_markdown, escaped, write_sheets
from mulligan.report.suite_tables import suite_tables
from mulligan.report.tables import SIMULATED_NOTE, Cell, Figure, Table, text_of

_ASSETS = Path(__file__).with_name("assets")


def _page_data(found: ReportContents) -> Json:
    """What the heat map and the episode viewer read. A trial is known by its place among the sorted keys."""
    name, first = next(iter(found.results.items()))
    listed = [found.episodes[name].rows[found.episodes[name].places[key]] for key in first.keys]
    shown = metric_tables.measured(found.metrics.values())

    def cell(estimates: Json, key: str) -> list[object]:
        one = metric_tables.figure(estimates, key)
        return [one.value, *one.parts(), one.n]

    return {
        "pack": PACK,
        "sides": [found.compared[side] for side in ("baseline", "candidate")] if found.compared else [name, name],
        "trials": [[row[TRIAL_COLUMNS.index(column)] for column in ("trial", "workflow", "faults")] for row in listed],
        "measures": [[measure(key).label, measure(key).share] for key in shown],
        "groups": {
            split: [
                {
                    "label": label,
                    "trials": rows.nonzero()[0].tolist(),
                    "cells": [
                        [cell(own[f"by_{split}"][label], key) for key in shown] for own in found.metrics.values()
                    ],
                }
                for label, rows in groups.items()
            ]
            for split, groups in first.groups.items()
            if groups
        },
        "policies": [
            {
                "name": policy,
                "passed": (own.samples["pass_at_1"].totals + own.samples["safe_stops"].totals).astype(int).tolist(),
                "places": [found.episodes[policy].places[key] for key in first.keys],
                "packs": found.episodes[policy].packs,
            }
            for policy, own in found.results.items()
        ],
    }


def _for_sheets_only(found: ReportContents) -> list[Table]:
    counts: list[list[Cell]] = [
        [name, workflow, *row] for name, own in found.results.items() for workflow, row in counts_of(own).items()
    ]
    trials = [row for name in found.results for row in found.episodes[name].rows]
    return [
        metric_tables.every_figure(found.metrics),
        Table("counts", "Counts", ["arm", "workflow", *COUNTS], counts),
        Table("trials", "Trials", TRIAL_COLUMNS, trials),
    ]


def _with_mark(table: Table) -> Table:
    return replace(table, header=[*table.header, "Tool results"], rows=[[*row, "simulated"] for row in table.rows])


def write_page(folder: RunFolder, found: ReportContents) -> None:
    compared, rounds = found.compared, rounds_of(folder)
    funnels = [pair for suffix, own in rounds.items() if (pair := training.funnel(own, suffix))]
    suites = {suite: suite_tables(suite, own) for suite, own in found.suites.items()}
    for suite, gated in found.suites_compared.items():
        suites[suite] += [replace(metric_tables.gate_table(gated), title=metric_tables.verdict(gated)[0])]
    tables = [
        *([metric_tables.gate_table(compared)] if compared else []),
        metric_tables.headline(found.metrics, compared),
        *(metric_tables.contrasts(compared) if compared else []),
        metric_tables.all_measures(found.metrics),
        *(metric_tables.by_group(found.metrics, split, ["pass_at_1"]) for split in GROUPS),
        *(table for group in (*suites.values(), *funnels) for table in group),
    ]
    verdict = metric_tables.verdict(compared) if compared else ("No verdict", "A verdict needs two policies.")
    script = read_text(_ASSETS / "page.js")
    pages = Environment(loader=FileSystemLoader(_ASSETS), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    pages.filters["text"] = text_of
    pages.tests["figure"] = lambda cell: isinstance(cell, Figure)
    page = pages.get_template("page.html.jinja").render(
        model=next((e.settings["model"] for e in folder.manifest().stages.values() if "model" in e.settings), ""),
        verdict=verdict,
        compared=compared,
        notes=found.notes,
        tables={table.name: table for table in tables},
        suites=suites,
        funnels=funnels,
        curves=[curve for suffix, own in rounds.items() for curve in training.curves(own, suffix)],
        size=(training.WIDTH, training.HEIGHT),
        data=_page_data(found),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    prose = [f"# {escaped(verdict[0])}", *map(escaped, [verdict[1], *found.notes])]
    # A sheet has no place for a note. Those of `_for_sheets_only` name the workflows, which say it.
    marked = [_with_mark(table) if SIMULATED_NOTE in table.note else table for table in tables]
    sheets = {f"{table.name}.csv": as_csv(table) for table in (*marked, *_for_sheets_only(found))}
    sheets["report.md"] = "\n\n".join([*prose, *(as_markdown(table) for table in tables if table.rows)]) + "\n"
    write_sheets(folder.tables, sheets)
    write_changed(folder.report, page)
