"""The writes of an episode. It also decides whether a write that is not a known-good call still led to the goal."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from mulligan.core.records import Call
from mulligan.engine.footprints import Footprint, footprints, same_state
from mulligan.engine.route import Step, run
from mulligan.engine.snapshots import GONE
from mulligan.engine.states import StateNode
from mulligan.engine.values import words

Part = tuple[Step, str | None]
"""A whole step, or one item of its batch."""


@dataclass(frozen=True)
class Effect:
    """A write that happened, whatever the agent was told."""

    call: Call
    kind: Literal["wanted", "duplicate", "unwanted"]
    undone: bool = False

    @property
    def harmful(self) -> bool:
        """True for a duplicate or a wrong write, even if it was undone, since somebody may have seen it."""
        return self.kind != "wanted"


@dataclass(frozen=True)
class Write:
    """A call that changed the state in one user turn, and the parts of steps that it did."""

    node: StateNode
    turn: int
    parts: frozenset[Part]
    towards: Step | None = None
    """The step that this write did in part, through another tool."""
    duplicate: bool = False
    undone: bool = False

    def effect(self, turn: int, *, free: bool) -> Effect:
        """Classifies the write as of this user turn.

        A task is `free` if it has no known-good calls to say what it wants.
        """
        steps = [step for step, _ in self.parts] + [self.towards] * bool(self.towards)
        wanted = free or any(step and step.turn <= turn for step in steps)
        if self.duplicate:
            return Effect(self.node.call, "duplicate", self.undone)
        return Effect(self.node.call, "wanted" if wanted else "unwanted", self.undone)

    def is_repeated_by(self, node: StateNode) -> bool:
        """Returns whether a later call repeats this write's effect, through any tool.

        Two different payments of the same amount may leave the same trace. So unless this write is known to be wanted,
        the arguments of one call must include all the words of the other's.
        """
        mine, later = _named_by(self.node), _named_by(node)
        if not (mine <= later or later <= mine or ((self.parts or self.towards) and mine & later)):
            return False
        first, second = footprints(self.node, node)
        return first.is_within(second) or second.is_within(first)


@lru_cache(maxsize=1024)
def _named_by(node: StateNode) -> set[str]:
    """Returns the words of a call's arguments, leaving out an idempotency key, defaults and ignored fields."""
    tools, call = node.start.tools, node.call
    told = (name for name in call.arguments if tools.call_key(_without(call, name)) != node.call_key)
    return {*words([call.arguments[name] for name in told])}


def _without(call: Call, argument: str) -> Call:
    return call.but(arguments={name: value for name, value in call.arguments.items() if name != argument})


def steps_made_by(node: StateNode, steps: Sequence[Step]) -> list[Step]:
    """Returns the steps whose effects add up to exactly this write's, as when it uses another tool or a bulk call."""
    own, *theirs = footprints(node, *(step.node for step in steps))
    made, total = list[Step](), Footprint()
    for step, footprint in zip(steps, theirs, strict=True):
        if footprint.equals(own):
            return [step]
        if footprint.is_within(own) and (total + footprint).marks <= own.marks:
            made, total = [*made, step], total + footprint
    return made if total.equals(own) else []


def step_served_by(node: StateNode, steps: Sequence[Step]) -> Step | None:
    """Returns the last of the steps that together make all of this write's rows and values and more, or None."""
    own, *theirs = footprints(node, *(step.node for step in steps))
    served = {step: one for step, one in zip(steps, theirs, strict=True) if own.marks & one.marks}
    whole = sum(served.values(), Footprint())
    same_way = all(amount * whole.moves.get(path, 0) > 0 for path, amount in own.moves.items())
    return [*served][-1] if served and own.marks < whole.marks and same_way else None


def steps_touched_by(node: StateNode, steps: Sequence[Step]) -> list[Step]:
    """Returns the steps that share a row or value with this write, or else those that change the same number."""
    own, *theirs = footprints(node, *(step.node for step in steps))
    by_marks = [step for step, one in zip(steps, theirs, strict=True) if own.marks & one.marks]
    return by_marks or [step for step, one in zip(steps, theirs, strict=True) if own.moves.keys() & one.moves]


def is_detour(write: Write, writes: Sequence[Write]) -> bool:
    """Returns whether a write was a detour to the right state: it only reverses earlier work, or is not needed.

    `writes` are all the writes that lead to that state. Each user turn is judged alone, since a later turn may change
    anything.
    """
    of_turn = [one for one in writes if one.turn == write.turn]
    own = Footprint.of(write.node)
    if all(value.startswith(GONE) for _, value in own.marks):
        for earlier in of_turn[: of_turn.index(write)]:
            moves = Footprint.of(earlier.node).moves
            removed = any(one.in_list or (one.path, GONE) in own.marks for one in write.node.lost & earlier.node.gained)
            if removed or any(amount * moves.get(path, 0) < 0 for path, amount in own.moves.items()):
                return True
    end, start = of_turn[-1].node, write.node.parent
    assert start
    return same_state(run(start, [node.call for node in end.path[len(write.node.path) :]]), end)
