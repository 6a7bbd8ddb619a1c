"""Converts Python type names, as written in annotations and docstrings, to JSON Schema. Nothing is evaluated."""

import ast
import re
from contextlib import suppress
from warnings import catch_warnings

from mulligan.core.records import Json

_NAMES = {
    "string": "string str bytes path",
    "integer": "integer int long",
    "number": "number float double decimal",
    "boolean": "boolean bool",
    "array": "array list tuple set frozenset sequence iterable collection",
    "object": "object dict mapping",
    "null": "null none nonetype",
}
_SCHEMAS: dict[str, Json] = {name: {"type": kind} for kind, names in _NAMES.items() for name in names.split()}
_SCHEMAS |= {name: {"type": "string", "format": name} for name in ("date", "time", "uuid")}
_SCHEMAS |= {"datetime": {"type": "string", "format": "date-time"}, "any": {}, "callable": {}, "type_unspecified": {}}
_REMARKS = re.compile(r"\s*[,(]\s*(?:optional|required|default)(?:s?\b).*", re.IGNORECASE | re.DOTALL)
_DEFAULT = re.compile(r"defaults?\s*(?:[=:]|is\b|to\b)?\s*(.+)", re.IGNORECASE | re.DOTALL)


def schema_of_type(written: str) -> Json | None:
    """Returns the schema of a type such as `List[int]` or `str, optional, default 'km'`, or None if it is unknown."""
    remarks = _REMARKS.search(written)
    with catch_warnings(action="ignore"):
        try:
            schema = _schema(ast.parse(_REMARKS.sub("", written).strip(), mode="eval").body)
        except (KeyError, ValueError, SyntaxError, RecursionError):
            return None
        if remarks and (default := _DEFAULT.search(remarks[0])):
            with suppress(ValueError, SyntaxError, TypeError):  # a default in words stays optional, without a value
                schema["default"] = _constant(default[1].removesuffix(")" * remarks[0].lstrip().startswith("(")))
    return schema


def is_optional(written: str) -> bool:
    """Returns whether a written type says that its argument may be left out."""
    return bool(re.search(r"\b(?:optional|defaults?|none)\b", written, re.IGNORECASE))


def _constant(source: str | ast.expr) -> object:
    if not isinstance(value := ast.literal_eval(source), str | int | float | None):
        raise ValueError("it is no text, number or truth value")
    return value


def _schema(node: ast.expr) -> Json:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return dict(_SCHEMAS[name.lower()])
        case ast.Constant(value=None):
            return {"type": "null"}
        case ast.BinOp(op=ast.BitOr()):
            return _union([_schema(node.left), _schema(node.right)])
        case ast.BoolOp(op=ast.Or()):
            return _union(list(map(_schema, node.values)))
        case ast.Subscript(value=ast.Name(id=name) | ast.Attribute(attr=name), slice=inner):
            return _generic(name.lower(), inner.elts if isinstance(inner, ast.Tuple) else [inner])
    raise ValueError("it is no type")


def _generic(name: str, inner: list[ast.expr]) -> Json:
    if name == "literal":
        return {"enum": list(map(_constant, inner))}
    if name in ("union", "optional"):
        return _union([*map(_schema, inner), *[{"type": "null"}] * (name == "optional")])
    own = dict(_SCHEMAS[name])
    if own.get("type") == "object" and inner:
        return own | ({"additionalProperties": values} if (values := _schema(inner[-1])) else {})
    if own.get("type") != "array":
        return own
    items = [_schema(one) for one in inner if ast.unparse(one) != "..."]
    if name == "tuple" and len(items) == len(inner):
        own |= {"minItems": len(items), "maxItems": len(items)}
        if any(one != items[0] for one in items):
            return own | {"prefixItems": items}
    return own | ({"items": each} if (each := _union(items)) else {})


def _union(schemas: list[Json]) -> Json:
    distinct = [one for at, one in enumerate(schemas) if one not in schemas[:at]]
    if not distinct or {} in distinct:
        return {}
    if len(distinct) == 1:
        return distinct[0]
    if all(one.keys() == {"type"} for one in distinct):
        kinds = (kind for one in distinct for kind in ([one["type"]] if isinstance(one["type"], str) else one["type"]))
        return {"type": list(dict.fromkeys(kinds))}
    return {"anyOf": distinct}
