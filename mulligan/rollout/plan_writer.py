"""Writes the whole plan graph for a scripted move under the `plan` protocol."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from mulligan.core.history import seen_calls
from mulligan.core.leaves import KeyPath
from mulligan.core.records import Call, Json, Node, Round
from mulligan.engine.base import Move
from mulligan.engine.belief import BeliefState
from mulligan.engine.reference import outlook
from mulligan.engine.route import Step
from mulligan.engine.values import facts_in
from mulligan.importers.files import unpacked
from mulligan.models.plans import executed_nodes


def plan_of(move: Move, belief: BeliefState, rounds: Sequence[Round]) -> list[Node]:
    """Returns a move's plan: the nodes that have run, those that the move runs now, and the task's remaining steps."""
    plan = _Plan(belief, rounds)
    running = [plan.add_call(call) for call in ([] if move.ending else move.calls)]
    dropped = {step for step in plan.left if step.id in move.dropped}
    for step in plan.left if running else ():
        if step not in plan.node_of and dropped.isdisjoint({step, *plan.route.before(step)}):
            plan.add_later(step, running)
    return plan.closed()


class _Plan:
    """A plan that is being written."""

    def __init__(self, belief: BeliefState, rounds: Sequence[Round]) -> None:
        view = outlook(belief)
        self._belief, self.route, self.left = belief, view.route, view.open
        self._nodes = {"root": Node(id="root", status="done")}
        for name, node in executed_nodes(rounds).items():
            self._nodes[name] = node.but(dep=tuple(dep for dep in node.dep if dep in self._nodes))
        self._replies = [
            (rounds[seen.round].action.node_ids[seen.position], facts_in(seen.result.text))
            for seen in seen_calls(rounds)
            if seen.ok
        ]
        self.node_of: dict[Step, str] = {}
        """The id of the node that will do each remaining step."""

    def _add(self, stem: str, name: str, para: Json, deps: list[str]) -> str:
        fresh = next(i for n in count(1) if (i := stem if n == 1 else f"{stem}_{n}") not in self._nodes)
        self._nodes[fresh] = Node(id=fresh, name=name, para=para, dep=tuple(dict.fromkeys(deps)) or ("root",))
        return fresh

    def _add_step(self, step: Step, para: Json, awaited: list[str]) -> str:
        """Adds a step's node, which depends on the latest finished node that has shown each of its values."""
        shown = (next((name for name, facts in reversed(self._replies) if fact in facts), None) for fact in step.needs)
        stem = str(self.route.steps.index(step) + 1)
        self.node_of[step] = self._add(stem, step.call.name, para, [*filter(None, shown), *awaited])
        return self.node_of[step]

    def add_call(self, call: Call) -> str:
        own = [step for step in self.left if step.call.name == call.name and step not in self.node_of]
        if step := next((step for step in own if step.call == call), next(iter(own), None)):
            return self._add_step(step, call.arguments, [])
        return self._add("x", call.name, call.arguments, [])

    def add_later(self, step: Step, running: list[str]) -> None:
        """Adds a step for a later round.

        If it waits for no other step, it waits for this round's nodes, or else it would run now.
        """
        earlier = [one for one in self.left if one in self.route.before(step) and one in self.node_of]
        implied = frozenset().union(*map(self.route.before, earlier))
        direct = [one for one in earlier if one in step.needs.values() or one not in implied]
        para = self._with_references(step, self._belief.likeliest.call_for(step).arguments, "")
        self._add_step(step, para, [self.node_of[one] for one in direct] or running)

    def _with_references(self, step: Step, value: Any, name: str) -> Any:
        """Replaces each value that the agent has not seen yet with a reference to the reply that will hold it."""
        unseen = [fact for fact in self.route.fed_by_a_reply(step, value) if fact not in self._belief.known]
        source = step.needs[unseen[0]] if unseen else None
        path = _path_to(value, unpacked(source.node.result.text)) if source else None
        if isinstance(value, dict) and not path:
            return {key: self._with_references(step, item, key) for key, item in value.items()}
        if source is None:
            return value
        return f"${self.node_of.get(source, source.call.name)}.{'.'.join(map(str, path or [name]))}"

    def closed(self) -> list[Node]:
        nodes = [node for node in self._nodes.values() if node.status != "failed"]
        awaited = {dep for node in nodes for dep in node.dep}
        self._add("response", "", {}, [node.id for node in nodes if node.id not in awaited])
        return list(self._nodes.values())


def _path_to(value: Any, reply: Any) -> KeyPath | None:
    """Returns the path of fields to a value in a reply.

    Lists are not searched, as a plan cannot know a row's position beforehand.
    """
    for key, item in reply.items() if isinstance(reply, dict) else ():
        if item == value:
            return (key,)
        if key.isidentifier() and (path := _path_to(value, item)):
            return (key, *path)
    return None
