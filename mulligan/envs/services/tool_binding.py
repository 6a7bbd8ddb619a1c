"""Binds one of a service's tools to a domain, by choosing its arguments and the fields of its reply."""

from dataclasses import dataclass
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.flat_schemas import referred_to
from mulligan.core.records import Json
from mulligan.envs.domains.state import State


@dataclass(eq=False)
class ToolBinding:
    """A service's tool, in the form of the function that the `tool` decorator expects."""

    name: str
    schemas: dict[str, Json]
    """The schemas of the arguments that the agent gives."""
    paths: dict[str, str | None]
    """The path into the tool's reply of each field that the tool gives, or None if the user gave no path."""
    writes: bool
    description: str

    def __post_init__(self) -> None:
        self.__name__, self.__doc__ = self.name, self.description

    def __call__(self, state: State, /, **arguments: Any) -> Any:
        assert state._outside
        values, state._outside = state._outside.run(self, arguments)
        return values if len(self.paths) > 1 else values[0]

    def picked(self, reply: Any) -> list[Any]:
        """Returns the value of each field in a reply. A tool that found nothing may reply with null."""
        values = []
        for field, path in self.paths.items():
            whole = path is None and len(self.paths) == 1 and not (isinstance(reply, dict) and field in reply)
            value = reply
            for name in () if whole else (path or field).split("."):
                if isinstance(value, list) and name.isdecimal():
                    value = next(iter(value[int(name) :]), None)
                elif isinstance(value, dict) and name in value:
                    value = value[name]
                elif value is not None and name != "0":  # over MCP, a list of one may come as its item
                    raise MulliganError(f"the tool {self.name} replied without '{path or field}': {str(reply)[:200]}")
            values.append(value)
        return values


def inlined(schema: Any, root: Json, inside: tuple[str, ...] = ()) -> Any:
    """Returns an argument's schema with its references inlined, and without the titles that generators add."""
    if isinstance(schema, list):
        return [inlined(item, root, inside) for item in schema]
    if not isinstance(schema, dict):
        return schema
    target: Any = {}
    if isinstance(reference := schema.get("$ref"), str):
        if reference in inside:
            raise MulliganError(f"the schema {reference} holds itself; leave its argument out with arguments=")
        target = inlined(referred_to(reference, root), root, (*inside, reference))
    own = {key: value for key, value in schema.items() if not (key in ("$ref", "title") and isinstance(value, str))}
    return target | {key: inlined(value, root, inside) for key, value in own.items()}
