"""Reads the records of a JSON, JSON Lines, CSV or Parquet file one at a time, with limits on size and nesting."""

import ast
import gzip
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any
from warnings import catch_warnings

from mulligan.core.errors import MulliganError, first_line
from mulligan.core.files import json_lines, read_csv, reading

MOST_RECORD = 32_000_000
MOST_DOCUMENT = 500_000_000
MOST_DEPTH = 100
_MOST_LITERAL = 1_000_000
_TOO_BIG = f"the record has more than {MOST_RECORD:,} characters, which is the limit"
_TOO_DEEP = f"it is nested more than {MOST_DEPTH} levels deep, which is the limit"


@dataclass(frozen=True)
class FileEntry:
    """One record of a file with its position: either its `value`, or the `problem` that kept it from being read."""

    path: Path
    unit: str
    number: int
    value: Any = None
    problem: str | None = None

    @property
    def where(self) -> str:
        return f"{self.path}, {self.unit} {self.number}"


def shallow(value: Any) -> Any:
    """Returns the value unchanged, or raises ValueError if it is nested more than `MOST_DEPTH` levels deep."""
    level = [value]
    for _ in range(MOST_DEPTH + 1):
        holders = [item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)]
        if not (level := [item for holder in holders for item in holder]):
            return value
    raise ValueError(_TOO_DEEP)


def parsed(text: str) -> Any:
    """Parses JSON text. Raises JSONDecodeError if it is invalid, or another ValueError if it exceeds a limit."""
    try:
        return shallow(json.loads(text))
    except RecursionError as error:
        raise ValueError(_TOO_DEEP) from error


def unpacked(value: Any) -> Any:
    """Parses a value that is the JSON text of an object or a list, and returns any other value unchanged.

    Exports and tables often store objects and lists as text.
    """
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return parsed(value)
        except json.JSONDecodeError:
            return value
    return value


def literal(value: Any) -> Any:
    """Parses a value as `unpacked` does, but also accepts a list or a dict as Python prints it."""
    if (found := unpacked(value)) is value and isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        # Python's parser takes some hundred times the memory of its text.
        with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError), catch_warnings(action="ignore"):
            return json.loads(json.dumps(ast.literal_eval(value.strip()))) if len(value) <= _MOST_LITERAL else value
    return found


def _has_role(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value


def entries(path: Path, is_message: Callable[[Any], bool] = _has_role) -> Iterator[FileEntry]:
    """Yields the records of a file, whose extension gives its format.

    A JSON list whose first item passes `is_message` is one conversation, and so is yielded as one record.
    """
    suffixes, found = [suffix.lower() for suffix in path.suffixes] or [""], False
    if suffixes[-1] == ".eval":
        raise MulliganError(
            f"{path} is an Inspect archive, which cannot be read; convert it with `inspect log convert --to json`"
        )
    tables = {".parquet": _parquet, ".csv": _table, ".tsv": _table}
    with reading(path):
        for entry in tables[suffixes[-1]](path) if suffixes[-1] in tables else _text(path, suffixes, is_message):
            found = True
            yield entry
    if not found:
        raise MulliganError(f"{path} is empty")


def _text(path: Path, suffixes: list[str], is_message: Callable[[Any], bool]) -> Iterator[FileEntry]:
    with (gzip.open if suffixes[-1] == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        try:
            indented = file.readline(8).strip() in ("[", "{")
            file.seek(0)
            lines = (FileEntry(path, "line", *line) for line in json_lines(file, parsed, MOST_RECORD))
            first = list(islice(lines, 2))
            # Some JSON Lines files, such as BFCL's, have the extension `.json`.
            by_name = {".jsonl", ".ndjson"} & {*suffixes} and not indented
            if by_name or not first or (len(first) == 2 and not first[0].problem):
                yield from chain(first, lines)
            else:
                file.seek(0)
                yield from _document(file.read(MOST_DOCUMENT + 1), path, is_message)
        except (EOFError, zlib.error) as error:
            raise MulliganError(f"{path} is damaged or cut short ({error}); copy or export it again") from error


def _document(text: str, path: Path, is_message: Callable[[Any], bool]) -> Iterator[FileEntry]:
    if len(text) > MOST_DOCUMENT:
        raise MulliganError(
            f"{path} has more than {MOST_DOCUMENT:,} characters; save it as JSON Lines, with one log on each line"
        )
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise MulliganError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from error
    except RecursionError as error:
        raise MulliganError(f"{path}: {_TOO_DEEP}") from error
    except ValueError as error:
        raise MulliganError(f"{path}: {error}") from error
    if isinstance(value, list) and not any(map(is_message, value[:1])):
        yield from (_checked(FileEntry(path, "record", number, record)) for number, record in enumerate(value, 1))
    else:  # the document is one log, or a benchmark's results
        yield _checked(FileEntry(path, "record", 1, value), MOST_DOCUMENT)


def _table(path: Path) -> Iterator[FileEntry]:
    """Yields the rows of a CSV or TSV file.

    Each cell is also available under its column's name in lower case. Cells are parsed with `literal`, because pandas
    writes a list into a cell as Python prints it.
    """
    (_, header), *rows = read_csv(path) or [(1, [])]
    if twice := [name for name in header if name and [one.lower() for one in header].count(name.lower()) > 1]:
        raise MulliganError(f"{path}: the column {twice[0]} appears twice; rename or remove one of the two")
    for number, cells in rows:
        if any(cells[len(header) :]):
            yield FileEntry(path, "row", number, problem="it has more cells than the header")
            continue
        try:
            row = {name: literal(cell) for name, cell in zip(header, cells, strict=False) if cell}
            yield _checked(FileEntry(path, "row", number, {name.lower(): value for name, value in row.items()} | row))
        except ValueError as error:
            yield FileEntry(path, "row", number, problem=str(error))


def _checked(entry: FileEntry, most: int = MOST_RECORD) -> FileEntry:
    try:
        if len(json.dumps(shallow(entry.value), ensure_ascii=False)) > most:
            raise ValueError(_TOO_BIG)
    except ValueError as error:
        return FileEntry(entry.path, entry.unit, entry.number, problem=str(error))
    return entry


def _parquet(path: Path) -> Iterator[FileEntry]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with path.open("rb") as file:
            batches = ParquetFile(file, buffer_size=2**20, pre_buffer=False).iter_batches(batch_size=64)
            rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict"))
            for number, row in enumerate(rows, 1):
                yield _checked(FileEntry(path, "row", number, _plain(row)))
    except pyarrow.ArrowException as error:
        raise MulliganError(f"{path} is not a readable Parquet file ({first_line(error)})") from error


def _plain(value: Any) -> Any:
    """Converts a Parquet row to plain JSON values, with dates as text and without null fields.

    Arrow gives every object the keys of all the others, and fills them with nulls.
    """
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode()
    return value if isinstance(value, str | int | float | None) else str(value)
