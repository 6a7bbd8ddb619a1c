"""The records of a JSON, JSON Lines or Parquet file, one at a time and within limits."""

import gzip
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path
from typing import IO, Any

from mulligan.core.errors import MulliganError, first_line
from mulligan.core.files import reading

MOST_RECORD = 32_000_000
MOST_DOCUMENT = 500_000_000
MOST_DEPTH = 100
_TOO_BIG = f"the record has more than {MOST_RECORD:,} characters, which is the limit"
_TOO_DEEP = f"it is nested more than {MOST_DEPTH} levels deep, which is the limit"


@dataclass(frozen=True)
class Entry:
    """A record, or why it could not be read."""

    path: Path
    unit: str
    number: int
    value: Any = None
    problem: str | None = None

    @property
    def where(self) -> str:
        return f"{self.path}, {self.unit} {self.number}"


def shallow(value: Any) -> Any:
    """The value itself. Raises ValueError if it is nested beyond the limit."""
    level = [value]
    for _ in range(MOST_DEPTH + 1):
        holders = [item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)]
        if not (level := [item for holder in holders for item in holder]):
            return value
    raise ValueError(_TOO_DEEP)


def parsed(text: str) -> Any:
    """Raises JSONDecodeError, or another ValueError beyond a limit."""
    try:
        return shallow(json.loads(text))
    except RecursionError as error:
        raise ValueError(_TOO_DEEP) from error


def unpacked(value: Any) -> Any:
    """Exports and tables often hold an object or a list as JSON text. Any other value stays as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return parsed(value)
        except json.JSONDecodeError:
            return value
    return value


def entries(path: Path) -> Iterator[Entry]:
    suffixes, found = [suffix.lower() for suffix in path.suffixes] or [""], False
    with reading(path):
        for entry in _parquet(path) if suffixes[-1] == ".parquet" else _text(path, suffixes):
            found = True
            yield entry
    if not found:
        raise MulliganError(f"{path} is empty")


def _text(path: Path, suffixes: list[str]) -> Iterator[Entry]:
    with (gzip.open if suffixes[-1] == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        try:
            lines = _lines(file, path)
            first = list(islice(lines, 2))
            # BFCL, among others, calls JSON Lines `.json`.
            if {".jsonl", ".ndjson"} & {*suffixes} or not first or (len(first) == 2 and not first[0].problem):
                yield from chain(first, lines)
            else:
                file.seek(0)
                yield from _document(file.read(MOST_DOCUMENT + 1), path)
        except (EOFError, zlib.error) as error:
            raise MulliganError(f"{path} is damaged or cut short ({error})") from error


def _lines(file: IO[str], path: Path) -> Iterator[Entry]:
    for number in count(1):
        if not (line := file.readline(MOST_RECORD + 2)):
            return
        if len(line.removesuffix("\n")) > MOST_RECORD:
            yield Entry(path, "line", number, problem=_TOO_BIG)
            while line and not line.endswith("\n"):
                line = file.readline(MOST_RECORD)
        elif line := line.lstrip("\ufeff").strip():  # files that were joined keep each one's mark
            try:
                yield Entry(path, "line", number, parsed(line))
            except json.JSONDecodeError as error:
                yield Entry(
                    path, "line", number, problem=f"not one whole JSON value ({error.msg}, column {error.colno})"
                )
            except ValueError as error:
                yield Entry(path, "line", number, problem=str(error))


def _document(text: str, path: Path) -> Iterator[Entry]:
    if len(text) > MOST_DOCUMENT:
        raise MulliganError(f"{path} has more than {MOST_DOCUMENT:,} characters; save it as JSON Lines, a log a line")
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise MulliganError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from error
    except RecursionError as error:
        raise MulliganError(f"{path}: {_TOO_DEEP}") from error
    except ValueError as error:
        raise MulliganError(f"{path}: {error}") from error
    one_log = not isinstance(value, list) or any(isinstance(item, dict) and "role" in item for item in value[:1])
    for number, record in enumerate([value] if one_log else value, 1):
        yield _checked(Entry(path, "record", number, record))


def _checked(entry: Entry) -> Entry:
    try:
        if len(json.dumps(shallow(entry.value), ensure_ascii=False)) > MOST_RECORD:
            raise ValueError(_TOO_BIG)
    except ValueError as error:
        return Entry(entry.path, entry.unit, entry.number, problem=str(error))
    return entry


def _parquet(path: Path) -> Iterator[Entry]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with path.open("rb") as file:
            batches = ParquetFile(file, buffer_size=2**20, pre_buffer=False).iter_batches(batch_size=64)
            rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict"))
            for number, row in enumerate(rows, 1):
                yield _checked(Entry(path, "row", number, _plain(row)))
    except pyarrow.ArrowException as error:
        raise MulliganError(f"{path} is not a readable Parquet file ({first_line(error)})") from error


def _plain(value: Any) -> Any:
    """Without the nulls by which Arrow gives every object the keys of all the others, and with dates as text."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode()
    return value if isinstance(value, str | int | float | None) else str(value)
