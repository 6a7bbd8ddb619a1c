"""What a stage's output is made from, in a form that mypy checks against the recipe."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from mulligan.core.recipe import Recipe, Section


@dataclass(frozen=True)
class Dependencies:
    """Recipe keys and files, joined with `|`, as in `keys(KEY.seed, KEY.train.lora) | files({"rows": path})`."""

    keys: frozenset[str] = frozenset()
    """In dotted form. A heading stands for every key under it."""
    files: dict[str, Path] = field(default_factory=dict)
    """By the name under which the manifest keeps each one's hash."""
    ignored: frozenset[str] = frozenset()
    """Keys under those headings, and the names of files, that change nothing."""

    def __or__(self, other: "Dependencies") -> "Dependencies":
        return Dependencies(self.keys | other.keys, self.files | other.files, self.ignored | other.ignored)

    def without(self, other: "Dependencies") -> "Dependencies":
        return self | Dependencies(ignored=other.keys.union(other.files))

    def when(self, condition: object) -> "Dependencies":
        return self if condition else NOTHING


NOTHING = Dependencies()


class _Key:
    """A place in the recipe. Its attributes are the keys below it, and its items those of a mapping of options."""

    def __init__(self, default: object, *path: str) -> None:
        self._default, self._path = default, path

    def __getattr__(self, name: str) -> "_Key":
        if not (isinstance(self._default, Section) and name in type(self._default).model_fields):
            raise AttributeError(f"the recipe has no key {'.'.join([*self._path, name])}")
        return _Key(getattr(self._default, name), *self._path, name)

    def __getitem__(self, option: str) -> "_Key":
        return _Key(None, *self._path, option)


KEY = cast(Recipe, _Key(Recipe(model="")))
"""`KEY.eval.split` names that key. To mypy it is a recipe, so a misspelt key fails there, as it does when run."""


def keys(*named: object) -> Dependencies:
    """A dependency on these attributes of `KEY`. Anything else, such as a string or a key's value, raises."""
    return Dependencies(keys=frozenset(".".join(cast(_Key, key)._path) for key in named))


def files(named: dict[str, Path | None]) -> Dependencies:
    """A dependency on the content of these files or folders, less those that are None."""
    return Dependencies(files={name: path for name, path in named.items() if path})
