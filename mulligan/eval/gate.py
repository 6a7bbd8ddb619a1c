"""The gate: whether the evidence allows shipping a candidate in place of a baseline."""

from collections.abc import Mapping
from math import isfinite

from mulligan.core.errors import MulliganError, nearest
from mulligan.core.records import Json
from mulligan.eval.contrasts import Contrast

Margins = Mapping[str, float | None]
MARGINS: Margins = {"recovery": 0.0, "control": 0.10, "duplicates": 0.05, "cost": 0.25}
MET, MISSED, UNSETTLED, UNMEASURED, WAIVED, NO_BASIS = "met", "missed", "unsettled", "not measured", "off", "no basis"
_BLOCKING = (MISSED, UNSETTLED, UNMEASURED)


def checked_margins(given: Margins | None) -> Margins:
    for name, margin in (given or {}).items():
        if name not in MARGINS:
            raise MulliganError(f"there is no margin '{name}'; the nearest known one is '{nearest(name, MARGINS)}'")
        if margin is None and name == "recovery":
            raise MulliganError("the margin recovery cannot be switched off")
        if margin is not None and not (isfinite(margin) and margin >= 0 and (margin < 1 or name == "cost")):
            raise MulliganError(f"the margin {name} is {margin:g}; give a fraction of 1, such as 0.05 for 5 points")
    return {**MARGINS, **(given or {})}


def _check(name: str, contrast: Contrast | None, margin: float | None, state: str, level: int = 90) -> Json:
    found = contrast or Contrast()
    low, high = (found.low, found.high) if level == 95 else (found.low_90, found.high_90)
    sides = found.model_dump(include={"baseline", "candidate", "value", "n"})
    return {"check": name, "state": state, "margin": margin, **sides, "low": low, "high": high, "level": level}


def _improved(contrast: Contrast, margin: float) -> str:
    if contrast.value is None:
        return UNMEASURED
    if contrast.low is not None and contrast.low > margin:
        return MET
    return UNSETTLED if contrast.value > margin else MISSED


def _no_worse(contrast: Contrast | None, margin: float | None, better: int) -> str:
    """Met only if the 90% interval rules out a loss beyond the margin: a one-sided test at 5%."""
    if margin is None:
        return WAIVED
    if contrast is None or contrast.value is None:
        return UNMEASURED
    worst = contrast.low_90 if better > 0 else contrast.high_90
    if worst is not None and better * worst >= -margin:
        return MET
    return UNSETTLED if better * contrast.value >= -margin else MISSED


def gate(
    recovery: Contrast, control: Contrast, duplicates: Contrast | None, costs: dict[str, Contrast], margins: Margins
) -> Json:
    """`costs` are the growth of calls, and of tokens if both sides count them, on the episodes that both pass."""
    least = margins["recovery"] or 0.0
    checks = [
        _check("recovery", recovery, least, _improved(recovery, least), level=95),
        _check("control", control, margins["control"], _no_worse(control, margins["control"], 1)),
        _check("duplicates", duplicates, margins["duplicates"], _no_worse(duplicates, margins["duplicates"], -1)),
    ]
    cost = margins["cost"]
    for name, growth in costs.items():
        state = NO_BASIS if growth.value is None and cost is not None else _no_worse(growth, cost, -1)
        checks.append(_check(name, growth, cost, state))
    if not costs:
        checks.append(_check("calls", None, cost, _no_worse(None, cost, -1)))
    return {"passed": not any(check["state"] in _BLOCKING for check in checks), "checks": checks}
