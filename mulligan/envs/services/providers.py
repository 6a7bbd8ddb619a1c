"""Providers list and run a service's tools. This module has their interface, and the provider for Python functions."""

import inspect
from dataclasses import dataclass
from functools import cache, partial
from types import ModuleType
from typing import Any, Protocol

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from mulligan.core.errors import BackendError, MulliganError, first_line
from mulligan.core.records import Json
from mulligan.core.schemas import declared_schema
from mulligan.engine.user_code import Refusal, within
from mulligan.envs.domains.tools import Writes


@dataclass(frozen=True)
class Described:
    """A service's tool, as it describes itself."""

    description: str
    parameters: Json
    writes: Writes | None
    """How the tool writes according to its MCP annotations, or None if they do not say."""

    @classmethod
    def of(cls, tool: Json) -> "Described":
        """Reads a schema in OpenAI's, Anthropic's or MCP's form."""
        try:
            function = declared_schema(tool)["function"]
        except ValueError as error:
            raise MulliganError(first_line(error)) from error
        hints = tool.get("annotations") or {}
        writes: Writes = "no" if hints.get("readOnlyHint") else "overwrite" if hints.get("idempotentHint") else "once"
        said = "readOnlyHint" in hints or writes == "overwrite" or hints.get("destructiveHint")
        return cls(function["description"], function["parameters"], writes if said else None)


class Provider(Protocol):
    """The interface through which a service lists and runs its tools."""

    def names(self) -> list[str]: ...

    def describe(self, name: str) -> Described: ...

    def call(self, name: str, arguments: Json) -> Any:
        """Runs a tool. Raises Refusal if it turns the call down, and BackendError if it could not be reached."""


class Functions:
    """A provider whose tools are a module's functions. As under MCP, an exception is the answer to a bad call."""

    def __init__(self, module: ModuleType, timeout: float) -> None:
        self._timeout, self._adapter = timeout, cache(TypeAdapter[Any])
        self._functions = {name: one for name, one in vars(module).items() if inspect.isfunction(one)}
        cached = {name: one for name, one in vars(module).items() if hasattr(type(one), "cache_clear")}
        self._functions |= {name: one.__wrapped__ for name, one in cached.items()}  # a cache would outlive a reset

    def names(self) -> list[str]:
        return list(self._functions)

    def describe(self, name: str) -> Described:
        function = self._functions[name]
        try:
            parameters = self._adapter(function).json_schema()
        except PydanticUserError as error:
            raise MulliganError(f"tool {name}: its arguments' types have no JSON Schema") from error
        return Described.of({"name": name, "description": inspect.getdoc(function), "parameters": parameters})

    def call(self, name: str, arguments: Json) -> Any:
        try:
            run = partial(self._adapter(self._functions[name]).validate_python, arguments)  # which calls it
            value = within(self._timeout, f"the function {name}", run)
        except BackendError:
            raise
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors())
            raise Refusal("; ".join(fault.removeprefix(": ") for fault in faults)) from error
        except Exception as error:
            raise Refusal(str(error).strip() or type(error).__name__) from error
        try:
            return to_jsonable_python(value)
        except ValueError as error:
            raise MulliganError(f"the function {name} must return what JSON can hold ({first_line(error)})") from error
