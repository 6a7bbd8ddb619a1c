"""Loads a rubric from its folder: the items, their weights, and the judge's prompt templates."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from jinja2 import StrictUndefined, Template, TemplateError
from jinja2.sandbox import SandboxedEnvironment
from pydantic import Field, PositiveFloat

from mulligan.core.errors import MulliganError
from mulligan.core.files import parse_yaml, read_text, validated
from mulligan.core.recipe import rubric_folders
from mulligan.core.records import Record


class Item(Record):
    """One question of the rubric, with what each score means."""

    id: str
    name: str
    question: str
    levels: dict[float, str] = Field(min_length=2)
    by: Literal["judge", "script", "playout"] = "judge"
    """What scores the item: the judge, a script that checks whether the turn parses, or the turn's playout."""
    prose: bool = False
    """Whether the item is about what the agent said, and so does not apply to a turn without words."""
    calls: bool = False
    """Whether the item is about tool calls, and so does not apply to a turn without any."""
    weight: PositiveFloat = 1.0


class Dimension(Record):
    """A group of rubric items that are reported together."""

    id: str
    name: str
    only_after_trouble: bool = False
    items: tuple[Item, ...] = Field(min_length=1)


class _ItemsFile(Record):
    dimensions: tuple[Dimension, ...] = Field(min_length=1)


class _Preset(Record):
    """A rubric that is defined as a shipped rubric, its `base`, with some items left out."""

    base: str
    leave_out: tuple[str, ...]

    def of(self, dimensions: Iterable[Dimension], path: Path) -> tuple[Dimension, ...]:
        if unknown := set(self.leave_out) - {item.id for dimension in dimensions for item in dimension.items}:
            raise MulliganError(
                f"{path}: {self.base} has no item {min(unknown)}; correct it or remove it from leave_out"
            )
        thinned = (d.but(items=tuple(item for item in d.items if item.id not in self.leave_out)) for d in dimensions)
        return validated(_ItemsFile, {"dimensions": [d for d in thinned if d.items]}, path).dimensions


@lru_cache(maxsize=8)
def _template(text: str) -> Template:
    return SandboxedEnvironment(undefined=StrictUndefined).from_string(text)


@dataclass(frozen=True)
class Rubric:
    """A loaded rubric: its items, grouped into dimensions, and the judge's prompt templates.

    For example, `Rubric.load("sde").mean({"S1": 1.0, "S2": 0.5})` is 0.75.
    """

    dimensions: tuple[Dimension, ...]
    prompts: dict[str, tuple[Path, str]]

    @classmethod
    def load(cls, name: str) -> "Rubric":
        """Loads the rubric that `score.rubric` names. A preset uses its base's prompts, unless it has its own."""
        folders = rubric_folders(name)
        own, path = folders[0] / "items.yaml", folders[-1] / "items.yaml"
        dimensions = validated(_ItemsFile, parse_yaml(read_text(path), path), path).dimensions
        if own != path:
            dimensions = validated(_Preset, parse_yaml(read_text(own), own), own).of(dimensions, own)
        prompts = {}
        for role in ("system", "user"):
            file = next((f for f in folders if (f / f"{role}.jinja").exists()), folders[0]) / f"{role}.jinja"
            prompts[role] = file, read_text(file)
        rubric = cls(dimensions, prompts)
        ids = [item.id for item in rubric.items]
        for item in rubric.items:
            if ids.count(item.id) > 1:
                raise MulliganError(f"{path}: two items have the id {item.id}; give each item its own")
            if not all(0 <= level <= 1 for level in item.levels):
                raise MulliganError(f"{path}: the levels of {item.id} must lie between 0 and 1")
        return rubric

    @property
    def items(self) -> list[Item]:
        return [item for dimension in self.dimensions for item in dimension.items]

    def prompt(self, role: str, **values: object) -> str:
        """Renders the judge's `system` or `user` prompt with these values."""
        file, text = self.prompts[role]
        try:
            return _template(text).render(values)
        except TemplateError as error:
            raise MulliganError(f"{file}: {error}") from error

    def mean(self, scores: Mapping[str, float | None], items: Iterable[Item] | None = None) -> float | None:
        """The weighted mean of the items that have a score."""
        pairs = [(item.weight, s) for item in items or self.items if (s := scores.get(item.id)) is not None]
        return sum(weight * score for weight, score in pairs) / sum(weight for weight, _ in pairs) if pairs else None

    def condemns(self, scores: Mapping[str, float | None]) -> bool:
        """Whether the judge gave any item its lowest level, which keeps a turn from being a target.

        The mean is not enough for this, since one false sentence hardly moves a mean of 15 items.
        """
        return any(scores.get(item.id) == min(item.levels) for item in self.items if item.by == "judge")

    def margin(self, better: Mapping[str, float | None], worse: Mapping[str, float | None]) -> float:
        """Returns by how much `better` outscores `worse`, as a weighted mean over the items that both have."""
        leads = {k: a - b for k, a in better.items() if a is not None and (b := worse.get(k)) is not None}
        return self.mean(leads) or 0.0
