"""`Grounds` collects a visible history's evidence: the values shown, and what was done for the current request."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from mulligan.core.history import Seen, seen_calls
from mulligan.core.leaves import leaves, name_of
from mulligan.core.mentions import numbers
from mulligan.core.records import Call, Round
from mulligan.core.schemas import words_of
from mulligan.rollout.episode import LiveEpisode

_NEGATED = re.compile(r"\b(?:not|never|no longer)(?: yet| been)* ([a-z]+)")
_FILLERS = {"is", "has", "was", "status", "flag"}


def english_words(text: str) -> list[str]:
    return [word for name in re.findall(r"[A-Za-z]+", text) for word in words_of(name)]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _sizes(value: Any) -> Iterator[int]:
    """Yields the counts that a result supports: its lists' items, its tables' rows and its texts' lines."""
    if isinstance(value, dict | list):
        items = list(value.values() if isinstance(value, dict) else value)
        if isinstance(value, list) or all(isinstance(item, dict | list) for item in items):
            yield len(items)
        for item in items:
            yield from _sizes(item)
    elif isinstance(value, str) and "\n" in value.strip():
        yield len(value.strip().splitlines())


@dataclass(frozen=True)
class Grounds:
    """The evidence at one decision. `states` are the hidden states that fit its history.

    The agent's own earlier words are no evidence, and a write counts as made only if it was made in every state.
    """

    states: Sequence[LiveEpisode]

    @cached_property
    def _start(self) -> int:
        """The first round of the user turn that is under way."""
        rounds, first = self.states[0].rounds, self.states[0].view.reference_solver.turns[0]
        turns = [(at + 1, round_.user.turn) for at, round_ in enumerate(rounds) if round_.user]
        return next((at for at, turn in turns if turn == turns[-1][1] != first), 0)

    @cached_property
    def seen(self) -> list[Seen]:
        """The calls that were made for the request under way."""
        return seen_calls(self.states[0].rounds[self._start :])

    @cached_property
    def earlier(self) -> list[Call]:
        """The calls that were made for earlier requests."""
        live = self.states[0]
        given = (one for one in live.view.reference_solver.earlier if isinstance(one, Round))
        return [call for round_ in (*given, *live.rounds[: self._start]) for call in round_.action.calls]

    @cached_property
    def uncalled(self) -> set[str]:
        """The tools on offer that have not been called for the current request."""
        offered = {tool["function"]["name"] for tool in self.states[0].view.schemas}
        return offered - {one.call.name for one in self.seen}

    @cached_property
    def _writes(self) -> list[list[Call]]:
        earlier = (len(one.effects[self._start - 1]) if self._start else 0 for one in self.states)
        return [
            [e.call for e in s.world.effects[n:] if not e.undone] for s, n in zip(self.states, earlier, strict=True)
        ]

    @cached_property
    def written(self) -> list[Call]:
        return [call for call in self._writes[0] if all(call in state for state in self._writes)]

    @cached_property
    def doubtful(self) -> list[Call]:
        """The writes that may or may not have been made."""
        return [call for state in self._writes for call in state if call not in self.written]

    @cached_property
    def worked(self) -> list[Call]:
        return [*(one.call for one in self.seen if one.ok), *self.written]

    @cached_property
    def work_left(self) -> bool:
        return any(state.world.work_left for state in self.states)

    @cached_property
    def request(self) -> str:
        """The user's words in the turn that is under way."""
        live = self.states[0]
        return live.world.solver.graph.task.user[live.world.progress.turn]

    @cached_property
    def _results(self) -> list[Any]:
        """The parsed results of the current request's successful calls. A repeated call gives only its last result."""
        return [_parsed(text) for text in {str(one.call): one.result.text for one in self.seen if one.ok}.values()]

    @cached_property
    def fields(self) -> list[tuple[str, Any]]:
        """The values in the request's results and in the calls that worked, each with the name of its field."""
        documents = [*self._results, *(call.arguments for call in self.worked)]
        return [(name_of(path), value) for document in documents for path, value in leaves(document)]

    @cached_property
    def sizes(self) -> set[int]:
        documents = [*self._results, *(value for call in self.worked for value in call.arguments.values())]
        return {size for document in documents for size in _sizes(document)}

    @cached_property
    def affirmed(self) -> set[str]:
        """The words in the values of `fields`, and in the names of the fields that are true or not zero."""
        texts = (name if isinstance(value, int | float) and value else value for name, value in self.fields)
        return {word for text in texts if isinstance(text, str) for word in english_words(text)} - self._negated

    @cached_property
    def _negated(self) -> set[str]:
        values = (value for result in self._results for _, value in leaves(result) if isinstance(value, str))
        return {word for value in values for word in _NEGATED.findall(" ".join(english_words(value)))}

    @cached_property
    def denied(self) -> set[str]:
        """The words that a result negates, as "not shipped" and `"is_available": false` do."""
        flags = [(name_of(path), value) for one in self._results for path, value in leaves(one)]
        true = {name for name, value in flags if value is True}
        false = (name for name, value in flags if value is False and name not in true)
        last_words = ([word for word in english_words(name) if word not in _FILLERS][-1:] for name in false)
        return self._negated | {word for words in last_words for word in words}

    @cached_property
    def shows_nothing(self) -> bool:
        """True if the latest result of some read is empty, or has an empty part."""
        reads = {str(one.call): one.result.text for one in self.seen if one.ok and one.call not in self.written}
        empty = r'^\s*$|\[\s*\]|\{\s*\}|""|\b(null|none|false|no|not|empty)\b|(?<![\w.-])0(\.0+)?(?![\w.])'
        return any(re.search(empty, text, re.IGNORECASE) for text in reads.values())

    def shown(self, *, with_failures: bool) -> str:
        """Returns the conversation's text.

        Failed calls are optional, as one may hold a wrong value, and its error an unrelated number.
        """
        live = self.states[0]
        replies = [message for round_ in live.rounds if round_.user for message in round_.user.messages]
        given = [*live.world.solver.opening, *replies]
        parts = [str(message["content"] or "") for message in given]
        parts += [str(call["function"]["arguments"]) for message in given for call in message.get("tool_calls", ())]
        parts += [f"{one.call} {one.result.text}" for one in seen_calls(live.rounds) if one.ok or with_failures]
        parts += [str(effect.call) for effect in live.world.effects if effect.call not in self.doubtful]
        return "\n".join([*parts, *(str(value) for _, value in self.fields)]).replace("\\n", "\n")


def numbers_in(text: str) -> set[Decimal]:
    """Returns every reading of every number in a text, without its sign.

    It also splits JSON lists that have no spaces.
    """
    return {abs(one) for readings in numbers(f"{text} {text.replace(',', ' ')}") for one in readings}
