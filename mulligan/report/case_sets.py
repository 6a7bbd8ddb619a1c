"""The cases behind the report's figures, as its viewer and heat map read them: each set of trials, and each suite's."""

from collections.abc import Iterable

from mulligan.core.files import read_records
from mulligan.core.records import Json
from mulligan.eval.measures import measure
from mulligan.eval.suites.gates import CASE_SUITES
from mulligan.eval.suites.outside import CaseResult
from mulligan.report.contents import TRIALS, ReportContents, TrialSet
from mulligan.report.episodes import DRILL, FAULTED, TWIN
from mulligan.report.metric_tables import figure, measured
from mulligan.report.packs import Packs
from mulligan.report.rounds import of_excerpt, of_turn
from mulligan.report.terms import TERMS

_TITLES = {"logs": "Held-out logs", "bfcl": "BFCL", "regression": "Outside the training domains", "conduct": "Conduct"}
_TITLES |= {"decisions": "Single decisions"}
_SHOWN_IN = dict.fromkeys(("far", "far_floor", "slow", "trapped"), DRILL)
_SHOWN_IN |= dict.fromkeys(
    ("control", "clean_harm", "clean_calls", "clean_tokens", "needless_checks", "needless_stops"), TWIN
)
_PASSED = ("recovered", "accuracy", "passed", "sound", "right", "write_drills_passed", "read_drills_passed")
"""Of a suite's measures, those that say whether a case went well."""


def _marks(values: Iterable[tuple[float, float]]) -> str:
    """A letter a case, from its total and count: `-` if it does not count, `0`, `1`, or `~` for anything else."""
    return "".join("-" if not n else "0" if not total else "1" if total == n else "~" for total, n in values)


def _sides(names: list[str], compared: Json | None) -> list[str]:
    return [compared["baseline"], compared["candidate"]] if compared else [names[0], names[-1]]


def _of_trials(name: str, own: TrialSet, found: ReportContents) -> Json:
    """A trial that a server left unanswered for one policy is there for the others."""
    holders = {key: policy for policy, results in own.results.items() for key in results.keys}
    keys = sorted(holders)
    places, shown = {key: place for place, key in enumerate(keys)}, measured(own.metrics.values())
    groups: dict[str, dict[str, dict[str, list[int]]]] = {}  # a trial may meet another fault first under each policy
    for holder, results in own.results.items():
        for split, labels in results.groups.items():
            for label, rows in labels.items():
                members = [places[results.keys[n]] for n in rows.nonzero()[0]]
                groups.setdefault(split, {}).setdefault(label, {})[holder] = members

    def cells(split: str, label: str, metrics: Json) -> list[list[object]]:
        figures = (figure(metrics[f"by_{split}"].get(label), key) for key in shown)
        return [[one.value, *one.parts(), one.n] for one in figures]

    def policy(name: str) -> Json:
        results, episodes = own.results[name], found.episodes[name]
        rows = {key: row for row, key in enumerate(results.keys)}

        def marks(key: str) -> str:
            own = [*zip(sample.totals, sample.counts, strict=True)] if (sample := results.samples.get(key)) else []
            return _marks(own[rows[trial]] if own and trial in rows else (0, 0) for trial in keys)

        return {
            "name": name,
            "passed": "".join(str(episodes.cell(key, "passed")) if key in rows else "-" for key in keys),
            "marks": {key: marks(key) for key in shown},
            "places": [episodes.places[key] if key in rows else None for key in keys],
            "packs": episodes.packs.texts,
        }

    return {
        "title": "Trials" if name == TRIALS else f"Other trials: {', '.join(own.results)}",
        "sides": _sides(list(own.results), found.gates.get(name)),
        "cases": [[found.episodes[holders[key]].cell(key, c) for c in ("trial", "workflow", "faults")] for key in keys],
        "measures": {
            key: {"label": one.label, "share": one.share, "better": one.better, "episode": _SHOWN_IN.get(key, FAULTED)}
            | {"about": TERMS.get(one.label, "")}
            for key in shown
            for one in [measure(key)]
        },
        "groups": {
            split: {
                label: {
                    "cases": [members.get(policy, []) for policy in own.results],
                    "cells": [cells(split, label, m) for m in own.metrics.values()],
                }
                for label, members in sorted(labels.items())
            }
            for split, labels in groups.items()
        },
        "policies": list(map(policy, own.results)),
    }


def _passed(case: CaseResult) -> bool | None:
    return next((case.values[name] for name in _PASSED if name in case.values), None)


def _shown(suite: str, case: CaseResult) -> Json:
    known, in_a_log = CASE_SUITES[suite].measures, case.kind == "error"
    notes = [f"{known[name].label}: {'yes' if value else 'no'}" for name, value in case.values.items() if name in known]
    about = {"passed": _passed(case), "notes": [case.note, *notes]}
    episodes = {
        play.title: of_excerpt(play.excerpt)
        | about
        | ({"passed": not play.why if suite == "conduct" else case.values.get("repaired")} if number else {})
        | {
            "why": play.why,
            "wanted": play.wanted
            and ["The log's agent went on like this" if in_a_log else "Wanted", of_turn(play.wanted)],
        }
        for number, play in enumerate(case.plays)
    }
    return {"episodes": episodes or {"Its turns": about | {"why": [], "rounds": list(map(of_turn, case.turns))}}}


def _of_suite(suite: str, found: ReportContents) -> Json:
    files = {name: found.places[name].trials.with_name(f"{suite}.jsonl") for name in found.suites[suite]}
    played = {name: {case.id: case for case in read_records(file, CaseResult)} for name, file in files.items()}
    cases, known = {name: case for own in played.values() for name, case in own.items()}, CASE_SUITES[suite].measures

    def policy(name: str) -> Json:
        packs, own = Packs(), [played[name].get(key) for key in cases]

        def marks(values: Iterable[bool | None]) -> str:
            return _marks((bool(value), value is not None) for value in values)

        return {
            "name": name,
            "passed": marks(_passed(case) if case else None for case in own),
            "marks": {key: marks(case.values.get(key) if case else None for case in own) for key in known},
            "notes": [case and case.note for case in own],
            "places": [case and packs.add(_shown(suite, case)) for case in own],
            "packs": packs.texts,
        }

    return {
        "title": _TITLES[suite],
        "sides": _sides(list(played), found.gates.get(suite)),
        "cases": [[f"case-{case.id}", case.kind, case.group] for case in cases.values()],
        "measures": {
            key: {"label": one.label, "better": one.better, "about": TERMS.get(one.label, "")}
            | ({"episode": "After a planted mistake"} if key.startswith("repaired") else {})
            for key, one in known.items()
        },
        "groups": {},
        "policies": list(map(policy, played)),
    }


def case_sets(found: ReportContents) -> dict[str, Json]:
    """Those of the leading gate come first."""
    sets = {name: _of_trials(name, own, found) for name, own in found.trial_sets.items()}
    sets |= {suite: _of_suite(suite, found) for suite in CASE_SUITES if suite in found.suites}
    return {name: sets[name] for name in found.gates} | sets
