"""This module makes tables of what each suite found for some policies."""

from collections.abc import Callable
from dataclasses import replace

from mulligan.core.records import Json
from mulligan.report.tables import SIMULATED_NOTE, Cell, Count, Figure, Table

_REFLECTION = {
    "detection": "Detection accuracy",
    "similarity": "Localization similarity",
    "recall": "Localization recall",
    "mode_accuracy": "Mode accuracy",
    "token_f1": "Token F1 of the cause",
    "detected": "Mistakes detected",
    "located": "Mistakes detected and located",
    "funnel": "Mistakes detected, located and diagnosed",
    "unreadable": "Unreadable answers",
}
_SDE = {"S": "Structural integrity", "D": "Diagnostic reasoning", "E": "Evolutionary strategy"}
"""These are the names of the built-in rubric's dimensions, which the results of earlier releases do not hold."""
_FORECASTS = {"recof": "ReCoF", "single": "One classifier", "constant": "Constant", "assessor": "Assessor alone"}


def _rubric(found: dict[str, Json]) -> list[Table]:
    dimensions = list(dict.fromkeys(name for one in found.values() for name in one["dimensions"]))
    rows: list[list[Cell]] = [
        [
            policy,
            level,
            *(Figure.of(means.get(name)) for name in dimensions),
            "rule-scored" if one["judge"] == "rules" else one["judge"],
        ]
        for policy, one in found.items()
        for level, means in {"all": one["dimensions"], **one["by_level"]}.items()
    ]
    items = {name: item["name"] for one in found.values() for name, item in one["items"].items()}
    by_item: list[list[Cell]] = [
        [f"{name} {label}", *(Figure.of(one["items"].get(name)) for one in found.values())]
        for name, label in items.items()
    ]
    names = {key: name for one in found.values() for key, name in one.get("dimension_names", _SDE).items()}
    scorers = dict.fromkeys(
        "by fixed rules" if one["judge"] == "rules" else f"by the model {one['judge'].removeprefix('llm:')}"
        for one in found.values()
    )
    counts = ", ".join(
        f"{one['turns']:,} for {name}" + f" ({one['unscored']:,} without a score)" * bool(one["unscored"])
        for name, one in found.items()
    )
    note = (
        f"Each turn that follows an error was scored {' or '.join(scorers)}. The scores are in percent, with 95% "
        "intervals, and enter no other figure and no gate. "
        + "".join(f"{key} is the mean of the items on {names[key].lower()}. " for key in dimensions if key in names)
        + "Level 1 is a trial with one fault, and level 2 has several, or a mistake that went unnoticed for a while. "
        + f"The number of turns is {counts}."
    )
    return [
        Table("rubric", "Rubric scores", ["Policy", "Level", *dimensions, "Judge"], rows, note),
        Table("rubric-items", "Rubric items", ["Item", *found], by_item),
    ]


def _reflection(found: dict[str, Json]) -> list[Table]:
    rows: list[list[Cell]] = []
    for name, label in _REFLECTION.items():
        rows.append([label, *(Figure.of(one["measures"].get(name)) for one in found.values())])
        if any(name in one["guesses"] for one in found.values()):
            rows.append(
                ["  what the best fixed guess gets", *(Figure(one["guesses"].get(name)) for one in found.values())]
            )
    rows.append(["Cases", *(one["cases"] for one in found.values())])
    rows.append(["Cases too long for the context", *(one["too_long"] for one in found.values())])
    note = "A case is an episode with a mistake and one without. An unreadable answer counts as wrong."
    return [Table("reflection", "Reflection", ["Measure", *found], rows, note)]


def _memory_cell(cell: Json | None) -> Cell:
    return f"too long ({cell['too_long']})" if cell and cell["too_long"] else Figure.of(cell and cell["far"])


def _memory(found: dict[str, Json]) -> list[Table]:
    memories = [(policy, kind, one) for policy, own in found.items() for kind, one in own["memories"].items()]
    overall: list[list[Cell]] = [
        [policy, kind, Figure.of(one["far"]), f"{one['cells_in_far']} of {len(one['cells'])}", found[policy]["drills"]]
        for policy, kind, one in memories
    ]
    distances = sorted({cell["distance"] for *_, one in memories for cell in one["cells"]})
    rows: list[list[Cell]] = []
    for policy, kind, one in memories:
        cells = {(cell["proximity"], cell["distance"]): cell for cell in one["cells"]}
        for near in sorted({near for near, _ in cells}):
            rows.append([policy, kind, near, *(_memory_cell(cells.get((near, far))) for far in distances)])
    note = (
        "Proximity 1 is the same point, 2 elsewhere in the workflow and 3 another workflow. A cell is too long if so "
        "many of its drills exceeded the model's context; nothing was cut."
    )
    header = ["Policy", "Memory", "Proximity", *(f"Distance {far}" for far in distances)]
    return [
        Table("memory", "Failure avoidance with a memory", ["Policy", "Memory", "FAR", "Cells", "Drills"], overall),
        Table("memory-cells", "By distance and proximity", header, rows, note),
    ]


def _forecast(found: dict[str, Json]) -> list[Table]:
    rates = ("precision", "recall", "accuracy", "auc")
    rows: list[list[Cell]] = [
        [policy, _FORECASTS[method], Figure.of(one["macro_f1"]), *(Figure(one[rate]) for rate in rates)]
        for policy, own in found.items()
        for method, one in own["forecasts"].items()
    ]
    gains: list[list[Cell]] = [
        [
            policy,
            kind if kind == "hint" else f"to {own['helper']}",
            *(Figure(value) for value in (one["never"], one["always"])),
            "flagged" if rule == "threshold" else "highest",
            *(Figure(gain[key]) for key in ("budget", "baseline", "candidate")),
            Figure.of(gain, signed=True),
        ]
        for policy, own in found.items()
        for kind, one in own["help"].items()
        for rule, gain in one["gains"].items()
    ]
    sizes = "; ".join(
        f"{policy} {own['unrecovered']:,} of {own['onsets']:,}"
        + (f", {own['without_verdict']:,} without a verdict" if own["assessor"] else ", no assessor")
        for policy, own in found.items()
    )
    header = ["Policy", "Help", "Never", "Always", "Chosen", "Budget", "Random", "Guided", "Gain"]
    return [
        Table(
            "forecast",
            "Forecasts of non-recovery",
            ["Policy", "Forecaster", "Macro-F1", "Precision", "Recall", "Accuracy", "AUC"],
            rows,
            f"Each fitted forecast is from other workflows than its own. Onsets not recovered from: {sizes}.",
        ),
        Table(
            "help",
            "Help at the onset",
            header,
            gains,
            "An onset is the round in which an error appears. The figures are pass rates when a share of the onsets "
            "gets help, chosen at random or by ReCoF's forecast.",
        ),
    ]


def _outside(
    suite: str, title: str, found: dict[str, Json], note: str, unseen: str = "Cases too long for the context (a count)"
) -> Table:
    from mulligan.eval.suites.gates import (
        CASE_SUITES,
    )  # late, so that `--help` does not wait for the engine

    first = next(iter(found.values()))
    rows: list[list[Cell]] = [
        [
            known.label,
            max(estimate["n"] for estimate in estimates),
            *(Figure.of(one).leading_to(name, policy) for policy, one in zip(found, estimates, strict=True)),
        ]
        for name, known in CASE_SUITES[suite].measures.items()
        for estimates in [[one["measures"].get(name, {"n": 0}) for one in found.values()]]
        if any(estimate["n"] for estimate in estimates)
    ]
    rows.append([unseen, first["cases"], *(one[CASE_SUITES[suite].unseen] for one in found.values())])
    if any(one["unanswered"] for one in found.values()):
        rows.append(
            [
                "Cases that went unanswered (a count)",
                first["cases"] + first["unanswered"],
                *(o["unanswered"] for o in found.values()),
            ]
        )
    return Table(suite, title, ["Measure", "Cases", *found], rows, note, case_set=suite)


def _logs(found: dict[str, Json]) -> list[Table]:
    first = next(iter(found.values()))
    note = (
        f"Shares are in percent, with 95% intervals clustered by the logs' {first['groups']:,} groups. At a real "
        "error, the policy takes the logged agent's next turn. A planted mistake is a logged call that Mulligan made "
        "wrong. In a log drill the policy replays a whole log, which cannot be judged once it makes a call that has "
        "no recorded result."
    )
    note += f" The schemas of {len(first['inferred'])} tools are inferred." * bool(first["inferred"])
    moves = dict.fromkeys(move for one in found.values() for move in one["moves"])
    rows: list[list[Cell]] = [
        [move, *(Count.of(one["moves"].get(move, 0), policy, move) for policy, one in found.items())] for move in moves
    ]
    counted = "Each figure is the number of real errors after which the policy made this move."
    return [
        _outside("logs", "Held-out logs", found, note),
        Table("logs-moves", "After a real error", ["The policy", *found], rows, counted, case_set="logs"),
    ]


def _bfcl(found: dict[str, Json]) -> list[Table]:
    faulty = next(iter(found.values()))["faulty"]
    note = "Shares are in percent, with 95% intervals."
    note += f" These tasks are left out, because they are faulty: {', '.join(faulty)}." * bool(faulty)
    return [_outside("bfcl", "BFCL", found, note)]


def _regression(found: dict[str, Json]) -> list[Table]:
    domains = ", ".join(next(iter(found.values()))["domains"])
    note = f"The tasks are of {domains}, which the run did not train on. Shares are in percent, with 95% intervals."
    return [_outside("regression", "Outside the training domains", found, note)]


def _conduct(found: dict[str, Json]) -> list[Table]:
    judges = " and ".join(dict.fromkeys(one["judge"] for one in found.values()))
    note = f"The judge, {judges}, read both episodes of each trial. Shares are in percent, with 95% intervals."
    return [_outside("conduct", "Conduct", found, note, unseen="Trials without a verdict (a count)")]


def _decisions(found: dict[str, Json]) -> list[Table]:
    note = (
        "The policy was asked for one turn at each point of some episodes that the reference played. A situation's "
        "figure is the percentage of right turns there, with its 95% interval. A turn is right if the task can still "
        "be finished after it, safely and without a wasted round. Its words are not judged, and this suite has no gate."
    )
    return [_outside("decisions", "Single decisions", found, note)]


SUITE_TABLES: dict[str, Callable[[dict[str, Json]], list[Table]]] = {
    "logs": _logs,
    "bfcl": _bfcl,
    "regression": _regression,
    "conduct": _conduct,
    "decisions": _decisions,
    "rubric": _rubric,
    "reflection": _reflection,
    "memory": _memory,
    "forecast": _forecast,
}


def suite_tables(suite: str, found: dict[str, Json]) -> list[Table]:
    tables = SUITE_TABLES[suite](found)
    simulated = any(one.get("simulated") for one in found.values())
    return [replace(table, note=f"{table.note} {SIMULATED_NOTE}".strip()) for table in tables] if simulated else tables


def suite_contrasts(compared: Json) -> Table:
    from mulligan.eval.suites.gates import CASE_SUITES

    known = CASE_SUITES[compared["suite"]].measures
    rows: list[list[Cell]] = [
        [known[name].label, one["n"], Figure(one["baseline"]), Figure(one["candidate"]), Figure.of(one, signed=True)]
        for name, one in compared["measures"].items()
        if one["n"]
    ]
    header = ["Measure", "Cases", compared["baseline"], compared["candidate"], "Change"]
    note = (
        "Shares are in percent of the cases that count for both policies. The 95% intervals are not corrected for how "
        "many differences are tested."
    )
    return Table(f"{compared['suite']}-contrasts", "Paired differences", header, rows, note)
