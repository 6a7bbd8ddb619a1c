"""Redacts all outside text. It first learns the private values of every log, and then replaces them in each log."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Any

from mulligan.core.hashing import digest
from mulligan.core.progress import say_once
from mulligan.core.records import Call, Json
from mulligan.importers.conversations import Conversation
from mulligan.importers.files import literal, shallow
from mulligan.importers.privacy import labels
from mulligan.importers.privacy.fields import Fields, is_label
from mulligan.importers.privacy.known import SHORTEST_NUMBER, Known, Seen
from mulligan.importers.privacy.labels import CREDENTIALS, THINGS
from mulligan.importers.privacy.pairs import after_labels, answers
from mulligan.importers.privacy.patterns import Span, credentials, personal_values
from mulligan.importers.privacy.prose import Prose
from mulligan.importers.privacy.pseudonyms import identity, pseudonym
from mulligan.importers.privacy.recogniser import NO_MODEL, SETTING, chosen_model, recogniser_of
from mulligan.importers.privacy.schema_texts import Part, mapped_schema
from mulligan.importers.privacy.spelling import Spelt
from mulligan.importers.privacy.tables import in_tables

_OBJECT, _LONGEST_OBJECT = re.compile(r'\{\s*"'), 8192
_LETTER = re.compile(r"[^\W\d]")
_LONG_TEXT, _LONG_TEXTS = range(500, 50_000), 32
"""The lengths of the texts whose labelled values are cached, and how many such texts are kept. The cache helps because
every log has the same system prompt."""


def _objects_in(text: str) -> Iterator[Json]:
    """Yields the JSON objects that are embedded in a text. For a very long object, it yields those inside it."""
    position = 0
    while opening := _OBJECT.search(text, position):
        position = opening.end()
        with suppress(ValueError, RecursionError):
            piece = text[opening.start() : opening.start() + _LONGEST_OBJECT]
            held, length = json.JSONDecoder(strict=False).raw_decode(piece)
            position = opening.start() + length
            yield shallow(held)


def _replies(conversation: Conversation) -> dict[str, str]:
    """Maps each user reply to the assistant text that came just before it."""
    turns = pairwise(conversation.said)
    return {reply.text: asked.text for asked, reply in turns if (asked.role, reply.role) == ("assistant", "user")}


class Redactor:
    """Replaces private values with pseudonyms. With `personal=False`, it replaces only credentials.

    Call `learn` on every log, and only then `redact` on each. A value that one log shows to be private then has the
    same pseudonym in all of them.
    """

    def __init__(
        self, fields: Sequence[str] = (), patterns: Sequence[re.Pattern[str]] = (), *, personal: bool = True
    ) -> None:
        self.fields, self.patterns, self.personal = Fields(fields, personal), patterns, personal
        self.model = chosen_model() if personal else NO_MODEL
        """The model that reads running text."""
        self._prose = None if self.model == NO_MODEL else Prose(recogniser_of(self.model))
        self.known = Known(self._prose.is_ordinary if self._prose else lambda word: False)
        self.values: Counter[str] = Counter()
        """The number of distinct values of each kind that were replaced."""
        self._numbers: dict[str, int] = {}
        self._of_tools, self._of_errors, self._tools = Seen(), Seen(), set[str]()
        self._labelled_in_long = lru_cache(_LONG_TEXTS)(self._labelled_in)

    def number(self, kind: str, same: str) -> int:
        """Returns the number of a value's pseudonym. The values of each kind are numbered as they appear."""
        if (key := digest(kind, same)) not in self._numbers:
            self.values[kind] += 1
            self._numbers[key] = self.values[kind]
        return self._numbers[key]

    def _labelled_in(self, text: str) -> list[Span]:
        return [*after_labels(text, self.fields), *in_tables(text, self.fields)] if _LETTER.search(text) else []

    def labelled(self, text: str, kind: str | None, question: str = "") -> list[Span]:
        """Returns the spans in a text that are labelled by its field's `kind`, its own words or the `question`."""
        found = list(labels.within(text, 0, len(text), kind)) if kind else []
        if not found or kind in ("person", *THINGS):
            found += (self._labelled_in_long if len(text) in _LONG_TEXT else self._labelled_in)(text)
            found += answers(question, text, self.fields) if question else ()
        return [(start, end, settled) for start, end, own in found if (settled := self._settled(own, text[start:end]))]

    def _settled(self, kind: str, value: str) -> str | None:
        """Decides the kind of a value whose label is ambiguous. With None, the name model decides later."""
        if kind == "person":
            return "name" if self._is_a_name(value) else None
        if kind == "priced":
            return "product" if self._prose and self._prose.has_a_plain_word(value) else None
        return kind

    def by_form(self, text: str) -> list[Span]:
        """Returns the spans that are recognised by their format, and those that the user's patterns match."""
        matches = ((*one.span(), "private") for own in self.patterns for one in own.finditer(text) if one[0])
        return [*credentials(text), *((*personal_values(text), *matches) if self.personal else ())]

    def _is_a_name(self, value: str) -> bool:
        """Whether the value of a field such as `customer` is surely a name.

        A value of ordinary words, such as "New Guest", is left for the name model to decide.
        """
        if value in self.known.declared:
            return False
        words = [word[0] for word in labels.name_words(value, 0, len(value))]
        return not all(map(self._prose.is_ordinary, words)) if self._prose else len(words) > 1

    def _is_rare(self, words: str) -> bool:
        return bool(self._prose and words.islower() and not any(map(self._prose.is_ordinary, words.split()[:3])))

    def learn_tools(self, tools: Sequence[Json]) -> None:
        """Learns the declared names and the private values in tool schemas, which are in OpenAI's format."""
        prose: dict[str, bool] = {}

        def note(value: Any, part: Part, argument: str) -> Any:
            if part == "words" and isinstance(value, str):
                prose.setdefault(text := Spelt(value).reads, False)
                # In "last_name: Name of the customer", what follows the label describes an argument.
                for start, end, kind in self.labelled(text, None):
                    if kind not in ("name", *THINGS):
                        self.known.add(kind, text[start:end], self._of_tools)
            elif part == "name" or (part == "choice" and not self._is_private(value, argument)):
                self.known.declare([value] * isinstance(value, str))
            else:
                prose.update(self._collect([{argument: value}], self._of_tools, {}))
            return value

        for tool in tools:
            if (key := digest(tool)) not in self._tools:
                self._tools.add(key)
                mapped_schema(tool, note)
        self._read(prose, self._of_tools)

    def _is_private(self, choice: Any, argument: str) -> bool:
        """Whether an enum's value is private, judging by the name of its argument.

        An enum may list one user's own contacts or addresses.
        """
        return any(kind not in THINGS for *_, kind in self.labelled(str(choice), self.fields.kind_of(argument)))

    def learn(self, conversation: Conversation, *, running_text: bool = True) -> Seen:
        """Learns the private values of one log, and returns what `redact` needs to know about that log.

        With `running_text=False` the name model reads nothing, which is much quicker.
        """
        self.known.declare(one.call.name for one in conversation.exchanges)
        texts = [text for said in conversation.said for text in (said.text, said.reasoning)]
        kept = [*texts, *(part for one in conversation.exchanges for part in (one.call.arguments, one.result))]
        seen = Seen()
        self._collect(conversation.beside, seen, {})
        prose = self._collect(kept, seen, _replies(conversation))
        self._read(prose if running_text else {}, seen)
        return seen

    def _collect(self, values: Sequence[Any], seen: Seen, questions: dict[str, str]) -> dict[str, bool]:
        """Learns the labelled values. Returns the other texts, each with whether it is about a person."""
        prose: dict[str, bool] = {}

        def key(name: str) -> str:
            if " " in name:
                prose.setdefault(name, False)
            elif name.islower() and name.isalpha():
                seen.things.add(name)
            return name

        def leaf(value: Any, kind: str | None) -> Any:
            if not (kind or isinstance(value, str)):
                return value
            text = Spelt(str(value)).reads
            # Embedded objects are parsed, since only a record's structure shows whether a `name` is a person's.
            for held in _objects_in(text) if (printed := literal(value)) is value else [printed]:
                self.fields.mapped(held, leaf, key)
            found = [*self.labelled(text, kind, questions.get(value, "")), *self.by_form(text)]
            for start, end, own in found:
                if own in THINGS:
                    self.known.add_thing(text[start:end], seen)
                elif own != "email":  # an e-mail address is found by its format wherever it recurs
                    self.known.add(own, text[start:end], seen)
            if printed is value and not any(end - start == len(text) for start, end, _ in found):
                prose[text] = prose.get(text) or kind == "person" or (kind == "any_name" and self._is_rare(text))
            return value

        for value in values:
            self.fields.mapped(value, leaf, key)
        return prose

    def _read(self, texts: dict[str, bool], seen: Seen) -> None:
        if not self._prose:
            if self.personal:
                say_once(f"note: {SETTING} is {NO_MODEL}, so names and addresses without a label are not redacted")
            return
        undeclared = ((text, about) for text, about in texts.items() if text not in self.known.declared)
        mentioned = self._prose.read(undeclared, seen.labelled)
        for name in dict.fromkeys(mentioned.names):
            if not self.known.is_thing(name, seen):
                self.known.add("name", name, seen, labelled=False)
        for kind, value in mentioned.streets:
            if not self.known.is_thing(value, seen):
                self.known.add(kind, value, seen, labelled=False)
        seen.things |= mentioned.places

    def redact(self, conversation: Conversation, seen: Seen) -> bool:
        """Changes the conversation in place. Returns whether anything was replaced."""
        log = _Log(self, seen, _replies(conversation))
        for said in conversation.said:
            said.text, said.reasoning = log.value(said.text), log.value(said.reasoning)
            for one in said.exchanges:
                one.call = Call(name=one.call.name, arguments=log.value(one.call.arguments))
                one.result = log.value(one.result)
        return bool(log.given)

    def schema(self, tool: Json) -> Json:
        """Returns a tool's schema with its private values replaced.

        The names of the tool and its arguments are kept. A private value in an enum gets the same pseudonym as it does
        in the calls.
        """
        log = _Log(self, self._of_tools, {})

        def change(value: Any, part: Part, argument: str) -> Any:
            if part == "words" and isinstance(value, str):
                return log.unlabelled(value)
            return value if part == "name" else next(iter(log.value({argument: value}).values()))

        redacted: Json = mapped_schema(tool, change)
        return redacted

    def learn_error(self, record: Any, message: str) -> None:
        """Learns from a record that cannot be read: its labelled values, and what the message about it quotes."""
        with suppress(ValueError):  # it may be nested too deep
            self._collect([record], Seen(), {})
        with suppress(ValueError):
            self._read(self._collect(re.findall(r"""['"](.*)['"]""", message), self._of_errors, {}), self._of_errors)

    def check_model(self) -> None:
        """Loads the name model, so that a model that cannot be loaded fails now and not later."""
        if self._prose:
            recogniser_of(self.model).entities(["Ann is in Rome."])

    def text(self, text: str) -> str:
        """Redacts a file name or an error message, replacing known values and those recognised by their format."""
        return _Log(self, self._of_errors, {}).unlabelled(text)

    def would_change(self, value: Any) -> bool:
        """Whether redaction would change a value. The redactor also learns from the value."""
        self._read(self._collect([value], seen := Seen(), {}), seen)
        return bool(_Log(self, seen, {}).value(value) != value)


class _Log:
    """Redacts one log. It replaces values in one pass, so that a pseudonym is never taken for a private value."""

    def __init__(self, redactor: Redactor, seen: Seen, questions: dict[str, str]) -> None:
        self._redactor, self._seen, self._questions = redactor, seen, questions
        self.given: dict[str, tuple[str, str]] = {}
        """The value that each pseudonym stands for."""

    def value(self, value: Any) -> Any:
        return self._redactor.fields.mapped(value, self._leaf, self._key)

    def _leaf(self, value: Any, kind: str | None) -> Any:
        private = kind and kind not in ("person", *THINGS)
        if not (isinstance(value, str) or private or (isinstance(value, int) and len(str(value)) >= SHORTEST_NUMBER)):
            return value
        spelt = Spelt(str(value))
        found = self._redactor.labelled(spelt.reads, kind, self._questions.get(value, ""))
        # Where a field says that "Austin" is a city, it is kept even if a customer has that name.
        things = {(start, end) for start, end, own in found if own in ("product", "choice")}
        recurring = self._redactor.known.recurring(spelt.reads, self._seen)
        found += [one for one in recurring if one[2] != "name" or one[:2] not in things]
        text = self._replaced(spelt, found)
        if isinstance(value, str):
            return text
        return value if text == str(value) else type(value)(re.sub(r"\D", "", text)[:300] or 0)  # keep its type

    def _key(self, name: str) -> str:
        """Redacts an object's key, which may itself be a private value, as an id often is.

        A key that merely has the same letters as a value, such as `price` when a customer is called Price, is kept.
        """
        if name in self._redactor.known.declared or (is_label(name) and labels.kind_of(name) and " " not in name):
            return name
        plain = name.replace("_", "").isalpha() and name[0].islower()
        if plain and "_" not in name and name not in self._seen.labelled and name not in self._seen.recognised:
            return name
        spelt = Spelt(name)
        recurring = self._redactor.known.recurring(spelt.reads, Seen() if plain else self._seen)
        found = [one for one in recurring if not plain or one[2] == "name"]
        return self._replaced(spelt, found) if found or not plain else name

    def unlabelled(self, written: str) -> str:
        spelt = Spelt(written)
        return self._replaced(spelt, [*self._redactor.known.recurring(spelt.reads, self._seen)])

    def _replaced(self, spelt: Spelt, labelled: list[Span]) -> str:
        """Returns the text with pseudonyms for these spans, and for the values that are recognised by their format."""
        text = spelt.reads
        found = self._redactor.by_form(text)
        for start, end, own in labelled:
            if own == "name":
                found += [(*word.span(), own) for word in labels.name_words(text, start, end)]
            elif own not in THINGS:
                found.append((start, end, own))
        changes, end = [], 0
        # In a URL, password@host looks like an e-mail address, but only the password is replaced.
        secrets = {start for start, _, own in found if own == "secret"}
        for start, stop, own in sorted(found, key=lambda one: (one[0], -one[1])):
            if stop > end and not (own == "email" and start in secrets and "://" in text[max(0, start - 80) : start]):
                changes.append((max(start, end), stop, self._pseudonym(own, text[start:stop]) if start >= end else ""))
                end = stop
        return spelt.replaced(changes) if changes else spelt.written

    def _pseudonym(self, kind: str, value: str) -> str:
        """Returns the pseudonym of a value.

        Two spellings of one value get pseudonyms that differ in the same way. Where the pseudonym cannot show the
        difference, the later spelling gets another number.
        """
        kind = "secret" if kind in CREDENTIALS else kind
        fake = pseudonym(kind, value, self._redactor.number(kind, identity(kind, value)))
        if self.given.setdefault(fake, (kind, value)) != (kind, value):
            fake = pseudonym(kind, value, self._redactor.number(kind, f"spelt as {value}"))
        return fake
