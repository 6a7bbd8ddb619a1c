"""This module puts a set of trials into the form that the page's viewer and heat map read."""

from mulligan.core.records import Json
from mulligan.eval.measures import measure
from mulligan.eval.results import Results
from mulligan.report.contents import TRIALS, ReportContents, TrialSet
from mulligan.report.episodes import BOTH, DRILL, FAULTED, TWIN, VIEWS
from mulligan.report.gate_text import CHECK_LABELS
from mulligan.report.metric_tables import figure, measured, paired
from mulligan.report.terms import SPLITS, TERMS

_SHOWN_IN = dict.fromkeys(("far", "far_floor", "slow", "trapped"), DRILL)
_SHOWN_IN |= dict.fromkeys(("false_success", "silence"), BOTH)
_SHOWN_IN |= dict.fromkeys(
    ("control", "clean_harm", "clean_calls", "clean_tokens", "needless_checks", "needless_stops"), TWIN
)
"""A measure that is not taken in the faulted episode opens the episode that is named here."""
_PASSED_COLUMNS = {FAULTED: "passed", TWIN: "control", DRILL: "avoided"}
_WHERE_BOTH_PASS = {
    **{name: (CHECK_LABELS[name], {FAULTED: name, TWIN: f"clean_{name}"}) for name in ("calls", "tokens")},
    **{name: (f"{measure(name).label} where both pass", {FAULTED: name}) for name in ("e5", "call_efficiency")},
}
"""Each of these figures has a label, and a measure for each episode that it counts."""


def _marks(results: Results, name: str, keys: list[str]) -> str:
    """Returns a letter for each trial: `-` if it does not count in the measure, `0`, `1`, or `~` for anything else."""
    sample = results.samples.get(name)
    values = dict(zip(results.keys, zip(sample.totals, sample.counts, strict=True), strict=True)) if sample else {}
    found = (values.get(key, (0, 0)) for key in keys)
    return "".join("-" if not n else "0" if not total else "1" if total == n else "~" for total, n in found)


def _paired_marks(results: Results, keys: list[str]) -> dict[str, dict[str, str]]:
    """Marks one policy's episodes for the figures that count an episode only if it qualifies under both policies."""
    passed = {FAULTED: _marks(results, "pass_at_1", keys), TWIN: _marks(results, "control", keys)}
    needs_repair = results.groups["need"].get("repair", [False] * len(results.keys))
    repairs = {key for key, needs in zip(results.keys, needs_repair, strict=True) if needs} - results.evaded
    recovery = "".join(mark if key in repairs else "-" for key, mark in zip(keys, passed[FAULTED], strict=True))

    def where_passed(episode: str, name: str) -> str:
        marks = zip(passed[episode], _marks(results, name, keys), strict=True)
        return "".join("~" if well == "1" and own != "-" else "-" for well, own in marks)

    return {paired("recovery"): {FAULTED: recovery}} | {
        paired(name): {episode: where_passed(episode, key) for episode, key in episodes.items()}
        for name, (_, episodes) in _WHERE_BOTH_PASS.items()
    }


def _measures(shown: list[str]) -> Json:
    own: Json = {
        key: {"label": one.label, "share": one.share, "better": one.better, "episode": _SHOWN_IN.get(key, FAULTED)}
        for key in shown
        for one in [measure(key)]
    }
    own[paired("recovery")] = {"label": CHECK_LABELS["recovery"], "share": True, "better": 1, "episode": FAULTED}
    for name, (label, episodes) in _WHERE_BOTH_PASS.items():
        if name in shown:
            own[paired(name)] = {"label": label, "share": False, "episode": BOTH if TWIN in episodes else FAULTED}
    return {key: one | {"about": TERMS.get(one["label"], ""), "paired": key not in shown} for key, one in own.items()}


def _groups(own: TrialSet, keys: list[str], shown: list[str]) -> Json:
    """Each group lists its trials for each policy, since a trial may meet another fault first under each."""
    places = {key: place for place, key in enumerate(keys)}

    def group(split: str, label: str) -> Json:
        members = ((results, results.groups[split].get(label)) for results in own.results.values())
        figures = ([figure(one[f"by_{split}"].get(label), key) for key in shown] for one in own.metrics.values())
        return {
            "cases": [
                [] if rows is None else [places[one.keys[n]] for n in rows.nonzero()[0]] for one, rows in members
            ],
            "cells": [[[one.value, *one.parts(), one.n] for one in row] for row in figures],
        }

    labels = {split: sorted({label for one in own.results.values() for label in one.groups[split]}) for split in SPLITS}
    return {split: {label: group(split, label) for label in found} for split, found in labels.items() if found}


def trial_cases(name: str, own: TrialSet, found: ReportContents) -> Json:
    """Returns the set with every trial of any policy, so one that a server left unanswered is there for the others."""
    holders = {key: found.episodes[policy] for policy, results in own.results.items() for key in results.keys}
    keys, shown = sorted(holders), measured(own.metrics.values())

    def policy(name: str, results: Results) -> Json:
        episodes, played = found.episodes[name], {*results.keys}

        def passed(column: str) -> str:
            cells = (episodes.cell(key, column) if key in played else None for key in keys)
            return "".join("-" if cell is None else str(cell) for cell in cells)

        return {
            "name": name,
            "passed": {episode: passed(column) for episode, column in _PASSED_COLUMNS.items()},
            "marks": {key: _marks(results, key, keys) for key in shown} | _paired_marks(results, keys),
            "places": [episodes.places[key] if key in played else None for key in keys],
            "packs": episodes.packs.texts,
        }

    def case(key: str) -> Json:
        trial, workflow, faults = (holders[key].cell(key, column) for column in ("trial", "workflow", "faults"))
        return {"id": trial, "label": f"{faults or 'no fault'} · {workflow}"}

    return {
        "title": "Trials" if name == TRIALS else f"Other trials: {', '.join(own.results)}",
        "unit": "trial",
        "views": VIEWS,
        "cases": list(map(case, keys)),
        "measures": _measures(shown),
        "groups": _groups(own, keys, shown),
        "policies": [policy(*item) for item in own.results.items()],
    }
