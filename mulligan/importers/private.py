"""Finding private values in text: by their form, or by the label in front of them."""

import json
import re
from collections.abc import Callable, Iterator

# Not \b, since many scripts put no space between words. In text that holds JSON or a repr, \n is two signs.
BEFORE, AFTER = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))", r"(?![A-Za-z0-9])"
_LETTER = r"A-Za-z\u00c0-\u052f"
_LOCAL = rf"{_LETTER}0-9._%+\-"
_EMAILS = (
    rf"(?:(?<![{_LOCAL}\\])|(?<=\\[nrt]))(?!git@)[{_LOCAL}]{{1,64}}(?:'[{_LOCAL}]{{1,64}})?(?:@|%40)"
    rf"(?:[{_LETTER}0-9-]{{1,63}}\.){{1,8}}(?!(?:png|jpe?g|gif|svg|webp)\b)[{_LETTER}]{{2,24}}",
    r"(?<!\w)\w{1,64}@[^\W\x00-\u052f]{1,63}\.\w{2,3}",
)
_CARDS = (r"[2-6]\d{12,18}", r"[2-6]\d{3}(?:[ .-]\d{4}){3}", r"3\d{3}[ -]\d{6}[ -]\d{4,5}")
_PHONES = (
    r"\+(?!\d+\.\d\d?(?![\d.]))\d(?:[ .()-]{0,2}\d){7,14}",
    r"(?:1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[ ./-])\d{3}[ .-]\d{4}",
    r"\(?0[1-9]\d{0,3}\)?[ -]\d{3,4}[ -]?\d{3,4}",
    r"0[1-9](?:[ .]\d\d){4}",
    r"1[3-9]\d[ -]\d{4}[ -]\d{4}",
    r"[6-9]\d{4}[ -]\d{5}",
    r"(?:[78] ?)?\(\d{2,3}\) ?(?:\d{4,5}-\d{4}|\d{3}-\d\d-\d\d)",
)
PATTERNS = {
    "email": re.compile("|".join(_EMAILS)),
    "card": re.compile(rf"(?=\d){BEFORE}(?<!\d[.-])(?:{'|'.join(_CARDS)}){AFTER}"),
    "phone": re.compile(rf"(?=[\d+(]){BEFORE}(?<!\d[.:-])(?:{'|'.join(_PHONES)}){AFTER}"),
}
_PLAIN = str.maketrans(
    {chr(wide): chr(wide - 0xFEE0) for wide in (*range(0xFF10, 0xFF1B), 0xFF08, 0xFF09, 0xFF0B, 0xFF0D, 0xFF20)}
    | dict.fromkeys("\u00a0\u2009\u202f", " ")
    | dict.fromkeys("\u2010\u2011\u2012\u2013", "-")
)
_ESCAPES = re.compile(r"(?:\\u(?!00[0-7]|d[89a-f])[0-9a-f]{4})+", re.IGNORECASE)
_SEPARATOR = re.compile(r"""["'*]{0,2} ?[:=][* ]{0,4}""")
_VALUE = re.compile(r""""([^"\n]+)"|'([^'\n]+)'|([^\s,;{\["'].{0,199}?)(?=$|[\n;}]|\\n|[.!?] |,? [\w-]+[:=]|\.$)""")
_LABEL_WORDS = 3


def unescaped(text: str) -> str:
    """With the letters that JSON writes as escapes."""
    return _ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), text)


def plain(text: str) -> str:
    """Of the same length, with the usual digits, spaces and hyphens."""
    return text.translate(_PLAIN)


def passes_luhn(number: str) -> bool:
    digits = [int(sign) for sign in reversed(number) if sign.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def labelled(text: str, kind_of: Callable[[str], str | None]) -> Iterator[tuple[str, str]]:
    """Each value that follows a wanted label and a colon, up to the end of its line or sentence, with its kind."""
    text = plain(unescaped(text))
    for separator in _SEPARATOR.finditer(text):
        before = re.split(r"[^\w -]|(?<=\\)[nrt]", text[max(0, separator.start() - 64) : separator.start()])[-1].split()
        kind = next(filter(None, (kind_of("".join(before[-n:])) for n in range(_LABEL_WORDS, 0, -1))), None)
        if kind and (value := _VALUE.match(text, separator.end())):
            yield "".join(value.groups("")).strip(), kind
