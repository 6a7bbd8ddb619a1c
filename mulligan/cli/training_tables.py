"""Prints the plan of a training run, and a training row with its trained tokens marked."""

import re
from collections.abc import Callable

from rich.text import Text

from mulligan.cli.tables import show, terminal_table
from mulligan.core.records import Json

_ROWS: dict[str, Callable[[Json], float]] = {
    "Rows, pairs or groups": lambda plan: plan.get("rows") or plan.get("pairs") or plan["groups"],
    "  held out": lambda plan: plan.get("validation_rows") or plan.get("validation_pairs", 0),
    "  overlong, left out": lambda plan: plan["overlong"],
    "Shortest row": lambda plan: plan["lengths"]["shortest"],
    "Median row": lambda plan: plan["lengths"]["median"],
    "Longest row": lambda plan: plan["lengths"]["longest"],
    "Tokens": lambda plan: plan["tokens"],
    "  computed": lambda plan: plan["computed_tokens"],
    "  trained on": lambda plan: plan["labelled_tokens"],
    "Steps": lambda plan: plan["steps"],
    "Processes": lambda plan: plan["processes"],
    "GiB a process": lambda plan: plan["memory_gib"]["total"],
    "  weights": lambda plan: plan["memory_gib"]["weights"],
    "  adapter, optimizer": lambda plan: plan["memory_gib"]["adapter"],
    "  largest batch": lambda plan: plan["memory_gib"]["activations"],
}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def show_plans(plans: dict[str, Json]) -> None:
    table = terminal_table("", padding=(0, 1))
    for name in plans:
        table.add_column(name, justify="right")
    for label, value in _ROWS.items():
        table.add_row(label, *(f"{value(plan):,}" for plan in plans.values()))
    first = next(iter(plans.values()))
    template = "Mulligan's compact template" if first["template"] == "compact" else "The model's own template"
    show(
        table,
        f"{template} carries the rows, with thinking {'on' if first['thinking'] else 'off'}.",
        f"The memory is an estimate of the tensors on this machine: in {first['dtype']}, "
        f"with{'' if first['activation_checkpointing'] else 'out'} activation checkpointing. A GPU needs 2 GiB more.",
        *(f"note: {note}" for plan in plans.values() for note in plan["notes"]),
    )


def show_row(row: Json) -> None:
    """Prints a row with its trained tokens in brackets and colour. Control characters are shown, not obeyed."""

    def visible(text: str) -> str:
        return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)

    show(visible(", ".join(f"{name}: {value}" for name, value in row["trace"].items())))
    for name, pieces in row["sides"].items():
        trained, total = sum(p["tokens"] for p in pieces if p["trained"]), sum(p["tokens"] for p in pieces)
        show(Text(f"\n--- {name}: {total:,} tokens, of which the {trained:,} in ⟦ ⟧ are trained on", style="bold"))
        marked = [(f"⟦{visible(p['text'])}⟧", "green") if p["trained"] else (visible(p["text"]), "dim") for p in pieces]
        show(Text.assemble(*marked))
