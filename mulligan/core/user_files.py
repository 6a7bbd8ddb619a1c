"""Finds the files of code that a user's domain or agent depends on.

Running a file shows what it loads, by whatever means. Its imports are also parsed, for two cases that running cannot
cover: the imports of a server's script, and the check that unfinished work may be resumed, which comes before anything
is run.
"""

import ast
import os
import site
import sysconfig
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

_CODE = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")
"""The suffixes of files that count as code.

Data files do not count, since one may be the sandbox's own store, which changes with every call.
"""
_OURS = Path(__file__).parents[1]
"""Mulligan's own package folder. It is excluded because, in a clone, it lies inside the working folder."""
_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "platstdlib")), *site.getsitepackages(), site.getusersitepackages())
_INSTALLED = tuple(f"{folder}{os.sep}" for folder in (*_LIBRARIES, _OURS, _OURS.resolve()))
_loaded: dict[Path, dict[Path, str]] = defaultdict(dict)


def code_loaded_by(file: Path) -> dict[Path, str]:
    """Returns the files of code that a user's file has loaded here or in its worker, with their hashes then."""
    return _loaded[file.resolve()]


def is_installed(file: str) -> bool:
    """Returns whether a file belongs to Python, to an installed package or to Mulligan."""
    return f"{file}{os.sep}".startswith(_INSTALLED)


def code_behind(domain: Path) -> list[Path]:
    """Returns the local files of code that a domain's file depends on, directly or through other files.

    These are the files that it imports from its own folder or the working folder, and those that it names in a string,
    such as a server's script.
    """
    roots, found = (domain.parent, Path()), {domain.resolve(): domain}
    waiting = [domain]
    while waiting:
        file = waiting.pop()
        for name in _names_in(file.read_bytes()) if file.suffix == ".py" and file.is_file() else ():
            for path in (root / name for root in (file.parent, *roots)):
                with suppress(OSError, ValueError):  # a text that is too long for a path, or holds a null
                    if (
                        path.is_file()
                        and path.resolve() not in found
                        and not path.resolve().is_relative_to(_OURS.resolve())
                    ):
                        waiting.append(found.setdefault(path.resolve(), path))
    return sorted([*found.values()][1:])


@lru_cache(maxsize=512)
def _names_in(code: bytes) -> list[str]:
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError):
        return []  # the error is reported when the file is run
    names = []
    for node in nodes:
        if isinstance(node, ast.Import):
            names += [name for alias in node.names for name in _files_of(alias.name)]
        elif isinstance(node, ast.ImportFrom):
            modules = (f"{node.module or ''}.{alias.name}".strip(".") for alias in node.names)
            names += ["../" * max(0, node.level - 1) + name for module in modules for name in _files_of(module)]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.endswith(_CODE):
            names.append(node.value)
    return names


def _files_of(module: str) -> Iterator[str]:
    parts = module.split(".")
    for end in range(1, len(parts) + 1):
        yield from ("/".join(parts[:end]) + suffix for suffix in (".py", "/__init__.py"))
