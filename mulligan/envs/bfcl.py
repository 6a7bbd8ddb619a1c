"""BFCL's multi-turn tasks as an environment, on the classes and data of the `bfcl-eval` package."""

import ast
import copy
import inspect
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_lines
from mulligan.core.hashing import rng_of
from mulligan.core.records import Call, Json, Split
from mulligan.engine.environment import Environment, Task

HELD_OUT = {"VehicleControlAPI", "TicketAPI"}
"""The API classes that are held out. No task that offers one of them is trained on."""
_INSTALL = "pip install --no-deps bfcl-eval==2026.3.23 mpmath"
_FILE = "BFCL_v4_multi_turn_base.json"
_Apis = dict[str, Any]


@cache
def _config() -> Any:
    if not find_spec("bfcl_eval"):
        raise MulliganError(f"bfcl needs BFCL's package, whose own dependencies it does not use: {_INSTALL}")
    return import_module("bfcl_eval.constants.executable_backend_config")


def _rows(*parts: str) -> list[Json]:
    return [row for _, row in read_lines(Path(_config().__file__).parents[1].joinpath("data", *parts))]


def _api(name: str) -> Any:
    return getattr(import_module(_config().CLASS_FILE_PATH_MAPPING[name]), name)


@cache
def _tools(api: str) -> list[Json]:
    """Returns an API class's tools, without response schemas or the paragraph that opens every description."""
    return [
        {
            "name": tool["name"],
            "description": tool["description"].rpartition("Tool description: ")[2].strip(),
            "parameters": tool["parameters"],
        }
        for tool in _rows("multi_turn_func_doc", _config().MULTI_TURN_FUNC_DOC_FILE_MAPPING[api])
    ]


def _call(source: str, apis: list[str]) -> Call:
    """Parses a known-good call, which BFCL writes as Python source, and which may give its arguments by position."""
    node = ast.parse(source, mode="eval").body
    assert isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    method = next(getattr(_api(api), node.func.id) for api in apis if hasattr(_api(api), node.func.id))
    names = list(inspect.signature(method).parameters)[1:]
    given = [*zip(names, node.args, strict=False), *((str(word.arg), word.value) for word in node.keywords)]
    return Call(name=node.func.id, arguments={name: ast.literal_eval(value) for name, value in given})


def _plain(value: Any, inside: tuple[int, ...] = ()) -> Any:
    """Converts an object to the public attributes that BFCL's checker compares.

    It allows cycles, as BFCL's `cp` can put a directory inside itself.
    """
    if isinstance(value, str | int | float | set | None):
        return value
    if id(value) in inside:
        return "(itself)"
    inside = (*inside, id(value))
    if isinstance(value, dict):
        return {str(key): _plain(item, inside) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, inside) for item in value]
    public = {key: item for key, item in getattr(value, "__dict__", {}).items() if key[0] != "_" and key != "parent"}
    return _plain(public, inside) if public else str(value)


class Bfcl(Environment):
    """The 200 tasks of BFCL's `multi_turn_base`. The state is one instance of each API class that a task involves.

    Splits are by task. With `world.episode=turn`, there are 294 sound user turns for training, 202 for validation and
    226 for testing. A user turn is left out if doing nothing passes it.
    """

    name = "bfcl"

    def tasks(self) -> Iterator[Task]:
        answers = {row["id"]: row["ground_truth"] for row in _rows("possible_answer", _FILE)}
        for row in _rows(_FILE):
            apis, excluded = row["involved_classes"], row.get("excluded_function", ())
            held_out: tuple[Split, ...] = ("validation", "test")
            yield Task(
                id=row["id"],
                tools=[tool for api in apis for tool in _tools(api) if tool["name"] not in excluded],
                user=["\n".join(message["content"] for message in turn) for turn in row["question"]],
                calls=[[_call(source, apis) for source in turn] for turn in answers[row["id"]]],
                split=rng_of("split", row["id"]).choice(held_out) if HELD_OUT & {*apis} else None,
                data={api: row["initial_config"].get(api, {}) for api in apis},
            )

    def reset(self, task: Task) -> _Apis:
        apis = {name: _api(name)() for name in task.data}
        for name in apis.keys() - _config().STATELESS_CLASSES:
            apis[name]._load_scenario(task.data[name])
        return apis

    def call(self, state: _Apis, name: str, arguments: Json) -> Any:
        reply = next(getattr(api, name) for api in state.values() if hasattr(api, name))(**arguments)
        return "None" if reply is None else _plain(reply)  # as BFCL's own executor words it

    def snapshot(self, state: _Apis) -> Any:
        return {name: _plain(api) for name, api in state.items() if name not in _config().STATELESS_CLASSES}

    def copy(self, state: _Apis) -> _Apis:
        return copy.deepcopy(state)
