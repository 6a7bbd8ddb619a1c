"""`ExecutedSite` runs a call to tell a fault what it needs to know about that call."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from mulligan.core.leaves import leaves, with_value
from mulligan.core.records import Call, Result
from mulligan.engine.graph import answering_read
from mulligan.engine.progress import Progress
from mulligan.engine.route import Step
from mulligan.engine.values import as_json, facts_in, words_in
from mulligan.engine.writes import steps_touched_by
from mulligan.importers.files import unpacked

_MOST_OTHERS = 6


class ExecutedSite:
    """A call in one state. `faults.site.CallSite` says what each of its attributes means."""

    def __init__(self, progress: Progress, call: Call) -> None:
        self.progress, self.call, self.node = progress, call, progress.node.after(call)
        self.hints, self.writes = progress.graph.tools.hints(call.name), self.node.wrote
        self.may_write = self.writes or progress.graph.task.calls is None
        self.informs = self.node.ok and not self.writes and bool(words_in(self.node.result.text))

    @cached_property
    def reply(self) -> Any:
        return unpacked(self.node.result.text)

    @cached_property
    def steps(self) -> list[Step]:
        """The steps of the usual route that the call does through any tool, does in part, or attempts wrongly."""
        progress, usual = self.progress, self.progress.graph.route
        done = [step for step, _ in progress.parts_done_by(self.node) if step in usual.steps]
        if done or not self.writes:
            return done
        due = [step for step in progress.pending(usual) if step.writes]
        return steps_touched_by(self.node, due) or [step for step in due if step.call.name == self.call.name][:1]

    @property
    def step(self) -> Step | None:
        return next(iter(self.steps), None)

    @cached_property
    def has_key(self) -> bool:
        if not (self.writes and self.progress.graph.tools.carries_key(self.call)) or self.node.writes_again:
            return False
        return self.node.after(self.progress.graph.tools.under_another_key(self.call)).wrote

    @cached_property
    def first_half(self) -> Call | None:
        name = self.step.batch if self.step and self.writes else None
        items = self.call.arguments.get(name or "")
        if not (name and isinstance(items, list) and len(items) > 1):
            return None
        return self.call.but(arguments=self.call.arguments | {name: items[: len(items) // 2]})

    @cached_property
    def refusal(self) -> Result | None:
        graph = self.progress.graph
        if not (self.step and (change := graph.race_before(self.step)) and graph.after_race(self.step)):
            return None
        refused = self.progress.node.after(change).after(self.call)
        return refused.result if refused.result.status == "rejected" and not refused.wrote else None

    def misleads(self, reply: Any) -> bool:
        if self.step is None:
            return False
        if self.step.gives:
            return not self.step.gives <= facts_in(as_json(reply))
        return reply != self.reply and self.step is answering_read(self.progress.graph.route.by_turn[self.step.turn])

    def others(self) -> Iterator[Any]:
        """Yields the replies when one argument is replaced by other values from the same fields of the state."""
        node, baseline = self.progress.node, self.node.start.baseline
        for path, value in leaves(self.call.arguments):
            names = baseline.names_of(value) if type(value) in (str, int) else ()
            peers = (one for name in names for one in baseline.columns[name] if type(one) is type(value))
            for other in islice((one for one in peers if one != value), _MOST_OTHERS):
                call = self.call.but(arguments=with_value(self.call.arguments, path, other))
                if not node.start.tools.violation(call) and (read := node.after(call)).ok and not read.wrote:
                    yield unpacked(read.result.text)
