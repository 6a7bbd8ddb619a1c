"""Pseudonyms for private values. They are numbered in the order of appearance, so none can be traced back."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mulligan.core.hashing import digest
from mulligan.core.records import Call, Json
from mulligan.logs.conversations import Conversation
from mulligan.logs.files import unpacked

_BEFORE, _AFTER = r"(?<![A-Za-z0-9])", r"(?![A-Za-z0-9])"  # not \b: many scripts put no space between words
_LETTER = r"A-Za-z0-9\u00c0-\u052f"
_CARDS = (r"[2-6]\d{12,18}", r"[2-6]\d{3}(?:[ -]\d{4}){3}", r"3\d{3}[ -]\d{6}[ -]\d{4,5}")
_PHONES = (
    r"\+\d(?:[ .()-]{0,2}\d){7,14}",
    r"(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}",
    r"\(?0[1-9]\d{0,3}\)?[ -]\d{3,4}[ -]?\d{3,4}",
    r"0[1-9](?:[ .]\d\d){4}",
)
_PATTERNS = {
    "email": rf"(?<![{_LETTER}._%+-])[{_LETTER}._%+-]{{1,64}}@[{_LETTER}-]{{1,63}}(?:\.[{_LETTER}-]{{1,63}}){{1,8}}",
    "card": rf"{_BEFORE}(?<!\d[.-])(?:{'|'.join(_CARDS)}){_AFTER}",
    "phone": rf"{_BEFORE}(?<!\d[.:-])(?:{'|'.join(_PHONES)}){_AFTER}",
}
_FIELDS = {
    **dict.fromkeys(("phone", "phonenumber", "telephone", "mobile"), "phone"),
    **dict.fromkeys(("cardnumber", "creditcardnumber"), "card"),
}
_FORMS = {"email": "person{}@example.com", "phone": "+1555{:07d}", "card": "4000{:012d}"}
_LABELLED = re.compile(
    r"""(?<![\w-])["']?([\w-]{1,64})["']?\s?[:=]\s?(?=(?:"([^"\n]+)"|'([^'\n]+)'|([^\s,;{\["'][^\n,;})]*)))"""
)
_SHORTEST = 3


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _passes_luhn(number: str) -> bool:
    digits = [int(sign) for sign in reversed(number) if sign.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


class Redactor:
    """A value has one pseudonym in all the logs of an import."""

    def __init__(self, fields: Sequence[str], patterns: Sequence[re.Pattern[str]]) -> None:
        self.fields = _FIELDS | {_key(name): re.sub(r"\W", "_", name).lower() for name in fields}
        self.patterns = [(kind, re.compile(text)) for kind, text in _PATTERNS.items()]
        self.patterns += [("private", pattern) for pattern in patterns]
        self.values: Counter[str] = Counter()
        """How many different values of each kind were replaced."""
        self.fields_seen: set[str] = set()
        self._numbers: dict[str, int] = {}

    def pseudonym(self, kind: str, value: str) -> str:
        same = re.sub(r"\D", "", value)[-10 if kind == "phone" else 0 :] if kind in ("phone", "card") else ""
        if (key := digest(kind, same or value.casefold())) not in self._numbers:
            self.values[kind] += 1
            self._numbers[key] = self.values[kind]
        return _FORMS[kind].format(self._numbers[key]) if kind in _FORMS else f"{kind}_{self._numbers[key]}"

    def lacking(self, fields: Sequence[str]) -> list[str]:
        return [name for name in fields if _key(name) not in self.fields_seen]

    def redact(self, conversation: Conversation, record: Any) -> None:
        """A named field's value may be anywhere in the `record`, and is replaced wherever the conversation has it."""
        texts = [said.text for said in conversation.said] + [one.result for one in conversation.exchanges]
        beside = {k: v for k, v in record.items() if k not in _CONVERSATION} if isinstance(record, dict) else {}
        named = dict(self._named([beside, texts, [one.call.arguments for one in conversation.exchanges]], None))
        replace = _Replacing(self, named)
        for said in conversation.said:
            said.text, said.reasoning = replace.value(said.text), replace.value(said.reasoning)
            for one in said.exchanges:
                arguments = {
                    name: replace.value(v, self.fields.get(_key(name))) for name, v in one.call.arguments.items()
                }
                one.call, one.result = Call(name=one.call.name, arguments=arguments), replace.value(one.result)

    def schema(self, tool: Json) -> Json:
        """Only patterns apply: a field's name in a schema stands beside its type, not beside a value."""
        redacted: Json = _Replacing(self, {}, by_field=False).value(tool)
        return redacted

    def _named(self, value: Any, kind: str | None) -> Iterator[tuple[str, str]]:
        """Each value in a named field, with its kind."""
        if isinstance(value := unpacked(value), dict):
            for name, item in value.items():
                yield from self._named(item, self._kind_of(name) or kind)
        elif isinstance(value, list):
            for item in value:
                yield from self._named(item, kind)
        elif kind and _is_private(value):
            yield str(value).strip(), kind
        elif isinstance(value, str):
            for name, *found in _LABELLED.findall(value):
                if (own := self._kind_of(name)) and (own not in _FORMS or re.fullmatch(r"[\d +().-]+", "".join(found))):
                    yield "".join(found).strip(" ."), own

    def _kind_of(self, field: str) -> str | None:
        if kind := self.fields.get(_key(field)):
            self.fields_seen.add(_key(field))
        return kind


_CONVERSATION = ("messages", "traj", "request", "response", "choices", "tools", "functions", "system")


def _is_private(value: Any) -> bool:
    return not isinstance(value, bool | None) and bool(str(value).strip())


def _wherever(value: str, short: bool) -> str:
    """A value of two letters may be a word too, so in another case it counts only inside an id."""
    return f"{value}|(?i:(?<=_){value}|{value}(?=_))" if short else f"(?i:{value})"


class _Replacing:
    """Replaces in one pass, so that no pseudonym is taken for a value."""

    def __init__(self, redactor: Redactor, named: dict[str, str], by_field: bool = True) -> None:
        self._redactor, self._by_field = redactor, by_field
        # A single sign or a small number is replaced only in its own field.
        self._named = {
            value.casefold(): (value, kind)
            for value, kind in named.items()
            if len(value) >= _SHORTEST or (len(value) == 2 and not value.isdecimal())
        }
        values = sorted((value for value, _ in self._named.values()), key=len, reverse=True)
        forms = [_wherever(re.escape(value), len(value) < _SHORTEST) for value in values]
        self._patterns = [*redactor.patterns]
        if forms:
            self._patterns.append(("", re.compile(f"{_BEFORE}(?:{'|'.join(forms)}){_AFTER}")))

    def value(self, value: Any, kind: str | None = None) -> Any:
        fields: Callable[[str], str | None] = self._redactor.fields.get if self._by_field else lambda name: None
        if isinstance(value, dict):
            return {self._name(name): self.value(item, fields(_key(name)) or kind) for name, item in value.items()}
        if isinstance(value, list):
            return [self.value(item, kind) for item in value]
        if (inner := unpacked(value)) is not value:  # its escapes would hide a value from the patterns
            return value if (redacted := self.value(inner, kind)) == inner else json.dumps(redacted, ensure_ascii=False)
        if not _is_private(value):
            return value
        text = self._whole(str(value).strip(), kind) if kind else self._text(str(value))
        if isinstance(value, str) or text == str(value):
            return text if isinstance(value, str) else value
        return int(re.sub(r"\D", "", text))  # a number stays one, so that its call still fits the schema

    def _whole(self, text: str, kind: str) -> str:
        """The same pseudonym as the value gets in running text."""
        own = next((own for own, pattern in self._redactor.patterns if pattern.fullmatch(text)), None)
        return self._redactor.pseudonym(own or self._named.get(text.casefold(), (text, kind))[1], text)

    def _name(self, name: str) -> str:
        """A key may be a value too, as an id often is. One that only has a value's letters, such as price, is none."""
        return (
            name
            if name.replace("_", "").isalpha() and name.islower() and name not in self._values
            else self._text(name)
        )

    @property
    def _values(self) -> set[str]:
        return {value for value, _ in self._named.values()}

    def _text(self, text: str) -> str:
        found = [(kind, match) for kind, pattern in self._patterns for match in pattern.finditer(text) if match[0]]
        pieces, end = [], 0
        for kind, match in sorted(found, key=lambda one: (one[1].start(), -one[1].end())):
            if match.end() > end and (kind != "card" or _passes_luhn(match[0])):
                own = kind or self._named.get(match[0].casefold(), ("", "private"))[1]
                pieces += [text[end : match.start()], self._redactor.pseudonym(own, match[0])]
                end = match.end()
        return "".join([*pieces, text[end:]])
