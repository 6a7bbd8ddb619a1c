"""Infers which reads a request wants for their own sake. No state shows that, so it goes by what the plays say."""

import re
from collections import Counter
from collections.abc import Sequence

from mulligan.core.claims import is_foreign
from mulligan.core.schemas import words_of
from mulligan.engine.route import Step, said_by
from mulligan.engine.states import StateNode
from mulligan.engine.values import fields_in, has_digit, words, words_in, words_of_value
from mulligan.rollout.finding.plays import Play

Reply = tuple[str, str]
"""A tool's name, and the key of what it returned."""
_Value = frozenset[str]
"""The words of one value in a reply."""
_SHORT, _STEM = 3, 5
_CONDITION = re.compile(r"\b(if|unless|only|whether|provided|in case|as long as|depending)\b", re.IGNORECASE)


def reply_of(node: StateNode) -> Reply:
    return node.call.name, node.result_key


def revealed_by(node: StateNode) -> frozenset[str]:
    """Returns the words of a reply, without those that only repeat the call."""
    return words_in(node.result.text).difference(words(node.call.arguments))


def _values_in(step: Step) -> set[_Value]:
    """Returns the values that a reply adds to its call and the user's lines. In prose, they are ids and numbers."""
    new = revealed_by(step.node) - said_by(step.node, step.turn)
    whole = (frozenset(words_of_value(one)) for _, one in fields_in(step.node.result.text) if not isinstance(one, bool))
    return {value for value in whole if value & new} | {frozenset([word]) for word in new if has_digit(word)}


def _only_echoes(step: Step) -> bool:
    """Returns whether a reply has values that all repeat its call, as when a tool enters a folder or prints a text."""
    values = [words_of_value(one) for _, one in fields_in(step.node.result.text) if not isinstance(one, bool | None)]
    return any(values) and {word for value in values for word in value} <= set(words(step.call.arguments))


def _is_quoted(value: _Value, said: set[str]) -> bool:
    """Returns whether the agent said a value. Half of a long text will do, but a short value must be whole."""
    return value <= said or (len(value) > _SHORT and 2 * len(value & said) >= len(value))


def _stems(value: object) -> set[str]:
    return {word[:_STEM] for word in words(value) if len(word) > _SHORT or has_digit(word)}


def _likeness(step: Step) -> int:
    """Scores how many words a call shares with the user's line. Its own words count twice, and its description once."""
    task, call = step.node.start.task, step.call
    described = {tool["function"]["name"]: _stems(tool["function"]["description"]) for tool in task.tools}
    spread = Counter(stem for stems in described.values() for stem in stems)
    telling = {stem for stem in described[call.name] if spread[stem] <= max(2, len(described) // 4)}
    line, named = _stems(task.user[step.turn]), _stems([*map(words_of, (call.name, *call.arguments)), call.arguments])
    return 2 * len(line & named) + len((line & telling) - named)


class WantedReads:
    """The reads that one user turn of a request needs, as inferred from the request's plays."""

    def __init__(self, plays: Sequence[Play], turn: int) -> None:
        self._plays, self._turn = plays, turn
        self.support = Counter(one for play in plays for one in {reply_of(step.node) for step in self._steps(play)})
        """For each reply, how many of the plays got it."""
        stated = Counter(value for play in plays for value in self._stated_in(play))
        self._stated = {value for value, count in stated.items() if 2 * count > len(plays)}
        only_reading = [play for play in plays if self._steps(play) and not play.writes_in(turn)]
        self._only_reads = 2 * len(only_reading) > len(plays)

    def _steps(self, play: Play) -> list[Step]:
        return play.route.by_turn[self._turn]

    def _is_common(self, step: Step) -> bool:
        return 2 * self.support[reply_of(step.node)] > len(self._plays)

    def _stated_in(self, play: Play) -> set[_Value]:
        """Returns the values that the agent told the user, and that it had from a read and not from a write."""
        said = set(words_of_value(play.words(self._turn)))
        said -= {word for step in self._steps(play) if step.writes for word in words_in(step.node.result.text)}
        reads = (step for step in self._steps(play) if not step.writes)
        return {value for step in reads for value in _values_in(step) if _is_quoted(value, said)}

    def lacking(self, play: Play) -> int:
        """Counts what a play missed of what most plays found, because it stopped early or looked elsewhere."""
        steps = self._steps(play)
        if self._stated:
            return len(self._stated.difference(*map(_values_in, steps)))
        most_share_one = any(self._is_common(step) for other in self._plays for step in self._steps(other))
        return self._only_reads and not (any(map(self._is_common, steps)) if most_share_one else steps)

    def required(self, play: Play) -> set[Reply]:
        """Returns the replies that a play's route must keep, although no later call takes a value from them."""
        reads = [step for step in self._steps(play) if not step.writes]
        kept = self._answering(reads)
        if self._only_reads and reads:
            kept = self._concluding(reads, kept)
        return {reply_of(step.node) for step in kept}

    def informing(self, play: Play) -> list[Step]:
        """Returns the reads that must stay where they are, ahead of a write that may depend on them."""
        reads = (step for step in self._steps(play) if not step.writes and self._informs_a_write(step, play))
        return list({reply_of(step.node): step for step in reads}.values())

    def _answering(self, reads: Sequence[Step]) -> list[Step]:
        """Returns a few reads that between them give the values which most plays tell the user."""
        kept, left = list[Step](), set(self._stated)
        while giving := [step for step in reads if left & _values_in(step)]:
            kept.append(max(giving, key=lambda one: (self.support[reply_of(one.node)], len(left & _values_in(one)))))
            left -= _values_in(kept[-1])
        return kept

    def _concluding(self, reads: list[Step], quoted: list[Step]) -> list[Step]:
        """Returns the reads that are the purpose of a turn without writes. The turn is judged by the last of them.

        The agent may give a reply's gist without quoting it. So the reads that are most like the user's line count too,
        and so does a later read that builds on them, or that most of several plays made. A read that only echoes its
        call tells the user nothing, so it counts only where no other read bears on the line.
        """
        if quoted or any(step.node.ok and _likeness(step) and not _only_echoes(step) for step in reads):
            reads = [step for step in reads if step in quoted or not _only_echoes(step)]
        best = max((step.node.ok, self.support[reply_of(step.node)]) for step in reads)
        usual = [step for step in reads if (step.node.ok, self.support[reply_of(step.node)]) == best]
        likeness = {step: _likeness(step) for step in reads}
        likest = max(reversed(usual), key=likeness.__getitem__)
        kept = quoted + [likest] * all(likeness[step] < likeness[likest] for step in quoted)
        if len(self._plays) == 1:  # nothing else tells an aside from the answer
            kept = [step for step in kept if 2 * likeness[step] >= likeness[likest]]
        for step in (step for step in reads[min(map(reads.index, kept)) :] if step.node.ok and self._is_common(step)):
            builds_on, several = any(one in kept for one in step.needs.values()), len(self._plays) > 1
            if (several and (builds_on or likeness[step] or not _values_in(step))) or (
                builds_on and (likeness[step] or step in quoted)
            ):
                kept.append(step)
        return kept

    def _informs_a_write(self, read: Step, play: Play) -> bool:
        """Returns whether every play made this read before a write that may depend on it without copying a value.

        That is so if the write has a number that the agent worked out. It is also so if the write is about the same
        thing as the read, and the user or the policy sets a condition, as in "buy it if it is below 50".
        """
        steps, told = self._steps(play), [*(one["content"] for one in play.opening[:-1]), *play.task.rules]
        if not read.node.ok or self.support[reply_of(read.node)] < len(self._plays):
            return False
        told += [play.task.instruction or "", play.task.user[self._turn]]
        about, has_number = set(words(read.call.arguments)), any(map(has_digit, revealed_by(read.node)))
        conditional = any(_CONDITION.search(text) or (about and is_foreign(text)) for text in told)
        for write in (step for step in steps[steps.index(read) :] if step.writes):
            free = write.node.start.tools.free
            own = set(words([value for name, value in write.call.arguments.items() if name not in free]))
            shown = said_by(write.node, self._turn).union(*map(revealed_by, write.node.path[:-1]))
            if (conditional and about <= own) or (has_number and any(map(has_digit, own - shown))):
                return True
        return False
