"""This module writes tables as CSV and Markdown, so that no text is taken for a formula or for markup."""

import csv
import io
import re
from pathlib import Path

from mulligan.core.files import read_text, write_changed
from mulligan.report.tables import Cell, Figure, Table, text_of

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$!#]|(?<![^\W_])_|_(?![^\W_])")


def _inert(cell: Cell) -> Cell:
    """Returns the cell, with an apostrophe in front if a spreadsheet would take it for a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell != "-" and _FORMULA.match(cell) else cell


def as_csv(table: Table) -> str:
    """Writes the table as CSV. A figure stays a fraction of 1, and its interval and count get columns of their own."""
    wide = [
        any(isinstance(cell := row[index], Figure) and cell.n is not None for row in table.rows)
        for index in range(len(table.header))
    ]
    text = io.StringIO()
    sheet = csv.writer(text)
    suffixes = ("", " low", " high", " n")
    sheet.writerow(_inert(name + s) for name, w in zip(table.header, wide, strict=True) for s in suffixes[: 1 + 3 * w])
    for row in table.rows:
        parts = ([c.value, c.low, c.high, c.n] if isinstance(c, Figure) else [_inert(c), "", "", ""] for c in row)
        sheet.writerow(part for cell, w in zip(parts, wide, strict=True) for part in cell[: 1 + 3 * w])
    return "\ufeff" + text.getvalue()  # by which Excel knows UTF-8


def escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def as_markdown(table: Table) -> str:
    rows = [
        [escaped(name) for name in table.header],
        ["---" if textual else "--:" for textual in table.textual],
        *(
            [text_of(cell, table.digits) if isinstance(cell, Figure) else escaped(text_of(cell)) for cell in row]
            for row in table.rows
        ),
    ]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join(filter(None, [f"## {escaped(table.title)}", grid, escaped(table.note)]))


def write_sheets(folder: Path, sheets: dict[str, str]) -> None:
    """Writes the sheets and deletes the last report's others, which would mislead. A user's own files stay."""
    listed = folder / ".sheets"
    stale = set(read_text(listed).split()) - sheets.keys() if listed.exists() else set()
    for path in folder.glob("*.csv"):
        if path.name in stale:
            path.unlink()
    for name, text in (sheets | {listed.name: "\n".join(sheets)}).items():
        write_changed(folder / name, text)
