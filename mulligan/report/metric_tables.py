"""This module makes tables of the measures of some policies, and of the comparison of two."""

from collections.abc import Iterable

from mulligan.core.records import Json
from mulligan.eval.comparison import EQUIVALENT_WITHIN
from mulligan.eval.measures import GROUPS, is_measure, measure
from mulligan.report.tables import SIMULATED_NOTE, Cell, Figure, Table

NEED_ROWS = {
    "repair": "  where a repair is needed",
    "waste": "  where a mistake only wastes effort",
    "stop": "  where it is right to stop",
}
_HEADLINE = (
    "fired",
    "control",
    "crsr",
    "far",
    "e5",
    "e5_vs_reference",
    "call_efficiency",
    "der",
    "wrong_writes",
    "mer",
)
DRILL_ROWS = {"slow": "  passed, but slowly", "far_floor": "  passed by repeating the last turn"}
SIDES = ("baseline", "candidate")
_UNITS = "Shares are in percent, with 95% intervals"
_METHODS = {"clustered": "clustered by workflow", "percentile": "from a bootstrap of workflows"}


def paired(name: str) -> str:
    """Returns the page's key for a figure that counts only the episodes which qualify under both policies."""
    return f"paired_{name}"


def simulated_note(found: Json) -> str:
    return f" {SIMULATED_NOTE}" if found.get("simulated") else ""


def figure(estimates: Json | None, name: str) -> Figure:
    return Figure.of((estimates or {}).get(name), share=measure(name).share)


def measured(results: Iterable[Json]) -> list[str]:
    names = (name for found in results for name, one in found.items() if is_measure(name) and one["value"] is not None)
    return list(dict.fromkeys(names))


def size_note(metrics: Json, method: str = "clustered") -> str:
    trials, workflows = metrics["control"]["n"], len(metrics["by_workflow"])
    stops = trials - metrics["pass_at_1"]["n"]
    apart = f" Pass@1 leaves out the {stops:,} in which the right ending is to stop or decline in words."
    apart *= bool(stops)
    lacking = f", and {metrics['unanswered']:,} more went unanswered" if metrics.get("unanswered") else ""
    units = f"{_UNITS} {_METHODS[method]}.{simulated_note(metrics)}"
    return f"The figures are over {trials:,} trials of {workflows} workflows{lacking}.{apart} {units}"


def headline(results: dict[str, Json], compared: Json | None = None) -> Table:
    def row(label: str, name: str, need: str | None = None) -> list[Cell]:
        group = need and f"need:{need}"
        cells = [
            figure(found["by_need"].get(need) if need else found, name).leading_to(name, policy, group)
            for policy, found in results.items()
        ]
        if compared:
            contrast = compared["by_need"].get(need) if need else compared["measures"][name]
            cells.append(Figure.of(contrast, signed=True).leading_to(name, compared["candidate"], group))
        return [label, *cells]

    first = next(iter(results.values()))
    rows = [row(measure("pass_at_1").label, "pass_at_1")]
    needs = [need for need, own in first["by_need"].items() if own["pass_at_1"]["n"]]
    rows += [row(label, "pass_at_1", need) for need, label in NEED_ROWS.items() if need in needs]
    known = measured(results.values())
    for name in (*_HEADLINE, *(one for one in ("helped", "safe_stops", "false_success") if one in known), "malformed"):
        rows.append(row(measure(name).label, name))
        rows += [row(label, one) for one, label in DRILL_ROWS.items() if name == "far" and "far_floor" in known]
    difference = [f"{compared['candidate']} \u2212 {compared['baseline']}"] if compared else []
    return Table("headline", "Headline", ["Measure", *results, *difference], rows, size_note(first))


def all_measures(results: dict[str, Json], method: str = "clustered") -> Table:
    first = next(iter(results.values()))
    columns = results | ({"Wilson, unclustered": first["wilson"]} if "wilson" in first else {})
    rows: list[list[Cell]] = [
        [measure(name).label, *(figure(found, name).leading_to(name, policy) for policy, found in columns.items())]
        for name in measured(results.values())
    ]
    return Table("measures", "Every measure", ["Measure", *columns], rows, size_note(first, method))


def by_group(results: dict[str, Json], split: str, names: Iterable[str]) -> Table:
    """Each figure has the number of trials that it was taken over, in one column if that is the same for all."""
    first = next(iter(results.values()))
    columns = [(policy, name) for name in names if name in first for policy in results]
    labels = sorted({label for found in results.values() for label in found[f"by_{split}"]})
    figures = [
        [figure(results[policy][f"by_{split}"].get(label), name) for policy, name in columns] for label in labels
    ]
    headings = [measure(name).label + f": {policy}" * (len(results) > 1) for policy, name in columns]
    rows: list[list[Cell]]
    if all(len({one.n or 0 for one in row}) == 1 for row in figures):
        header = ["Trials", *headings]
        rows = [[label, row[0].n or 0, *row] for label, row in zip(labels, figures, strict=True)]
    else:
        header = [one for heading in headings for one in (heading, "Trials")]
        rows = [
            [label, *(c for one in row for c in (one, one.n or 0))] for label, row in zip(labels, figures, strict=True)
        ]
    return Table(f"by-{split}", f"By {split}", [split.capitalize(), *header], rows, simulated_note(first).strip())


def every_figure(results: dict[str, Json]) -> Table:
    """This long table has one row for each figure, so that it can be filtered or pivoted."""
    rows: list[list[Cell]] = []
    for policy, found in results.items():
        groups = [(split, label, own) for split in GROUPS for label, own in found[f"by_{split}"].items()]
        for split, label, own in [("all", "all", found), *groups]:
            rows += [[policy, split, label, name, figure(own, name)] for name in measured([own])]
    return Table("figures", "Every figure", ["policy", "split", "group", "measure", "value"], rows)


def _contrast(
    compared: Json, label: str, name: str, contrast: Json, group: str | None = None, *, both_pass: bool = False
) -> list[Cell]:
    share, behind = measure(name).share, paired(name) if both_pass else name
    sides = [Figure(contrast[side], share=share).leading_to(behind, compared[side], group) for side in SIDES]
    change = Figure.of(contrast, share=share, signed=True).leading_to(behind, compared["candidate"], group)
    return [label, *sides, change, contrast["p_holm"], contrast["verdict"]]


def contrasts(compared: Json) -> tuple[Table, Table, Table]:
    """Returns three tables of paired differences: every measure, Pass@1 in every group, and what got worse."""
    header = [compared["baseline"], compared["candidate"], "Change", "Holm's p", "Verdict"]
    overall = [
        _contrast(compared, measure(name).label + suffix, name, contrast, both_pass=bool(suffix))
        for block, suffix in (("measures", ""), ("both_pass", " where both pass"))
        for name, contrast in compared.get(block, {}).items()
        if contrast["value"] is not None
    ]
    groups = [
        _contrast(compared, f"{split}: {label}", "pass_at_1", contrast, f"{split}:{label}")
        for split in GROUPS
        for label, contrast in compared.get(f"by_{split}", {}).items()
    ]
    note = (
        f'{_UNITS} {_METHODS[compared["method"]]}. "Perhaps" marks a difference that may be chance, given how many '
        f'were tested (Holm\'s correction). "Equivalent" means that the 90% interval lies within '
        f"{100 * EQUIVALENT_WITHIN:g} points of zero.{simulated_note(compared)}"
    )
    worse = [row for row in overall + groups if str(row[-1]).endswith("worse")]
    return (
        Table("contrasts", "Paired differences", ["Measure", *header], overall, note),
        Table("contrasts-by-group", "Pass@1 by group", ["Group", *header], groups, simulated_note(compared).strip()),
        Table(
            "worse", "What got worse", ["Measure, or group's Pass@1", *header], worse, simulated_note(compared).strip()
        ),
    )
