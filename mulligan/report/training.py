"""This module reads a run's training logs, and scales their curves for the page."""

from dataclasses import dataclass
from math import isfinite

from mulligan.core.files import read_json
from mulligan.core.folder import RunFolder
from mulligan.core.methods import ARMS, method_of

WIDTH, HEIGHT = 260, 120


@dataclass(frozen=True)
class Curve:
    """A curve is one plot of a training log, such as an arm's loss, scaled for drawing."""

    title: str
    steps: int
    low: float
    high: float
    lines: dict[str, list[tuple[float, float]]]
    """These are the points of `training` and `validation`, within `WIDTH` and `HEIGHT`."""
    broken: int
    """This many values were not finite."""


def _curve(title: str, logged: dict[str, list[tuple[int, float]]]) -> Curve:
    finite = {name: [point for point in points if isfinite(point[1])] for name, points in logged.items()}
    values = [0.0, *(value for points in finite.values() for _, value in points)]
    steps, low, high = max(step for points in logged.values() for step, _ in points), min(values), max(values)
    lines = {
        name: [(round(WIDTH * x / steps, 1), round(HEIGHT * (high - y) / (high - low or 1), 1)) for x, y in points]
        for name, points in finite.items()
    }
    return Curve(title, steps, low, high, lines, sum(len(logged[name]) - len(finite[name]) for name in logged))


def curves(folder: RunFolder, suffix: str) -> list[Curve]:
    found = []
    for arm in ARMS:
        log = read_json(path) if (path := folder.adapter(arm) / "log.json").exists() else []
        for key, label in method_of(arm).curves.items():
            keys = {"training": key, "validation": f"eval_{key}"}
            logged = {name: [(entry["step"], entry[k]) for entry in log if k in entry] for name, k in keys.items()}
            if logged["training"]:
                found.append(_curve(f"{arm}{suffix}: {label}", logged))
    return found
