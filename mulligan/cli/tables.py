"""Prints results as terminal tables."""

import sys
from functools import partial
from io import TextIOWrapper
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table

from mulligan.core.records import Json
from mulligan.report import tables
from mulligan.report.gate_text import lines_below
from mulligan.report.metric_tables import headline

if TYPE_CHECKING:
    from mulligan.report.contents import ReportContents

terminal_table = partial(Table, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))


def show(*things: object) -> None:
    """Prints results to standard output. Text is printed as it is, and never read as markup."""
    if isinstance(sys.stdout, TextIOWrapper):  # a terminal's encoding may lack a letter of the user's text
        sys.stdout.reconfigure(errors="backslashreplace")
    console = Console(markup=False, highlight=False, emoji=False)
    for thing in things:
        console.print(thing, soft_wrap=not isinstance(thing, Table))


def _tight(cell: tables.Cell, digits: int) -> str:
    text = tables.text_of(cell, digits)
    return text.replace(", ", ",") if isinstance(cell, tables.Figure) else text


def show_tables(*found: tables.Table) -> None:
    for one in filter(lambda one: one.rows, found):
        table = terminal_table()
        for heading, textual in zip(one.header, one.textual, strict=True):
            table.add_column(heading, justify="left" if textual else "right", overflow="fold")
        for row in one.rows:
            table.add_row(*(_tight(cell, one.digits) for cell in row))
        show(*([f"\n{one.title}"] if len(found) > 1 else []), table, *filter(None, [one.note]))


def show_metrics(results: dict[str, Json]) -> None:
    by_size: dict[int, dict[str, Json]] = {}
    for name, metrics in results.items():  # an agent with its own loop meets fewer trials than a model
        by_size.setdefault(metrics["control"]["n"] + metrics.get("unanswered", 0), {})[name] = metrics
    for alike in by_size.values():
        show_tables(headline(alike))
    for name, metrics in results.items():
        if metrics.get("unanswered"):
            show(f"{name} lacks {metrics['unanswered']} trials that its server left unanswered; run it again for them.")


def show_verdicts(found: "ReportContents") -> None:
    from mulligan.report.example import before_and_after
    from mulligan.report.verdicts import gates_of

    if example := before_and_after(found):
        show("", *example)
    for gate in gates_of(found):
        show("", gate.line, *lines_below(gate.compared))


def show_dry_run(lines: list[Json]) -> None:
    if not lines:
        show("Mulligan would ask no model.")
        return
    table = terminal_table(Column("Stage", overflow="fold"), Column("Model", overflow="fold"))
    for heading in ("Calls", "Tokens in", "Tokens out", "Cost", "At max_tokens"):
        table.add_column(heading, justify="right", no_wrap=True)
    costs = ("cost", "cost_at_max_tokens")
    for line in lines:
        counts = [f"{line[name]:,}" for name in ("requests", "prompt_tokens", "completion_tokens")]
        table.add_row(line["stage"].partition("/")[0], line["model"], *counts, *(_money(line[name]) for name in costs))
    show(table)
    if priced := [line for line in lines if line["cost"] is not None]:
        usual, most = (_money(sum(line[name] for line in priced)) for name in costs)
        show(f"About {usual} at your prices, or {most} if every reply is as long as it may be.")
    show("Estimated from a sample, without retries or a provider's cache discount. runtime.max_cost sets a hard limit.")


def _money(amount: float | None) -> str:
    return "no price" if amount is None else f"{amount:,.2f}" if amount >= 1 else f"{amount:.4f}"


def show_export(counts: Json) -> None:
    show(*([counts["serve"]] if "serve" in counts else [f"{name}: {rows:,}" for name, rows in counts.items()]))


def show_means(counts: Json) -> None:
    if "means" not in counts:
        return
    label = "rule-scored" if "rule-scored" in counts else "LLM-scored"
    means = ", ".join(f"{name} {100 * value:.1f}" for name, value in counts["means"].items())
    show(f"Mean of the {label} candidates: {means}")
