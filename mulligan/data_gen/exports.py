"""This module exports a run's data in other formats. The exports stream their rows, so memory use stays small."""

import json
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError, first_line
from mulligan.core.files import read_lines, read_records, read_text, replacing, write_text
from mulligan.core.folder import RunFolder
from mulligan.core.records import Json
from mulligan.data_gen.card import front_matter
from mulligan.data_gen.openai_export import export_openai
from mulligan.data_gen.pararecover_export import export_pararecover
from mulligan.data_gen.rows import DpoRow, Row, SftRow

_KINDS: dict[str, type[Row]] = {"sft": SftRow, "dpo": DpoRow}
_SIDES = {"prompt", "completion", "chosen", "rejected"}
_ROW_GROUP = 2000


def _rows(folder: RunFolder, name: str) -> Iterator[Json]:
    """Yields a dataset's validated rows, including any columns that the user has added."""
    path = folder.rows(name)
    for row, (_, written) in zip(read_records(path, _KINDS[name]), read_lines(path), strict=True):
        yield row.model_dump() | written


def _groups(folder: RunFolder, name: str) -> Iterator[Any]:
    """Yields a dataset as Arrow tables in which each message is JSON text.

    If messages were structs, Arrow would give each call the arguments of all the other calls.
    """
    import pyarrow as pa

    rows = _rows(folder, name)
    while group := list(islice(rows, _ROW_GROUP)):
        for row in group:
            row.update({side: [json.dumps(m, ensure_ascii=False) for m in row[side]] for side in row.keys() & _SIDES})
        yield pa.Table.from_struct_array(pa.array(group))


def _write_parquet(folder: RunFolder, name: str, path: Path) -> int:
    """Writes a dataset as Parquet, and returns its number of rows. A dataset without rows gets no file."""
    import pyarrow as pa
    from datasets import Features, List
    from datasets import Json as JsonFeature
    from pyarrow.parquet import ParquetWriter

    total = 0
    try:
        if schemas := [group.schema for group in _groups(folder, name)]:
            plain = pa.unify_schemas(schemas, promote_options="permissive")
            features = Features.from_arrow_schema(plain)
            schema = Features(
                {c: List(JsonFeature()) if c in _SIDES else kind for c, kind in features.items()}
            ).arrow_schema
            with replacing(path) as scratch, ParquetWriter(scratch, schema, compression="zstd") as writer:
                for group in _groups(folder, name):
                    writer.write_table(pa.Table.from_pylist(group.to_pylist(), plain).cast(schema))
                    total += len(group)
    except pa.ArrowException as error:
        raise MulliganError(
            f"{folder.rows(name)} has a column that Parquet cannot hold: {first_line(error)}"
        ) from error
    return total


def _parquet(folder: RunFolder, to: Path) -> Json:
    return {f"{name}.parquet": _write_parquet(folder, name, to / f"{name}.parquet") for name in _KINDS}


def _hub(folder: RunFolder, to: Path) -> Json:
    """Writes a folder for the Hub, with the data card. It loads with `load_dataset(DIR, "sft")`."""
    files = {name: f"{name}/train-00000-of-00001.parquet" for name in _KINDS}
    counts = {file: _write_parquet(folder, name, to / file) for name, file in files.items()}
    _, _, body = read_text(folder.card).partition("\n---")
    write_text(to / "README.md", front_matter({name: file for name, file in files.items() if counts[file]}) + body)
    return counts


EXPORTS: dict[str, tuple[str, Callable[[RunFolder, Path], Json]]] = {
    "parquet": ("build", _parquet),
    "hub": ("build", _hub),
    "openai": ("build", export_openai),
    "pararecover": ("generate", export_pararecover),
}
"""This maps each format to the stage that must be up to date, and to a writer that returns each file's row count."""
