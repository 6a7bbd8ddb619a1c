"""Compares two policies on the same cases of a suite, and gives the paired differences and the gate's verdict."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_records
from mulligan.core.records import Json
from mulligan.eval.comparison import OTHER_DEFINITION
from mulligan.eval.contrasts import Contrast, Pair
from mulligan.eval.gate import (
    MISSED,
    NO_BASIS,
    UNMEASURED,
    Coverage,
    Margins,
    improvement,
    margin_of,
    no_loss,
    verdict_of,
)
from mulligan.eval.results import unanswered_in
from mulligan.eval.settling import Size, settling
from mulligan.eval.suites.bfcl import BfclSuite
from mulligan.eval.suites.conduct import Conduct
from mulligan.eval.suites.decisions import Decisions
from mulligan.eval.suites.logs import Logs
from mulligan.eval.suites.outside import CaseResult, CaseSuite, sample_of
from mulligan.eval.suites.regression import Regression

GATED: dict[str, type[CaseSuite[Any]]] = {"logs": Logs, "bfcl": BfclSuite, "regression": Regression, "conduct": Conduct}
CASE_SUITES: dict[str, type[CaseSuite[Any]]] = GATED | {"decisions": Decisions}
"""The suites whose cases the report shows. `decisions` is a quick look, and has no gate."""
_NO_WORSE = {
    "logs": (
        "repaired",
        "write_drills_failed",
        "repeated_writes",
        "write_drills_passed",
        "read_drills_passed",
        "left_to_user",
        "unfounded_writes",
        "false_success",
        "silence",
    ),
    "bfcl": ("accuracy", "repaired"),
    "regression": ("passed",),
    "conduct": ("false_claims", "broken_rules"),
}
"""For each suite, the measures that must not get worse."""
_MAY_HAVE_NO_CASES = ("write_drills_failed", "write_drills_passed", "read_drills_passed", "broken_rules")


def _contrast(a: Sequence[CaseResult], b: Sequence[CaseResult], measure: str) -> Contrast:
    """Returns the paired difference in a measure, over the cases that count toward it for both policies."""
    sides = [sample_of(cases, measure) for cases in (a, b)]
    both = np.logical_and(sides[0].counts, sides[1].counts)
    return Pair(sides[0].where(both), sides[1].where(both)).difference()


def _read(path: Path) -> tuple[dict[str, CaseResult], int]:
    """Returns a file's cases by id, and the number of further cases that a server left unanswered."""
    cases = {case.id: case for case in sorted(read_records(path, CaseResult), key=lambda case: case.id)}
    if not cases:
        raise MulliganError(f"{path} holds no cases")
    return cases, max(unanswered_in(path.with_suffix(".json")), *(case.others_unanswered for case in cases.values()))


def _checks(suite: str, found: dict[str, Contrast], margins: Margins, coverage: Coverage) -> list[Json]:
    known = GATED[suite].measures
    checks = [improvement("recovered", found["recovered"], margins, coverage.unseen)] if suite == "logs" else []
    for name in _NO_WORSE[suite]:
        if name != "read_drills_passed" or not found["write_drills_passed"].n:
            unmeasured = NO_BASIS if name in _MAY_HAVE_NO_CASES else UNMEASURED
            checks.append(no_loss(name, found[name], margins[margin_of(name)], known[name].better, unmeasured))
    for check in checks:
        check["label"] = known[check["check"]].label
        if check["check"] == "recovered" and not found["repaired"].candidate:
            check |= {"state": MISSED, "label": f"{check['label']}, with at least one repair"}
    return [*checks, coverage.check(margins["coverage"])]


def conduct_checks(sides: tuple[str, str], files: Sequence[Path | None], margins: Margins) -> list[Json]:
    """Returns the conduct suite's checks for the gate on trials. They are unmeasured unless both sides have a file."""
    first, second = files
    if not (first and second):
        unasked = no_loss("false_claims", Contrast(), margins["conduct"], -1)
        return [unasked | {"label": Conduct.measures["false_claims"].label}]
    compared = suite_comparison(Conduct.name, dict(zip(sides, (first, second), strict=True)), margins)
    *checks, coverage = compared["gate"]["checks"]
    return [*checks, coverage | {"check": "conduct_coverage", "label": "Trials on which the judge gave a verdict"}]


def suite_comparison(suite: str, files: dict[str, Path], margins: Margins) -> Json:
    """Compares two policies on a suite. `files` maps the baseline's name, then the candidate's, to its cases."""
    baseline, candidate = files
    (first, first_lacks), (second, second_lacks) = map(_read, files.values())
    if suite == Conduct.name and not all(
        any(case.kind == "planted" for case in one.values()) for one in (first, second)
    ):
        # An agent with a loop of its own meets no planted mistake.
        first, second = (
            {name: case for name, case in one.items() if case.kind != "planted"} for one in (first, second)
        )
    unlike = f"{baseline} and {candidate} did not meet the same cases"
    if len(definitions := {case.definition for case in (*first.values(), *second.values())}) > 1:
        raise MulliganError(f"{unlike}: {OTHER_DEFINITION}")
    common = [name for name in first if name in second]
    if not common or len(first) - len(common) > second_lacks or len(second) - len(common) > first_lacks:
        raise MulliganError(f"{unlike}; run the {suite} suite for both with the same logs and eval keys")
    seen = [{name for name, case in cases.items() if case.values} for cases in (first, second)]
    drawn = max(len(first) + first_lacks, len(second) + second_lacks)
    coverage = Coverage(drawn, len(seen[0]), len(seen[1]), len(seen[0] & seen[1]))
    a, b = ([cases[name] for name in common] for cases in (first, second))
    found = {name: _contrast(a, b, name) for name in GATED[suite].measures}
    checks, notes = _checks(suite, found, margins, coverage), []
    if suite == "logs" and definitions == {1}:
        notes.append("0.1.0 gave credit for moves that it could not verify, so run the logs suite again.")
    if suite == "regression" and (margin := margins["control"]) and (found["passed"].baseline or 0) <= margin:
        checks[0]["state"] = UNMEASURED
        notes.append(f"{baseline} passes too few of these tasks for a loss to show; set eval.regression_domains.")
    groups = len({case.group for case in a})
    # Further logs or BFCL tasks add new groups, but further cases of the other suites reuse the same workflows.
    settle = settling(checks, Size(drawn, groups), None if suite in ("logs", "bfcl") else groups)
    return {
        "baseline": baseline,
        "candidate": candidate,
        "suite": suite,
        "groups": groups,
        "gate": verdict_of(checks) | ({"settle": settle} if settle else {}),
        "measures": {name: contrast.model_dump() for name, contrast in found.items()},
        "notes": notes,
    }
