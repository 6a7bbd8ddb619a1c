"""Finds values that follow their label in text: in a sentence, YAML, a query string, a command line or a reply."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

from mulligan.importers.privacy.dates import days_of
from mulligan.importers.privacy.fields import HOLDING, NAMING, Fields
from mulligan.importers.privacy.labels import SHAPES, THINGS, guessed, is_value, within
from mulligan.importers.privacy.patterns import Span

_SEPARATOR = re.compile(
    r"""(?<=[\w)])(?:["'*`\]]{0,3}[ \t]{0,30}(?::=|=>|->|[:=])(?:\*\*)?[ \t]{0,30}"""
    r"""| (?:is|was)(?: now)?:? +| [-\u2014] |, (?=\d{4}\D\d|\d\d?\D\d)"""
    r"""|(?<=[Bb]orn) (?:on )?|(?<=[A-Za-z]) (?=[\d#+(])#?)"""
)
_LABEL = re.compile(r"[\w '-]{2,48}(?: ?\([\w /-]{1,16}\))?$")
_QUOTED = re.compile(r""""([^"\n]{1,4000})"|'([^'\n]{1,4000})'|`([^`\n]{1,4000})`""")
_PHRASE = re.compile(r"""([^\s,;{\["'].{0,199}?)(?=$|[\n;}&<]|[.!?] |,? [\w-]+[:=]|\.$)""")
_IN_A_QUERY = re.compile(r"([^\W_][\w+.'-]{0,199})(?=$|[\s&;,\"'#])(?<!\.)")
_REST_OF_LINE = re.compile(r"([^\s\[{(<][^\n]{0,199}?)[,;]?(?: +#[^\n]*| *)(?=\r?\n|$)")
_OPENS_A_LINE = re.compile(r"(?:^|\n)[ \t>*-]*(?:export |set |ENV )?[\w.-]+$")
_ENDS_A_FIELD = re.compile(r" *(?:\r?\n|$|[,;] ?\w+:|\})")
_NEXT_COOKIE = re.compile(r"""(?:; )?(?!(?i:expires|domain|path)=)[\w.-]{1,60}=([^\s;"']+)""")
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]*")
_GOES_ON = re.compile(
    r"(?i)(must|should|is|was|has|can|cannot|does|may|not|too|this|the|a|an|at|to|and|or|for|if|in|with|when|please"
    r"|required|invalid|incorrect|missing|expired|wrong|str|string|none|changed|updated|reset|ensure|it|you|no"
    r"|field|flag|option|argument|value|password|enter|your)\b"
)
"""The words that open a sentence about a value, as in "password: must be longer"."""
_FLAG = re.compile(r"(?<![\w-])(?:--|-(?=[A-Z][a-z])|ENV )([A-Za-z][\w-]{1,40})[ \t]+(?![-\\])")
_SECRET_AFTER = re.compile(
    r"(?i:\b(?:sshpass|(?:docker|podman) login|mongo\w*)\b[^\n]{0,200}? -p ?|\b(?:mysql\w*|mariadb)\b[^\n]{0,200}? -p"
    r"|\bredis-cli\b[^\n]{0,200}? -a |\bidentified by |\blogin \S+\s+password +(?=\S+ *(?:\n|$))"
    r"|(?:pass(?:word|wd|phrase|code)|\bapi[ _]?key)\**(?: (?:(?:re)?set |changed )?to |[ (])"
    r"""(?=["'`]\S|(?=\S{0,40}\d)(?=\S{0,40}[a-z])(?![\w-]+=)[^\s(]{6}))"""
)
"""Matches the text before a password that follows without `:` or `=`: in common commands, or where what follows is
clearly not an ordinary word."""
_VALUE = rf"""{_QUOTED.pattern}|([^\s"'`,;&<>{{}}][^\n"',;&<>{{}}]{{0,199}}?)(?= *(?:$|[\n,;&<>}})]|/>)| \w+[:=])"""
_NAMED = rf"""\b{NAMING}["']?\s?[:=] *["']?(?P<label>[\w /.-]{{2,48}}?)["']?"""
_HELD = rf"""["']?\b{HOLDING}["']?\s?[:=] *(?:{_VALUE})"""
_OTHERS = r"""[\s,;&]+(?:["']?(?!name|field|key)\w+["']?[:=] ?(?:"[^"\n]{0,80}"|'[^'\n]{0,80}'|\w+)[\s,;&]+){0,3}?"""
_NAME_THEN_VALUE = re.compile(f"{_NAMED}(?={_OTHERS}{_HELD})", re.IGNORECASE)
_NEXT_VALUE = re.compile(f"{_OTHERS}{_HELD}", re.IGNORECASE)
_VALUE_THEN_NAME = re.compile(rf"""(?<=[{{<])(?:\w+ )?{_HELD}[ ,]+["']?{_NAMED}(?= ?[}}/>])""", re.IGNORECASE)
_HEADING = re.compile(
    r"""(?m)^[ \t#*-]*+(?:Content-Disposition: form-data; name=")?"""
    r"""([A-Za-z][\w -]{1,40}?)["*]*(:?)\**[ \t]*(?:[|>][+-]?)?\r?\n(?:\r?\n)?"""
)
_BELOW = re.compile(r"""[ \t]*(?!--)(?:- )?["']?([^\n:]{1,200}?)["']?[ \t\r]*(?:\n|$)""")
_ASKED = re.compile(r"(?i)\byour ((?:\w+ ){0,3}?(?:password|passcode|pin|cvv|birth|birthday|dob|code|number))\b")
_REPLY = re.compile(r"(?i)\s*(?:(?:sure|ok|okay|yes)[,.!]? )?(?:(?:it['\u2019]?s|it is|that['\u2019]s) )?(.+?)\.?\s*")
_NO_ANSWER = re.compile(r"[A-Za-z][a-z]*[!?]*|OK|#.*")
_YEARS_OF_BIRTH = range(1900, 2016)
"""The years that count as a birth year in a reply that holds more than the date. A later date is more likely that of a
trip or an order."""


@lru_cache(8192)
def _kind_after(words: str, kind_for: Callable[[str], str | None]) -> str | None:
    if re.search(r"(?i)(e-?mail|ip|mac|web|wallet) address$", words):
        return None
    ends = words.split()[-4:]
    if kind := next(filter(None, (kind_for(" ".join(ends[-count:])) for count in range(len(ends), 0, -1))), None):
        return kind
    whose = re.search(r" (?:for|of|on)(?: \S+){1,3}$", words)  # as in "the password for my account"
    kind = _kind_after(words[: whose.start()], kind_for) if whose else None
    return None if kind in (*THINGS, "person", "name") else kind


def _secret_at(text: str, at: int, sign: str, opens_a_line: bool) -> tuple[int, int]:
    """Returns the span of the secret that starts at `at`, or (0, 0) if there is none.

    In YAML or a file of variables, a secret is the rest of its line. Elsewhere it is one word.
    """
    line, word = _REST_OF_LINE.match(text, at), SHAPES["secret"].match(text, at)
    if opens_a_line and line and not re.search(r"^[|>][+-]?$|[ &;]\S+[=:]|\w [\w ]+[.!?]$", line[1]):
        more = line[1].split()[1:]
        a_passphrase = ":" in sign and len(more) < 6 and line[1].islower() and not _GOES_ON.match(line[1])
        if not more or a_passphrase:
            return line.span(1)
    if word and "=" not in sign and _PLAIN_WORD.fullmatch(word[1]):  # "password: must be longer" is a sentence
        word = word if ":" in sign and _ENDS_A_FIELD.match(text, word.end()) else None
    return word.span(1) if word else (0, 0)


def _value_at(text: str, separator: re.Match[str], kind: str) -> Iterator[Span]:
    at, sign = separator.end(), separator[0]
    quoted, signed = _QUOTED.match(text, at), bool(re.search("[:=]", sign))
    opens_a_line = signed and bool(_OPENS_A_LINE.search(text, max(0, separator.start() - 80), separator.start()))
    if quoted and kind not in ("token", "code", "phone", "card"):
        yield from within(text, *quoted.span(quoted.lastindex or 1), kind)
        return
    if kind not in SHAPES or kind == "person":  # a thing, a role, or a field that the user has named
        if signed and (found := (_IN_A_QUERY.match(text, at) if kind == "figure" else _PHRASE.match(text, at))):
            for start, end, _ in within(text, *found.span(1), kind):
                # One word after "Customer:" may open what the customer said.
                yield from [(start, end, kind)] * (kind != "person" or " " in text[start:end])
        return
    shaped = SHAPES[kind].match(text, at + bool(quoted))
    span = _secret_at(text, at, sign, opens_a_line) if kind == "secret" else shaped.span(1) if shaped else (0, 0)
    if kind in ("name", "address"):
        if sign.endswith("=") and (found := _IN_A_QUERY.match(text, at)) and found.end() > span[1]:
            span = found.span(1) if kind == "name" or "+" in found[1] else span
        elif not shaped and opens_a_line and (found := _REST_OF_LINE.match(text, at)) and not _GOES_ON.match(found[1]):
            yield from guessed(text, *found.span(1), kind)
    if is_value(text[slice(*span)]):
        yield *span, kind
    while kind == "token" and (cookie := _NEXT_COOKIE.match(text, at)):
        yield from [(*cookie.span(1), kind)] * bool(SHAPES[kind].fullmatch(cookie[1]))
        at = cookie.end()


def _after_a_sign(text: str, fields: Fields) -> Iterator[Span]:
    for separator in _SEPARATOR.finditer(text):
        label = _LABEL.search(text[max(0, separator.start() - 66) : separator.start()])
        if label and (kind := _kind_after(" ".join(label[0].split()[-7:]), fields.kind_of)):
            yield from _value_at(text, separator, kind)


def _in_a_command(text: str, fields: Fields) -> Iterator[Span]:
    flags = ((flag.end(), fields.private_kind(flag[1])) for flag in _FLAG.finditer(text))
    for at, kind in (*flags, *((found.end(), "secret") for found in _SECRET_AFTER.finditer(text))):
        if kind and (quoted := _QUOTED.match(text, at)):
            yield from within(text, *quoted.span(quoted.lastindex or 1), kind)
        elif kind and (word := SHAPES["secret"].match(text, at)):
            about_it = _GOES_ON.fullmatch(word[1]) or re.fullmatch("[A-Z_]+", word[1])  # as in a command's help
            shaped = SHAPES.get(kind, SHAPES["secret"]).match(text, at)
            yield from () if about_it else guessed(text, *(shaped or word).span(1), kind)


def _named_beside(text: str, fields: Fields) -> Iterator[Span]:
    """Yields the values whose label is itself a value beside them, as in `name="password" value="..."`."""

    def value_of(found: re.Match[str], kind: str) -> Iterator[Span]:
        return guessed(text, *next(found.span(group) for group in range(1, 5) if found[group]), kind)

    for named in _NAME_THEN_VALUE.finditer(text):
        kind, end = fields.private_kind(named["label"]), named.end()
        while kind and (held := _NEXT_VALUE.match(text, end)):
            yield from value_of(held, kind)
            end = held.end()
    for found in _VALUE_THEN_NAME.finditer(text):
        yield from value_of(found, kind) if (kind := fields.private_kind(found["label"])) else ()


def _below_a_heading(text: str, fields: Fields) -> Iterator[Span]:
    """Yields the values on the lines below a label that stands alone, as in a YAML block or a one-column table."""
    end = 0
    for heading in _HEADING.finditer(text):
        kind = fields.private_kind(heading[1]) if heading.start() >= end else None
        end = heading.end() if kind else end
        while kind and (line := _BELOW.match(text, end)) and not fields.private_kind(line[1]):
            is_word = _PLAIN_WORD.fullmatch(line[1]) and not (heading[2] or "_" in heading[1])
            if is_word or not SHAPES.get(kind, _PHRASE).fullmatch(line[1]):
                break
            yield from within(text, *line.span(1), kind)
            end = line.end()


def after_labels(text: str, fields: Fields) -> Iterator[Span]:
    """Yields each value that follows its label, as in `password=...`, `--dob ...` or `my CVV is ...`."""
    yield from _after_a_sign(text, fields)
    if " " in text or "(" in text:
        yield from _in_a_command(text, fields)
    if ":" in text or "=" in text:
        yield from _named_beside(text, fields)
    if "\n" in text:
        yield from _below_a_heading(text, fields)


def answers(question: str, reply: str, fields: Fields) -> Iterator[Span]:
    """The values in a user's reply whose label is in the question before it, as after "What is your PIN?"."""
    kinds = {_kind_after(asked[1], fields.kind_of) for asked in _ASKED.finditer(question)} - {None, *THINGS}
    if re.search(r"(?i)\bbirth|\bdob\b", question) and fields.kind_of("dob"):
        for date in SHAPES["birth_date"].finditer(reply):
            yield from [(*date.span(), "birth_date")] * any(day[0] in _YEARS_OF_BIRTH for day in days_of(date[0]))
    if re.search(r"(?i)\b(id|reference|username)\b", question) or not (found := _REPLY.fullmatch(reply[:200])):
        return
    for kind in sorted(filter(None, kinds)):
        if kind in SHAPES and SHAPES[kind].fullmatch(found[1]) and not _NO_ANSWER.fullmatch(found[1]):
            yield *found.span(1), kind
