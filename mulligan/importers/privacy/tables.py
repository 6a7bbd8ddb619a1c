"""Finds labelled values in tables and markup that are written as text."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from mulligan.importers.privacy.fields import Fields
from mulligan.importers.privacy.labels import guessed
from mulligan.importers.privacy.patterns import Span

Cell = tuple[int, int]
"""The start and end of a cell in its text."""

_QUOTED = r""""(?:[^"]|""){0,2000}+"|'[^'\n]*'"""
_CELLS = {
    "|": re.compile(r"((?:\\\||[^|\n])*)(?:\||$)"),
    **{sign: re.compile(rf"( *(?:{_QUOTED}) *|[^{sign}\n]*)(?:{sign}|$)") for sign in "\t,;"},
    " & ": re.compile(r"((?:(?! & |\\\\).)*)(?: & |\\\\.*|$)"),
    "  ": re.compile(r"(\S+(?: \S+)*)"),
    " ": re.compile(r"(\S+)"),
}
"""For each delimiter, the pattern that splits a line into cells."""
_LINE = re.compile(r"""(?:(?<![^,;\t\n])"(?:[^"]|""){0,2000}+"(?![^,;\t\r\n])|[^\n"]++|")*+\n?""")
"""Matches one row of a table. A quoted cell may continue on the next line."""
_RULE = re.compile(r"[\s|:+]*+[=\u2500-\u257f-][\s|:+=\u2500-\u257f-]*+|\s*\\(?:hline|midrule)\s*")
_COLUMN_NAMES = re.compile(r"\s*(?=.*(?:_|\b(?i:id)\b))\w+(?: +\w+)+\s*")
_LIST = re.compile(r"""[(\[]((?:"[^"\n]{0,500}"|'[^'\n]{0,500}'|[^()\[\]{}"'])++)[)\]]""")
_ITEM = re.compile(rf"(\s*(?:{_QUOTED})\s*|[^,]*)(?:,|$)")
_BETWEEN_ROWS = re.compile(r"""[\s,\[\]]*(?:(?i:values)|["']?\w{1,20}["']?\s*[:=])?[\s\[]*""")
_TAG = re.compile(r"<(/?)([A-Za-z_][\w:.-]{0,60})((?:\s[^<>]{0,1000})?/?)>|<!\[CDATA\[|\]\]>")
_TAG_VALUE = re.compile(r"""\b(?:value|content)=(["'])(.*?)\1""")
_TAG_LABEL = re.compile(r"""\b(?:name|key|id|class|field|for|itemprop|data-\w+)=["']([^"']{1,60})["']""")


def _trimmed(text: str, start: int, end: int) -> Cell:
    """Returns a cell's span without the spaces, quotes and emphasis marks around it."""
    cell = text[start:end]
    start, cell = start + len(cell) - len(cell.lstrip()), cell.strip()
    if cell[:2] in ("= ", ": "):  # an aligned value may still have = or : before it
        return _trimmed(text, start + len(cell) - len(cell.lstrip("=: ")), end)
    while len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "\"'`*":
        start, cell = start + 1, cell[1:-1]
    return start, start + len(cell)


def _cut(text: str, cells: re.Pattern[str], start: int, end: int) -> list[Cell]:
    return [_trimmed(text, *one.span(1)) for one in cells.finditer(text, start, end) if one.start() < end]


def _in_table(text: str, rows: list[list[Cell]], fields: Fields) -> Iterator[Span]:
    kinds = fields.in_rows([[text[start:end] for start, end in row] for row in rows])
    for row, own in zip(rows, kinds, strict=True):
        for cell, kind in zip(row, own, strict=True):
            yield from guessed(text, *cell, kind) if kind else ()


def _aligned(header: list[Cell], row: list[Cell], offset: int) -> list[Cell]:
    """Returns one cell for each column, for a row that is aligned by spaces and may have an index or an empty cell."""
    if len(row) in (len(header), len(header) + 1):
        return row[-len(header) :]
    under = ([one for one in row if one[0] - offset < end and one[1] - offset > start] for start, end in header)
    return [(own[0][0], own[-1][1]) if own else (0, 0) for own in under]


def _delimited(text: str, lines: list[Cell], sign: str, fields: Fields) -> Iterator[list[list[Cell]]]:
    """Yields the tables in lines that all have the delimiter `sign`.

    Any line may be the header, since other text may come before a table.
    """
    rows = [_cut(text, _CELLS[sign], *line) for line in lines]
    if sign == "|":
        doubled = [text.startswith("||", line[0]) for line in lines]  # as in the header of a Jira table
        rows = [row[::2] if twice else row for row, twice in zip(rows, doubled, strict=True)]
        rows = [row[1:] if row and row[0][0] == row[0][1] else row for row in rows]
    elif rows[0] and (colon := text.rfind(": ", *rows[0][0])) >= 0:
        rows[0][0] = _trimmed(text, colon + 2, rows[0][0][1])
    if sign in "|\t" or (sign == "  " and all(len(row) == 2 for row in rows)):
        yield rows
        return
    for at, row in enumerate(rows):
        named = sign != " " or _COLUMN_NAMES.fullmatch(text, *lines[at])
        if named and len(row) > 1 and at + 1 < len(rows) and fields.is_header([text[slice(*cell)] for cell in row]):
            rest = list(zip(rows[at + 1 :], lines[at + 1 :], strict=True))
            if sign.isspace():
                fitting = ((own, line) for own, line in rest if sign != " " or len(own) == len(row))
                yield [row, *(_aligned(row, own, line[0] - lines[at][0]) for own, line in fitting)]
            else:  # a sentence has a space after its commas too
                tight = [f"{sign} " not in text[slice(*line)] for line in lines[at:]]
                kept = zip(rows[at + 1 :], tight[1:], strict=True)
                yield [row, *(own for own, fits in kept if len(own) == len(row) or (fits and tight[0]))]
            return
    if not sign.isspace() and len(rows) > 1:
        yield [row for row, line in zip(rows, lines, strict=True) if f"{sign} " not in text[slice(*line)]]


def _in_lines(text: str, fields: Fields) -> Iterator[list[list[Cell]]]:
    """Yields the tables that have one row on each line: CSV, TSV, Markdown, LaTeX, SQL output and aligned columns."""
    lines = [(one.start(), one.start() + len(one[0].rstrip("\r\n"))) for one in _LINE.finditer(text) if one[0]]
    lines = [line for line in lines if not _RULE.fullmatch(text, *line)]
    for sign in (sign for sign in _CELLS if sign in text and (len(lines) > 1 or sign in "|\t")):
        for has_it, block in groupby(lines, lambda line: sign in text[line[0] : line[1]].strip(" ")):  # noqa: B023
            yield from _delimited(text, list(block), sign, fields) if has_it else ()


def _in_brackets(text: str) -> Iterator[list[list[Cell]]]:
    """Yields the tables whose rows are written as lists: in SQL's INSERT, by Python, or in JSON that is cut short."""
    rows: list[list[Cell]] = []
    end, quoted = 0, False
    for found in _LIST.finditer(text):
        if rows and not _BETWEEN_ROWS.fullmatch(text, end, found.start()):
            yield from [rows] * (quoted and len(rows) > 1)
            rows, quoted = [], False
        rows.append(_cut(text, _ITEM, *found.span(1)))
        end, quoted = found.end(), quoted or "'" in found[1] or '"' in found[1]
    yield from [rows] * (quoted and len(rows) > 1)


def _in_markup(text: str, fields: Fields) -> Iterator[Span]:
    """Yields the labelled values in HTML or XML.

    A text's label is its element's name, an attribute of the element, the text before it, or its column's header.
    """
    opened: list[tuple[str, str | None]] = []
    rows: list[list[Cell]] = []
    before, end = None, 0
    for tag in _TAG.finditer(text):
        cell, end = _trimmed(text, end, tag.start()), tag.end()
        if opened and cell[0] < cell[1]:
            if rows and rows[-1] and any(name in ("td", "th") for name, _ in opened[-4:]):
                rows[-1][-1] = (rows[-1][-1][0] or cell[0], cell[1])
                before = None
            own = fields.private_kind(text[slice(*cell)]) if cell[1] - cell[0] < 60 else None
            if not own and (kind := before or opened[-1][1]):
                yield from guessed(text, *cell, kind)
            is_listed = any(name in ("td", "th", "li", "option", "a") for name, _ in opened[-2:])
            before = None if is_listed and text[cell[1] - 1] != ":" else own
        name = (tag[2] or "").rpartition(":")[2]
        if tag[1]:
            names = [one for one, _ in opened[-8:]]
            del opened[len(opened) - 1 - names[::-1].index(name.lower()) if name.lower() in names else len(opened) :]
            if name.lower() == "table":
                yield from _in_table(text, rows, fields)
                rows = []
        elif name:
            if name.lower() == "tr":
                rows.append([])
            elif name.lower() in ("td", "th") and rows:
                rows[-1].append((0, 0))
            holder, outer = opened[-1] if opened else ("", None)
            kinds = (fields.kinds([label], (), holder, outer)[0] for label in (*_TAG_LABEL.findall(tag[3]), name))
            kind = next(filter(None, kinds), None)
            if kind and (held := _TAG_VALUE.search(text, *tag.span(3))):
                yield from guessed(text, *held.span(2), kind)
            if not tag[3].endswith("/") and name.lower() not in ("br", "hr", "img", "input", "meta", "link"):
                opened.append((name.lower(), kind))
    yield from _in_table(text, rows, fields)


def in_tables(text: str, fields: Fields) -> Iterator[Span]:
    """Yields each value that is labelled by a table or by a markup element."""
    tables: list[Iterable[list[list[Cell]]]] = []
    tables += [_in_lines(text, fields)] if any(sign in text for sign in "\n|\t") else []
    tables += [_in_brackets(text)] if "'" in text or '"' in text else []
    for rows in (rows for some in tables for rows in some):
        yield from _in_table(text, rows, fields)
    yield from _in_markup(text, fields) if "</" in text or "/>" in text else ()
