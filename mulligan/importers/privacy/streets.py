"""Finds possible street addresses in running text. The name model then says whether their words name a place."""

import re
from collections.abc import Iterator
from functools import lru_cache

from mulligan.importers.privacy.labels import POSTCODE

_NO_STREET = (
    "a|an|and|are|as|at|but|by|for|from|has|have|i|if|in|is|it|last|my|next|now|on|or|please|so|than|thanks|that|the"
    "|after|before|during|every|instead|near|since|until|today|tomorrow|yesterday|then|this|to|via|was|we|when|which|will|with|you|your"
)
_HOUSE = r"\d{1,6}[A-Za-z]?(?:[-/]\d{1,4})?"
_ALONE = r"(?<![\w$#:./+-])(?<!\d,)"
_OPENING = re.compile(
    rf"{_ALONE}(?=((?:{_HOUSE},?(?= [^\W\d_]| \d+(?:st|nd|rd|th) )|(?i:p\.? ?o\.? box))"
    rf"(?:,? (?!(?i:{_NO_STREET})\b)[\w#'\u2019.-]{{1,30}}){{1,8}}))"
)
"""Matches a house number, and as many of the following words as could belong to an address."""
_CAPITALISED = r"[^\W\da-z_][\w'\u2019-]*"
_NAMED = rf"(?:(?:de|du|des|del|della|di|da|do|dos|la|las|los) ){{0,2}}(?:[ld]')?{_CAPITALISED}"
_LEADING = r"(?i:rue|avenue|boulevard|chemin|impasse|quai|calle|avenida|paseo|plaza|rua|viale|piazza|corso|ulica)|Via"
_TRAILING = "straße|strasse|str\\.|weg|platz|gasse|allee|damm|straat|laan|gracht|gatan|vägen|gade|vej|veien|katu"
_OTHER_FORMS = re.compile(
    rf"{_ALONE}(?:{_HOUSE},? (?:{_LEADING})(?: {_NAMED}){{1,4}}|(?:{_LEADING})(?: {_NAMED}){{1,4}},? {_HOUSE}"
    rf"|(?:{_CAPITALISED}[ -](?i:{_TRAILING})|[^\W\d_][\w-]{{1,30}}(?:{_TRAILING})) {_HOUSE}"
    rf"|{_HOUSE},?(?: {_CAPITALISED}){{1,3}} (?:Close|Parade|Quay|Rise|Gardens|Wynd))(?![\w:])"
)
"""Matches the address formats of countries that pyap does not cover."""
_LIVES_AT = re.compile(r"(?i)(?:^|\b(?:at|to|is|address)|[:=\"|,\n])\s*$")
_THEN_A_POSTCODE = re.compile(
    rf"\.?(?:(?:,? {_CAPITALISED}\.?){{0,5}}|,?\n(?:{_CAPITALISED},? ){{1,4}}[A-Z]{{2}})"
    rf",? ({POSTCODE})(?![\w-]|[.,:]\d)"
)
_UNIT = re.compile(r"(?i)\b(?:apt|apartment|suite|ste|unit|flat|floor|box)\b|#")
_NUMBER_BEFORE = re.compile(rf"{_ALONE}{_HOUSE},? $")
_NUMBER_AFTER = re.compile(r" \d{1,3}[A-Za-z]?(?=$|[,.](?!\d)| in )")


@lru_cache(4096)
def _street_in(words: str) -> int:
    """The length of the street address that these words open with, or 0."""
    import pyap

    for found in pyap.parse_single_street(words, "US"):
        if words.startswith(street := found.full_street.rstrip(" ,.")):
            return len(street)
    return 0


def candidates(text: str) -> Iterator[tuple[int, int]]:
    """Yields the spans that have the format of a street address. Some are not one, such as "2 Seagate Hard Drive"."""
    if not re.search(r"\d,? [^\W\d]|[^\W\d],? \d|\. \d", text):
        return
    for opening in _OPENING.finditer(text):
        # Which digits an address has does not matter, so all become 4, and most calls then hit the cache.
        if length := _street_in(re.sub(r"\d", "4", opening[1]) if opening[1][0].isdigit() else opening[1]):
            yield opening.start(), opening.start() + length
    yield from (found.span() for found in _OTHER_FORMS.finditer(text))


def _with_postcode(text: str, start: int, end: int) -> list[tuple[str, str]]:
    postcode = _THEN_A_POSTCODE.match(text, end)
    return [("address", text[start:end]), *([("postcode", postcode[1])] if postcode else [])]


def _is_introduced(text: str, start: int) -> bool:
    return bool(_LIVES_AT.search(text[max(0, start - 20) : start]))


def confirmed(text: str, start: int, end: int, labels: set[str]) -> list[tuple[str, str]]:
    """Returns a candidate address and its postcode, if the model's `labels` or the surrounding text confirm it."""
    found = _with_postcode(text, start, end)
    backed = (
        len(found) > 1
        or _UNIT.search(text[start:end])
        or (_is_introduced(text, start) and not text[start:end].islower())
    )
    return found if "LOC" in labels or (labels and backed) or "box" in text[start : start + 10].lower().split() else []


def numbered(sentence: str, start: int, end: int) -> list[tuple[str, str]]:
    """Returns the address and postcode where a little-known place has a house number, as in "at 15 Kingsway".

    It finds addresses that fit none of the known formats.
    """
    before, after = _NUMBER_BEFORE.search(sentence, max(0, start - 14), start), _NUMBER_AFTER.match(sentence, end)
    start, end = (before.start(), end) if before else (start, after.end() if after else end)
    found = _with_postcode(sentence, start, end)
    return found if (before or after) and (len(found) > 1 or _is_introduced(sentence, start)) else []
