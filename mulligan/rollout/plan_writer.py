"""Writing the whole graph that a move stands for under the `plan` protocol."""

from collections.abc import Sequence
from itertools import count

from mulligan.core.records import Call, Json, Node, Round
from mulligan.envs.synthetic.progress import Progress
from mulligan.envs.synthetic.tasks import Brief
from mulligan.envs.synthetic.workflows import Step
from mulligan.models.plans import executed_nodes


class PlanWriter:
    """A plan being written: the nodes that have run, those that run now, and those that are still to come."""

    def __init__(self, brief: Brief, progress: Progress, rounds: Sequence[Round]) -> None:
        self._brief, self._progress = brief, progress
        self._nodes = {"root": Node(id="root", status="done")}
        for name, node in executed_nodes(rounds).items():
            self._nodes[name] = node.but(dep=tuple(dep for dep in node.dep if dep in self._nodes))
        self._finished = {s: rounds[seen.round].action.node_ids[seen.position] for s, seen in progress.sources.items()}
        self._suppliers = dict(self._finished)
        """The node that gives, or will give, each step's result."""
        self._hops: dict[str, str] = {}
        """The same for each tool on the way to one."""

    def _add(self, stem: str, name: str, para: Json, deps: list[str]) -> str:
        fresh = next(i for n in count(1) if (i := stem if n == 1 else f"{stem}_{n}") not in self._nodes)
        self._nodes[fresh] = Node(id=fresh, name=name, para=para, dep=tuple(dict.fromkeys(deps)) or ("root",))
        return fresh

    def _add_for(self, step: Step, call: Call, deps: list[str]) -> str:
        node = self._add(str(self._brief.workflow.steps.index(step) + 1), call.name, call.arguments, deps)
        if call.name in step.ends:
            self._suppliers.setdefault(step.id, node)
        else:
            self._hops[call.name] = node
        return node

    def add_call(self, call: Call) -> str:
        step = self._brief.owner(call.name)
        if step is None:
            return self._add("x", call.name, call.arguments, [])
        deps = [self._finished[p.id] for p in step.producers.values() if p.id in self._finished]
        return self._add_for(step, call, deps)

    def add_rest_of(self, step: Step, running: list[str]) -> None:
        now, sources = self._progress.steps[step.id], {a: self._suppliers[p.id] for a, p in step.producers.items()}
        for tool in () if step.id in self._suppliers else now.route:
            if tool.name not in self._hops:
                values = {a: now.known[a] if a in now.known else f"${sources[a]}.{a}" for a in tool.inputs}
                deps = [sources[name] for name in tool.inputs if name in sources]
                held_back = tool.inputs.keys() <= now.known.keys()  # without an edge it would run now
                self._add_for(step, tool.call(values), deps + (running if held_back else []))
            if tool.name in self._hops:
                sources |= dict.fromkeys(tool.gives, self._hops[tool.name])

    def closed(self) -> list[Node]:
        nodes = [node for node in self._nodes.values() if node.status != "failed"]
        awaited = {dep for node in nodes for dep in node.dep}
        self._add("response", "", {}, [node.id for node in nodes if node.id not in awaited])
        return list(self._nodes.values())
