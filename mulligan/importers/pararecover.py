"""Reads ParaRecover's published rows. Each row's plan is broken on purpose, so it is kept as it is.

A row's `id` collides across files, so an episode's id comes from its content. Chinese tags are stored under their
English names, and neither the model nor the judge sees any tag.

A replan is not executed. It is vetoed if it cannot be run, or if a node that would run next names an unknown tool, has
an unknown or missing argument, or repeats a rejected call unchanged. Argument types are not checked, because the
published plans refer to earlier results in free text.
"""

import json
import re
from typing import Any

from mulligan.core.hashing import digest
from mulligan.core.records import Action, Call, Episode, Json, Origin, Result, Round, Status, Turn
from mulligan.core.schemas import function_schema
from mulligan.core.taxonomy import FaultType
from mulligan.importers.files import FileEntry
from mulligan.importers.forms.blocks import NOT_AN_OBJECT, objects
from mulligan.models.messages import assistant_message, require_storable
from mulligan.models.plans import decoded, plan_prompt, plan_results, plan_text, read_nodes

_FIELDS = ("query", "tool_list", "plan")
_TAGS = {
    "参数名称错误": FaultType.PARAMETER_ERROR,
    "参数类型错误": FaultType.TYPE_ERROR,
    "参数值非法": FaultType.PARAMETER_INVALID,
    "必要参数缺失": FaultType.PARAMETER_MISSING,
    "必要工具缺失": FaultType.TOOLCALL_MISSING,
    "工具调用冗余": FaultType.TOOLCALL_REDUNDANCY,
    "工具名称错误": FaultType.TOOL_NAME_ERROR,
    "工具选择错误": FaultType.TOOL_SELECT_ERROR,
    "异常应对错误": f"{FaultType.NULL_ERROR} or {FaultType.TIMEOUT_ERROR}",
    "错误并行": FaultType.SERIAL_ERROR,
    "错误串行": FaultType.PARALLELISM_ERROR,
    "依赖关系错误": FaultType.DEPENDENCE_ERROR,
    "依赖关系缺失": FaultType.DEPENDENCE_NULL,
}
_JSON_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")


def read_row(entry: FileEntry) -> Episode:
    """Converts one row to an episode of one round: the broken plan and its results. Raises ValueError for a bad row."""
    row = entry.value
    if absent := [field for field in _FIELDS if not isinstance(row, dict) or field not in row]:
        raise ValueError(f"not a ParaRecover row, since it has no '{absent[0]}'")
    require_storable(row)
    tools = [_schema(tool) for tool in objects(decoded(row["tool_list"]), "tool_list")]
    plan = decoded(row["plan"])
    if isinstance(plan, str):
        raise ValueError("'plan' is not valid JSON")
    tasks = plan.get("tasks") if isinstance(plan, dict) else plan
    nodes = read_nodes(tasks, tools)
    # The shape of the arguments may be the very mistake, so the model is shown them as they were written.
    shown = [node.but(para=task.get("para")) for node, task in zip(nodes, tasks or (), strict=True)]
    executed = objects(decoded(row.get("fun_call")), "fun_call")
    round_ = Round(
        turn=Turn(text=plan_text("", shown)),
        action=Action(plan=nodes, calls=tuple(map(_call, executed))),
        results=tuple(_result(call.get("results")) for call in executed),
        planted=True,
    )
    tags = [str(row[field]) for field in ("tag", "tag_1", "tag_2", "tag_3") if row.get(field)]
    origin = Origin(
        format="pararecover",
        file=entry.path.name,
        line=entry.number,
        group=str(row.get("query_id", digest(row["query"]))),
        tags=tuple(str(_TAGS.get(tag, tag)) for tag in tags),
        row=row,
    )
    messages = [
        {"role": "system", "content": plan_prompt(tools)},
        {"role": "user", "content": str(row["query"])},
        assistant_message(round_.turn, 0),
        plan_results(round_),
    ]
    return Episode(id=digest(row), protocol="plan", messages=messages, tools=tools, rounds=(round_,), origin=origin)


def _schema(tool: Json) -> Json:
    """Converts a tool's flat map of parameters to JSON Schema.

    `required` may be beside the map, inside it, or on a parameter.
    """
    flat = tool.get("parameters") or {}
    if not isinstance(tool.get("name"), str) or not isinstance(flat, dict):
        raise ValueError("each tool in 'tool_list' needs a name, and a map of parameters")
    lists = [names for names in (tool.get("required"), flat.get("required")) if isinstance(names, list)]
    required, properties = [str(name) for names in lists for name in names], {}
    for name, spec in flat.items():
        if name == "required" and isinstance(spec, list):
            continue
        properties[name] = schema = dict(spec) if isinstance(spec, dict) else {"description": str(spec)}
        if isinstance(schema.get("required"), bool) and schema.pop("required"):
            required.append(name)
        if schema.get("type", "string") not in _JSON_TYPES:  # a type such as `enum` moves into the description
            schema["description"] = f"{schema.get('description', '')} (type: {schema.pop('type')})".strip()
    return function_schema(tool["name"], str(tool.get("description") or ""), properties, list(dict.fromkeys(required)))


def _call(entry: Json) -> Call:
    arguments = decoded(entry.get("arguments")) or {}
    return Call(
        name=str(entry.get("name") or ""),
        arguments=arguments if isinstance(arguments, dict) else {NOT_AN_OBJECT: arguments},
    )


def _result(value: Any) -> Result:
    """Converts a call's result. The rows do not mark errors, so the status is inferred from how the text starts."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    status: Status = "ok"
    if text.strip() in ("", "null", "[]", "{}"):
        status = "empty"
    elif re.match(r"\W*(\w+ ?)?(error|time ?out)", text, re.IGNORECASE):
        status = "timeout" if re.search(r"timed? ?out", text, re.IGNORECASE) else "rejected"
    return Result(status=status, text=text)
