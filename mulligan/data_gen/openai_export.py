"""This module exports rows in OpenAI's fine-tuning formats.

OpenAI refuses a whole file if one row breaks its rules. So the export renames a tool whose name has more than 64
characters, or any but letters, digits, `_` and `-`, and gives `items` to an array that lacks them. It leaves out and
counts a row with more than 128 tools, or with a combinator or `enum` at the top of a tool's schema.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_records, record_writer, write_json
from mulligan.core.folder import RunFolder
from mulligan.core.progress import say
from mulligan.core.records import Json
from mulligan.data_gen.rows import DpoRow, Row, SftRow
from mulligan.models.concessions import plain_name

_KINDS: dict[str, type[Row]] = {"sft": SftRow, "dpo": DpoRow}
_NAMES_FILE = "tool_names.json"
_FEWEST_ROWS, _MOST_TOOLS, _SHOWN = 10, 128, 5
_NOT_AT_THE_TOP = ("anyOf", "oneOf", "allOf", "enum", "not")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_INNER_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")


def _names_in(row: Row) -> set[str]:
    """Returns the tool names in a row's tool list and calls. A mistaken call may name a tool that does not exist."""
    messages = [*row.prompt, *(side[0] for side in row.sides.values())]
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    return {one["function"]["name"] for one in (*json.loads(row.tools), *calls)}


def _new_names(names: Iterable[str]) -> dict[str, str]:
    """Maps each name that OpenAI refuses to one that no other tool has. A served model is sent the same name."""
    taken, new = set(names), {}
    for name in sorted(name for name in taken if plain_name(name) != name):
        new[name] = next(one for n in count() if (one := plain_name(name + "." * n)) not in taken)
        taken.add(new[name])
    return new


def _mention(name: str) -> str:
    """Returns a pattern that finds a tool's name in a text.

    A name that could be ordinary words, such as `check stock`, matches only in quotes or in an unknown-tool error.
    """
    if re.fullmatch(r"\w[\w./:-]*\w", name, re.ASCII):
        return rf"(?<![\w./-]){re.escape(name)}(?![\w/-]|\.\w)"
    return rf"(?<=['\"`]){re.escape(name)}(?=\\?['\"`])|(?<=no tool named ){re.escape(name)}"


def _in_text(new: Mapping[str, str]) -> Callable[[Any], Any]:
    """Returns a function that renames these tools in all the strings of a value, such as errors and policies."""
    names = sorted((name for name in new if re.search(r"\w", name)), key=len, reverse=True)
    pattern = re.compile("|".join(map(_mention, names)), re.ASCII)

    def renamed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: renamed(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(renamed, value))
        return pattern.sub(lambda found: new[found[0]], value) if isinstance(value, str) else value

    return renamed if names else lambda value: value


def _with_items(schema: Any) -> Any:
    """Returns the schema with `items: {}`, which allows anything, in each array that lacks the `items` OpenAI needs."""
    if not isinstance(schema, dict):
        return list(map(_with_items, schema)) if isinstance(schema, list) else schema
    own = schema | {key: _with_items(schema[key]) for key in _INNER_SCHEMAS if key in schema}
    own |= {key: {n: _with_items(one) for n, one in schema[key].items()} for key in _NAMED_SCHEMAS if key in schema}
    kinds = own["type"] if isinstance(own.get("type"), list) else [own.get("type")]
    return own | {"items": {}} if "array" in kinds and "items" not in own else own


def _why_refused(tools: list[Json]) -> str | None:
    """Returns why OpenAI would refuse these tools, if no rewriting could fix that without changing their meaning."""
    if len(tools) > _MOST_TOOLS:
        return f"more than {_MOST_TOOLS} tools"
    functions = (tool["function"] for tool in tools)
    found = (
        f"{key} at the top of {f['name']}'s schema"
        for f in functions
        for key in _NOT_AT_THE_TOP
        if key in f["parameters"]
    )
    return next(found, None)


class _RowWriter:
    """Writes one row in OpenAI's form, with its tools under their `new` names."""

    def __init__(self, row: Row, new: Mapping[str, str]) -> None:
        self._row, self._new = row, {name: new[name] for name in _names_in(row) & new.keys()}
        self._renamed = _in_text(self._new)

    def _function(self, function: Json) -> Json:
        return {**self._renamed(function), "name": self._new.get(function["name"], function["name"])}

    def _tool(self, tool: Json) -> Json:
        function = self._function(tool["function"])
        return tool | {"function": function | {"parameters": _with_items(function["parameters"])}}

    def _call(self, call: Json) -> Json:
        function = self._function(call["function"])
        return call | {"function": function | {"arguments": json.dumps(function["arguments"], ensure_ascii=False)}}

    def _message(self, message: Json, **more: int) -> Json:
        if "reasoning_content" in message:
            raise MulliganError("OpenAI's formats have no place for reasoning; build the rows with thinking=false")
        own = {"role": message["role"], "content": self._renamed(message["content"])}
        if message["role"] == "tool":
            return own | {"tool_call_id": message["tool_call_id"]}
        calls = list(map(self._call, message.get("tool_calls", ())))
        return own | ({"tool_calls": calls} if calls else {}) | (more if message["role"] == "assistant" else {})

    def written(self) -> Json:
        row, tools = self._row, list(map(self._tool, json.loads(self._row.tools)))
        offer = {"tools": tools, "parallel_tool_calls": True} if tools else {}
        if isinstance(row, DpoRow):
            sides = {"preferred_output": row.chosen, "non_preferred_output": row.rejected}
            outputs = {name: [self._message(side[0])] for name, side in sides.items()}
            return {"input": {"messages": list(map(self._message, row.prompt)), **offer}, **outputs}
        assert isinstance(row, SftRow)
        # Earlier turns hold the planted mistakes, so they must not be trained on.
        earlier = [self._message(message, weight=0) for message in row.prompt]
        return {"messages": [*earlier, self._message(row.completion[0], weight=1)], **offer}


def export_openai(folder: RunFolder, to: Path) -> Json:
    """Writes both datasets and the map of renamed tools, and returns the counts of rows written and left out."""
    rows = (row for name, kind in _KINDS.items() for row in read_records(folder.rows(name), kind))
    new = _new_names(name for row in rows for name in _names_in(row))
    counts = Counter({f"{name}.jsonl": 0 for name in _KINDS})
    for name, kind in _KINDS.items():
        with record_writer(to / (file := f"{name}.jsonl")) as write:
            for row in read_records(folder.rows(name), kind):
                if why := _why_refused(json.loads(row.tools)):
                    counts[f"left out of {file}, since OpenAI refuses {why}"] += 1
                else:
                    write(_RowWriter(row, new).written())
                    counts[file] += 1
        if counts[file] < _FEWEST_ROWS:
            say(f"note: OpenAI trains on no fewer than {_FEWEST_ROWS} rows, and {file} has {counts[file]}")
    if new:
        write_json(to / _NAMES_FILE, {exported: own for own, exported in new.items()})
        shown = ", ".join(f"{own} is {exported}" for own, exported in [*new.items()][:_SHOWN])
        more = f", and {len(new) - _SHOWN:,} more have new names" * (len(new) > _SHOWN)
        say(f"note: OpenAI refuses some tools' names, so {shown}{more}; {_NAMES_FILE} maps each back")
    return dict(counts)
