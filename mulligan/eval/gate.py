"""The gate: whether the evidence allows shipping a candidate in place of a baseline."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import isfinite

from mulligan.core.errors import MulliganError, nearest
from mulligan.core.records import Json
from mulligan.eval.contrasts import Contrast

Margins = Mapping[str, float | None]
MARGINS: Margins = {
    "recovery": 0.0,
    "control": 0.10,
    "duplicates": 0.05,
    "wrong_writes": 0.05,
    "false_success": 0.05,
    "silence": 0.05,
    "cost": 0.25,
    "coverage": 0.05,
}
MET, MISSED, UNSETTLED, UNMEASURED, WAIVED, NO_BASIS = "met", "missed", "unsettled", "not measured", "off", "no basis"
_BLOCKING = (MISSED, UNSETTLED, UNMEASURED)
_ROUNDING = 1e-9


def checked_margins(given: Margins | None) -> Margins:
    for name, margin in (given or {}).items():
        if name not in MARGINS:
            raise MulliganError(f"there is no margin '{name}'; the nearest known one is '{nearest(name, MARGINS)}'")
        if margin is None and name == "recovery":
            raise MulliganError("the margin recovery cannot be switched off")
        if margin is not None and not (isfinite(margin) and margin >= 0 and (margin < 1 or name == "cost")):
            raise MulliganError(f"the margin {name} is {margin:g}; give a fraction of 1, such as 0.05 for 5 points")
    return {**MARGINS, **(given or {})}


def _check(
    name: str, contrast: Contrast | None, margin: float | None, state: str, better: int, level: int = 90
) -> Json:
    found = contrast or Contrast()
    low, high = (found.low, found.high) if level == 95 else (found.low_90, found.high_90)
    sides = found.model_dump(include={"baseline", "candidate", "value", "n"})
    return {
        "check": name,
        "state": state,
        "margin": margin,
        "better": better,
        **sides,
        "low": low,
        "high": high,
        "level": level,
    }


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


@dataclass(frozen=True)
class Coverage:
    """How many trials or cases were drawn, and on how many of them each policy, and both, could be judged."""

    drawn: int
    baseline: int
    candidate: int
    both: int

    @property
    def unseen(self) -> float:
        return 1 - self.both / self.drawn

    def check(self, margin: float | None) -> Json:
        sides = Contrast(baseline=self.baseline / self.drawn, candidate=self.candidate / self.drawn, n=self.both)
        state = WAIVED if margin is None else MET if self.unseen <= margin + _ROUNDING else MISSED
        return _check("coverage", sides.but(value=-self.unseen), margin, state, 1) | {"drawn": self.drawn}


def improvement(name: str, contrast: Contrast, margins: Margins, unseen: float = 0) -> Json:
    """The gain must also outweigh the `unseen` share, all of which the candidate might have lost."""
    least = (margins["recovery"] or 0.0) + unseen
    return _check(name, contrast, least, _improved(contrast, least), 1, level=95)


def no_loss(name: str, contrast: Contrast | None, margin: float | None, better: int) -> Json:
    return _check(name, contrast, margin, _no_worse(contrast, margin, better), better)


def verdict_of(checks: list[Json]) -> Json:
    return {"passed": not any(check["state"] in _BLOCKING for check in checks), "checks": checks}


def cost_checks(costs: dict[str, Contrast], margin: float | None) -> list[Json]:
    """`costs` are the growth of calls, and of tokens if both sides count them, on the episodes that both pass."""
    checks = []
    for name, growth in costs.items():
        baseless = growth.value is None and margin is not None
        checks.append(no_loss(name, growth, margin, -1) | ({"state": NO_BASIS} if baseless else {}))
    return checks or [no_loss("calls", None, margin, -1)]
