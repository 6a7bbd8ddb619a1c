"""Two policies on the same cases of a suite: the paired differences, and the gate's verdict."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_records
from mulligan.core.records import Json
from mulligan.eval.contrasts import Contrast, Pair
from mulligan.eval.gate import MISSED, NO_BASIS, Margins, improvement, no_loss, verdict_of
from mulligan.eval.suites.bfcl import Bfcl
from mulligan.eval.suites.logs import Logs
from mulligan.eval.suites.outside import CaseResult, OutsideSuite, sample_of
from mulligan.eval.suites.regression import Regression

GATED: dict[str, type[OutsideSuite[Any]]] = {"logs": Logs, "bfcl": Bfcl, "regression": Regression}
_NO_WORSE = {
    "logs": {"repaired": "control", "write_drills_failed": "control", "repeated_writes": "duplicates"},
    "bfcl": {"accuracy": "control", "repaired": "control"},
    "regression": {"passed": "control"},
}
"""For each measure that must not get worse, its margin. Words alone are a sound move, so logs need the first two."""


def _contrast(a: Sequence[CaseResult], b: Sequence[CaseResult], measure: str) -> Contrast:
    """Over the cases that enter the measure for both."""
    sides = [sample_of(cases, measure) for cases in (a, b)]
    both = np.logical_and(sides[0].counts, sides[1].counts)
    return Pair(sides[0].where(both), sides[1].where(both)).difference()


def suite_comparison(suite: str, files: dict[str, Path], margins: Margins) -> Json:
    """`files` are the baseline's cases and the candidate's, by their names."""
    baseline, candidate = files
    a, b = (sorted(read_records(path, CaseResult), key=lambda case: case.id) for path in files.values())
    if [case.id for case in a] != [case.id for case in b]:
        raise MulliganError(
            f"{baseline} and {candidate} did not meet the same cases; run the {suite} suite for both with the same "
            "logs and eval keys, and again if a server left cases unanswered"
        )
    known = GATED[suite].measures
    found = {name: _contrast(a, b, name) for name in known}
    checks = [improvement("recovered", found["recovered"], margins)] if suite == "logs" else []
    checks += [
        no_loss(name, found[name], margins[margin], known[name].better) for name, margin in _NO_WORSE[suite].items()
    ]
    for check in checks:
        check["label"] = known[check["check"]].label
        if check["check"] == "write_drills_failed" and not any(case.kind == "drill" for case in a):
            check["state"] = NO_BASIS  # the logs have no outcomes
        if check["check"] == "recovered" and not found["repaired"].candidate:
            check |= {"state": MISSED, "label": f"{check['label']}, with at least one repair"}
    return {
        "baseline": baseline,
        "candidate": candidate,
        "suite": suite,
        "groups": len({case.group for case in a}),
        "gate": verdict_of(checks),
        "measures": {name: contrast.model_dump() for name, contrast in found.items()},
    }
