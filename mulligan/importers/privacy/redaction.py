"""Redacting a log: its private values are found wherever it labels them, and replaced wherever it has them."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

from mulligan.core.hashing import digest
from mulligan.core.records import Call, Json
from mulligan.importers.conversations import Conversation
from mulligan.importers.files import literal, unpacked
from mulligan.importers.privacy import labels
from mulligan.importers.privacy.labels import CREDENTIALS, SHAPES
from mulligan.importers.privacy.patterns import Span, credentials, personal_values
from mulligan.importers.privacy.pseudonyms import identity, pseudonym
from mulligan.importers.privacy.spelling import Spelt

_WORD = re.compile(r"[A-Za-z0-9\u00c0-\u052f]+|[^\W_]")
_NAME = re.compile(r"[^\W\d_]{2,}")
_TITLES = {"mr", "mrs", "ms", "dr", "jr", "sr", "van", "von", "de", "la", "del", "the", "and", "of"}
_ALSO_WORDS = {
    *("will", "may", "mark", "bill", "grant", "hope", "rose", "chase", "long", "young", "white", "black", "green"),
    *("brown", "price", "page", "case", "day", "love", "best", "good", "card", "cash", "can", "max", "min", "new"),
    *("park", "post", "read", "west", "east", "north", "south", "law", "art", "rich", "gold", "test", "user", "name"),
}
"""Names that count in lower case only inside an id."""
_IN_AN_ADDRESS = re.compile(r"line ?\d|street|address.*|building|apartment|unit")
_OBJECT, _LONGEST_OBJECT = re.compile(r'\{\s*"'), 8192
_SHORTEST_NUMBER = 5
"""A smaller one may be an amount or a count, and is replaced only where it is labelled."""


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


class Redactor:
    """A value has one pseudonym in all the logs of an import. Unless it is `personal`, it removes only credentials."""

    def __init__(
        self, fields: Sequence[str] = (), patterns: Sequence[re.Pattern[str]] = (), *, personal: bool = True
    ) -> None:
        self._fields = {_key(name): labels.kind_of(name) or re.sub(r"\W", "_", name).lower() for name in fields}
        self._names = {_key(name): name for name in fields}
        self.patterns, self.personal = patterns, personal
        self.values: Counter[str] = Counter()
        """How many different values of each kind were replaced."""
        self._fields_seen: set[str] = set()
        self._numbers: dict[str, int] = {}

    def number(self, kind: str, same: str) -> int:
        """In the order of appearance."""
        if (key := digest(kind, same)) not in self._numbers:
            self.values[kind] += 1
            self._numbers[key] = self.values[kind]
        return self._numbers[key]

    def is_named(self, field: str) -> bool:
        return bool(self._fields) and _key(field) in self._fields

    def kind_of(self, field: str) -> str | None:
        if self.is_named(field):
            self._fields_seen.add(_key(field))
            return self._fields[_key(field)]
        kind = labels.kind_of(field)
        return kind if self.personal or kind in CREDENTIALS else None

    def lacking(self) -> list[str]:
        """The named fields that no log has had."""
        return [name for key, name in self._names.items() if key not in self._fields_seen]

    def redact(self, conversation: Conversation) -> bool:
        """Returns whether anything was replaced."""
        log = _Log(self)
        texts = [text for said in conversation.said for text in (said.text, said.reasoning)]
        log.learn([conversation.beside, texts, [[one.call.arguments, one.result] for one in conversation.exchanges]])
        for said in conversation.said:
            said.text, said.reasoning = log.value(said.text), log.value(said.reasoning)
            for one in said.exchanges:
                given = dict(zip(one.call.arguments, log.value(one.call.arguments).values(), strict=True))
                one.call, one.result = Call(name=one.call.name, arguments=given), log.value(one.result)
        return bool(log.given)

    def schema(self, tool: Json) -> Json:
        """Only patterns apply: a field's name in a schema stands beside its type, not beside a value."""
        redacted: Json = _Log(self, by_name=False).value(tool)
        return redacted

    def would_change(self, value: Any) -> bool:
        return bool(_Log(self).value(value) != value)


def _spellings(kind: str, value: str) -> list[str]:
    """The ways in which a labelled value may recur."""
    if kind == "name":
        return [word for word in _NAME.findall(value) if word.casefold() not in _TITLES]
    if kind == "address":
        return [
            value,
            *(piece.strip() for piece in re.split(r"[,\n]", value) if re.search(r"\d \D|\D \d", piece.strip())),
        ]
    with suppress(ValueError):
        if kind == "birth_date" and (day := date.fromisoformat(value[:10])):
            forms = ("%Y-%m-%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", f"{day.month}/{day.day}/%Y", "%B %d, %Y")
            days = [f"{day.day}{suffix}" for suffix in ("", "st", "nd", "rd", "th")]
            named = [
                form for own in days for form in (f"%B {own}, %Y", f"%B {own} %Y", f"{own} %B %Y", f"%b {own}, %Y")
            ]
            return [value, *map(day.strftime, (*forms, *named))]
    return [value, re.sub(r"\D", "", value)] if kind in ("phone", "card", "ssn") else [value]


def _objects_in(text: str) -> Iterator[Json]:
    """The JSON objects that stand among other words. Of a very long one, those inside it."""
    position = 0
    while opening := _OBJECT.search(text, position):
        position = opening.end()
        with suppress(ValueError, RecursionError):
            held, length = json.JSONDecoder().raw_decode(text[opening.start() : opening.start() + _LONGEST_OBJECT])
            position = opening.start() + length
            yield held


class _Log:
    """The redaction of one log. It replaces in one pass, so that no pseudonym is taken for a value."""

    def __init__(self, redactor: Redactor, *, by_name: bool = True) -> None:
        self._redactor, self._by_name = redactor, by_name
        self._known: dict[str, dict[str, str]] = defaultdict(dict)
        """Labelled values and their kinds, by their spelling without case."""
        self._spans: dict[str, set[tuple[int, int]]] = defaultdict(set)
        """For the first word of each: its place in the value, and the value's length. Thousands may have one."""
        self.given: dict[str, tuple[str, str]] = {}
        """The value that each pseudonym stands for."""

    def _fields(self, held: Json, holder: str, kind: str | None) -> Iterator[tuple[str, Any, str | None]]:
        """Each field with the kind of its value. All that is in a field which the user has named is private."""
        for name, item in held.items():
            own = self._redactor.kind_of(name) if self._by_name else None
            if not own and self._by_name and self._redactor.personal:
                words = labels.spaced(name) if kind in ("address", "name") else name.lower()
                in_address = kind == "address" and _IN_AN_ADDRESS.fullmatch(words)
                a_name = (words == "name" and labels.names_a_person(holder, list(held))) or (
                    kind == "name" and words in ("first", "last", "given", "family")
                )
                own = "address" if in_address else "name" if a_name else None
            inherited = kind if kind not in SHAPES or self._redactor.is_named(holder) else None
            yield name, item, own or inherited

    def _in_field(self, text: str, kind: str) -> Iterator[Span]:
        """Where a field's value is what its name says: a `phone` may hold "none", and a `token` a coin's name."""
        if kind in ("token", "code", "phone", "card", "ssn", "iban"):
            found = SHAPES[kind].fullmatch(text) or (kind != "code" and SHAPES[kind].search(text))
            yield from [(*found.span(1), kind)] if found else ()
        elif labels.is_value(text) and not (kind == "address" and re.fullmatch(r"\S*[.:@/]\S*|0x\w+", text)):
            yield len(text) - len(text.lstrip()), len(text.rstrip()), kind

    def _labelled(self, text: str, kind: str | None) -> list[Span]:
        found = list(self._in_field(text, kind)) if kind else []
        return found or list(labels.labelled(text, self._redactor.kind_of) if self._by_name else ())

    def learn(self, value: Any, kind: str | None = None, holder: str = "") -> None:
        if isinstance(value := literal(value), dict):
            for name, item, own in self._fields(value, holder, kind):
                self.learn(item, own, name)
        elif isinstance(value, list):
            for item in value:
                self.learn(item, kind, holder)
        elif not isinstance(value, bool | None) and (kind or isinstance(value, str)):
            text = Spelt(str(value)).reads
            for held in _objects_in(text):  # only there does it show whose a `name` is
                self.learn(held)
            for start, end, own in (*self._labelled(text, kind), *credentials(text)):
                for spelling in _spellings(own, text[start:end]):
                    shortest = _SHORTEST_NUMBER if spelling.isdecimal() else 4 if own in CREDENTIALS else 2
                    if len(spelling) >= shortest and (word := _WORD.search(spelling)):
                        self._known[spelling.casefold()].setdefault(spelling, own)
                        self._spans[word[0].casefold()].add((word.start(), len(spelling)))

    def _recurring(self, text: str) -> Iterator[Span]:
        for word in _WORD.finditer(text) if self._known else ():
            for offset, length in self._spans.get(word[0].casefold(), ()):
                start, end = word.start() - offset, word.start() - offset + length
                own, last = text[max(0, start) : end], _WORD.match(text, end - 1)
                if not (kinds := self._known.get(own.casefold())) or (last and last.end() > end):
                    continue
                kind, in_an_id = (
                    kinds.get(own) or min(kinds.values()),
                    "_" in (text[start - 1 : start], text[end : end + 1]),
                )
                if own in kinds or in_an_id or not (length < 3 or own.casefold() in _ALSO_WORDS or kind in CREDENTIALS):
                    yield start, end, kind

    def value(self, value: Any, kind: str | None = None, holder: str = "") -> Any:
        if isinstance(value, dict):
            return {
                self._name(name): self.value(item, own, name) for name, item, own in self._fields(value, holder, kind)
            }
        if isinstance(value, list):
            return [self.value(item, kind, holder) for item in value]
        if (inner := unpacked(value)) is not value:
            redacted = self.value(inner, kind, holder)
            return value if redacted == inner else json.dumps(redacted, ensure_ascii=False)
        if isinstance(value, str):
            return self._text(value, kind)
        if isinstance(value, bool | None) or not (
            kind or (isinstance(value, int) and len(str(value)) >= _SHORTEST_NUMBER)
        ):
            return value
        text = self._text(str(value), kind)
        return value if text == str(value) else type(value)(re.sub(r"\D", "", text) or 0)  # a number stays one

    def _name(self, name: str) -> str:
        """A key may be a value too, as an id often is. One that only has a value's letters, such as price, is none."""
        return name if name.replace("_", "").isalpha() and name[0].islower() else self._text(name, None)

    def _text(self, written: str, kind: str | None) -> str:
        text = (spelt := Spelt(written)).reads
        found = [*credentials(text)]
        if self._redactor.personal:
            found += personal_values(text)
            found += [
                (*one.span(), "private") for own in self._redactor.patterns for one in own.finditer(text) if one[0]
            ]
        for start, end, own in self._labelled(text, kind):
            words = [word for word in _NAME.finditer(text, start, end) if word[0].casefold() not in _TITLES]
            found += [(*word.span(), own) for word in words] if own == "name" else [(start, end, own)]
        found += self._recurring(text)
        changes, end = [], 0
        # What looks like an address in a URL is its password and its host.
        secrets = {start for start, _, own in found if own == "secret"}
        for start, stop, own in sorted(found, key=lambda one: (one[0], -one[1])):
            if stop > end and not (own == "email" and start in secrets and "://" in text[max(0, start - 80) : start]):
                changes.append((max(start, end), stop, self._pseudonym(own, text[start:stop]) if start >= end else ""))
                end = stop
        return spelt.replaced(changes) if changes else written

    def _pseudonym(self, kind: str, value: str) -> str:
        """Two spellings of a value differ as they did. Where that cannot be shown, the later gets another number."""
        kind = "secret" if kind in CREDENTIALS else kind
        fake = pseudonym(kind, value, self._redactor.number(kind, identity(kind, value)))
        if self.given.setdefault(fake, (kind, value)) != (kind, value):
            fake = pseudonym(kind, value, self._redactor.number(kind, f"spelt as {value}"))
        return fake
