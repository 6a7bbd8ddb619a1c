"""This module puts new names and ids into texts, calls and schemas."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from mulligan.core.flat_schemas import referred_to
from mulligan.core.records import Call, Json
from mulligan.data_gen.other_names import is_compound

TOKEN = re.compile(r"[A-Za-z0-9]+(?:[_.-]+[A-Za-z0-9]+)*")
"""This matches one word, number, name or id."""
_ESCAPE_OR_TOKEN = re.compile(rf"\\u[0-9a-fA-F]{{4}}|\\[nrt]|{TOKEN.pattern}")
_PATH = r"\w+(?:\.\w+)*"
_MARKED = re.compile(
    rf"""(?<=[`"'\u201c\u2018]){_PATH}(?=\\?[`"'\u201d\u2019])"""
    rf"|(?:(?<=missing argument )|(?<=unexpected argument )|(?<=tool named )){_PATH}"
    rf"|(?:(?<=argument )|(?<=parameter )){_PATH}(?= (?:is|was|must|should|needs|takes)\b|[,:])"
    rf"|\b{_PATH}(?==|\((?!s\))| (?:argument|parameter|tool)\b| must be of type)"
)
"""This matches the places where a plain word is meant as a name, such as inside backticks."""
_AS_FIELD = re.compile(r"""\\?["']\s*:|[`"'\u201d\u2019] (?:field|key|column)""")
_OPEN_CALL = re.compile(r"""(?:["'](?:arguments|parameters|para)["']:\s*|\w\(\s*)\{""")
_BESIDE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_ITEMS = ("items", "prefixItems", "contains", "additionalItems", "unevaluatedItems")
_OTHERS = ("additionalProperties", "unevaluatedProperties")
_NAMED = ("properties", "$defs", "definitions", "patternProperties", "dependentSchemas")


def _under(schema: Json, keys: tuple[str, ...]) -> list[Json]:
    held = [schema[key] for key in keys if key in schema]
    return [one for part in held for one in (part if isinstance(part, list) else [part]) if isinstance(one, dict)]


def subschemas(schema: Any) -> Iterator[Json]:
    """Yields a schema and all the schemas inside it."""
    if isinstance(schema, dict):
        yield schema
        named = (one for key in _NAMED for one in schema.get(key, {}).values())
        for inner in (*_under(schema, (*_BESIDE, *_ITEMS, *_OTHERS)), *named):
            yield from subschemas(inner)


def listed(schema: Json) -> list[str]:
    """Returns the field names that the top level of a schema describes or requires."""
    required = schema.get("required")
    return [*schema.get("properties", ()), *(required if isinstance(required, list) else ())]


def _applying(schemas: list[Any], root: Json) -> list[Json]:
    """Returns these schemas and all others that apply to the same value, through `$ref` or keywords such as `allOf`."""
    parts = [one for one in schemas if isinstance(one, dict)]
    for part in parts:
        inner = [*_under(part, _BESIDE), *([referred_to(part["$ref"], root)] if "$ref" in part else [])]
        parts += [one for one in inner if isinstance(one, dict) and one not in parts]
    return parts


def tokens_in(text: str) -> set[str]:
    return set(_ESCAPE_OR_TOKEN.findall(text))


def unmarked_words(text: str) -> set[str]:
    """Returns the words of a text, except those that are clearly meant as names."""
    return tokens_in(_MARKED.sub("", text))


def replaced(text: str, names: Mapping[str, str], ids: Mapping[str, str]) -> str:
    """Returns the text with its names and ids replaced.

    An id also changes inside a longer token, such as the key `refund_O482`, but never inside a decimal number.
    """

    def other(found: re.Match[str]) -> str:
        token = found[0]
        if token in names or token in ids or token.isalnum() or re.fullmatch(r"[\d.]+", token):
            return names.get(token, ids.get(token, token))
        parts, at, done = ["", *re.split(r"([_.-]+)", token), ""], 1, []
        while at < len(parts):
            new, end = parts[at], at + 1
            for stop in range(at + 1, min(len(parts), at + 20), 2):
                span, alone = "".join(parts[at:stop]), "_" not in parts[at - 1] + parts[stop]
                if span in ids or (alone and span in names):
                    new, end = ids[span] if span in ids else names[span], stop
            done += [new, parts[end]]
            at = end + 1
        return "".join(done)

    return _ESCAPE_OR_TOKEN.sub(other, text)


def _is_quoted_field(name: re.Match[str]) -> bool:
    """Whether a name in a text stands as a field of some object, other than the arguments of a call."""
    text, start = name.string, name.start()
    return bool(_AS_FIELD.match(text, name.end())) and not _OPEN_CALL.search(text, text.rfind("}", 0, start) + 1, start)


def _both_ways(changes: Mapping[str, str]) -> dict[str, str]:
    """Returns the changes together with their reverses.

    A wrong turn may by chance hold one of the new names or ids. Swapping that for the old one keeps the turn wrong.
    """
    return {new: old for old, new in changes.items()} | dict(changes)


class Renaming:
    """A renaming gives a task's tools and arguments new names, and replaces its ids.

    An id, and a name that cannot be a word, change everywhere, also as the fields of results. A name that is a plain
    word changes in calls and schemas, and in text only where it is marked as a name.
    """

    def __init__(
        self,
        schemas: list[Json],
        tools: dict[str, str],
        arguments: dict[str, str],
        ids: dict[str, str],
        shown: set[str],
    ) -> None:
        """Takes the maps from old to new. `shown` has the names of the fields in results, which a text may quote."""
        self._shown = shown
        self._parameters = {tool["function"]["name"]: tool["function"]["parameters"] for tool in schemas}
        self._tools, self._arguments, self._ids = _both_ways(tools), _both_ways(arguments), _both_ways(ids)
        self._compounds = {old: new for old, new in (self._tools | self._arguments).items() if is_compound(old)}
        self._plain = {old: new for old, new in (tools | arguments).items() if old not in self._compounds}
        self._texts: dict[str, str] = {}

    def tool(self, name: str) -> str:
        return self._tools.get(name, name)

    def data(self, value: Any) -> Any:
        """Renames within a user's words, a result or a value. A plain word there is never taken for a name."""
        if isinstance(value, str):
            if value not in self._texts:
                self._texts[value] = replaced(value, self._compounds, self._ids)
            return self._texts[value]
        if isinstance(value, dict):
            return {self.data(key): self.data(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.data(item) for item in value]
        if type(value) is int and (new := self._ids.get(str(abs(value)))):
            return int(new) if value > 0 else -int(new)
        return value

    def words(self, text: str) -> str:
        """Renames within a text that may mention tools: a prompt, a description, an error or a model's words."""

        def other(found: re.Match[str]) -> str:
            parts = found[0].split(".")
            if self._plain.keys().isdisjoint(parts) or (found[0] in self._shown and _is_quoted_field(found)):
                return found[0]
            is_path = all(part in self._plain or part in self._arguments or part.isdigit() for part in parts[1:])
            return ".".join(self._plain.get(part, part) for part in parts) if is_path else found[0]

        return _MARKED.sub(other, self.data(text)) if self._plain else str(self.data(text))

    def call(self, call: Call) -> Call:
        root = self._parameters.get(call.name, {})
        return Call(name=self.tool(call.name), arguments=self._value(call.arguments, [root] if root else [], root))

    def _value(self, value: Any, schemas: list[Any], root: Json) -> Any:
        """Renames within an argument's value.

        An object's keys are treated as data if its schema lists no fields, and as arguments if it has no schema at all.
        """
        if not isinstance(value, dict | list):
            return self.data(value)
        parts = _applying(schemas, root)
        if isinstance(value, list):
            items = [one for part in parts for one in _under(part, _ITEMS)]
            return [self._value(item, items or parts, root) for item in value]
        has_fields = not parts or any(map(listed, parts))
        others, renamed = [one for part in parts for one in _under(part, _OTHERS)], {}
        for key, item in value.items():
            own = [part["properties"][key] for part in parts if key in part.get("properties", ())]
            name = self._arguments[key] if has_fields and key in self._arguments else self.data(key)
            renamed[name] = self._value(item, own or others or ([] if has_fields else [{}]), root)
        return renamed

    def schema(self, tool: Json) -> Json:
        function = tool["function"]
        new = {"name": self.tool(function["name"]), "parameters": self._schema(root := function["parameters"], root)}
        described = {"description": self.words(function["description"])} if function.get("description") else {}
        return tool | {"function": function | new | described}

    def _schema(self, schema: Any, root: Json) -> Any:
        if isinstance(schema, list):
            return [self._schema(one, root) for one in schema]
        if not isinstance(schema, dict):
            return schema
        new = dict(schema)
        for key, held in schema.items():
            if key in _NAMED:
                names = self._arguments if key == "properties" else {}
                new[key] = {names.get(name, name): self._schema(one, root) for name, one in held.items()}
            elif key in (*_BESIDE, *_ITEMS, *_OTHERS):
                new[key] = self._schema(held, root)
            elif key == "required" and isinstance(held, list):
                new[key] = [self._arguments.get(name, name) for name in held]
            elif key in ("description", "title") and isinstance(held, str):
                new[key] = self.words(held)
            elif key in ("default", "const", "example"):
                new[key] = self._value(held, [schema], root)
            elif key in ("enum", "examples") and isinstance(held, list):
                new[key] = [self._value(one, [schema], root) for one in held]
        return new
