"""The `plan` protocol, after ParaRecover: each turn is a thought and the whole graph, and its ready nodes run."""

from collections.abc import Sequence
from typing import Any

from mulligan.core.leaves import value_at
from mulligan.core.records import Action, Call, Json, Node, Round, Turn, UserReply
from mulligan.engine.base import Move, Solver
from mulligan.engine.solver import reference_solver
from mulligan.models.messages import json_object, round_messages
from mulligan.models.plans import (
    decoded,
    executed_nodes,
    plan_prompt,
    plan_results,
    plan_text,
    read_nodes,
    structural_problem,
)
from mulligan.rollout.plan_writer import plan_of
from mulligan.rollout.protocol import ToolsProtocol, with_notes


class PlanProtocol(ToolsProtocol):
    """The `plan` protocol.

    It adds the tools, and instructions for writing a plan, to the end of the task's system prompt.
    """

    def opening(self, solver: Solver) -> list[Json]:
        """Returns the messages before the first round, with each earlier known-good call as a one-node plan."""
        own, messages = reference_solver(solver), list[Json]()
        for number, part in enumerate(own.earlier):
            if isinstance(part, UserReply):
                messages += part.messages
                continue
            node = Node(id=f"h{number}", name=part.turn.calls[0].name, para=part.turn.calls[0].arguments, dep=("root",))
            plan = [Node(id="root", status="done"), node, Node(id="response", dep=(node.id,))]
            turn, action = Turn(text=plan_text("", plan)), part.action.but(node_ids=(node.id,))
            messages += self.history([part.but(turn=turn, action=action)], 0)
        return with_notes([*own.first_messages, *messages], plan_prompt(solver.schemas))

    def tools(self, solver: Solver) -> list[Json]:
        return []

    def read(self, turn: Turn, schemas: list[Json], rounds: Sequence[Round]) -> Action:
        try:
            if turn.malformed or turn.calls:
                raise ValueError(turn.malformed or "reply with a plan, not with tool calls")
            reply = json_object(turn.text)
            plan = read_nodes(reply.get("tasks"), schemas)
        except ValueError as error:
            return Action(problem=str(error))
        action = Action(prose=str(reply.get("thought") or ""), plan=plan, problem=structural_problem(plan))
        if action.problem:
            return action
        if reply.get("give_up"):
            return action.but(ending="gave_up", answer=str(reply["give_up"]))
        ready = _ready(plan, executed_nodes(rounds))
        if unreadable := [node.id for node in ready if not isinstance(node.para, dict)]:
            return action.but(problem=f'the "para" of node {unreadable[0]} must be an object')
        if ready:
            outputs = {
                name: decoded(result.text)
                for round_ in rounds
                for name, result in zip(round_.action.node_ids, round_.results, strict=False)
            }
            calls = [Call(name=n.name, arguments={k: _resolved(v, outputs) for k, v in n.para.items()}) for n in ready]
            return action.but(calls=tuple(calls), node_ids=tuple(node.id for node in ready))
        if reply.get("answer"):
            return action.but(ending="answer", answer=str(reply["answer"]))
        return action.but(problem='no node is ready to run, and there is no "answer"')

    def write(self, move: Move, solver: Solver, rounds: Sequence[Round]) -> Turn:
        ending = {"answer" if move.ending == "answer" else "give_up": move.answer} if move.ending else {}
        plan = plan_of(move, reference_solver(solver).belief(rounds), rounds)
        return Turn(text=plan_text(move.words, plan, **ending))

    def history(self, rounds: Sequence[Round], first: int) -> list[Json]:
        return round_messages(rounds, first, lambda round_, index: [plan_results(round_)])


def _ready(plan: Sequence[Node], executed: dict[str, Node]) -> list[Node]:
    """Returns the nodes that can run now.

    That depends on what really ran, whatever statuses the plan claims for a node's inputs.
    """
    by_id = {node.id: node for node in plan}
    met = {name for name, node in executed.items() if node.status == "done"}
    while passed := {n.id for n in plan if not n.name and n.id not in met and met.issuperset(n.dep)}:
        met |= passed
    return [
        node
        for name, node in by_id.items()
        if node.name and name not in executed and node.status == "pending" and met.issuperset(node.dep)
    ]


def _resolved(value: Any, outputs: Json) -> Any:
    """Replaces references to earlier results with their values.

    A broken reference is passed on as it is, for the tool to refuse.
    """
    if isinstance(value, dict):
        return {name: _resolved(inner, outputs) for name, inner in value.items()}
    for name, output in outputs.items() if isinstance(value, str) else ():
        if value.startswith(start := f"${name}."):
            keys = value.removeprefix(start).split(".")
            return value_at(output, tuple(int(key) if key.isdecimal() else key for key in keys), value)
    return value
