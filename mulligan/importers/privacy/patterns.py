"""Finds private values by their format. A loose pattern finds each candidate, and a library validates it."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache

Span = tuple[int, int, str]
"""A value in a text: its start, its end and its kind."""

_BEFORE, _AFTER = r"(?<![A-Za-z0-9])", r"(?![A-Za-z0-9])"  # not \b, since many scripts put no space between words
_LETTER = r"A-Za-z\u00c0-\u052f"
_LOCAL = rf"{_LETTER}0-9._%+\-"
_EMAIL = re.compile(
    rf"(?<![{_LOCAL}])(?!git@)[{_LOCAL}]{{1,64}}(?:'[{_LOCAL}]{{1,64}})?@"
    rf"(?:[{_LETTER}0-9-]{{1,63}}\.){{1,8}}(?!(?:png|jpe?g|gif|svg|webp)\b)[{_LETTER}]{{2,24}}"
    r"|(?<!\w)\w{1,64}@[^\W\x00-\u052f]{1,63}\.\w{2,3}"
)
_MANY_DIGITS = re.compile(r"\d(?:[ .()/+-]{0,3}\d){6,}")
_CARD = re.compile(
    rf"{_BEFORE}(?<!\d[.-])(?:\d{{13,19}}|\d{{4}}(?:[ .+-]\d{{4}}){{3}}|3\d{{3}}[ +-]\d{{6}}[ +-]\d{{4,5}}){_AFTER}"
)
_ISSUED = re.compile(
    r"4(\d{12}|\d{15}|\d{18})|(5[0-8]|222[1-9]|22[3-9]|2[3-6]|27[01]|2720|220[0-4])\d+(?<=^.{16})|3[47]\d{13}|3[0689]\d{12}"
    r"|(35|6\d)\d{14,17}"
)
"""Matches the prefixes and lengths that card networks issue. A timestamp of digits has none of them."""
_NATIONAL = {
    "US": r"(?:1[ .-])?(?:\([2-9]\d\d\)[ +]?|[2-9]\d\d[ ./+-])\d{3}[ .+-]\d{4}",
    "GB DE JP AU": r"\(?0[1-9]\d{0,3}\)?[ -]\d{3,4}[ -]?\d{3,4}",
    "FR": r"0[1-9](?:[ .]\d\d){4}",
    "CN": r"1[3-9]\d[ -]\d{4}[ -]\d{4}",
    "IN": r"[6-9]\d{4}[ -]\d{5}",
    "RU BR": r"(?:[78] ?)?\(\d{2,3}\) ?(?:\d{4,5}-\d{4}|\d{3}-\d\d-\d\d)",
}
"""How each region groups a phone number's digits. A number without a country code counts only if it fits one."""
_PHONE = re.compile(
    rf"(?=[\d+(]){_BEFORE}(?<!\d[.:-])(?:(\+(?!\d+\.\d\d?(?![\d.]))\d(?:[ .()+-]{{0,2}}\d){{7,14}})|"
    + "|".join(f"({shape})" for shape in _NATIONAL.values())
    + f"){_AFTER}"
)
_SSN = re.compile(rf"{_BEFORE}(?<!\d-)\d{{3}}-\d\d-\d{{4}}(?!-\d){_AFTER}")
_IBAN = re.compile(rf"{_BEFORE}[A-Za-z]{{2}}\d\d(?:[ -]?[A-Za-z0-9]){{11,30}}{_AFTER}")

_TOKEN = re.compile(r"(?<![\w.+/=:-])[\w.+/=:-]{20,}", re.ASCII)
_NEWER_KEYS = (
    r"(?<![A-Za-z0-9])(?:sk-(?=[\w-]*\d)[\w-]{18,}|[sr]k_(?:live|test)_\w{10,}|whsec_\w{20,}|hf_[A-Za-z0-9]{30,}|AIza[\w-]{30,}"
    r"|github_pat_\w{20,}|ya29\.[\w-]{20,}|(?:gsk|npm|shpat)_[A-Za-z0-9]{30,}|xox[a-z]-[\w-]{15,})"
)
"""Matches the formats of API keys that detect-secrets does not know."""
_BY_LABEL = ("BasicAuth", "PrivateKey", "Cloudant", "Ibm", "Softlayer", "Npm", "IPPublic", "Artifactory")
"""The detect-secrets detectors that are not used: they go by the words around a value, as Mulligan's own do, or they
match ordinary ids."""
_AROUND = {
    "PRIVATE KEY": re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----[\w\s+/=:,]*(?:-----END [A-Z ]*-----)?)"),
    "://": re.compile(r"(?<=://)[^\s:/?#@]*:([^\s/?#]+)@(?=[\w\[])"),
    "earer": re.compile(r"[Bb]earer[ +]+((?=[\w.~+/-]*[\d_.])[\w.~+/-]{7,}[\w~+/-]=*|[\w~+/-]{20,}=*)", re.ASCII),
    "Basic ": re.compile(r"Basic ((?=\w*[\d=]|\w+[a-z][A-Z]\w*[a-z][A-Z])[A-Za-z0-9+/]{12,}={0,2})(?![\w-])"),
    "-u": re.compile(r"\bcurl\b[^\n]{0,200}? (?:-u|--user) ['\"]?[^\s:]+:([^\s'\"]+)"),
}
"""Patterns for credentials that are recognised by their context. Each is tried only on a text that has its key."""


@cache
def _keys() -> re.Pattern[str]:
    """Returns one pattern for the keys that detect-secrets knows, and for `_NEWER_KEYS`.

    Only its patterns are used, because its detectors can also ask a provider whether a key is live.
    """
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

    detectors = [
        one for one in get_mapping_from_secret_type_to_class().values() if not one.__name__.startswith(_BY_LABEL)
    ]
    listed = [
        pattern
        for one in detectors
        if isinstance(found := getattr(one, "denylist", None), list | tuple)
        for pattern in found
    ]
    own = sorted(pattern.pattern for pattern in listed if not pattern.pattern.startswith(("aws.", "AC[")))
    return re.compile("|".join(f"(?:{one})" for one in (*own, _NEWER_KEYS)))


_KEY_END = re.compile(r"(?:[\w+-]|[./=](?=[\w+=-]))*=*", re.ASCII)


def credentials(text: str) -> Iterator[Span]:
    """Yields the span of each key, token or password that can be recognised without a label."""
    for token in _TOKEN.finditer(text):
        for key in _keys().finditer(token[0]):
            start = token.start() + key.start()
            if not text[start - 1 : start].isalnum():  # in base64, any short prefix turns up sooner or later
                rest = _KEY_END.match(text, token.start() + key.end())
                yield start, rest.end() if rest else token.start() + key.end(), "secret"
    for mark, pattern in _AROUND.items():
        yield from ((*found.span(1), "secret") for found in (pattern.finditer(text) if mark in text else ()))


def _is_card(found: re.Match[str]) -> bool:
    from stdnum import luhn

    return bool(_ISSUED.fullmatch(digits := re.sub(r"\D", "", found[0])) and luhn.is_valid(digits))


@lru_cache(4096)
def _is_possible(number: str, region: str) -> bool:
    import phonenumbers

    return bool(phonenumbers.is_possible_number_string(number[0] + number[1:].replace("+", " "), region))


def _is_phone(found: re.Match[str]) -> bool:
    regions = ["", *_NATIONAL][(found.lastindex or 1) - 1].split()
    return not regions or any(_is_possible(found[0], region) for region in regions)


def _is_ssn(found: re.Match[str]) -> bool:
    """Whether a match is a valid US social security or taxpayer number.

    The library rejects a few numbers that were once printed in advertisements, but they count here.
    """
    from stdnum.us import itin, ssn

    return bool(ssn.is_valid(found[0]) or itin.is_valid(found[0]) or ssn.is_valid(f"{found[0][:7]}0001"))


def _iban_length(text: str) -> int | None:
    """Returns the length of the valid IBAN that a text starts with, or None. The text may run on into other words."""
    from stdnum import iban

    ends = [at for at in range(len(text), 14, -1) if at == len(text) or text[at] in " -"]
    return next((at for at in ends if iban.is_valid(text[:at], check_country=False)), None)


_NUMBERS: list[tuple[str, re.Pattern[str], Callable[[re.Match[str]], bool]]] = [
    ("card", _CARD, _is_card),
    ("ssn", _SSN, _is_ssn),
    ("phone", _PHONE, _is_phone),
]


def personal_values(text: str) -> Iterator[Span]:
    """Yields the span of each e-mail address, card number, social security number, phone number and IBAN.

    For speed on long texts, the patterns are tried only near an @ or a run of digits.
    """
    end = 0
    for sign in re.finditer("@", text) if "@" in text else ():
        window = (max(end, sign.start() - 130), sign.end() + 300)
        if sign.start() >= end and (found := _EMAIL.search(text, *window)) and found.start() < sign.start():
            yield found.start(), (end := found.end()), "email"
    for run in _MANY_DIGITS.finditer(text):
        for kind, pattern, is_one in _NUMBERS:
            near = pattern.finditer(text, max(0, run.start() - 2), run.end() + 3)
            yield from ((*found.span(), kind) for found in near if found.end() <= run.end() and is_one(found))
        for found in _IBAN.finditer(text, max(0, run.start() - 12), run.end() + 24):
            if length := _iban_length(found[0]):
                yield found.start(), found.start() + length, "iban"
