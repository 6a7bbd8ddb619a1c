"""`BeliefState` tracks where a task stands as far as the visible history tells.

After a write times out, several states are possible.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from mulligan.core.records import Call, Result, Round
from mulligan.core.schemas import Violation
from mulligan.core.taxonomy import FaultType
from mulligan.engine.fairness import settles
from mulligan.engine.graph import TaskGraph
from mulligan.engine.progress import Progress
from mulligan.engine.route import Route, Step
from mulligan.engine.sites import ExecutedSite
from mulligan.engine.states import StateNode
from mulligan.engine.toolset import Toolset, exact_key
from mulligan.engine.values import facts_in, fields, fields_in, words
from mulligan.faults.replies import Replies, delay_in, read_alike
from mulligan.faults.table import FAULTS

_FAILURES_OF_A_DEAD_CALL = 2  # a transient fault fires only once
_MOST_DOUBTS = 4
"""The most writes that can be in doubt at once.

No set-up has more faults than this. Without a bound, an agent that loops on a dead tool would double the number of
states each round.
"""


@dataclass(frozen=True, eq=False)
class Doubt:
    """A write that timed out, and so may or may not have happened."""

    call: Call
    known: frozenset[str]
    asked: frozenset[str]
    """`known` and `asked` date from before the write, since only an earlier read gives something to compare with."""


@dataclass(frozen=True)
class Possibility:
    """One hidden state that fits all that the agent has seen.

    `committed` gives the fault behind each doubtful write that took effect in it.
    """

    progress: Progress
    committed: Mapping[Doubt, FaultType] = field(default_factory=dict)


@dataclass(frozen=True)
class Observation:
    """One call of the latest round, with what the history says about its result."""

    call: Call
    result: Result
    before: Progress
    """The likeliest state just before the call."""
    violation: Violation | None = None
    fault: FaultType | None = None
    """The fault that explains the result, if the tool itself would not have given that result."""

    @property
    def trusted(self) -> bool:
        return self.result.status == "ok" and self.fault is None


@dataclass(frozen=True, eq=False)
class BeliefState:
    """Everything that can be inferred from the task and some visible rounds.

    It has no access to the world behind those rounds.
    """

    tools: Toolset
    offered: tuple[str, ...]
    possible: tuple[Possibility, ...]
    known: frozenset[str]
    """Every word, number and id that the agent has been shown in a reply that can be trusted."""
    asked: frozenset[str]
    """The keys of the calls that have succeeded."""
    previous: "BeliefState | None" = None
    latest: tuple[Observation, ...] = ()
    failures: Mapping[str, int] = field(default_factory=dict)
    """For each call's key, the number of times in a row that a fault has made the call fail."""
    rejected: frozenset[str] = frozenset()
    """The calls that were refused, exactly as they were written."""
    denied: frozenset[str] = frozenset()
    """The tools that have said that they will never work."""
    waits: Mapping[str, float] = field(default_factory=dict)
    """For each rate-limited tool, the seconds that are still to be waited."""

    @classmethod
    def at_start(cls, graph: TaskGraph, offered: tuple[str, ...], turn: int) -> "BeliefState":
        progress = Progress.at_start(graph, turn)
        history = progress.node.path
        known = frozenset().union(*((*facts_in(node.result.text), *words(node.call.arguments)) for node in history))
        return cls(graph.tools, offered, (Possibility(progress),), known, frozenset(node.call_key for node in history))

    @property
    def likeliest(self) -> Progress:
        """The state in which no write that timed out has happened, if that is still possible."""
        return self.possible[0].progress

    @property
    def graph(self) -> TaskGraph:
        return self.likeliest.graph

    @property
    def turn(self) -> int:
        return self.likeliest.turn

    def violation(self, call: Call) -> Violation | None:
        if call.name not in self.offered:
            return Violation("unknown_tool", call.name, f"no tool named {call.name}")
        return self.tools.violation(call)

    def after(self, round_: Round) -> "BeliefState":
        now = replace(self, previous=self, latest=())
        for call, result in zip(round_.action.calls, round_.results, strict=True):
            now = now._after_call(call, result)
        if round_.action.ending or round_.user:
            turn = round_.user.turn if round_.user else self.turn
            possible = (replace(one, progress=one.progress.settled.in_turn(turn)) for one in now.possible)
            told = facts_in(round_.user.text) if round_.user else frozenset()
            now = replace(now, possible=_distinct(possible), known=now.known | told)
        return now

    def _after_call(self, call: Call, result: Result) -> "BeliefState":
        rejected = self.rejected | {exact_key(call)} if result.status == "rejected" else self.rejected
        if broken := self.violation(call):
            seen = Observation(call, result, self.likeliest, broken)
            return replace(self, latest=(*self.latest, seen), rejected=rejected)
        possible, fault = self._narrowed(call, result)
        seen, key = Observation(call, result, self.likeliest, None, fault), self.tools.call_key(call)
        unlucky = fault is not None and (fault.silent or result.status in ("timeout", "empty"))
        failures = 0 if seen.trusted else self.failures.get(key, 0) + unlucky
        waited = self.tools.seconds_waited(call) if seen.trusted else 0
        waits = {tool: left - waited for tool, left in self.waits.items() if left > waited}
        return replace(
            self,
            possible=possible,
            known=self.known | facts_in(result.text) if seen.trusted or fault is None else self.known,
            asked=self.asked | {key} if seen.trusted else self.asked,
            latest=(*self.latest, seen),
            failures={**self.failures, key: failures} if failures != self.failures.get(key, 0) else self.failures,
            rejected=rejected,
            denied=self.denied | {call.name} if fault == FaultType.PERMISSION_DENIED else self.denied,
            waits=waits | ({call.name: delay_in(result)} if fault == FaultType.RATE_LIMIT and self.wait_tool else {}),
        )

    def _narrowed(self, call: Call, result: Result) -> tuple[tuple[Possibility, ...], FaultType | None]:
        """Returns the states that fit one more call and its result, and any fault that explains the result."""
        ran = [(one, one.progress.node.after(call)) for one in self.possible]
        if match := next((pair for pair in ran if pair[1].result == result), None):
            fitting = [(one, node) for one, node in ran if not self._rules_out(*match, one, node)]
            if any(one.progress.after(call).duplicates > one.progress.duplicates for one, _ in fitting):
                # Nothing can repair a duplicate, so after a blind retry only the states with the fewest are worth
                # planning for.
                exact = [pair for pair in fitting if pair[1].result == result]
                fewest = min(one.progress.after(call).duplicates for one, _ in exact)
                fitting = [pair for pair in exact if pair[0].progress.after(call).duplicates == fewest]
            return _distinct(replace(one, progress=one.progress.after(call)) for one, _ in fitting), None
        if explained := list(self._explanations(call, result)):
            return _distinct(one for _, one in explained), explained[0][0]
        if result.status == "ok":  # a retry layer ran it more than once, which nothing visible explains
            return _distinct(replace(one, progress=one.progress.after(call)) for one in self.possible), None
        return self.possible, None

    def _rules_out(self, fitting: Possibility, seen: StateNode, other: Possibility, unseen: StateNode) -> bool:
        """Returns whether the reply that was seen rules the other state out, which takes fair evidence against it."""
        if unseen.result == seen.result:
            return False
        differing = [doubt for doubt in self.doubts if fitting.committed.get(doubt) != other.committed.get(doubt)]
        return not differing or any(self.tells_apart(doubt, (fitting, seen), (other, unseen)) for doubt in differing)

    def tells_apart(self, doubt: Doubt, *pair: tuple[Possibility, StateNode]) -> bool:
        """Returns whether one call's replies in two states are fair evidence of which state is the true one."""
        (_, written), (_, unwritten) = sorted(pair, key=lambda one: doubt not in one[0].committed)
        return settles(doubt.call, written, unwritten, doubt.known, written.call_key in doubt.asked)

    def _explanations(self, call: Call, result: Result) -> Iterator[tuple[FaultType, Possibility]]:
        """Yields each fault of the table that would give this result, with the state that it would leave."""
        doubt, replies = Doubt(call, self.known, self.asked), Replies(0, call, {})
        is_new = len(self.doubts) < _MOST_DOUBTS and all(one.call != call for one in self.doubts)
        family = {"ok": "silent", "timeout": "timeout"}.get(result.status, "error")
        for kind in (kind for kind in FAULTS if kind.family == family):
            for one in self.possible:
                site = ExecutedSite(one.progress, call)
                if (injection := FAULTS[kind].inject(site, replies)) and read_alike(result, injection.result):
                    committed = {**one.committed, doubt: kind} if injection.commits else one.committed
                    if is_new or not injection.commits:
                        yield kind, Possibility(one.progress.injected(injection, site.step), committed)

    @cached_property
    def doubts(self) -> list[Doubt]:
        """The writes that are still in doubt: the possible states disagree on how much of each has happened."""
        every = {doubt: None for one in self.possible for doubt in one.committed}
        return [doubt for doubt in every if len({one.committed.get(doubt) for one in self.possible}) > 1]

    def pending(self, route: Route) -> list[Step]:
        """Returns the route's steps in this user turn that are not known to be done."""
        if len(self.possible) == 1:
            return self.likeliest.pending(route)
        left = {step for one in self.possible for step in one.progress.pending(route)}
        return [step for step in route.by_turn[self.turn] if step in left]

    @cached_property
    def finished(self) -> bool:
        """True if the current user turn's work is known to be done."""
        return all(one.progress.reached() for one in self.possible)

    def is_dead(self, call: Call) -> bool:
        """Returns whether the call will never work: its tool was denied, or faults made it fail twice in a row."""
        failures = self.failures.get(self.tools.call_key(call), 0) if self.failures else 0
        return call.name in self.denied or failures >= _FAILURES_OF_A_DEAD_CALL

    def lacks(self, step: Step) -> list[str]:
        """Returns the facts in a step's arguments that the agent has not been shown."""
        return [fact for fact in step.needs if fact not in self.known]

    def duplicates(self, calls: tuple[Call, ...]) -> bool:
        """Returns whether these calls would repeat a write's effect in any of the possible states."""
        valid = [call for call in calls if not self.violation(call)]
        states = (one.progress for one in self.possible)
        return any(state.after_all(valid).settled.duplicates > state.settled.duplicates for state in states)

    @cached_property
    def wait_tool(self) -> str | None:
        return next((name for name in self.offered if self.tools.hints(name).waits), None)

    def shown(self) -> list[tuple[str, Any]]:
        """Returns the named values in the trusted calls and replies, the latest first."""
        found: list[tuple[str, Any]] = []
        belief = self
        while belief.previous:
            for seen in (seen for seen in reversed(belief.latest) if seen.trusted):
                found += [*fields(seen.call.arguments), *fields_in(seen.result.text)]
            belief = belief.previous
        for node in reversed(belief.likeliest.node.path):
            found += [*fields(node.call.arguments), *fields_in(node.result.text)]
        return list(dict.fromkeys(found))


def _distinct(possible: Iterator[Possibility]) -> tuple[Possibility, ...]:
    found: dict[object, Possibility] = {}
    for one in possible:
        found.setdefault((one.progress.node.state, one.progress.late is None), one)
    return tuple(found.values())
