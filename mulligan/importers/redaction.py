"""Pseudonyms for private values. They are numbered in the order of appearance, so none can be traced back."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from mulligan.core.hashing import digest
from mulligan.core.records import Call, Json
from mulligan.importers.conversations import Conversation
from mulligan.importers.files import unpacked
from mulligan.importers.private import AFTER, BEFORE, PATTERNS, labelled, passes_luhn, plain, unescaped

_NUMBER_FIELDS = {
    **dict.fromkeys(("phone", "phonenumber", "telephone", "mobile"), "phone"),
    **dict.fromkeys(("cardnumber", "creditcardnumber"), "card"),
}
_NUMBER = re.compile(r"[+(]?\d(?:[ ()./-]{0,2}\d){6,18}")
_FORMS = {"email": "person{}@example.com", "phone": "+1555{:07d}", "card": "4000{:012d}"}
_SHORTEST, _SHORTEST_NUMBER = 3, 6


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _is_private(value: Any) -> bool:
    return not isinstance(value, bool | None) and bool(str(value).strip())


class Redactor:
    """A value has one pseudonym in all the logs of an import."""

    def __init__(self, fields: Sequence[str], patterns: Sequence[re.Pattern[str]]) -> None:
        self.fields = {_key(name): re.sub(r"\W", "_", name).lower() for name in fields}
        self.patterns = [*PATTERNS.items(), *(("private", pattern) for pattern in patterns)]
        self.values: Counter[str] = Counter()
        """How many different values of each kind were replaced."""
        self._fields_seen: set[str] = set()
        self._numbers: dict[str, int] = {}

    def pseudonym(self, kind: str, value: str) -> str:
        same = re.sub(r"\D", "", value)[-10 if kind == "phone" else 0 :] if kind in ("phone", "card") else ""
        if (key := digest(kind, same or value.replace("%40", "@").casefold())) not in self._numbers:
            self.values[kind] += 1
            self._numbers[key] = self.values[kind]
        return _FORMS[kind].format(self._numbers[key]) if kind in _FORMS else f"{kind}_{self._numbers[key]}"

    def lacking(self) -> list[str]:
        """The named fields that no log has had."""
        return [kind for key, kind in self.fields.items() if key not in self._fields_seen]

    def redact(self, conversation: Conversation) -> None:
        """A named field may be anywhere in the log, and its value is replaced wherever the conversation has it."""
        texts = [said.text for said in conversation.said] + [one.result for one in conversation.exchanges]
        arguments = [one.call.arguments for one in conversation.exchanges]
        replace = _Replacing(self, dict(self._named([conversation.beside, texts, arguments], None)), self.fields)
        for said in conversation.said:
            said.text, said.reasoning = replace.value(said.text), replace.value(said.reasoning)
            for one in said.exchanges:
                given = {name: replace.value(v, self.fields.get(_key(name))) for name, v in one.call.arguments.items()}
                one.call, one.result = Call(name=one.call.name, arguments=given), replace.value(one.result)

    def schema(self, tool: Json) -> Json:
        """Only patterns apply: a field's name in a schema stands beside its type, not beside a value."""
        redacted: Json = _Replacing(self, {}, {}).value(tool)
        return redacted

    def _named(self, value: Any, kind: str | None) -> Iterator[tuple[str, str]]:
        """Each value in a named field, with its kind."""
        if isinstance(value := unpacked(value), dict):
            for name, item in value.items():
                yield from self._named(item, self._kind_of(name) or (None if kind in ("phone", "card") else kind))
        elif isinstance(value, list):
            for item in value:
                yield from self._named(item, kind)
        elif _is_private(value):
            found = [(plain(str(value)).strip(), kind)] if kind else labelled(str(value), self._kind_of)
            for text, own in found:
                if own not in ("phone", "card"):
                    yield text, own
                elif number := _NUMBER.match(text):
                    yield number[0], own

    def _kind_of(self, field: str) -> str | None:
        if (key := _key(field)) in self.fields:
            self._fields_seen.add(key)
        return self.fields.get(key) or _NUMBER_FIELDS.get(key)


def _wherever(value: str) -> str:
    """A value of two letters may be a word too, so in another case it counts only inside an id."""
    text = re.escape(value)
    return f"{text}|(?i:(?<=_){text}|{text}(?=_))" if len(value) < _SHORTEST else f"(?i:{text})"


class _Replacing:
    """Replaces in one pass, so that no pseudonym is taken for a value."""

    def __init__(self, redactor: Redactor, named: dict[str, str], fields: dict[str, str]) -> None:
        self._redactor, self._fields = redactor, fields
        # A single sign or a small number is replaced only in its own field.
        self._values = [v for v in named if len(v) >= _SHORTEST or (len(v) == 2 and not v.isdecimal())]
        self._kinds = {value.casefold(): named[value] for value in self._values}
        self._patterns = [*redactor.patterns]
        if forms := "|".join(map(_wherever, sorted(self._values, key=len, reverse=True))):
            self._patterns.append(("", re.compile(f"{BEFORE}(?:{forms}){AFTER}")))

    def value(self, value: Any, kind: str | None = None) -> Any:
        if isinstance(value, dict):
            return {self._name(k): self.value(item, self._fields.get(_key(k)) or kind) for k, item in value.items()}
        if isinstance(value, list):
            return [self.value(item, kind) for item in value]
        if (inner := unpacked(value)) is not value:
            return value if (redacted := self.value(inner, kind)) == inner else json.dumps(redacted, ensure_ascii=False)
        if not _is_private(value) or not (kind or isinstance(value, str) or len(str(value)) >= _SHORTEST_NUMBER):
            return value
        text = self._whole(plain(str(value)).strip(), kind) if kind else self._text(str(value))
        if isinstance(value, str):
            return text
        return value if text == str(value) else int(re.sub(r"\D", "", text))  # a number stays one, to fit its schema

    def _whole(self, text: str, kind: str) -> str:
        """The same pseudonym as the value gets in running text."""
        own = next((own for own, pattern in self._redactor.patterns if pattern.fullmatch(text)), None)
        return self._redactor.pseudonym(own or self._kinds.get(text.casefold(), kind), text)

    def _name(self, name: str) -> str:
        """A key may be a value too, as an id often is. One that only has a value's letters, such as price, is none."""
        is_word = name.replace("_", "").isalpha() and name.islower() and name not in self._values
        return name if is_word else self._text(name)

    def _text(self, written: str) -> str:
        text = unescaped(written)
        usual = plain(text)
        found = [(kind, match) for kind, pattern in self._patterns for match in pattern.finditer(usual) if match[0]]
        pieces, end = [], 0
        for kind, match in sorted(found, key=lambda one: (one[1].start(), -one[1].end())):
            if match.end() > end and (kind != "card" or passes_luhn(match[0])):
                own = kind or self._kinds.get(match[0].casefold(), "private")
                pieces += [text[end : match.start()], self._redactor.pseudonym(own, match[0])]
                end = match.end()
        return "".join([*pieces, text[end:]]) if pieces else written
