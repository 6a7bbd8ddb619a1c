"""`Progress` tracks how far a task has come in one state: which steps are done, and whether each write was wanted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from mulligan.core.records import Call
from mulligan.engine.footprints import same_state
from mulligan.engine.graph import TaskGraph, answering_read
from mulligan.engine.route import Route, Step
from mulligan.engine.states import StateNode
from mulligan.engine.toolset import exact_key
from mulligan.engine.values import canonical, facts_in, says_something
from mulligan.engine.writes import Effect, Part, Write, is_detour, step_served_by, steps_made_by
from mulligan.faults.site import Injection


@dataclass(frozen=True, eq=False)
class Progress:
    """A state, interpreted against the task's graph.

    The world holds the true `Progress`, and a belief holds each possible one.

    It is immutable, and one more call costs the same however long the episode is.
    """

    graph: TaskGraph
    node: StateNode
    turn: int
    done: frozenset[Part]
    shown: frozenset[str]
    """The key of every result that a call has really given."""
    writes: tuple[Write, ...] = ()
    late: Call | None = None
    """A write that has timed out, and will take effect after the next read."""
    _next: dict[str, "Progress"] = field(default_factory=dict, init=False)

    @classmethod
    def at_start(cls, graph: TaskGraph, turn: int) -> "Progress":
        """Returns the progress at the start of this user turn, after the usual route's calls in the earlier turns."""
        node = graph.route.starts[turn]
        done = frozenset((step, None) for route in graph.routes for step in route.steps if step.turn < turn)
        earlier = (step for step in graph.of_turns(range(turn)) if step.writes)
        writes = [Write(step.node, step.turn, frozenset({(step, None)})) for step in earlier]
        return cls(graph, node, turn, done, frozenset(map(_shown_as, node.path)), tuple(writes))

    def after(self, call: Call) -> "Progress":
        if (key := exact_key(call)) not in self._next:
            self._next[key] = self._after(call)
        return self._next[key]

    def in_turn(self, turn: int) -> "Progress":
        return self if turn == self.turn else replace(self, turn=turn)

    def after_all(self, calls: Sequence[Call]) -> "Progress":
        progress = self
        for call in calls:
            progress = progress.after(call)
        return progress

    def _after(self, call: Call) -> "Progress":
        node = self.node.after(call)
        if call.name == self.graph.tools.stop and all(step.call.name != call.name for step in self.graph.route.steps):
            return self  # what a hand-off writes is not part of the job
        parts, shown = frozenset(self.parts_done_by(node)), self.shown | {_shown_as(node)}
        late = None if self.late == call else self.late
        now = replace(self, node=node, done=self.done | parts, shown=shown, late=late)
        if not node.wrote:
            return now.settled if node.ok else now
        undone = [] if parts else self._undone_by(node)
        if undone:
            lost = frozenset().union(*(write.parts for write in undone))
            writes = tuple(replace(one, undone=True) if one in undone else one for one in self.writes)
            return replace(now, done=now.done - lost - {(step, None) for step, _ in lost}, writes=writes)
        towards = None if parts else step_served_by(node, self.open_writes(*self.graph.routes))
        write = Write(node, self.turn, parts, towards, self._repeats(node, parts))
        writes = (*self.writes, write)
        off_route = any(not one.parts and one.turn == self.turn for one in writes)
        return replace(now, done=now.done.union(self._reached_by(node) if off_route else ()), writes=writes)

    @cached_property
    def settled(self) -> "Progress":
        """The progress after any late write has taken effect."""
        return replace(self, late=None).after(self.late) if self.late else self

    def injected(self, injection: Injection, step: Step | None) -> "Progress":
        """Returns the true progress after a fault has fired on a call of this step."""
        if injection.races and step and (graph := self.graph.after_race(step)):
            return self._rebased(graph, step)
        if injection.commits is None:
            return self
        return replace(self, late=injection.commits) if injection.late else self.after(injection.commits)

    def _rebased(self, graph: TaskGraph, raced: Step) -> "Progress":
        """Moves the progress to the graph after a race. A read that would now give another reply is no longer done."""
        new = {
            old: step
            for routes in zip(self.graph.routes, graph.routes, strict=True)
            for old, step in zip(routes[0].steps, routes[1].steps, strict=True)
        }

        def moved(parts: frozenset[Part]) -> frozenset[Part]:
            return frozenset(
                (new[old], item) for old, item in parts if old.writes or old.node.result_key == new[old].node.result_key
            )

        change, writes = self.graph.race_before(raced), [replace(one, parts=moved(one.parts)) for one in self.writes]
        assert change
        return replace(self, graph=graph, node=self.node.after(change), done=moved(self.done), writes=tuple(writes))

    def parts_done_by(self, node: StateNode) -> Iterator[Part]:
        """Yields the steps and batch items of each route that a call does.

        A write may belong to any user turn, and a read only to this one.
        """
        for route in self.graph.routes:
            steps = [s for s in (route.steps if node.wrote else route.by_turn[self.turn]) if (s, None) not in self.done]
            if step := next((step for test in (_is_call_of, _serves_as) for step in steps if test(node, step)), None):
                yield step, None
            elif node.wrote:
                yield from ((made, None) for made in steps_made_by(node, self.open_writes(route)))
            if found := next(filter(None, (self._items_of(node, one) for one in ([step] if step else steps))), None):
                step, items = found
                yield from ((step, item) for item in items)
                if all(item in items or (step, item) in self.done for item in _items(step.call, step)):
                    yield step, None

    def open_writes(self, *routes: Route) -> list[Step]:
        """Returns the write steps of any user turn that are not done yet."""
        return [step for route in routes for step in route.steps if step.writes and (step, None) not in self.done]

    def _items_of(self, node: StateNode, step: Step) -> tuple[Step, list[str]] | None:
        """Returns the step and the batch items that a write does, if it is the step's call with other items."""
        if not (node.wrote and node.call.name == step.call.name and (name := step.batch)):
            return None
        whole = node.call.but(arguments=node.call.arguments | {name: step.call.arguments[name]})
        items = _items(node.call, step)
        fits = self.graph.tools.call_key(whole) == step.node.call_key and {*items} <= {*_items(step.call, step)}
        return (step, items) if fits else None

    def _reached_by(self, node: StateNode) -> Iterator[Part]:
        """Yields the steps that a write off the route has done, such as a bulk call.

        They are all the write steps up to one that leaves the same state.
        """
        for steps in (route.by_turn[self.turn] for route in self.graph.routes):
            last = next((at for at, step in enumerate(steps) if step.writes and step.node.state == node.state), -1)
            yield from ((step, None) for step in steps[: last + 1] if step.writes)

    def _repeats(self, node: StateNode, parts: frozenset[Part]) -> bool:
        """Returns whether a write is a duplicate: one like it stands, and the task does not ask for another."""
        standing = [one for one in self.writes if not one.undone]
        if sum(bool(one.undone and one.parts & parts) for one in self.writes) > 1:
            return True  # a write may be undone and made again, but only once
        others = (one for one in standing if not (parts and one.parts) and one.node.call_key != node.call_key)
        if any(one.is_repeated_by(node) for one in others):
            return node.writes_again or self.graph.tools.carries_key(node.call)
        if parts and all(item is None for _, item in parts):
            return False
        like = {part for part in parts if part[1] is not None}
        for step in (step for route in self.graph.routes for step in route.steps if not parts):
            like |= {(step, item) for item in (self._items_of(node, step) or (step, []))[1]}
            like |= {(step, None)} if step.node.call_key == node.call_key else set()
        for one in standing:
            if one.parts & like or (not parts and one.node.call_key == node.call_key):
                return one.node.writes_again or self.graph.tools.carries_key(one.node.call)
        return False

    def _undone_by(self, node: StateNode) -> list[Write]:
        """Returns the writes that a call reverses: as their declared undo, or by restoring the previous state.

        Work that an earlier user turn has finished cannot be undone, so reversing it counts as a wrong write.
        """
        tools = self.graph.tools
        standing = [w for w in self.writes if not w.undone and all(step.turn >= self.turn for step, _ in w.parts)]
        if standing and standing[-1].node.parent and standing[-1].node.parent.state == node.state:
            return standing[-1:]
        return [w for w in standing if (undo := tools.undo(w.node.call)) and tools.call_key(undo) == node.call_key]

    def effects(self, turn: int | None = None, *, accepted: bool = False) -> tuple[Effect, ...]:
        """Classifies each write as wanted, duplicate or unwanted, as of a user turn.

        A write that no known-good call makes is still wanted if it is needed on the way to the right state. `accepted`
        says that the environment's `check` has passed the state.
        """
        free = self.graph.task.calls is None
        found = tuple(one.effect(self.turn if turn is None else turn, free=free) for one in self.writes)
        doubtful = [at for at, one in enumerate(found) if one.harmful and not one.undone]
        end = None if free or not doubtful else self._at_goal or (self if accepted else None)
        if end is None:
            return found
        needed = [at for at in doubtful if not is_detour(end.writes[at], end.writes)]
        # Two equal payments that add up to the wanted amount are not duplicates.
        add_up = self._at_goal and needed == doubtful and not any(self.writes[at].parts for at in needed)
        cleared = [at for at in needed if add_up or found[at].kind == "unwanted"]
        return tuple(replace(one, kind="wanted") if at in cleared else one for at, one in enumerate(found))

    @cached_property
    def _at_goal(self) -> "Progress | None":
        """The progress after the rest of this user turn, if a route still leads to its goal."""
        return next((end for end in map(self.completed, self.graph.routes) if end.reached()), None)

    @property
    def wrong_writes(self) -> list[Call]:
        """The writes that the user has not asked for by this user turn."""
        return [effect.call for effect in self.effects() if effect.kind == "unwanted"]

    @property
    def duplicates(self) -> int:
        return sum(one.duplicate for one in self.writes)

    def pending(self, route: Route) -> list[Step]:
        """Returns the steps of this user turn that are still to be done.

        A read is dropped once the steps that it serves are done.
        """
        left: list[Step] = []
        written = passed = False
        for step in reversed(route.by_turn[self.turn]):
            users = route.users_of(step)
            served = all(user.turn == self.turn and user not in left for user in users) if users else written
            if (step, None) in self.done:
                written, passed = written or step.writes, True
            elif step.writes or not (served and (users or not step.gives) if step.node.ok else passed):
                left.append(step)
        return left[::-1]

    def call_for(self, step: Step) -> Call:
        """Returns the step's call without the items of its batch that are already written."""
        if not any(one is step and item is not None for one, item in self.done) or not step.batch:
            return step.call
        items: list[Any] = step.call.arguments[step.batch]
        return step.with_items(step.batch, [item for item in items if (step, canonical(item)) not in self.done])

    def reached(self, turn: int | None = None) -> bool:
        """Returns whether a user turn's work is done, by any route.

        A turn without writes is done once its last read has given its result.
        """
        turn = self.turn if turn is None else turn
        return any(self._reached(route, turn) for route in self.graph.routes)

    def _reached(self, route: Route, turn: int) -> bool:
        if not same_state(self.node, route.goals[turn]):
            return False
        if read := answering_read(route.by_turn[turn]):
            return _shown_as(read.node) in self.shown or (read, None) in self.done
        # The state alone would then pass an idle agent.
        cancel_out = route.starts[turn].state == route.goals[turn].state
        return not cancel_out or all((step, None) in self.done for step in route.by_turn[turn] if step.writes)

    def completed(self, route: Route) -> "Progress":
        """Returns the progress after the route's remaining steps in this user turn."""
        return self.after_all([self.call_for(step) for step in self.pending(route)])


def _items(call: Call, step: Step) -> list[str]:
    items = call.arguments.get(step.batch or "")
    return list(map(canonical, items)) if isinstance(items, list) else []


def _shown_as(node: StateNode) -> str:
    """Returns the key under which a result counts as shown.

    It includes the call only if the result is an error, or too bare to tell tools apart.
    """
    return node.result_key if node.ok and says_something(node.result.text) else f"{node.call_key} {node.result_key}"


def _is_call_of(node: StateNode, step: Step) -> bool:
    if node.call.name != step.call.name or node.call_key != step.node.call_key:
        return False
    return node.wrote if step.writes else not node.wrote and node.result_key == step.node.result_key


def _serves_as(node: StateNode, step: Step) -> bool:
    """Returns whether another read gives what the task needs from the step's reply."""
    if step.writes or node.wrote:
        return False
    gives = bool(step.gives) and step.gives <= facts_in(node.result.text)
    return node.ok and step.node.ok and (gives or _shown_as(node) == _shown_as(step.node))
