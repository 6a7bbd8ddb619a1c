"""A sandbox whose environment runs in a worker.

The states stay in the worker, and only results and changes come back.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

from mulligan.core.errors import MulliganError
from mulligan.core.records import Call, Json, Result
from mulligan.engine.environment import Task
from mulligan.engine.sandbox import LocalSandbox, Sandbox, root_of
from mulligan.engine.snapshots import Baseline, Changes
from mulligan.engine.states import StateNode
from mulligan.engine.user_code import tried_twice
from mulligan.engine.worker import WorkerStopped
from mulligan.engine.worker_messages import Hosted

T = TypeVar("T")


class _Host:
    """The worker's side: the real sandbox, and a numbered copy (a twin) of each of the parent's nodes."""

    def __init__(self, sandbox: LocalSandbox) -> None:
        self._sandbox = sandbox
        self._nodes: list[StateNode] = []
        self._sent: Baseline | None = None

    @cached_property
    def _listed(self) -> list[Task]:
        return self._sandbox.tasks()

    @cached_property
    def _by_id(self) -> dict[str, Task]:
        return {task.id: task for task in self._listed}

    def _number(self, node: StateNode) -> int:
        self._nodes.append(node)
        return len(self._nodes) - 1

    def tasks(self) -> list[Task]:
        """Returns the tasks without their `data`, which may be any object and so stays in the worker."""
        fields = Task.model_fields.keys() - {"data"}
        return [Task.model_construct(**{name: getattr(task, name) for name in fields}) for task in self._listed]

    def start(self, task: str, *, known: bool) -> tuple[int, Baseline | None]:
        """Resets a task, and returns its root's number and baseline.

        A baseline may be megabytes, so None is sent instead if it is already `known` or is the same as the last one
        sent.
        """
        if task not in self._by_id:
            raise MulliganError(f"{self._sandbox.name} no longer has the task {task}")
        root = self._sandbox.start(self._by_id[task])
        if known or root.start.baseline is self._sent:
            return self._number(root), None
        self._sent = root.start.baseline
        return self._number(root), self._sent

    def restore(self, parent: int, call: Call, result: Result, changes: Changes) -> int:
        """Adds a twin for a node that an earlier worker computed. Its call is replayed when its state is needed."""
        before = self._nodes[parent]
        return self._number(StateNode(before.start, before, call, result, changes))

    def step(self, node: int, call: Call) -> tuple[int, Result, Changes]:
        after = self._sandbox.step(self._nodes[node], call)
        return self._number(after), after.result, after.changes

    def check(self, node: int, messages: list[Json]) -> bool:
        return self._sandbox.check(self._nodes[node], messages)

    def why_unrepeatable(self, end: int) -> str | None:
        return self._sandbox.why_unrepeatable(self._nodes[end])


class WorkerSandbox(Sandbox):
    """The parent's proxy for a sandbox in a worker.

    It is made in the worker, around the real sandbox, and then sent to the parent.
    """

    def __init__(self, sandbox: LocalSandbox) -> None:
        self.name, self.has_check, self.parallel = sandbox.name, sandbox.has_check, sandbox.parallel
        self.hints = {
            tool: one.but(race=(one.race[0], Hosted(one.race[1]))) if one.race else one
            for tool, one in sandbox.hints.items()
        }
        host = _Host(sandbox)
        self._tasks, self._start, self._restore = Hosted(host.tasks), Hosted(host.start), Hosted(host.restore)
        self._step, self._check, self._why = Hosted(host.step), Hosted(host.check), Hosted(host.why_unrepeatable)
        self._twins: dict[StateNode, int] = {}
        self._baseline: Baseline | None = None

    def tasks(self) -> list[Task]:
        return self._tried(self._tasks)

    def start(self, task: Task) -> StateNode:
        twin, baseline = self._tried(lambda: self._start(task.id, known=False))
        if baseline:
            self._baseline = self._baseline.of(baseline.data) if self._baseline else baseline
        assert self._baseline
        self._twins[root := root_of(self, task, self._baseline)] = twin
        return root

    def step(self, node: StateNode, call: Call) -> StateNode:
        twin, result, changes = self._tried(lambda: self._step(self._twin(node), call))
        self._twins[after := StateNode(node.start, node, call, result, changes)] = twin
        return after

    def check(self, node: StateNode, messages: list[Json]) -> bool:
        return self._tried(lambda: self._check(self._twin(node), messages))

    def why_unrepeatable(self, end: StateNode) -> str | None:
        return self._tried(lambda: self._why(self._twin(end)))

    def _twin(self, node: StateNode) -> int:
        if node not in self._twins:
            root = node.path[0].parent or node if node.path else node
            if root not in self._twins:
                self._twins[root], _ = self._start(root.start.task.id, known=True)
            for before, step in zip((root, *node.path), node.path, strict=False):
                if step not in self._twins:
                    self._twins[step] = self._restore(self._twins[before], step.call, step.result, step.changes)
        return self._twins[node]

    def _tried(self, ask: Callable[[], T]) -> T:
        def once() -> T:
            try:
                return ask()
            except WorkerStopped:
                self._twins.clear()
                raise

        return tried_twice(once)
