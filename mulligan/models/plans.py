"""Plans as graphs: reading their nodes however they were written, and checking their structure."""

import ast
import json
from collections.abc import Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

from mulligan.core.history import seen_calls
from mulligan.core.records import Json, Node, Round
from mulligan.models.messages import require_storable

_MARKERS = ("root", "response")
_STATUSES = {"true": "done", "false": "pending", "none": "pending", "done": "done", "failed": "failed"}
_INSTRUCTIONS = """\
Do the job by planning tool calls as a graph. Reply with one JSON object and nothing else:
{"thought": "...", "tasks": [{"id": "1", "name": "TOOL", "para": {}, "dep": ["root"], "status": "pending"}]}
List the whole graph each time, from node "root" to node "response"; those two have no name. A status is pending, \
done or failed. All pending nodes whose dep nodes are done run together, and you then see their results. "$1.field" \
in para stands for a field of node 1's result. A node runs once and must not change afterwards: a retry is a new node.
To finish, add "answer" with what the user asked for and the ids that the writes returned. If no safe way is left, \
add "give_up" with the reason.
Tools:"""


def decoded(value: Any) -> Any:
    """The data in a string of JSON or of a Python literal. Anything else comes back as it is."""
    if isinstance(value, str):
        for read in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError):
                found = read(value.strip())
                require_storable(found)
                return found
    return value


def read_arguments(para: Any, names: Sequence[str] = ()) -> Any:
    """Arguments as a mapping wherever that can be had without a guess. `names` are the tool's, in order."""
    value = decoded(para)
    if value is None or value == "" or value == []:
        return {}
    if not isinstance(value, list):
        return value if isinstance(value, dict) else para
    parts = [decoded(part) for part in value]
    if all(isinstance(part, dict) for part in parts):
        merged = {name: item for part in parts for name, item in part.items()}
        return merged if len(merged) == sum(map(len, parts)) else value
    return dict(zip(names, value, strict=True)) if len(names) == len(value) else value


def parameter_names(tools: Sequence[Json], name: str) -> list[str]:
    """A tool's parameters in order; none if the name is unknown or stands for tools that differ."""
    found = {tuple(t["function"]["parameters"]["properties"]) for t in tools if t["function"]["name"] == name}
    return list(found.pop()) if len(found) == 1 else []


def read_nodes(tasks: Any, tools: Sequence[Json]) -> tuple[Node, ...]:
    """Raises ValueError if these are not nodes at all. A badly wired plan is read as it is."""
    if not isinstance(tasks, list) or not all(isinstance(task, dict) and "id" in task for task in tasks):
        raise ValueError('"tasks" must be a list of nodes, each with an "id"')
    nodes = []
    for task in tasks:
        name, dep, status = str(task.get("name") or ""), task.get("dep"), str(task.get("status")).lower()
        if status != "pending" and status not in _STATUSES:
            raise ValueError(f"node {task['id']} has the status '{status}'; use pending, done or failed")
        offered = any(tool["function"]["name"] == name for tool in tools)
        nodes.append(
            Node(
                id=str(task["id"]),
                name="" if name in _MARKERS and not offered else name,
                para=read_arguments(task.get("para"), parameter_names(tools, name)),
                desc=str(task.get("desc") or ""),
                dep=tuple(map(str, dep if isinstance(dep, list) else [] if dep in (None, "") else [dep])),
                status=_STATUSES.get(status, "pending"),
            )
        )
    return tuple(nodes)


def executed_nodes(rounds: Sequence[Round]) -> dict[str, Node]:
    """Every node that has run, with the arguments it ran with and its true status."""
    nodes: dict[str, Node] = {}
    for round_ in rounds:
        planned = {node.id: node for node in round_.action.plan}
        if not round_.action.node_ids and round_.planted:  # imported: results name no node, so go by the plan's word
            nodes |= {name: node for name, node in planned.items() if node.name and node.status == "done"}
        for name, call, result in zip(round_.action.node_ids, round_.action.calls, round_.results, strict=False):
            nodes[name] = planned[name].but(para=call.arguments, status="done" if result.status == "ok" else "failed")
    return nodes


def structural_problem(plan: Sequence[Node]) -> str | None:
    ids = [node.id for node in plan]
    if not ids:
        return "the plan is empty"
    for index, node in enumerate(plan):
        if node.id in ids[:index]:
            return f"two nodes have the id {node.id}"
        if unknown := [dep for dep in node.dep if dep not in ids]:
            return f"node {node.id} depends on {unknown[0]}, which is not in the plan"
    try:
        TopologicalSorter({node.id: node.dep for node in plan}).prepare()
    except CycleError:
        return "the plan has a cycle"
    return None


def plan_text(thought: str, plan: Sequence[Node], **ending: str) -> str:
    tasks = [node.model_dump(mode="json", exclude_defaults=True) | {"status": node.status} for node in plan]
    return json.dumps({"thought": thought, "tasks": tasks, **ending}, ensure_ascii=False)


def plan_prompt(schemas: Sequence[Json]) -> str:
    """The system prompt of the `plan` protocol, which lists the tools itself."""
    return "\n".join([_INSTRUCTIONS, *(json.dumps(schema["function"], ensure_ascii=False) for schema in schemas)])


def plan_results(round_: Round) -> Json:
    """The message that brings a round's results back."""
    names = round_.action.node_ids
    rows = [
        ({"id": names[seen.position]} if names else {}) | seen.call.model_dump() | {"result": seen.result.text}
        for seen in seen_calls([round_])
    ]
    return {"role": "user", "content": json.dumps({"results": rows}, ensure_ascii=False)}
