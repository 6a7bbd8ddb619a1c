"""`Route` runs one known-good sequence of calls once, to learn each call's result and the calls that it depends on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from mulligan.core.mentions import lone_letters, numbers
from mulligan.core.records import Call
from mulligan.engine.footprints import same_state
from mulligan.engine.states import StateNode
from mulligan.engine.values import (
    facts_in,
    fields,
    fields_in,
    has_digit,
    is_small_number,
    word_of,
    words,
    words_in,
    words_of_value,
)


@dataclass(eq=False)
class Step:
    """One known-good call, as a node of its route's graph."""

    id: str
    """The tool's name and the number of its call on the route, such as `refund#2`."""
    turn: int
    node: StateNode
    """The state after this step on the route."""
    needs: dict[str, "Step | None"]
    """The facts in the arguments that the user's lines do not give, each with the step whose reply first shows it.

    None in place of a step means that the fact comes from the task's instruction.
    """
    gives: set[str] = field(default_factory=set)
    """The facts in the step's reply that a later step or the answer needs."""

    @property
    def call(self) -> Call:
        return self.node.call

    @property
    def writes(self) -> bool:
        return self.node.wrote

    @cached_property
    def batch(self) -> str | None:
        """The name of the step's list argument, if writing the two halves of that list in turn gives the same state."""
        for name, items in self.call.arguments.items() if self.writes and self.node.parent else ():
            if isinstance(items, list) and len(items) > 1 and self.node.parent:
                half = self.node.parent.after(self.with_items(name, items[: len(items) // 2]))
                rest = half.after(self.with_items(name, items[len(items) // 2 :])) if half.wrote else half
                if half.wrote and rest.wrote and rest.state == self.node.state:
                    return name
        return None

    def with_items(self, name: str, items: list[Any]) -> Call:
        return self.call.but(arguments=self.call.arguments | {name: items})


def said_by(node: StateNode, turn: int) -> frozenset[str]:
    """Returns the words of the system prompt and of the user's lines, up to and including this user turn."""
    task = node.start.task
    return _words_and_numbers(" ".join([task.system or "", *task.user[: turn + 1]]))


@lru_cache(maxsize=1024)
def _words_and_numbers(text: str) -> frozenset[str]:
    """Returns the text's words, and each number also in plain form, so that "20,000" matches 20000."""
    values = (float(one) for readings in numbers(text) for one in readings)
    return frozenset(own := words_of_value(text)).union(lone_letters(own), *map(words_of_value, values))


def run(node: StateNode, calls: Sequence[Call]) -> StateNode:
    for call in calls:
        node = node.after(call)
    return node


class Route:
    """The steps of one route through all user turns.

    Call B depends on call A if it takes a value from A's reply, or if swapping the two changes a reply or the state. A
    write also waits for an earlier read that feeds no call, since that read may be its condition.
    """

    def __init__(self, root: StateNode, turns: Sequence[Sequence[Call]], names: Mapping[str, str]) -> None:
        """`names` gives a tool's name in step ids, where that is not the name that the agent sees."""
        self.steps: list[Step] = []
        self.by_turn: list[list[Step]] = []
        self.starts: list[StateNode] = []
        """The state before each user turn."""
        self.goals: list[StateNode] = []
        """The state after each user turn."""
        made, node = Counter[str](), root
        for turn, calls in enumerate(turns):
            self.starts.append(node := run(node, [call for call in calls if not call.name]))
            self.by_turn.append([])
            for call in (call for call in calls if call.name):
                made[name := names.get(call.name, call.name)] += 1
                step = Step(f"{name}#{made[name]}", turn, node := node.after(call), self._needs(call, node, turn))
                self.steps.append(step)
                self.by_turn[turn].append(step)
            self.goals.append(node)
        self._before: dict[int, dict[Step, frozenset[Step]]] = {}

    def _needs(self, call: Call, node: StateNode, turn: int) -> dict[str, Step | None]:
        tools, said, needs = node.start.tools, said_by(node, turn), dict[str, Step | None]()
        task, known = node.start.task, tools.parameters[call.name]["properties"]
        untold = words_in(task.instruction or "") - _words_and_numbers(" ".join(task.user[: turn + 1]))
        for name, value in fields({name: value for name, value in call.arguments.items() if name not in tools.free}):
            schema = known.get(name)
            if isinstance(value, bool) or name in tools.free or (isinstance(schema, dict) and "enum" in schema):
                continue
            own = words_of_value(value)
            shown = (one for step in self.steps for _, one in fields_in(step.node.result.text))
            copied = len(own) == 1 or any(value == one or (lone_letters(own) and value in str(one)) for one in shown)
            for word in own:  # in a text that the agent wrote itself, only the ids come from a reply
                source = self.source_of(word, name, word in said) if copied or has_digit(word) else None
                if source:
                    needs[source[0]] = source[1]
                    source[1].gives.add(source[0])
                elif word in untold:  # the system prompt may hold the same word by chance
                    needs[word] = None
        return needs

    def source_of(self, word: str, name: str, said: bool) -> tuple[str, Step] | None:
        """Returns the fact for a word and the first step whose reply shows it.

        A small number is first looked for under its field name.
        """
        showing = [step for step in self.steps if word in words_in(step.node.result.text)]
        if not (is_small_number(word) and showing):
            return (word, showing[0]) if showing and not said else None
        named = [step for step in showing if f"{name}={word}" in facts_in(step.node.result.text)]
        if said and not named:
            return None
        step = (named or showing)[0]
        fact = f"{name}={word}" if named else min(f for f in facts_in(step.node.result.text) if f.endswith(f"={word}"))
        return word if step.writes else fact, step  # another read may show a lost reply's value under another name

    def users_of(self, step: Step) -> list[Step]:
        """Returns the steps that take a value from this step's reply."""
        return [other for other in self.steps if step in other.needs.values()] if step.gives else []

    def before(self, step: Step) -> frozenset[Step]:
        """Returns the steps of the same user turn that this step depends on, directly or not."""
        if step.turn not in self._before:
            self._before[step.turn] = self._ordered(step.turn)
        return self._before[step.turn][step]

    def _ordered(self, turn: int) -> dict[Step, frozenset[Step]]:
        """Finds each step's dependencies by running it as early as its known edges allow.

        If running the resulting waves gives other results or another state, the steps keep their original order.
        """
        steps, start = self.by_turn[turn], self.starts[turn]
        before: dict[Step, frozenset[Step]] = {}
        for at, step in enumerate(steps):
            earlier = steps[:at]
            edges = {other for other in earlier if _must_follow(step, other)}
            while True:
                before[step] = frozenset(edges).union(*(before[other] for other in edges))
                free = [other for other in earlier if other not in before[step]]

                def may_overtake(some: list[Step], step: Step = step, earlier: list[Step] = earlier) -> bool:
                    return _gives_the_same(start, [*(one for one in earlier if one not in some), step, *some], step)

                if not free or may_overtake(free):
                    break
                edges.add(next(free[-n] for n in range(1, len(free) + 1) if not may_overtake(free[-n:])))
        waves = _waves(steps, before)
        if steps and not _gives_the_same(start, sorted(steps, key=waves.__getitem__), steps[-1]):
            return {step: frozenset(steps[:at]) for at, step in enumerate(steps)}
        return before

    def fed_by_a_reply(self, step: Step, value: Any) -> list[str]:
        """Returns the facts in one of the step's argument values that come from a reply."""
        own = words(value)
        return [fact for fact, source in step.needs.items() if source and word_of(fact) in own]


def _must_follow(step: Step, earlier: Step) -> bool:
    """Returns whether a step is known to depend on an earlier one without trying the other order.

    A read that gives no value may still be the condition for a write, and an error may be the reason for a later call.
    """
    return (
        earlier in step.needs.values()
        or not earlier.node.ok
        or earlier.node.call_key == step.node.call_key
        or step.call.name == step.node.start.tools.stop
        or (step.writes and not earlier.writes and not earlier.gives)
    )


def _gives_the_same(node: StateNode, order: Sequence[Step], last: Step) -> bool:
    for step in order:
        node = node.after(step.call)
        if node is not step.node and node.result_key != step.node.result_key:
            return False
    return same_state(node, last.node)


def _waves(steps: Sequence[Step], before: Mapping[Step, frozenset[Step]]) -> dict[Step, int]:
    waves: dict[Step, int] = {}
    for step in steps:
        waves[step] = 1 + max((waves[other] for other in before[step]), default=0)
    return waves
