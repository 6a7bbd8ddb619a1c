"""The rubric as data: its items, their weights, and the judge's prompts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from jinja2 import StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment
from pydantic import Field, PositiveFloat

from mulligan.core.errors import MulliganError
from mulligan.core.files import parse_yaml, read_text, validated
from mulligan.core.records import Record


class Item(Record):
    id: str
    name: str
    question: str
    levels: dict[float, str] = Field(min_length=2)
    by: Literal["judge", "script", "playout"] = "judge"
    prose: bool = False
    weight: PositiveFloat = 1.0


class Dimension(Record):
    id: str
    name: str
    only_after_trouble: bool = False
    items: tuple[Item, ...] = Field(min_length=1)


class _ItemsFile(Record):
    dimensions: tuple[Dimension, ...] = Field(min_length=1)


@dataclass(frozen=True)
class Rubric:
    folder: Path
    dimensions: tuple[Dimension, ...]
    prompts: dict[str, str]

    @classmethod
    def load(cls, folder: Path) -> "Rubric":
        path = folder / "items.yaml"
        dimensions = validated(_ItemsFile, parse_yaml(read_text(path), path), path).dimensions
        rubric = cls(folder, dimensions, {role: read_text(folder / f"{role}.jinja") for role in ("system", "user")})
        ids = [item.id for item in rubric.items]
        for item in rubric.items:
            if ids.count(item.id) > 1:
                raise MulliganError(f"{path}: two items have the id {item.id}")
            if not all(0 <= level <= 1 for level in item.levels):
                raise MulliganError(f"{path}: the levels of {item.id} must lie between 0 and 1")
        return rubric

    @property
    def items(self) -> list[Item]:
        return [item for dimension in self.dimensions for item in dimension.items]

    def prompt(self, role: str, **values: object) -> str:
        try:
            return SandboxedEnvironment(undefined=StrictUndefined).from_string(self.prompts[role]).render(values)
        except TemplateError as error:
            raise MulliganError(f"{self.folder / role}.jinja: {error}") from error

    def mean(self, scores: Mapping[str, float | None], items: Iterable[Item] | None = None) -> float | None:
        """The weighted mean of the items that have a score."""
        pairs = [(item.weight, s) for item in items or self.items if (s := scores.get(item.id)) is not None]
        return sum(weight * score for weight, score in pairs) / sum(weight for weight, _ in pairs) if pairs else None

    def margin(self, better: Mapping[str, float | None], worse: Mapping[str, float | None]) -> float:
        """The lead of one candidate over another, on the items that both have."""
        leads = {k: a - b for k, a in better.items() if a is not None and (b := worse.get(k)) is not None}
        return self.mean(leads) or 0.0
