"""The task graph, which holds everything that execution finds out about one task."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from mulligan.core.hashing import digest
from mulligan.core.leaves import leaves, name_of
from mulligan.core.records import Call
from mulligan.core.taxonomy import Topology
from mulligan.engine.footprints import same_state
from mulligan.engine.lookups import find_lookups, hidden_values
from mulligan.engine.route import Route, Step, run, said_by
from mulligan.engine.states import StateNode, race
from mulligan.engine.values import canonical, counterparts, substituted, word_of, words, words_in
from mulligan.importers.files import unpacked

Turns = Sequence[Sequence[Call]]


@dataclass(frozen=True)
class Context:
    """The facts about tools that come from the other tasks of an environment."""

    may_write: Callable[[str], bool] = lambda tool: False
    doubles: Callable[[str], bool] = lambda tool: False
    """Returns whether repeating a call of this tool takes effect twice in some task."""
    names: Mapping[str, str] = field(default_factory=dict)
    """Maps the name by which the agent knows a tool to its name in step ids, where the two differ."""


class TaskGraph:
    """A task's known-good routes, each with the reads that reveal its values. The first route is the usual one.

    It lives as long as its task set, and never changes. A task without known-good calls has one route with no steps.
    """

    def __init__(self, root: StateNode, routes: Sequence[Turns], answers: Sequence[str], context: Context) -> None:
        self.root, self.context, self.answers = root, context, tuple(answers)
        self.task, self.tools, self.sandbox = root.start.task, root.start.tools, root.start.sandbox
        self.parallel = self.sandbox.parallel if self.task.parallel is None else self.task.parallel
        self.routes = [Route(root, turns, context.names) for turns in routes]
        self.route = self.routes[0]
        self.steps = {step.id: step for step in self.route.steps}
        self.declines = self.task.calls is not None and not self.steps
        """True if the right response has no calls, as when the rules forbid what the user asks for."""
        for route, word in ((route, word) for route in self.routes for word in words(list(answers))):
            if source := route.source_of(word, "", word in said_by(root, len(self.task.user))):
                source[1].gives.add(source[0])
        self._needed: dict[Step, bool] = {}
        self._raced: dict[Step, TaskGraph | None] = {}

    @classmethod
    def of(cls, root: StateNode, context: Context) -> "TaskGraph":
        task = root.start.task
        given = [task.calls or [()] * len(task.user), *task.alternatives]
        return cls(root, [_completed(root, turns, context) for turns in given], task.answer_contains, context)

    @cached_property
    def version(self) -> str:
        return version_of(self.root)

    def of_turns(self, turns: range) -> list[Step]:
        """Returns the usual route's steps in these user turns."""
        return [step for turn in turns for step in self.route.by_turn[turn]]

    def is_needed(self, step: Step, route: Route) -> bool:
        """Returns whether the task needs this step. A read that an agent could skip and still pass is never faulted."""
        if step not in self._needed:
            steps = route.by_turn[step.turn]
            needed = step.writes or bool(step.gives) or step is answering_read(steps)
            # A read may change something that no snapshot shows, such as the working directory.
            if not needed and step.node.ok:
                end = run(route.starts[step.turn], [other.call for other in steps if other is not step])
                replies = {node.result_key for node in end.path}
                lost = any(other.node.result_key not in replies for other in steps if other is not step)
                needed = lost or not same_state(end, route.goals[step.turn])
            self._needed[step] = needed
        return self._needed[step]

    @cached_property
    def unsourced(self) -> dict[str, str]:
        """The steps with an id that neither the user nor any read reveals, each with that argument.

        A script could only invent the id.
        """
        found, shown = {}, set(words_in(self.task.instruction or ""))
        for step in self.route.steps:
            for name, value in hidden_values(step.call, shown | said_by(self.root, step.turn), self.root):
                found[step.id] = f"{name}={canonical(value)}"
            shown |= words_in(step.node.result.text)
        return found

    @cached_property
    def topology(self) -> Topology:
        usual, *others = ({step.node.call_key for step in route.steps} for route in self.routes)
        replaced = [(usual - other, other - usual) for other in others]
        smallest = {frozenset(old) for old, _ in replaced if not any(other < old for other, _ in replaced)}
        if len(smallest) != 1:
            return "C4" if smallest else "C1"
        return "C3" if any(len(new) > 1 for _, new in replaced) else "C2"

    def race_before(self, step: Step) -> Call | None:
        """Returns the outside change that the `race` hint of this write makes to its argument.

        Returns None unless a read in the same user turn gives that value, and this write is the only step to use that
        read.
        """
        argument, _ = self.tools.hints(step.call.name).race or ("", None)
        path = next((path for path, _ in leaves(step.call.arguments) if argument and name_of(path) == argument), None)
        if path is None or not step.writes or step not in self.route.steps:
            return None
        value = step.call.arguments
        for key in path[: path.index(argument) + 1]:
            value = value[key]
        sources = {step.needs[fact] for fact in self.route.fed_by_a_reply(step, value)}
        alone = all(s and not s.writes and s.turn == step.turn and self.route.users_of(s) == [step] for s in sources)
        return race(step.call.name, value) if sources and alone else None

    def after_race(self, step: Step) -> "TaskGraph | None":
        """Returns the task's graph after that outside change, with each value taken from the same place as before."""
        if step not in self._raced:
            self._raced[step] = self._rebuilt(step.turn, change) if (change := self.race_before(step)) else None
        return self._raced[step]

    def _rebuilt(self, turn: int, change: Call) -> "TaskGraph | None":
        routes, answers = [], list(self.answers)
        for route in self.routes:
            turns = [[step.call for step in steps] for steps in route.by_turn[:turn]]
            node, counterpart = route.starts[turn].after(change), dict[str, object]()
            for later, steps in enumerate(route.by_turn[turn:]):
                turns.append([] if later else [change])
                for step in steps:
                    arguments = substituted(step.call.arguments, counterpart, {*map(word_of, step.needs)})
                    node = node.after(step.call.but(arguments=arguments))
                    if node.ok != step.node.ok:
                        return None
                    turns[-1].append(node.call)
                    counterpart |= counterparts(*(unpacked(one.result.text) for one in (step.node, node)))
                    if route is self.route:
                        answers = _restated(answers, step, node)
            routes.append(turns)
        return TaskGraph(self.root, routes, answers, self.context)


def answering_read(steps: Sequence[Step]) -> Step | None:
    """Returns the read whose result answers a user turn, or None if the turn has a write."""
    working = [step for step in steps if step.node.ok] or steps
    return working[-1] if working and not any(step.writes for step in steps) else None


def _restated(answers: list[str], old: Step, new: StateNode) -> list[str]:
    """Returns the values that the answer must state after a reply has changed. A value that is gone is left out."""
    counterpart = counterparts(*(unpacked(node.result.text) for node in (old.node, new)))
    given = {word_of(fact) for fact in old.gives} - words_in(new.result.text)
    stale = [one for one in answers if given & {*words(one)}]
    fresh = (counterpart.get(canonical(one), counterpart.get(one)) for one in stale)
    return [*(one for one in answers if one not in stale), *(str(one) for one in fresh if one is not None)]


def _completed(root: StateNode, turns: Turns, context: Context) -> Turns:
    """Returns the calls that fit their schemas, each preceded by the reads that reveal its values.

    If adding those reads would change a reply or the state, the calls are returned without them.
    """
    valid = [[call for call in calls if not root.start.tools.violation(call)] for calls in turns]
    told, completed = words_in(root.start.task.instruction or ""), list[list[Call]]()
    node = plain = root
    for turn, calls in enumerate(valid):
        completed.append([])
        for call in calls:
            reads = find_lookups(node, call, said_by(root, turn) | told, context.may_write)
            node, plain = run(node, [*reads, call]), plain.after(call)
            if node is not plain and (node.result_key, node.state) != (plain.result_key, plain.state):
                return valid
            completed[-1] += [*reads, call]
    return completed


def after_own_calls(root: StateNode) -> StateNode:
    return run(root, [call for call in root.start.task.all_calls if not root.start.tools.violation(call)])


def version_of(root: StateNode) -> str:
    """Returns a hash of a task, its starting state, and the results of its own known-good calls."""
    task, tools = root.start.task, root.start.tools
    results = [(sorted(map(repr, node.changes.items())), node.result_key) for node in after_own_calls(root).path]
    definition = task.model_dump(exclude={"data", "split", "group"})
    return digest(definition, root.start.baseline.digest(tools.ignore), results)[:8]
