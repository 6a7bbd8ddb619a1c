"""Cuts a play down to the calls that it needs. Each shorter route is run, and kept only if it does as well."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from mulligan.core.records import Call
from mulligan.engine.route import Step
from mulligan.engine.states import StateNode
from mulligan.engine.values import word_of
from mulligan.rollout.finding.plays import Play, same_states
from mulligan.rollout.finding.reads import WantedReads, reply_of, revealed_by


@dataclass(frozen=True, eq=False)
class CutRoute:
    """The calls that remain of a play after cutting."""

    play: Play
    calls: tuple[tuple[Call, ...], ...]
    goals: list[StateNode]
    """The state after each user turn."""
    unchecked: list[Call]
    """The writes that were cut although they change the state, since the environment's check passes without them."""

    @property
    def writes(self) -> bool:
        """True if any user turn leaves a changed state."""
        return any(goal.state for goal in self.goals)

    @property
    def tools(self) -> Counter[tuple[int, str]]:
        """The number of times that each user turn calls each tool."""
        return Counter((turn, call.name) for turn, calls in enumerate(self.calls) for call in calls)


class Cutter:
    """Removes steps from one play, alone, in pairs and in runs, for as long as the rest still works.

    The rest works if each call succeeds as it did, each value that came from a reply still does, the wanted reads are
    made, and each user turn leaves the same state. A hand-off always stays. If the environment has a check, the check
    must pass, and a write is cut if the check passes without it.
    """

    def __init__(self, play: Play, wanted: Sequence[WantedReads]) -> None:
        self._play, self._wanted = play, wanted
        self._required = [turn.required(play) for turn in wanted]
        self._fixed = {step for turn in wanted for step in turn.informing(play)}
        self._fixed |= {step for step in play.route.steps if step.call.name == play.task.stop and step.node.ok}
        self._nodes = {step: step.node for step in play.route.steps}
        self._goals, self._unchecked = play.route.goals, list[Call]()
        self._taken: dict[Step, set[str]] = {}
        """For each step, the words of its call that an earlier reply revealed."""
        shown: set[str] = set()
        for step in play.route.steps:
            self._taken[step] = {word_of(fact) for fact, source in step.needs.items() if source} & shown
            shown |= revealed_by(step.node)

    def cut(self) -> CutRoute:
        for groups in (self._single_steps, self._several_steps, self._single_steps):
            while [group for group in list(groups()) if self._removes(group)]:
                pass
        return CutRoute(self._play, self._by_turn(), self._goals, self._unchecked)

    def _single_steps(self) -> Iterator[Sequence[Step]]:
        """Yields each step alone, in the order in which to try removing them.

        Of two calls that would each do, this keeps the call that worked, that more plays made, or that came later.
        """
        support = {step: self._wanted[step.turn].support[reply_of(step.node)] for step in self._nodes}
        return ([step] for step in sorted(self._nodes, key=lambda step: (step.node.ok, support[step])))

    def _several_steps(self) -> Iterator[Sequence[Step]]:
        """Yields pairs and runs of steps, since some can only be removed together, such as a write and its undo."""
        for turn in range(len(self._goals)):
            steps = [step for step in self._nodes if step.turn == turn]
            yield from combinations(steps, 2)
            yield from (steps[start:end] for start, end in combinations(range(len(steps) + 1), 2) if end > start + 2)

    def _removes(self, group: Sequence[Step]) -> bool:
        """Removes these steps if the rest still works, and returns whether it did."""
        if any(step not in self._nodes or step in self._fixed for step in group):
            return False
        writes = [step.call for step in group if self._nodes[step].wrote]
        has_check = self._play.root.start.sandbox.has_check
        if not (ran := self._run_without(group, keep_states=not (has_check and writes))):
            return False
        nodes, goals = ran
        same = same_states(goals, self._goals)
        # A check sees the last state alone, so it cannot vouch for cutting a write that a later turn overwrites.
        if (not same and same_states(goals[-1:], self._goals[-1:])) or (
            has_check and not self._play.passes_check(nodes)
        ):
            return False
        self._nodes, self._goals = nodes, goals
        self._unchecked += [] if same else writes
        return True

    def _run_without(
        self, group: Sequence[Step], *, keep_states: bool
    ) -> tuple[dict[Step, StateNode], list[StateNode]] | None:
        """Runs the other steps. Returns the states after each step and each user turn, or None if anything fails."""
        node, shown, nodes, goals = self._play.root, set[str](), dict[Step, StateNode](), list[StateNode]()
        for turn, goal in enumerate(self._goals):
            missing = set(self._required[turn])
            for step in (step for step in self._nodes if step.turn == turn and step not in group):
                if not self._taken[step] <= shown or (node := node.after(step.call)).ok != step.node.ok:
                    return None
                nodes[step] = node
                shown |= revealed_by(node)
                missing.discard(reply_of(node))
            if missing or (keep_states and not same_states([node], [goal])):
                return None
            goals.append(node)
        return nodes, goals

    def _by_turn(self) -> tuple[tuple[Call, ...], ...]:
        """Returns the remaining calls of each user turn.

        A turn without writes is judged by its last read, so a read that only serves a later turn is moved there.
        """
        turns, carried = [], list[StateNode]()
        for turn, required in enumerate(self._required):
            nodes = [*carried, *(node for step, node in self._nodes.items() if step.turn == turn)]
            end = len(nodes)
            if turn < len(self._required) - 1 and not any(node.wrote for node in nodes):
                end = max((at for at, node in enumerate(nodes, 1) if reply_of(node) in required), default=0)
            turns.append(tuple(node.call for node in nodes[:end]))
            carried = nodes[end:]
        return tuple(turns)
