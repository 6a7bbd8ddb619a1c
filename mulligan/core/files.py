"""Reads and writes files. A write either replaces its whole target or leaves the target as it was."""

import csv
import io
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from mulligan.core.errors import MulliganError

M = TypeVar("M", bound=BaseModel)
AnyPath = str | os.PathLike[str]


def shipped(*parts: str) -> Path:
    """Returns the path of a shipped data file: inside the package in a wheel, or beside it in a clone."""
    package = Path(__file__).parents[1]
    root = package / "_data" if (package / "_data").is_dir() else package.parent
    return root.joinpath(*parts)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns a failure to read `path` into an error that names it."""
    try:
        yield
    except OSError as error:
        raise MulliganError(f"cannot read {path}: {error.strerror or error}") from error
    except RecursionError as error:
        raise MulliganError(f"{path} is nested too deeply to be read") from error
    except UnicodeDecodeError as error:
        raise MulliganError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def read_text(path: Path) -> str:
    with reading(path):
        return path.read_text(encoding="utf-8-sig")


def read_json(path: Path) -> Any:
    try:
        with reading(path):
            return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise MulliganError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from error


def read_csv(path: Path) -> list[tuple[int, list[str]]]:
    """Returns the non-empty rows with their spreadsheet row numbers. The delimiter is detected from the header."""
    text = read_text(path)
    delimiter = ","
    with suppress(csv.Error):  # a header with one column has no delimiter to detect
        delimiter = csv.Sniffer().sniff(text.lstrip().partition("\n")[0], ",;\t").delimiter
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    rows = []
    try:
        for number, cells in enumerate(csv.reader(io.StringIO(text), delimiter=delimiter, strict=True), 1):
            rows.append((number, [cell.strip() for cell in cells]))
    except csv.Error as error:
        raise MulliganError(f"{path}, row {len(rows) + 1}: not valid CSV ({error})") from error
    return [(number, cells) for number, cells in rows if any(cells)]


def parse_yaml(text: str, where: object) -> Any:
    """Parses text as YAML 1.2, in which 1e-5 is a number and a repeated key is an error."""
    try:
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        unseen = [number for number, one in enumerate(text.split("\n"), 1) if "\xa0" in one]
        hint = f"; line {unseen[0]} has a no-break space, which YAML does not take for a space" if unseen else ""
        problem = str(error.problem).partition(" with value ")[0]
        raise MulliganError(f"{where}{line}: not valid YAML: {problem}{hint}") from error
    except RecursionError as error:
        raise MulliganError(f"{where} is nested too deeply to be read") from error
    except YAMLError as error:
        raise MulliganError(f"{where}: not valid YAML: {' '.join(str(error).split())}") from error


def as_yaml(value: object) -> str:
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.default_flow_style = writer.representer.sort_base_mapping_type_on_output = False
    writer.dump(value, text)
    return text.getvalue()


def json_lines(
    file: IO[str], parse: Callable[[str], Any] = json.loads, most: int | None = None
) -> Iterator[tuple[int, Any, str | None]]:
    """Yields `(line number, value, problem)` for each non-empty line. `problem` says why a line has no value.

    A line of more than `most` characters is reported as a problem and is not parsed.
    """
    for number in count(1):
        if not (line := file.readline(most + 2 if most else -1)):
            return
        if most and len(line.removesuffix("\n")) > most:
            yield number, None, f"the record has more than {most:,} characters, which is the limit"
            while line and not line.endswith("\n"):
                line = file.readline(most)
        # Concatenated files have a byte order mark at the start of each part.
        elif line := line.lstrip("\ufeff").strip():
            try:
                yield number, parse(line), None
            except json.JSONDecodeError as error:
                yield number, None, f"not one whole JSON value ({error.msg}, column {error.colno})"
            except ValueError as error:
                yield number, None, str(error)


def read_lines(path: Path) -> Iterator[tuple[int, Any]]:
    """Yields each value of a JSON Lines file with its line number."""
    with reading(path), path.open(encoding="utf-8-sig") as file:
        for number, value, problem in json_lines(file):
            if problem:
                raise MulliganError(f"{path}, line {number}: {problem}")
            yield number, value


def validated(kind: type[M], value: object, where: object) -> M:
    """Validates the value as a `kind`. The error says `where` the value came from and names its first wrong field."""
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        message = first["msg"].removeprefix("Value error, ")
        raise MulliganError(f"{where}: {field + ': ' if field else ''}{message}") from error


def read_records(path: Path, kind: type[M]) -> Iterator[M]:
    for number, value in read_lines(path):
        yield validated(kind, value, f"{path}, line {number}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path`, file or folder, only if the block succeeds."""
    scratch = path.with_name(f".{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove(scratch)
        try:
            yield scratch
            if scratch.is_file():
                with scratch.open("rb+") as file:
                    os.fsync(file.fileno())  # the data that this file was made from may be deleted next
            if path.is_dir():
                shutil.rmtree(path)
            scratch.replace(path)
        finally:
            _remove(scratch)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write `path` into an error that names it."""
    try:
        yield
    except OSError as error:
        raise MulliganError(f"cannot write {path}: {error.strerror or error}") from error


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_changed(path: Path, text: str) -> None:
    """Writes the text, unless the file holds it already."""
    if not path.exists() or path.read_bytes() != text.encode():
        with replacing(path) as scratch:
            scratch.write_bytes(text.encode())


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


@contextmanager
def record_writer(path: Path) -> Iterator[Callable[[BaseModel | dict[str, Any]], object]]:
    """Yield a function that adds a line to a new JSON Lines file."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        yield lambda record: file.write(to_json(record) + b"\n")


def write_records(path: Path, records: Iterable[BaseModel | dict[str, Any]]) -> None:
    with record_writer(path) as write:
        for record in records:
            write(record)
