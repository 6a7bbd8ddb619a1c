"""The files of code behind a user's domain, found by reading it, since a stored run opens without its sandbox."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

_CODE = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")
"""A file of data may be the sandbox's own store, which changes with every call."""


def code_behind(domain: Path) -> list[Path]:
    """The files that it imports from its own folder or the working one, or names, as a server's script. And theirs."""
    roots, found = (domain.parent, Path()), {domain.resolve(): domain}
    waiting = [domain]
    while waiting:
        file = waiting.pop()
        for name in _names_in(file.read_bytes()) if file.suffix == ".py" and file.is_file() else ():
            for path in (root / name for root in (file.parent, *roots)):
                with suppress(OSError, ValueError):  # a text that is too long for a path, or holds a null
                    if path.is_file() and path.resolve() not in found and not _is_ours(path):
                        waiting.append(found.setdefault(path.resolve(), path))
    return sorted([*found.values()][1:])


def _is_ours(path: Path) -> bool:
    """In a clone, the working folder holds Mulligan itself."""
    return path.resolve().is_relative_to(Path(__file__).resolve().parents[1])


@lru_cache(maxsize=512)
def _names_in(code: bytes) -> list[str]:
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError):
        return []  # running it says what is wrong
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
