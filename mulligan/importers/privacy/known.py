"""Remembers the private values that any log of an import has shown, and finds where they recur in a text."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from mulligan.importers.privacy import labels
from mulligan.importers.privacy.dates import DATE, MONTHS, Day, days_of
from mulligan.importers.privacy.labels import CREDENTIALS, SHAPES
from mulligan.importers.privacy.patterns import Span

_WORD = re.compile(r"[A-Za-z0-9\u00c0-\u052f\u1e00-\u1eff]+|[^\W_]")
_DATE = re.compile(rf"(?<![\dA-Za-z])(?:{DATE})(?!\d)")
_BEFORE, _AFTER = re.compile(r"([^\W_]{1,40})(?:, |[ _.+-])$"), re.compile(r"(?:, |[ _.+-])([^\W_]{1,40})")
_REST = re.compile(r"[\w-]{0,64}")
_IN_A_FIGURE = re.compile(r"[$#\u20ac\u00a3]$|\w[-.]$")
_ALSO_WORDS = {
    *("will", "may", "mark", "bill", "grant", "hope", "rose", "chase", "long", "young", "white", "black", "green"),
    *("brown", "price", "page", "case", "day", "love", "best", "good", "card", "cash", "can", "max", "min", "new"),
    *("park", "post", "read", "west", "east", "north", "south", "law", "art", "rich", "gold", "test", "user", "name"),
}
"""Names that are also everyday words. In lower case they count as names only inside an id, even in the log that labels
them."""
SHORTEST_NUMBER = 5
"""The fewest digits that a number needs to be replaced wherever it recurs. A shorter number may be an amount or a
count, so it is replaced only where it is labelled."""
_LONGEST_FIGURE = 6


@dataclass
class Seen:
    """The values that one log shows by itself. They decide whether an ambiguous word is private in that log."""

    labelled: set[str] = field(default_factory=set)
    """The private values that a label or their format gave away, case-folded."""
    recognised: set[str] = field(default_factory=set)
    """The private values that the name model found, case-folded."""
    things: set[str] = field(default_factory=set)
    """The words and numbers that the log uses as a place, a product, a choice or a figure."""


def _spellings(kind: str, value: str) -> list[str]:
    """Returns the spellings in which a value may recur."""
    if kind == "name":
        return [word[0] for word in labels.name_words(value, 0, len(value))]
    if kind == "address":
        pieces = (piece.strip() for piece in re.split(r"[,\n]", value.replace("+", " ")))
        return [value, *(piece for piece in pieces if re.search(r"\d \D|\D \d", piece))]
    digits = re.sub(r"\D", "", value)
    if kind == "phone":  # it may also recur without its country code
        return [value, digits, digits[-10:]]
    return [value, digits] if kind in ("card", "ssn") else [value]


class Known:
    """The private values of an import, indexed by first word so that one pass over a text finds any number of them."""

    def __init__(self, is_ordinary: Callable[[str], bool]) -> None:
        self._is_ordinary = is_ordinary
        self._values: dict[str, dict[str, str]] = defaultdict(dict)
        """Each spelling of a value with its kind, by the case-folded spelling."""
        self._shapes: dict[str, tuple[tuple[int, int], ...]] = {}
        """For each first word, the distinct pairs of its offset in a value and that value's length. Thousands of values
        may share one pair."""
        self._days: set[Day] = set()
        self._pairs: dict[tuple[str, str], bool] = {}
        """The pairs of adjacent words in names, each with whether a label said that it is a name."""
        self._last_word = ""
        self._surely_names: set[str] = set()
        """The words that were labelled as names, or were part of a name of several words. Any other name was found only
        by the model and only as a single word, as "Json" may be, so it is matched only as it was spelt or in title
        case."""
        self._products: set[tuple[str, str]] = set()
        """The pairs of adjacent words in product names and enum values."""
        self.declared: set[str] = set()
        """The names of tools and of their arguments, and the values of their enums."""

    def add(self, kind: str, value: str, seen: Seen, *, labelled: bool = True) -> None:
        """Records a private value, both here and in `seen`. `labelled` is false if the name model found it."""
        if kind == "birth_date" and (days := days_of(value)):
            self._days.update(days[:1])
            return
        spellings = _spellings(kind, value)
        if kind == "name":  # a first name and a last name come as two values
            words = [self._last_word] * (labelled and len(spellings) == 1) + [word.casefold() for word in spellings]
            for pair in (*pairwise(words), *pairwise(reversed(words))):
                self._pairs[pair] = labelled or self._pairs.get(pair, False)
            self._surely_names.update(words if labelled or len(words) > 1 else ())
            self._last_word = words[-1] if labelled and len(spellings) == 1 else ""
        for spelling in spellings:
            shortest = SHORTEST_NUMBER if spelling.isdecimal() else 4 if kind in CREDENTIALS else 2
            if len(spelling) >= shortest and (word := _WORD.search(spelling)):
                (seen.labelled if labelled else seen.recognised).add(spelling.casefold())
                self._values[spelling.casefold()].setdefault(spelling, kind)
                shapes = self._shapes.get(first := word[0].casefold(), ())
                if (shape := (word.start(), len(spelling))) not in shapes:
                    self._shapes[first] = (*shapes, shape)

    def add_thing(self, value: str, seen: Seen) -> None:
        """Records a value that is known not to be personal, such as a product's name."""
        if len(words := _WORD.findall(value)) == 1 and not (value.isdecimal() and len(value) > _LONGEST_FIGURE):
            seen.things.add(value)
        elif " " in value:
            self._products.update(pairwise(word.casefold() for word in words))

    def declare(self, names: Iterable[str]) -> None:
        """Records the names of tools and arguments, and the values of enums, so that they are not replaced."""
        for name in set(names) - self.declared:
            self.declared.add(name)
            self.add_thing(name, Seen())

    def is_thing(self, name: str, seen: Seen) -> bool:
        """Whether what the model took for a person is a product, a choice or a tool."""
        pairs = list(pairwise(word.casefold() for word in _WORD.findall(name)))
        return name in seen.things or name in self.declared or bool(pairs and self._products.issuperset(pairs))

    def recurring(self, text: str, seen: Seen) -> Iterator[Span]:
        """Yields the span of each known private value in a text. `seen` is what the text's own log has shown."""
        for date in _DATE.finditer(text) if self._days else ():
            yield from [(*date.span(), "birth_date")] * (not self._days.isdisjoint(days_of(date[0])))
        for word in _WORD.finditer(text) if self._values else ():
            for offset, length in self._shapes.get(word[0].casefold(), ()):
                start, end = word.start() - offset, word.start() - offset + length
                if start < 0 or end > len(text) or not (kinds := self._values.get(text[start:end].casefold())):
                    continue
                last = _WORD.match(text, end - 1)
                if not (last and last.end() > end) and not self._is_declared(text, start, end):
                    kind = kinds.get(text[start:end]) or min(kinds.values())
                    counts = self._is_the_name if kind == "name" else self._is_the_value
                    yield from [(start, end, kind)] * counts(text, start, end, seen)

    def _is_declared(self, text: str, start: int, end: int) -> bool:
        """Whether a span is in the name of a tool or an argument, or in a value of an enum."""
        before, after = _REST.match(text[max(0, start - 64) : start][::-1]), _REST.match(text, end)
        return bool(before and after and text[start - before.end() : after.end()] in self.declared)

    def _is_word(self, word: str) -> bool:
        return word.isalpha() and (word.casefold() in _ALSO_WORDS or self._is_ordinary(word))

    def _is_the_value(self, text: str, start: int, end: int, seen: Seen) -> bool:
        kinds = self._values[folded := (own := text[start:end]).casefold()]
        kind, in_an_id = kinds.get(own) or min(kinds.values()), "_" in (text[start - 1 : start], text[end : end + 1])
        if own not in kinds and not in_an_id and (len(own) < 3 or folded in _ALSO_WORDS or kind in CREDENTIALS):
            return False
        if folded in seen.labelled or folded in seen.recognised or kind not in SHAPES:
            return True
        if own.isdecimal() and len(own) <= _LONGEST_FIGURE:  # among many postcodes, some are also ids and amounts
            return own not in seen.things and not _IN_A_FIGURE.search(text[max(0, start - 2) : start])
        return not (self._is_word(own) or (labels.kind_of(own) in CREDENTIALS and own.isalpha()))

    def _is_the_name(self, text: str, start: int, end: int, seen: Seen) -> bool:
        spellings = self._values[folded := (own := text[start:end]).casefold()]
        before, after = _BEFORE.search(text[max(0, start - 42) : start]), _AFTER.match(text, end)
        pairs = [(before[1].casefold(), folded)] if before else []
        pairs += [(folded, after[1].casefold())] if after else []
        if any(map(self._pairs.get, pairs)):
            return True
        if not self._products.isdisjoint(pairs):
            return False
        if any(pair in self._pairs for pair in pairs):
            return True
        is_a_code = own.isupper() and len(own) <= 3 and own not in spellings  # MIA is an airport
        is_a_date = own.title() in MONTHS and any(word[0].isdigit() for pair in pairs for word in pair)
        if is_a_code or is_a_date:
            return False
        in_an_id = "_" in (text[start - 1 : start], text[end : end + 1])
        if folded in seen.labelled:
            return own in spellings or in_an_id or not (len(own) < 3 or folded in _ALSO_WORDS)
        if in_an_id and folded in seen.recognised:
            return not self._is_word(own)
        if own not in spellings and not own.istitle() and folded not in self._surely_names:
            return False
        if folded in seen.recognised:
            return own in spellings or not (len(own) < 3 or self._is_word(own))
        return own not in seen.things and not (len(own) < 3 and own.isascii()) and not self._is_word(own)
