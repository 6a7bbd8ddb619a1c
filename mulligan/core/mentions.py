"""Finds out whether a text mentions a value, whatever the text's language, number format and Markdown."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff"
"""The letters of Thai, Lao, Burmese, Khmer, Chinese, Japanese and Korean, which put no space around a value."""
_LETTER = rf"[^\W_{_UNSPACED}]"
WORD = re.compile(rf"{_LETTER}+(?:(?:[.-]|_+){_LETTER}+)*|[{_UNSPACED}]+")
"""Matches one word, number or id."""
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_IS_LETTER, _GOES_ON = re.compile(_LETTER), re.compile(rf"_*{_LETTER}|[-.]\d")
_FOLLOWS_ID = re.compile(rf"(?<={_LETTER})|(?<={_LETTER}_)")
_NUMBER = re.compile(
    rf"(?<!{_LETTER})(?<!{_LETTER}_)(?<!\d[.,])(?P<sign>(?<![-\d])[-\u2212][$\u20ac\u00a3\u00a5]?)?"
    r"(?P<digits>\d{1,2}(?:,\d\d)+,\d{3}(?!\d)|\d{1,3}(?:['\u2019,]\d{3})+(?![\d])|\d+)(?P<rest>(?:\.\d+)*(?:,\d\d?(?!\d))?)"
)


def _plain(text: str) -> str:
    """Normalizes full-width characters, Markdown escapes, and thin spaces inside numbers."""
    text = re.sub(r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3}(?!\d))", ",", text).replace("\uff0c", ", ")
    return (
        re.sub(r"\\(?=[_*.#-])", "", unicodedata.normalize("NFKC", text)).replace("\u2011", "-").replace("\u2010", "-")
    )


def pieces(word: str) -> list[str]:
    """Splits text in a script without spaces into overlapping pairs of letters, as its words cannot be told apart.

    Any other word is returned whole.
    """
    return [word[at : at + 2] for at in range(max(len(word) - 1, 1))] if _UNSPACED_RUN.match(word) else [word]


def lone_letters(words: Iterable[str]) -> set[str]:
    """Returns the single letters of the words in scripts without spaces, where one letter may be a whole value."""
    return {letter for word in words if _UNSPACED_RUN.match(word) for letter in word}


def numbers(text: str) -> list[set[Decimal]]:
    """Returns the possible values of each number in a text. `1.200` has two readings, and `1,200` is never 200."""
    found = []
    for match in _NUMBER.finditer(_plain(text)):
        whole, rest = re.sub(r"\D", "", match["digits"]), match["rest"]
        readings = [whole + rest] if re.fullmatch(r"(\.\d+)?", rest) else []
        if len(whole) <= 3 and int(whole) and re.fullmatch(r"(\.\d{3})*(,\d+)?", rest):
            readings.append(whole + rest.replace(".", "").replace(",", "."))
        elif rest.startswith(","):
            readings.append(whole + rest.replace(",", "."))
        found.append({Decimal(one) * (-1 if match["sign"] else 1) for one in readings})
    return found


def states(text: str, value: str) -> bool:
    """Returns whether the text states the value.

    A number is compared by its value. Anything else must be spelt the same, and must not be part of a longer id.

    A word in another script than Latin may have prefixes and endings attached, as in Arabic or Russian.
    """
    if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", value):
        return any(Decimal(value) in readings for readings in numbers(text))
    text, value = _plain(text), _plain(value)
    if value and all(one > "\u024f" or one.isspace() for one in value) and not any(map(str.isdigit, value)):
        return value in text
    starts = (found.start() for found in re.finditer(f"(?={re.escape(value)})", text)) if value in text else ()
    open_ends = bool(_IS_LETTER.match(value)), bool(_IS_LETTER.match(value[-1:]))
    return any(
        not (open_ends[0] and _FOLLOWS_ID.match(text, at))
        and not (open_ends[1] and _GOES_ON.match(text, at + len(value)))
        for at in starts
    )
