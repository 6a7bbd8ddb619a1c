"""Finds the kind of each value in a record from the name of its field, its column, or the field beside it."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from mulligan.importers.files import unpacked
from mulligan.importers.privacy import labels
from mulligan.importers.privacy.labels import CREDENTIALS, SHAPES, THINGS

NAMING = (
    r"(?:(?:field|key|attribute|attr|property|param(?:eter)?|setting|column|var(?:iable)?)(?:[_ -]?name)?"
    r"|name|id|label|path|header|question|type)"
)
"""Matches the name of a field whose value is a label, such as `field` in {"field": "password", "value": "..."}."""
HOLDING = (
    r"(?:(?:(?:old|new|current|previous|string|text|field|parameter|attribute)[_ -]?)?values?"
    r"|val|old|new|before|after|from|to|answer|content|text)"
)
"""Matches the name of the field that holds the value for such a label, such as `value`."""
_NAMING, _HOLDING = (re.compile(names, re.IGNORECASE) for names in (NAMING, HOLDING))
_WRAPPING = re.compile(rf"{HOLDING}|\d+|[snv]|#?text|_|raw|plain\w*|data|\w+value", re.IGNORECASE)
"""Matches the name of a field that only wraps its parent field's value, as in DynamoDB's and pandas' output."""
_HEADERS = re.compile(r"(?i)(col(umn)?|header|field|key)s?(_?(names|headers|info))?|schema|description|head")
_IN_AN_ADDRESS = re.compile(r"line ?\d|street|address.*|building|apartment|unit|house (number|no)")
_OF_A_PRODUCT = re.compile(r"sku|(product|item) id|stock|variants|brand")
_PRICED = re.compile(r"price|quantity|qty")
_LABEL = re.compile(r"(?!.*(?i:\b(?:your|my|the|please|and|or|is|are|you|we|i)\b))[^\W\d][\w ./'()#*-]{0,47}|#|")
_LINE_OF_A_TABLE = re.compile(r"[\w \"|]{1,60}[,;\t|]")
_FLAG = re.compile(r"--?[A-Za-z][\w-]{2,40}")

Kinds = Sequence[str | None]
Leaf = Callable[[Any, str | None], Any]


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def is_label(text: str) -> bool:
    """Whether a cell could be the name of a column or a field."""
    return bool(_LABEL.fullmatch(text)) and text.count(" ") < 5 and not re.search(r"\d\d|\d\w|-\d", text)


def _bare(value: Any) -> Any:
    """Returns a row or a cell without the objects that some services wrap it in, such as {"f": [{"v": 7}]}."""
    while isinstance(value, dict) and len(value) == 1:
        (value,) = value.values()
    return value


class _Place(NamedTuple):
    """What a value's position in a record tells about the value."""

    kind: str | None = None
    holder: str = ""
    columns: tuple[str, ...] = ()
    """The column names that apply to any rows inside the value."""
    is_cell: bool = False


class Fields:
    """Finds the kind of value that a field holds, from the usual field names and those given by `--redact-field`."""

    def __init__(self, named: Sequence[str], personal: bool) -> None:
        usual = {name: labels.kind_of(name) for name in named}
        self._named = {
            _key(name): kind if kind in SHAPES and kind != "person" else self._own_kind(name)
            for name, kind in usual.items()
        }
        self._unseen, self._personal = {_key(name): name for name in named}, personal
        self.kind_of: Callable[[str], str | None] = lru_cache(8192)(self._kind_of)
        self._by_names = lru_cache(1024)(self._kinds_by_names)

    @staticmethod
    def _own_kind(name: str) -> str:
        """Returns the kind for a field that the user has named. The field's pseudonyms also start with this text."""
        kind = re.sub(r"\W", "_", name).lower()
        return f"{kind}_field" if kind in (*THINGS, "person") else kind

    def _kind_of(self, name: str) -> str | None:
        if (key := _key(name)) in self._named:
            self._unseen.pop(key, None)
            return self._named[key]
        kind = labels.kind_of(name)
        return kind if self._personal or kind in CREDENTIALS else None

    def private_kind(self, label: str) -> str | None:
        """Returns the private kind that a text names, or None. The text may be a value and not a label at all."""
        kind = self.kind_of(label) if is_label(label := label.lstrip("/-").rstrip(": ")) else None
        return None if kind in THINGS else kind

    def lacking(self) -> list[str]:
        """Returns the fields that the user has named but that no log has had."""
        return list(self._unseen.values())

    def _kinds_by_names(self, names: tuple[str, ...], holder: str, kind: str | None) -> Kinds:
        """Returns the kind of each field from the names alone, given the parent field `holder` and its `kind`.

        Everything inside a field that the user has named is private.
        """
        whole = kind not in (*SHAPES, *THINGS) or _key(holder) in self._named

        def inherited(name: str) -> str | None:
            if whole and kind:
                return kind
            words = labels.spaced(name)
            if kind in ("address", "person") and _IN_AN_ADDRESS.fullmatch(words):
                return "address"
            if kind in ("name", "person") and words in ("first", "last", "given", "family", "middle"):
                return "name"
            if self._personal and words == "name" and (kind == "address" or labels.names_a_person(holder, [*names])):
                return "name"
            if self._personal and words in ("name", "title", "item"):
                beside = [labels.spaced(one) for one in names]
                if kind == "product" or any(map(_OF_A_PRODUCT.fullmatch, beside)):
                    return "product"
                return "priced" if any(map(_PRICED.fullmatch, beside)) else "any_name" if words == "name" else None
            if words == "pass" and any(re.match("(?i)user|login", one) for one in names):
                return "secret"
            return kind if _WRAPPING.fullmatch(name) else None

        own = map(self.kind_of, names)
        return [
            inherited(name) or one if one is None or (whole and one in (*THINGS, "person")) else one
            for name, one in zip(names, own, strict=True)
        ]

    def kinds(self, names: Sequence[str], values: Sequence[Any], holder: str = "", kind: str | None = None) -> Kinds:
        """The kind of each field of a record, or of each cell of a row under these names."""
        found = self._by_names(tuple(names), holder, kind)
        if any(map(_HOLDING.fullmatch, names)):
            for name, value in zip(names, values, strict=False):
                if isinstance(value, str) and _NAMING.fullmatch(name) and (told := self.private_kind(value)):
                    changed = {name: None} | {one: told for one in names if _HOLDING.fullmatch(one)}
                    return [changed.get(one, own) for one, own in zip(names, found, strict=True)]
        return found

    def is_header(self, row: Sequence[Any]) -> bool:
        """Whether a row is a header with at least one column that may be private."""
        if not all(isinstance(cell, str) and is_label(cell) for cell in row):
            return False
        return any(self.kinds(row, ())) or (any(map(_NAMING.fullmatch, row)) and any(map(_HOLDING.fullmatch, row)))

    def _labels_in(self, row: Sequence[Any]) -> Kinds:
        return [self.private_kind(cell) if isinstance(cell, str) else None for cell in row]

    def _opens_a_table(self, row: Sequence[Any], below: Sequence[Sequence[Any]], header: Sequence[str]) -> bool:
        """Whether a row is the header of a new table.

        A row such as "password, swordfish" could be a header, or a label with its value. The rows below it decide.
        """
        if len(row) == len(header) or not self.is_header(row):
            return False
        if len(row) != 2 or not (told := self._labels_in(row))[0] or told[1]:
            return True
        return row[0].islower() == row[1].islower() and not any(any(self._labels_in(one[:1])) for one in below)

    def in_rows(self, rows: Sequence[Sequence[Any]], header: Sequence[str] = ()) -> Iterator[Kinds]:
        """The kind of each cell of a table. Its labels may be above its values, or to the left of them."""
        for at, row in enumerate(rows):
            above = [*self.kinds(header, row), *[None] * len(row)][: len(row)]
            if any(kind and kind not in THINGS for kind in above):
                yield above
            elif at + 1 < len(rows) and self._opens_a_table(row, rows[at + 1 : at + 20], header):
                header = row
                yield [None] * len(row)
            else:
                told = self._labels_in(row)
                yield [None if own else left or top for left, own, top in zip([None, *told], told, above, strict=False)]

    def _header_in(self, record: dict[str, Any], depth: int = 3) -> tuple[str, ...]:
        """Returns the column names that a record lists for rows that are stored elsewhere in it."""
        for name, value in record.items():
            if isinstance(value, list) and value and _HEADERS.fullmatch(name):
                first = (one[0] if isinstance(one, list) and one else one for one in value)
                names = [
                    next((one[key] for key in one if _NAMING.fullmatch(key) and key not in ("type", "id")), None)
                    if isinstance(one, dict)
                    else one
                    for one in first
                ]
                if all(isinstance(one, str) for one in names):
                    return tuple(map(str, names))
            if depth and isinstance(value, dict) and (found := self._header_in(value, depth - 1)):
                return found
        return ()

    def mapped(self, value: Any, leaf: Leaf, key: Callable[[str], str]) -> Any:
        """Returns a copy with `leaf(value, kind)` applied to each text or number, and `key(name)` to each key.

        JSON text inside the value is parsed and mapped too.
        """

        def record(held: dict[str, Any], place: _Place) -> dict[str, Any]:
            columns = self._header_in(held) or place.columns
            kinds = self.kinds(list(held), list(held.values()), place.holder, place.kind)
            return {
                key(name): walk(
                    item,
                    _Place(
                        kind or (place.kind if place.is_cell and len(held) == 1 else None),
                        name,
                        () if _HEADERS.fullmatch(name) else columns,
                    ),
                )
                for (name, item), kind in zip(held.items(), kinds, strict=True)
            }

        def row(held: Any, kinds: Kinds, place: _Place) -> Any:
            if isinstance(held, dict):
                return {key(name): row(inner, kinds, place) for name, inner in held.items()}
            cells = zip(held, kinds, strict=True)
            return [walk(cell, _Place(kind or place.kind, place.holder, is_cell=True)) for cell, kind in cells]

        def listed(items: list[Any], place: _Place) -> list[Any]:
            bare = list(map(_bare, items))
            if items and all(isinstance(one, list) and not any(isinstance(cell, list) for cell in one) for one in bare):
                header = place.columns if any(len(one) == len(place.columns) for one in bare) else ()
                kinds = self.in_rows([list(map(_bare, one)) for one in bare], header)
                return [row(one, own, place) for one, own in zip(items, kinds, strict=True)]
            if len(items) == len(place.columns) and re.fullmatch("(?i)values|row|data|record", place.holder):
                return list(row(items, self.kinds(place.columns, bare), place))
            texts = len(items) > 1 and not place.kind and all(isinstance(one, str) and "\n" not in one for one in items)
            if texts and len(items) == 2 and not is_label(items[1]) and (told := self.private_kind(items[0])):
                return list(row(items, [None, told], place))
            if (
                texts
                and any(map(_LINE_OF_A_TABLE.match, items[:5]))
                and not any(one[:1] in "[{" for one in items if one)
            ):
                lines: list[str] = leaf("\n".join(items), None).split("\n")
                return lines
            flags = (isinstance(one, str) and _FLAG.fullmatch(one) and self.private_kind(one) for one in items)
            return [
                walk(one, place._replace(kind=flag) if flag and not str(one).startswith("--") else place)
                for flag, one in zip([None, *flags], items, strict=False)
            ]

        def walk(held: Any, place: _Place) -> Any:
            if isinstance(held, dict):
                return record(held, place)
            if isinstance(held, list):
                return listed(held, place)
            if (inner := unpacked(held)) is not held:
                changed = walk(inner, place)
                return held if changed == inner else json.dumps(changed, ensure_ascii=False)
            return held if isinstance(held, bool | None) else leaf(held, place.kind)

        return walk(value, _Place())
