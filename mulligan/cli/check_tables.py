"""Prints what `mulligan check` found."""

from mulligan.cli.tables import show, terminal_table
from mulligan.core.records import Json

_EXAMPLES = 3
_TO_SETTLE = 20
"""With fewer groups of tasks in a split, the gate's intervals stay wide if the tasks' results differ."""
_LISTS = {
    "known_errors": "tasks have a known-good call that returns an error. They stay in; make sure that each is meant",
    "no_scripted_target": "tasks need an id that no line and no read reveals. A script gives no target there",
    "not_drawn": "faults are never drawn, since the reference finds no way past them",
}


def show_check(report: dict[str, Json]) -> None:
    for name, found in report.items():
        splits = ", ".join(f"{number:,} {split}" for split, number in found["tasks"].items())
        sound, left_out = sum(found["tasks"].values()), found["left_out"]
        if "written" in found:
            show(f"{name}: {found['written']:,} written and {found['composed']:,} composed workflows ({splits}).")
        else:
            show(f"{name}: {sound:,} sound tasks ({splits}), and {len(left_out):,} left out.")
            empty = [split for split, number in found["tasks"].items() if sound and not number]
            show(*(f"No task is in {split}; give some split={split!r}." for split in empty))
            if few := [split for split in ("validation", "test") if 0 < found["groups"][split] < _TO_SETTLE]:
                sizes = " and ".join(f"{found['groups'][split]} in {split}" for split in few)
                show(f"The gate may not settle on so few held-out tasks: {sizes}.")
                show(f"Aim for {_TO_SETTLE} or more in a split, counting a group of alike tasks as one.")
        show(*(f"Left out: {task}: {why}" for task, why in left_out.items()))
        _show_tools(found)
        for key, sentence in _LISTS.items():
            if cases := [f"  {task}: {why}" for task, why in found[key].items()]:
                show(f"{len(cases):,} {sentence}. For example:", *cases[:_EXAMPLES])
        if not found["problems"]:
            shown = "None of its tasks can have these faults:" if found["needs"] else "It can show every fault."
            show(f"{name} is sound, in {found['episodes']:,} episodes. {shown}")
            show(*(f"  {kind} needs {needs}." for kind, needs in found["needs"].items()))
        show(*found["problems"])


def _show_tools(found: Json) -> None:
    table = terminal_table("Write", "After its timeout", "Calls", show_edge=True, padding=(0, 1))
    for tool, remedies in found["writes"].items():
        for remedy, calls in remedies.items():
            table.add_row(tool, remedy, str(calls))
    show(*[table] * bool(found["writes"]))
    if found["reads"]:
        show(f"Taken for reads, since they never change the snapshot: {', '.join(found['reads'])}.")
