"""Declares the recipe keys and files that a stage depends on, in a form that mypy checks against the recipe."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from mulligan.core.recipe import Recipe, Section


@dataclass(frozen=True)
class Dependencies:
    """Recipe keys and files, joined with `|`, as in `keys(KEY.seed, KEY.train.lora) | files({"rows": path})`."""

    keys: frozenset[str] = frozenset()
    """The recipe keys, in dotted form. A heading stands for every key under it."""
    files: dict[str, Path] = field(default_factory=dict)
    """The files, each by the name under which the manifest stores its hash."""
    ignored: frozenset[str] = frozenset()
    """The keys under those headings, and the names of files, that do not affect the output."""

    def __or__(self, other: "Dependencies") -> "Dependencies":
        return Dependencies(self.keys | other.keys, self.files | other.files, self.ignored | other.ignored)

    def without(self, other: "Dependencies") -> "Dependencies":
        return self | Dependencies(ignored=other.keys.union(other.files))

    def when(self, condition: object) -> "Dependencies":
        return self if condition else NOTHING


NOTHING = Dependencies()


class _Key:
    """A path into the recipe. Attributes lead to the keys below it, and items to the entries of an options mapping."""

    def __init__(self, default: object, *path: str) -> None:
        self._default, self._path = default, path

    def __getattr__(self, name: str) -> "_Key":
        if not (isinstance(self._default, Section) and name in type(self._default).model_fields):
            raise AttributeError(f"the recipe has no key {'.'.join([*self._path, name])}")
        return _Key(getattr(self._default, name), *self._path, name)

    def __getitem__(self, option: str) -> "_Key":
        return _Key(None, *self._path, option)


KEY = cast(Recipe, _Key(Recipe(model="")))
"""Names recipe keys, as in `KEY.eval.split`.

It is typed as a recipe, so a misspelt key fails in mypy and at run time.
"""


def keys(*named: object) -> Dependencies:
    """Returns a dependency on these attributes of `KEY`. Anything else, such as a string or a key's value, raises."""
    return Dependencies(keys=frozenset(".".join(cast(_Key, key)._path) for key in named))


def files(named: dict[str, Path | None]) -> Dependencies:
    """Returns a dependency on the content of these files or folders. Entries that are None are skipped."""
    return Dependencies(files={name: path for name, path in named.items() if path})
