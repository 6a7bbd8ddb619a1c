"""Loads a recipe from a YAML file and `key=value` overrides."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.files import AnyPath, parse_yaml, read_text, shipped, validated
from mulligan.core.folder import RunFolder
from mulligan.core.migrations import current_recipe
from mulligan.core.recipe import Recipe, Source, domain_file


def load_recipe(name: AnyPath, overrides: Sequence[str] = ()) -> Recipe:
    """Read a YAML file, or the shipped recipe of that name, and apply `key=value` overrides."""
    known = {path.stem: path for path in sorted(shipped("recipes").glob("*.yaml"))}
    name = Path(name)
    path = name if name.is_file() else known.get(str(name))
    if path is None:
        raise MulliganError(f"no recipe '{name}': it is not a file, and the shipped recipes are {', '.join(known)}")
    values = parse_yaml(read_text(path), path)
    if not isinstance(values, dict):
        raise MulliganError(f"{path}: a recipe is a mapping of keys, starting with 'model: ...'")
    if path == (folder := RunFolder(path.parent)).recipe and folder.manifest().stages:
        values = current_recipe(values)
    recipe = overridden(values, overrides, f"recipe {name}")

    def located(names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return names and tuple(_located(name, path.parent) if domain_file(name) else name for name in names)

    return recipe.but(
        world=recipe.world.but(domains=located(recipe.world.domains)),
        build=recipe.build.but(mix_file=recipe.build.mix_file and _located(recipe.build.mix_file, path.parent)),
        eval=recipe.eval.but(regression_domains=located(recipe.eval.regression_domains)),
    )


def overridden(values: dict[str, Any], overrides: Sequence[str], where: str) -> Recipe:
    for override in overrides:
        _apply(values, override)
    return validated(Recipe, values, where)


def _located(name: str, beside: Path) -> str:
    """Finds a file that a recipe names: first in the working directory, and then beside the recipe."""
    file = Path(name).expanduser()
    return str(beside / file) if not file.exists() and (beside / file).exists() else name


def _apply(values: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise MulliganError(f"'{override}' is not an override; write key=value, such as train.sft.epochs=2")
    *headings, leaf = key.split(".")
    for heading, below in pairwise([*headings, leaf]):
        inner = values.get(heading)
        if isinstance(inner, str) and below in Source.model_fields:
            inner = validated(Source, inner, key).model_dump()
        values[heading] = dict(inner) if isinstance(inner, dict) else {}
        values = values[heading]
    values[leaf] = parse_yaml(text, override)
