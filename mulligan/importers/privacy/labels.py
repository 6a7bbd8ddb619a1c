"""Private values that can be told by the name of their field, or by the words in front of them."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

from mulligan.core.schemas import words_of
from mulligan.importers.privacy.patterns import Span

CREDENTIALS = ("secret", "token", "code")
"""A `token` is one only if it is long, and a `code` only if it is a few digits."""
_PERSON = (
    "customer|passenger|patient|client|guest|employee|person|contact|recipient|sender|holder|cardholder|travell?er"
    "|beneficiary|caller|member"
)
_KINDS = {
    "secret": r"pass(word|wd|phrase|code)\d?|pwd|secret|credentials?|(api|access|private|auth|secret|account) ?key",
    "token": r"(access|refresh|id|auth|api|session)?token|authorization|cookie|jwt",
    "code": r"cv[vc]2?( code| number)?|(security|verification|pin|otp) code|pin|otp",
    "phone": r"(tele|cell|mobile)?phones?( ?(number|no|num)s?)? ?\d?|(mobile|cell|fax|tel|contact) (number|no)"
    r"|^(mobile|cell|tel)|fax|msisdn|whatsapp",
    "card": r"(credit ?|debit )?card ?(number|num|no)|(credit|debit) ?card|cc ?(number|num)|^pan",
    "ssn": r"ssn|social security( number| no)?",
    "iban": r"iban",
    "id_number": r"(passport|drivers? licen[cs]e|national (id|insurance)|tax ?id|routing|bank account)( number| no)?"
    r"|account (number|no)",
    "birth_date": r"dob|date of birth|birth ?(date|day)|born( on)?",
    "name": rf"(first|last|full|given|family|middle|maiden|legal|nick|sur|fore|my|({_PERSON})s?) ?name"
    r"|card ?holder|account holder|name on card",
    "address": r"((billing|shipping|delivery|home|mailing|postal|street|residential|customer|new) |^)"
    r"address( ?(line)? ?\d)?|^street( name| \d)?|^addr",
    "postcode": r"zip( ?code)?|post(al)? ?code",
}
"""How the name of a field of each kind ends."""
_ENDINGS = re.compile("|".join(f"(?P<{kind}>(?:^|(?<= ))(?:{names})$)" for kind, names in _KINDS.items()))
_NOT_A_SECRET = re.compile(
    r"\b(page|next|prev\w*|continuation|cursor|sync|idempotency|max|eos|bos|pad|stop|has|use|require\w*) "
)
_OF_A_PERSON = re.compile(rf"(?:^| )({_PERSON}|user|profile|owner|author|billing|shipping)s?$")

_SEPARATOR = re.compile(
    r"""["'*`]{0,2} ?[:=][* ]{0,4}| (?:is|was):? +|(?<=[Bb]orn) (?:on )?|(?<=[A-Za-z]) (?=[\d#+(])#?"""
)
_LABEL = re.compile(r"[\w -]{2,48}$")
_QUOTED = re.compile(r""""([^"\n]{1,4000})"|'([^'\n]{1,4000})'|`([^`\n]{1,4000})`""")
_PHRASE = re.compile(r"""([^\s,;{\["'].{0,199}?)(?=$|[\n;}&]|[.!?] |,? [\w-]+[:=]|\.$)""")
_NUMBER = r"([+(]?\d(?:[ ()./-]{0,2}\d){6,18})(?!\d)"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CAPITALISED = r"[^\W\da-z_][^\W\d_]+(?:['-][^\W\d_]+)?"
SHAPES = {
    "secret": re.compile(r"""([^\s"'`&,;{}<\[]*[^\s"'`&,;{}<\[.)])"""),
    "token": re.compile(r"(?:(?:Bearer|Basic|Token) )?((?=\S*\d)[\w.~+/=:-]{7,}[\w=]|[\w.~+/=-]{20,})"),
    "code": re.compile(r"(\d{3,8})(?![\d-])"),
    **{kind: re.compile(_NUMBER) for kind in ("phone", "card", "ssn")},
    "iban": re.compile(r"([A-Za-z]{2}\d\d(?: ?[A-Z\d]){11,30})"),
    "id_number": re.compile(r"((?=[A-Z-]*\d)[A-Z\d][A-Z\d-]{4,}[A-Z\d])(?![a-z])"),
    "birth_date": re.compile(
        rf"(\d{{1,4}}[./-]\d\d?[./-]\d{{1,4}}|\d{{8}}|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}"
        rf"|\d\d?(?:st|nd|rd|th)? (?:of )?{_MONTH},? \d{{4}})"
    ),
    "name": re.compile(rf"((?!(?:I|The|Not|None|Unknown)\b){_CAPITALISED}(?: (?!I\b){_CAPITALISED}){{0,3}})"),
    "address": re.compile(
        rf"(\d+[A-Za-z]?,? (?:\w+ )?{_CAPITALISED}(?: {_CAPITALISED}){{0,4}}|(?:{_CAPITALISED} ){{1,3}}\d+[a-z]?\b)"
    ),
    "postcode": re.compile(r"(\d{4,6}(?:-\d{3,4})?|[A-Z]\w{1,3} ?\d\w\w)(?!\w)"),
}
"""What a value of each kind looks like in running text."""
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]*")
_NO_VALUE = re.compile(
    r"(?i)(none|null|true|false|n/a|\*+|x{3,}|\[?redacted\]?|\$\{?\w+\}?|\$\(.*|<[\w -]+>"
    r"|in(valid|correct)|wrong|required|missing|expired|reset|changed|correct|valid|updated|ok|string|str)"
)


def spaced(name: str) -> str:
    """A field's name as words in lower case."""
    return " ".join(filter(None, words_of(re.sub(r"[\W_]+", "_", name))))


@lru_cache(8192)
def kind_of(name: str) -> str | None:
    """The kind of value that a field of this name plainly holds."""
    found = _ENDINGS.search(words := spaced(name))
    return None if not found or (found.lastgroup in CREDENTIALS and _NOT_A_SECRET.search(words)) else found.lastgroup


def names_a_person(holder: str, siblings: list[str]) -> bool:
    """Whether a field that is only called `name` is a person's, by the field that it is in and those beside it."""
    personal = any(kind_of(one) in ("phone", "birth_date", "ssn") or "mail" in one.lower() for one in siblings)
    return personal or bool(_OF_A_PERSON.search(spaced(holder)))


def is_value(text: str) -> bool:
    """Not a placeholder, or a word about the value."""
    return bool(text.strip()) and not _NO_VALUE.fullmatch(text.strip())


def labelled(text: str, kind_for: Callable[[str], str | None]) -> Iterator[Span]:
    """Each value that follows its label, as in `password=...`, `"dob": "..."` or `my CVV is ...`."""
    for separator in _SEPARATOR.finditer(text):
        label = _LABEL.search(text[max(0, separator.start() - 48) : separator.start()])
        if label and (kind := _kind_after(" ".join(label[0].split()[-4:]), kind_for)):
            yield from _value_at(text, separator, kind)


@lru_cache(8192)
def _kind_after(words: str, kind_for: Callable[[str], str | None]) -> str | None:
    if re.search(r"(?i)(e-?mail|ip|mac|web|wallet) address$", words):
        return None
    ends = words.split()
    return next(filter(None, (kind_for(" ".join(ends[-count:])) for count in range(len(ends), 0, -1))), None)


def _value_at(text: str, separator: re.Match[str], kind: str) -> Iterator[Span]:
    quoted, signed = _QUOTED.match(text, separator.end()), bool(re.search("[:=]", separator[0]))
    if quoted and kind not in ("token", "code", "phone", "card"):
        span = quoted.span(quoted.lastindex or 1)
    elif kind not in SHAPES:  # a field that the user has named
        span = found.span(1) if signed and (found := _PHRASE.match(text, separator.end())) else (0, 0)
    else:
        span = found.span(1) if (found := SHAPES[kind].match(text, separator.end() + bool(quoted))) else (0, 0)
    value = text[slice(*span)]
    # "password: must be longer" is a sentence.
    goes_on = kind == "secret" and not quoted and "=" not in separator[0] and _PLAIN_WORD.fullmatch(value)
    if is_value(value) and not (goes_on and not (signed and re.match(r" *(\n|$)", text[span[1] : span[1] + 9]))):
        yield *span, kind
