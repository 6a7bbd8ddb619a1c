"""Results as terminal tables."""

from rich import box
from rich.console import Console
from rich.table import Column, Table

from mulligan.core.records import Json

_ROWS = {
    "pass_at_1": "Pass@1, faulted",
    "repair": "  needing a repair",
    "waste": "  only wasteful",
    "stop": "  right to stop",
    "fired": "Fault fired",
    "control": "Control (no fault)",
    "crsr": "CRSR",
    "far": "Failure avoidance",
    "e5": "Round efficiency",
    "e5_vs_reference": "  against reference",
    "call_efficiency": "Call efficiency",
    "der": "Duplicate effects",
    "mer": "Missing effects",
    "malformed": "Malformed turns",
}


def show(*things: object) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    for thing in things:
        console.print(thing, soft_wrap=isinstance(thing, str))


def _cell(metrics: Json, key: str) -> str:
    estimate = metrics.get(key) or metrics["by_need"].get(key, {}).get("pass_at_1")
    if not estimate or estimate["value"] is None:
        return "-"
    return f" {100 * estimate['value']:.0f} [{100 * estimate['low']:.0f},{100 * estimate['high']:.0f}]"


def show_metrics(results: dict[str, Json]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0))
    table.add_column("Percent [95% CI]", no_wrap=True)
    for name in results:
        table.add_column(name, justify="right", overflow="fold")
    for key, label in _ROWS.items():
        table.add_row(label, *(_cell(metrics, key) for metrics in results.values()))
    first = next(iter(results.values()))
    size = f"{first['pass_at_1']['n']} trials of {len(first['by_workflow'])} unseen workflows"
    show(table, f"{size}; intervals are clustered by workflow.")
    for name, metrics in results.items():
        if metrics.get("unanswered"):
            show(f"{name} lacks {metrics['unanswered']} trials that its server left unanswered; run it again for them.")


def show_dry_run(lines: list[Json]) -> None:
    if not lines:
        show("No model would be asked.")
        return
    names = (Column(heading, overflow="fold") for heading in ("Stage", "Model"))
    table = Table(*names, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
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
    show(f"Mean of all candidates, {label}: {means}")


def show_import(counts: Json) -> None:
    table = Table("Error type", "Tags", box=box.SIMPLE_HEAD, pad_edge=False)
    for tag, number in counts["tags"].items():
        table.add_row(tag, str(number))
    repeated = f", {counts['repeated_rows']} of them repeats of an earlier row" if counts["repeated_rows"] else ""
    show(f"Imported {counts['episodes']} episodes of {counts['tasks']} tasks{repeated}.", table)


def show_check(report: dict[str, Json]) -> None:
    table = Table("Domain", "Written", "Composed", "Episodes", "Problems", box=box.SIMPLE_HEAD, pad_edge=False)
    for name, found in report.items():
        table.add_row(
            name, *(str(found[key]) for key in ("written", "composed", "episodes")), str(len(found["problems"]))
        )
    show(table)
    for name, found in report.items():
        if found["cannot_show"] and not found["problems"]:
            show(f"{name} is sound, and has no place for {', '.join(found['cannot_show'])}.")
        show(*found["problems"])
