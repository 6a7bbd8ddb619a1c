"""What `mulligan check` found, for the terminal."""

from rich import box
from rich.table import Table

from mulligan.cli.tables import show
from mulligan.core.records import Json


def show_check(report: dict[str, Json]) -> None:
    domains = {name: found for name, found in report.items() if "written" in found}
    table = Table("Domain", "Written", "Composed", "Episodes", "Problems", box=box.SIMPLE_HEAD, pad_edge=False)
    for name, found in domains.items():
        counts = (found["written"], found["composed"], found["episodes"], len(found["problems"]))
        table.add_row(name, *map(str, counts))
    show(*[table] * bool(domains))
    for name, found in report.items():
        if name not in domains:
            _show_environment(name, found)
        if found["cannot_show"] and not found["problems"]:
            show(f"{name} is sound. None of its tasks can have these faults: {', '.join(found['cannot_show'])}.")
        show(*found["problems"])


def _show_environment(name: str, found: Json) -> None:
    splits = ", ".join(f"{number:,} {split}" for split, number in found["tasks"].items())
    sound, left_out = sum(found["tasks"].values()), found["left_out"]
    show(f"{name}: {sound:,} sound tasks ({splits}), and {len(left_out):,} left out.")
    show(*(f"Left out: {task}: {why}" for task, why in left_out.items()))
    if sound:
        show(*(f"No task is in {split}; give some split={split!r}." for split, n in found["tasks"].items() if not n))
    table = Table("Write", "After its timeout", "Calls", box=box.SIMPLE_HEAD, pad_edge=False)
    for tool, remedies in found["writes"].items():
        for remedy, calls in remedies.items():
            table.add_row(tool, remedy, str(calls))
    show(*[table] * bool(found["writes"]))
    if found["reads"]:
        show(f"Taken for reads, since they never change the snapshot: {', '.join(found['reads'])}.")
