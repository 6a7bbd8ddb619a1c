"""Finds people's names and street addresses in running text, where nothing labels them.

The name model is slow, so it reads only the words around a mention, which is a run of words that could be a name or a
street. Its verdict on a mention is reused wherever the same words follow the same preceding word.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from mulligan.importers.privacy import streets
from mulligan.importers.privacy.labels import PARTICLES
from mulligan.importers.privacy.recogniser import Entity, Recogniser

_LETTERS = r"A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u052f\u1e00-\u1eff"
_IN_AN_ID = rf"{_LETTERS}0-9_@\\"
_WORD = re.compile(
    rf"(?<![{_IN_AN_ID}#$%/])(?<![{_IN_AN_ID}][.'\u2019-])"
    rf"([{_LETTERS}]++(?:(?:-|['\u2019](?!(?i:s|m|t|d|re|ve|ll)\b))[{_LETTERS}]++)*+)(?![{_IN_AN_ID}=(]|[./-][a-z0-9])"
)
"""Matches a word that stands by itself, and is not part of an id, a path or a call."""
_FEW_WORDS = re.compile(rf"[{_LETTERS}'-]+(?: [{_LETTERS}'-]+){{1,2}}")
_ANY_LETTER = re.compile(f"[{_LETTERS}]")
_SPELT_AS_A_NAME = re.compile(r"(?:Ma?c|De|Di|La|Le|Van)?[^\W\d_][^\W\dA-Z_]*(?:['\u2019-][^\W\d_][^\W\dA-Z_]*)*")
_SENTENCE = re.compile(r"(?:[^\n.!?]++|[.!?](?!\s)|(?<=\b[A-Z])\.|(?<=\b(?:Mr|Ms|Dr|St))\.|(?<=\bMrs)\.)++[.!?]?")
_AROUND, _LONGEST_RUN, _LONGEST_PASSAGE, _LONGEST_WORD = 45, 8, 300, 40
_SURE, _SURE_OF_ONE_WORD = 0.6, 0.8
_INTRODUCES = re.compile(
    r"(?i)\b(i['\u2019]?m|i am|this is|it['\u2019]s|name(d| is|['\u2019]s)?|called|hi|hello|dear|thanks|regards"
    r"|mrs?|ms|dr|(spoke|speak|talk\w*) (to|with)|ask|tell"
    r"|wife|husband|partner|son|daughter|mother|father|friend|colleague)[,.:]? $"
)
"""Matches the words that introduce a name. After them, a word in all lower or upper case is capitalised for the model.
That is not done everywhere, since the model takes most rare words for names once they are capitalised."""
_TRIES_IN_LOWER_CASE = 3
"""How often the model may find that a lower-case word is not a name, before the word is taken for an ordinary one that
the vocabulary lacks."""


@dataclass
class Mentioned:
    """The names, street addresses and places that the running text of one log mentions."""

    names: list[str] = field(default_factory=list)
    streets: list[tuple[str, str]] = field(default_factory=list)
    """The street addresses and their postcodes, as (kind, value) pairs."""
    places: set[str] = field(default_factory=set)
    """The words of well-known places, which stay even if someone in another log has such a name."""


@dataclass(frozen=True)
class _Mention:
    sentence: str
    start: int
    end: int
    key: tuple[str, str, str]
    """The word before the mention, its own words and the word after it. Mentions with one key share a verdict."""
    is_street: bool = False
    as_written: bool = False
    """Whether the model sees the mention as it is written, and not capitalised to look like a name."""

    @property
    def words(self) -> str:
        return self.sentence[self.start : self.end]


def _capitalised(words: str) -> str:
    """Capitalises each word that is in all lower or upper case, and keeps the text's length.

    The model relies on capitals, and misses a name that is all in one case.
    """

    def one(word: re.Match[str]) -> str:
        changed = word[0].title() if word[0].islower() or word[0].isupper() else word[0]
        return changed if len(changed) == len(word[0]) and word[0] not in PARTICLES else word[0]

    return _WORD.sub(one, words)


class Prose:
    """Reads the running text of the logs of one import."""

    def __init__(self, recogniser: Recogniser) -> None:
        self._recogniser = recogniser
        self._verdicts: dict[tuple[str, str, str], list[Entity]] = {}
        """The entities that the model found in each mention, with offsets that count from the mention's start."""
        self._no_name: Counter[str] = Counter()

    def is_ordinary(self, word: str) -> bool:
        return all(map(self._recogniser.is_ordinary, word.lower().split("-")))

    def has_a_plain_word(self, text: str) -> bool:
        """Whether a text has a word that is hardly ever a name, as "Ralph Lauren Polo Shirt" has."""
        return any(
            self.is_ordinary(word) and not self._recogniser.is_often_a_name(word) for word in _WORD.findall(text)
        )

    def _is_a_first_name(self, word: str) -> bool:
        return word.isalpha() and self._recogniser.is_often_a_name(word) and not self.is_ordinary(word)

    def _could_be_a_name(self, word: str, opens: bool, lower_case: bool) -> bool:
        if not 1 < len(word) < _LONGEST_WORD:
            return False
        if word.islower():
            unusual = lower_case and len(word) > 2 and word.isalpha() and not self.is_ordinary(word)
            return unusual and self._no_name[word] < _TRIES_IN_LOWER_CASE
        if word.isupper():  # most words in capitals are codes
            return len(word) > 3 and not self.is_ordinary(word) and (lower_case or self._recogniser.knows(word.title()))
        unusual = not opens or not self.is_ordinary(word) or self._recogniser.is_often_a_name(word)
        return unusual and bool(_SPELT_AS_A_NAME.fullmatch(word))

    def _joins(self, word: str, name: str) -> bool:
        """Whether a word may be part of the name beside it."""
        if name.islower() or name.isupper():
            alike = word.islower() if name.islower() else word.isupper()
            return word.istitle() or (alike and self._recogniser.is_often_a_name(word))
        return word in PARTICLES or word[0].isupper()

    def _runs(self, sentence: str) -> Iterator[_Mention]:
        words = list(_WORD.finditer(sentence))
        texts = [word[1] for word in words]
        # In another language or in code most words are unknown, so there an unknown word does not suggest a name.
        plain = [text for text in texts if text.islower() or text.isupper()]
        english = len(texts) > 1 and " " in sentence and 3 * sum(map(self.is_ordinary, plain)) >= len(plain)
        gaps = [sentence[words[at - 1].end() if at else 0 : word.start()] for at, word in enumerate(words)]
        close = [at > 0 and (gap == " " or (gap == ". " and len(texts[at - 1]) < 4)) for at, gap in enumerate(gaps)]
        taken = [
            self._could_be_a_name(text, not (at and gaps[at] in (" ", ", ") and not texts[at - 1].istitle()), english)
            for at, text in enumerate(texts)
        ]
        for steps, way in ((range(1, len(words)), -1), (range(len(words) - 2, -1, -1), 1)):
            for at in steps:
                if taken[at + way] and not taken[at] and close[max(at, at + way)]:
                    taken[at] = self._joins(texts[at], texts[at + way])
        first = 0
        for at in range(len(words)):
            first = first if at and taken[at - 1] and close[at] and at - first < _LONGEST_RUN else at
            goes_on = at + 1 < len(words) and taken[at + 1] and close[at + 1] and at + 1 - first < _LONGEST_RUN
            if taken[at] and not goes_on:
                start, end = words[first].start(), words[at].end()
                before = texts[first - 1].lower() if first else ""
                after = texts[at + 1].lower() if first == at < len(words) - 1 and self.is_ordinary(texts[at]) else ""
                run = texts[first : at + 1]
                likely = _INTRODUCES.search(sentence, max(0, start - 20), start)
                one_case = "".join(run).islower() or "".join(run).isupper()
                known = len(run) > 1 and any(self._recogniser.knows(word.title()) for word in run)
                as_written = one_case and not (likely or known or self._recogniser.is_often_a_name(run[0]))
                if len(run) > 1 or not as_written:
                    yield _Mention(sentence, start, end, (before, sentence[start:end], after), as_written=as_written)

    def _mentions(self, text: str, of_a_person: bool) -> Iterator[_Mention]:
        if not _ANY_LETTER.search(text):
            return
        if of_a_person and (_FEW_WORDS.fullmatch(text) or self._is_a_first_name(text)):
            # By itself, "Hope Green" is not a person to the model.
            text = f"I spoke with {_capitalised(text) if ' ' in text else text}."
        for sentence in (found[0].strip() for found in _SENTENCE.finditer(text)):
            yield from self._runs(sentence)
        for start, end in streets.candidates(text):
            yield _Mention(text, start, end, ("0", re.sub(r"\d+", "0", text[start:end]), "0"), is_street=True)

    def _ask(self, mentions: Iterable[_Mention]) -> None:
        """Runs the model on these mentions and stores its verdicts. Nearby mentions in a sentence share a passage."""
        asked: list[list[_Mention]] = []
        for _, together in groupby(mentions, lambda one: (one.sentence, one.is_street)):
            groups: list[list[_Mention]] = []
            for one in together:
                near = groups and 0 < one.start - groups[-1][-1].end < 2 * _AROUND
                if near and one.end - groups[-1][0].start < _LONGEST_PASSAGE:
                    groups[-1].append(one)
                else:
                    groups.append([one])
            asked += groups
        passages = list(map(_passage, asked))
        read = self._recogniser.entities([passage for _, passage in passages])
        for group, (offset, _), entities in zip(asked, passages, read, strict=True):
            for one in group:
                start, end = one.start - offset, one.end - offset
                self._verdicts[one.key] = [
                    entity._replace(start=max(entity.start, start) - start, end=min(entity.end, end) - start)
                    for entity in entities
                    if entity.start < end and entity.end > start
                ]
                if one.words.islower() and not any(self._names(one)):
                    self._no_name[one.words] += 1

    def _names(self, mention: _Mention) -> Iterator[str]:
        for entity in self._verdicts[mention.key]:
            name = mention.words if mention.as_written else mention.words[entity.start : entity.end]
            if entity.label == "PER" and entity.score >= (_SURE if " " in mention.words else _SURE_OF_ONE_WORD):
                yield name

    def read(self, texts: Iterable[tuple[str, bool]], labelled: set[str]) -> Mentioned:
        """Returns the names, addresses and places that some texts mention.

        Each text comes with whether its field may hold a person's name. A mention whose words are all in `labelled` is
        already known to be private, so the model is not asked about it.
        """
        every = (one for text, of_a_person in texts for one in self._mentions(text, of_a_person))
        mentions = [one for one in every if one.is_street or not labelled.issuperset(one.words.casefold().split())]
        new: dict[tuple[str, str, str], _Mention] = {}
        for one in mentions:
            if one.key not in self._verdicts:
                new.setdefault(one.key, one)
        self._ask(new.values())
        found = Mentioned()
        for one in mentions:
            labels = {entity.label for entity in self._verdicts[one.key]}
            if one.is_street:
                found.streets += streets.confirmed(one.sentence, one.start, one.end, labels)
                continue
            found.names += self._names(one)
            for entity in (entity for entity in self._verdicts[one.key] if entity.label == "LOC"):
                start, end = one.start + entity.start, one.start + entity.end
                if all(map(self._recogniser.knows, words := _WORD.findall(one.sentence[start:end]))):
                    found.places.update(words if entity.score >= _SURE_OF_ONE_WORD else ())
                elif not all(map(self.is_ordinary, words)):
                    found.streets += streets.numbered(one.sentence, start, end)
        return found


def _passage(group: list[_Mention]) -> tuple[int, str]:
    """Returns the passage around some mentions as the model should see it, after its offset in their sentence."""
    sentence, first, last = group[0].sentence, group[0].start, group[-1].end
    start = sentence.find(" ", first - _AROUND, first) + 1 or first if first > _AROUND else 0
    end = max(sentence.rfind(" ", last, last + _AROUND), last) if last + _AROUND < len(sentence) else len(sentence)
    passage = sentence[start:end]
    if passage.isupper() and len(passage.lower()) == len(passage):
        passage = passage.lower()
    for one in (one for one in group if not one.as_written):
        passage = passage[: one.start - start] + _capitalised(one.words) + passage[one.end - start :]
    return start, passage
