"""Tells a value's kind from the name of its field, and defines what a value of each kind looks like."""

import re
from collections.abc import Iterator
from functools import lru_cache

from mulligan.core.schemas import words_of
from mulligan.importers.privacy.dates import DATE
from mulligan.importers.privacy.patterns import Span

CREDENTIALS = ("secret", "token", "code")
"""The kinds that are credentials. A `token` counts only if it is long, and a `code` only if it is a few digits."""
THINGS = ("product", "choice", "figure", "any_name", "priced")
"""The kinds that are not private. The first three show that a word or a number is not a name or a postcode. `any_name`
is a field that is just called `name`. `priced` is such a field beside a price, which may hold a product's name or a
passenger's."""
PARTICLES = {"van", "von", "de", "der", "den", "la", "le", "del", "della", "di", "da", "dos", "du", "bin", "ibn", "al"}
_TITLES = {"mr", "mrs", "ms", "mx", "miss", "dr", "prof", "jr", "sr", "the", "and", "of", *PARTICLES}
_PERSON = (
    "customer|passenger|patient|client|guest|employee|person|contact|recipient|sender|holder|cardholder|travell?er"
    "|beneficiary|caller|member|payee|payer|buyer|purchaser|applicant|tenant|student|attendee|addressee|consignee"
    "|receiver|assignee|requester|spouse|guardian|signer|signatory|subscriber|insured|claimant"
)
_ROLE = (
    rf"({_PERSON}|user|owner|author|manager|driver|doctor|reporter|approver|reviewer)s?|people|attn|attention|care of"
    r"|(ship|bill|sold|deliver|send|pay|assigned|shipped|billed|delivered) ?to|next of kin"
    r"|(created|updated|approved|signed|requested|ordered|placed|booked|received|handled|submitted) by"
)
_KINDS = {
    "secret": r"\w*pass(word|wd|phrase|code)s? ?\d?( hash| confirm\w*)?|pwd|pw|(db|user|admin|root|smtp|ftp) pass"
    r"|secret|credentials?|(api|access|private|auth|secret|account|encryption|signing) ?key|(security|secret) answer",
    "token": r"(access|refresh|id|auth|api|session)?token|authorization|cookie|jwt",
    "code": r"cv[vc]2?( code| number)?|(security|verification|pin|otp) code|pin( number)?|otp",
    "phone": r"(tele|cell|mobile)?phones?( ?(number|no|num)s?)? ?\d?|(mobile|cell|fax|tel|contact) (number|no)"
    r"|^(mobile|cell|tel)|fax|msisdn|whatsapp",
    "card": r"(credit ?|debit )?card ?(number|num|no)|(credit|debit) ?card|cc ?(number|num)|^pan",
    "ssn": r"ssn|social security( number| no)?",
    "iban": r"iban",
    "id_number": r"(passport|driver ?s? licen[cs]e|national (id|insurance)|tax ?id|routing|bank account)( number| no)?"
    r"|account (number|no)",
    "birth_date": r"dob|d o b|bday|dates? ?of ?birth|birth ?(date|day)|born( on)?",
    "name": rf"(first|last|full|given|family|middle|maiden|legal|nick|sur|fore|my|({_PERSON})s?) ?name|[fl]name"
    r"|card ?holder|account holder|name on card",
    "address": rf"((billing|shipping|delivery|home|mailing|postal|street|residential|new|user|{_PERSON}) |^)"
    r"address( ?(line)? ?\d)?|^street( ?name| ?\d)?|^addr\d?",
    "postcode": r"zip( ?code)?|post(al)? ?code",
    "person": _ROLE,
    "product": r"(product|brand|model|sku|hotel|airline|airport|app|tool)s?( name| title)?"
    r"|item name",
    "choice": r"status|state|type|kind|category|plan|tier|colou?r|style|material|city|country|province|region|carrier"
    r"|currency|method|mode|language|font|theme",
    "figure": r"ids?|amount|price|total|cost|balance|quantity|count",
}
"""For each kind, a pattern for the end of a field's name. A `person` field may hold a name, an id or a record."""
_ENDINGS = re.compile("|".join(f"(?P<{kind}>(?:^|(?<= ))(?:{names})$)" for kind, names in _KINDS.items()))
_NOT_A_SECRET = re.compile(
    r"\b(page|next|prev\w*|continuation|cursor|sync|idempotency|max|eos|bos|pad|stop|has|use|require\w*) "
)
_OF_A_PERSON = re.compile(rf"(?:^| )({_ROLE}|profile|billing|shipping|(billing|shipping|delivery) \w+)$")

_NUMBER = r"([+(]?\d(?:[ ()./-]{0,2}\d){6,18})(?!\d)"
_CAPITALISED = r"[^\W\da-z_][^\W\d_]*(?:['\u2019-][^\W\d_]+)*"
_NAME = (
    rf"(?!(?:I|A|The|Not|None|Unknown)\b)(?:(?:Mrs?|Ms|Dr)\. )?{_CAPITALISED}"
    rf"(?:(?: (?:{'|'.join(sorted(PARTICLES))})){{0,2}}(?: |(?<= \w)\. )(?!I\b|DOB\b|\w+[:=]){_CAPITALISED}){{0,3}}"
)
POSTCODE = r"\d{4,6}(?:-\d{3,4})?|[A-Z][A-Z\d]{1,3} ?\d[A-Z][A-Z\d]"
SHAPES = {
    "secret": re.compile(
        r"""(?![\[(|>])((?:(?![&,;](?:[\s"']|$|[\w.\[\]-]{1,40}[=:]))[^\s"'`{}<]){1,4000})(?<![.)\],;&])"""
    ),
    "token": re.compile(r"(?:(?:Bearer|Basic|Token) )?((?=\S*\d)[\w.~+/=:-]{7,}[\w=]|[\w.~+/=-]{20,})"),
    "code": re.compile(r"(\d{3,8})(?![\d-])"),
    **{kind: re.compile(_NUMBER) for kind in ("phone", "card", "ssn")},
    "iban": re.compile(r"([A-Za-z]{2}\d\d(?: ?[A-Z\d]){11,30})"),
    "id_number": re.compile(r"((?=[A-Z-]*\d)[A-Z\d][A-Z\d-]{4,}[A-Z\d])(?![a-z])"),
    "birth_date": re.compile(rf"({DATE})"),
    **dict.fromkeys(("name", "person"), re.compile(rf"({_NAME})(?![\w@]|-\d)")),
    "address": re.compile(
        rf"(\d+[A-Za-z]?,? (?:\w+ )?{_CAPITALISED}(?: {_CAPITALISED}){{0,4}}|(?:{_CAPITALISED} ){{1,3}}\d+[a-z]?\b)"
    ),
    "postcode": re.compile(rf"({POSTCODE})(?!\w)"),
}
"""The pattern that a value of each kind matches in running text."""
_NO_VALUE = re.compile(
    r"(?i)(none|null|nan|true|false|yes|no|n/a|unknown|[*\u2022.-]+|x{3,}|[\[(]?(redacted|hidden)[\])]?"
    r"|\$\{\w+\}|\$(?-i:[A-Z_]+|[a-z_]+)|\$\(.*|<[\w -]+>|\{+ ?[\w.]+ ?\}+|\?|%s"
    r"|in(valid|correct)|wrong|required|optional|missing|expired|reset|(un)?changed|correct|valid|updated|ok"
    r"|string|str|text|date|int(eger)?|number|(var)?char(\(\d+\)?)?)"
)
_NO_PERSON = re.compile(
    r"(?i)\b(inc|ltd|llc|plc|gmbh|corp\w*|company|co|group|team|support|services?|department|dept|bank|store|bot)\b"
)
_OF_A_SENTENCE = re.compile(r"(?i)\b(for|by|to|with|from|at|is|was)\b|\n")
_LONGEST_PRODUCT = 80


def spaced(name: str) -> str:
    """Returns a field's name as lower-case words with spaces between them."""
    return " ".join(filter(None, words_of(re.sub(r"[\W_]+", "_", name))))


@lru_cache(8192)
def kind_of(name: str) -> str | None:
    """The kind of value that a field of this name plainly holds. A remark in brackets after the name is left out."""
    words = spaced(re.sub(r"(?<=\w) ?\([^()]*\)$", "", name[-200:]))
    # SHIP_STREET is a field's name, and Wall Street is not.
    found = _ENDINGS.search("street" if " " not in name and words.endswith(" street") else words)
    return None if not found or (found.lastgroup in CREDENTIALS and _NOT_A_SECRET.search(words)) else found.lastgroup


def names_a_person(holder: str, siblings: list[str]) -> bool:
    """Whether a field that is just called `name` holds a person's name, judging by its parent and sibling fields."""
    personal = any(kind_of(one) in ("phone", "birth_date", "ssn") or "mail" in one.lower() for one in siblings)
    return personal or bool(_OF_A_PERSON.search(spaced(holder)))


def is_value(text: str) -> bool:
    """Whether a text is a real value, and not a placeholder, a word such as "invalid", or the next label in a list."""
    is_a_label = len(text := text.strip()) < 30 and (found := _ENDINGS.match(spaced(text))) and found.lastgroup
    return bool(text) and not _NO_VALUE.fullmatch(text) and is_a_label not in ("name", "birth_date", "address")


def name_words(text: str, start: int, end: int) -> list[re.Match[str]]:
    """Returns the words of a name, without titles and initials. Each word gets its own pseudonym."""
    words = list(re.compile(r"[^\W\d_]{2,}|[^\W\x00-\u2dff]").finditer(text, start, end))
    return [word for word in words if word[0].casefold() not in _TITLES] or [
        word for word in words if word[0].casefold() in PARTICLES
    ]


def within(text: str, start: int, end: int, kind: str) -> Iterator[Span]:
    """Yields the span of a field's value if the value really is of the field's kind.

    It need not be: a `phone` may hold "none", and a `token` may hold the name of a coin.
    """
    value = text[start:end].strip()
    start = text.index(value, start)
    if kind in ("token", "code", "phone", "card", "ssn", "iban"):
        found = SHAPES[kind].fullmatch(value) or (kind != "code" and SHAPES[kind].search(value))
        yield from [(start + found.start(1), start + found.end(1), kind)] if found else ()
    elif kind == "person":  # the name comes first, and an address or a remark may follow it
        found = re.match(rf"({_CAPITALISED}, {_CAPITALISED}$|{_NAME})(?= *(?:$|[,;\n<(\[]|- |\d+ ))", value)
        if found and not _NO_PERSON.search(found[1]) and not (found[1].isupper() and " " not in found[1]):
            yield start, start + found.end(1), kind
    elif kind in ("product", "priced"):
        if len(value) <= _LONGEST_PRODUCT and not _OF_A_SENTENCE.search(value):
            yield start, start + len(value), kind
    elif kind in THINGS:
        yield from (
            [(start, start + len(value), kind)] if kind != "any_name" and re.fullmatch(r"[\w-]{1,40}", value) else ()
        )
    elif is_value(value) and not (kind == "address" and re.fullmatch(r"\S*[.:@/]\S*|0x\w+", value)):
        yield start, start + len(value), kind


def guessed(text: str, start: int, end: int, kind: str) -> Iterator[Span]:
    """Yields a value's span as `within` does, but only if the value also has the format of its kind.

    It is used where only the layout suggests that the label belongs to the value.
    """
    value = text[start:end].strip()
    if kind == "name":
        fits = bool(SHAPES[kind].fullmatch(value) or re.fullmatch(r"[^\W\d_]+(?:[ ,'-]{1,2}[^\W\d_]+){0,2}", value))
    else:
        fits = kind not in ("birth_date", "postcode", "id_number", "address") or bool(re.search(r"\d", value))
    if fits and not (kind in SHAPES and len(value.split()) > (12 if kind in ("address", "person") else 6)):
        yield from within(text, start, end, kind)
