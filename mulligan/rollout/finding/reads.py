"""Which reads a request wants for their own sake. No state shows that, so it goes by what the plays say and share."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

from mulligan.core.claims import is_foreign
from mulligan.engine.route import Step, said_by
from mulligan.engine.states import StateNode
from mulligan.engine.values import fields_in, has_digit, words, words_in, words_of_value
from mulligan.rollout.finding.plays import Play

T = TypeVar("T")
Reply = tuple[str, str]
"""A tool's name, and the key of what it returned."""
_Value = frozenset[str]
"""The words of one value in a reply."""
_CONDITION = re.compile(r"\b(if|unless|only|whether|provided|in case|as long as|depending)\b", re.IGNORECASE)


def reply_of(node: StateNode) -> Reply:
    return node.call.name, node.result_key


def revealed_by(node: StateNode) -> frozenset[str]:
    """The words of a reply, without those that only repeat the call."""
    return words_in(node.result.text).difference(words(node.call.arguments))


def _values_in(step: Step) -> set[_Value]:
    """The values that a reply adds to its call and the user's lines. In running text, they are its ids and numbers."""
    new = revealed_by(step.node) - said_by(step.node, step.turn)
    whole = (frozenset(words_of_value(one)) for _, one in fields_in(step.node.result.text) if not isinstance(one, bool))
    return {value for value in whole if value & new} | {frozenset([word]) for word in new if has_digit(word)}


class WantedReads:
    """What the plays of one request tell about the reads of one of its user turns."""

    def __init__(self, plays: Sequence[Play], turn: int) -> None:
        self._plays, self._turn = plays, turn
        self.support = Counter(one for play in plays for one in {reply_of(step.node) for step in self._steps(play)})
        """For each reply, how many of the plays got it."""
        self._stated = self._in_most(map(self._stated_in, plays))
        only_read = self._in_most({not play.writes_in(turn) and bool(self._steps(play))} for play in plays)
        self._only_reads = True in only_read

    def _steps(self, play: Play) -> list[Step]:
        return play.route.by_turn[self._turn]

    def _in_most(self, each: Iterable[set[T]]) -> set[T]:
        counts = Counter(item for items in each for item in items)
        return {item for item, count in counts.items() if 2 * count > len(self._plays)}

    def _is_common(self, step: Step) -> bool:
        return 2 * self.support[reply_of(step.node)] > len(self._plays)

    def _stated_in(self, play: Play) -> set[_Value]:
        """The values that the agent told the user, and that it had from a read and not from a write."""
        said = set(words_of_value(play.words(self._turn)))
        said -= {word for step in self._steps(play) if step.writes for word in words_in(step.node.result.text)}
        reads = (step for step in self._steps(play) if not step.writes)
        return {value for step in reads for value in _values_in(step) if value <= said}

    def lacking(self, play: Play) -> int:
        """How much a play missed of what most found out, because it stopped early or looked up another thing."""
        steps = self._steps(play)
        if self._stated:
            return len(self._stated.difference(*map(_values_in, steps)))
        most_share_one = any(self._is_common(step) for other in self._plays for step in self._steps(other))
        return self._only_reads and not (any(map(self._is_common, steps)) if most_share_one else steps)

    def required(self, play: Play) -> set[Reply]:
        """The replies that a play's route must keep, although no later call takes a value from them."""
        reads = [step for step in self._steps(play) if not step.writes]
        kept = self._answering(reads)
        if self._only_reads and reads:
            kept += self._concluding(reads, kept)
        kept += [step for step in reads if self._informs_a_write(step, play)]
        return {reply_of(step.node) for step in kept}

    def _answering(self, reads: Sequence[Step]) -> list[Step]:
        """A few reads that between them give the values which most plays tell the user."""
        kept, left = list[Step](), set(self._stated)
        while giving := [step for step in reads if left & _values_in(step)]:
            kept.append(max(giving, key=lambda one: (self.support[reply_of(one.node)], len(left & _values_in(one)))))
            left -= _values_in(kept[-1])
        return kept

    def _concluding(self, reads: list[Step], answering: Sequence[Step]) -> list[Step]:
        """The read at which a turn without writes has arrived, where the agent's words do not quote it.

        After the reads that they do quote, that is one which builds on an earlier reply or has nothing to quote.
        """
        if not answering:
            ranked = sorted(reads, key=lambda step: (step.node.ok, self.support[reply_of(step.node)]))
            return ranked[-1:]
        later = (step for step in reads[max(map(reads.index, answering)) :] if step.node.ok and self._is_common(step))
        return [step for step in later if not _values_in(step) or any(one in answering for one in step.needs.values())]

    def _informs_a_write(self, read: Step, play: Play) -> bool:
        """Whether every play made this read before a write that may hang on it, though it copies no value from it.

        The write has a number that the agent worked out. Or it is about the same thing as the read, and the user or the
        policy sets a condition, as in "buy it if it is below 50".
        """
        steps, told = self._steps(play), [*(one["content"] for one in play.opening[:-1]), *play.task.rules]
        if not read.node.ok or self.support[reply_of(read.node)] < len(self._plays):
            return False
        told += [play.task.instruction or "", play.task.user[self._turn]]
        conditional = any(_CONDITION.search(text) or is_foreign(text) for text in told)
        about, has_number = set(words(read.call.arguments)), any(map(has_digit, revealed_by(read.node)))
        for write in (step for step in steps[steps.index(read) :] if step.writes):
            free = write.node.start.tools.free
            own = set(words([value for name, value in write.call.arguments.items() if name not in free]))
            shown = said_by(write.node, self._turn).union(*map(revealed_by, write.node.path[:-1]))
            if (conditional and about <= own) or (has_number and any(map(has_digit, own - shown))):
                return True
        return False
