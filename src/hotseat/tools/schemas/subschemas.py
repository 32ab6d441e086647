"""Finds which parts of a schema apply to which parts of a value."""

from collections.abc import Iterator
from typing import Any

from hotseat.core.messages import Json
from hotseat.tools.schemas.compiler import CompiledSchema

ValuePath = tuple[str | int, ...]  # the keys and indices that lead to a part of a value


def subschemas(compiled: CompiledSchema, value: Any) -> Iterator[tuple[ValuePath, Json]]:
    """Yield the path of each part of a valid value, with each subschema that describes it."""
    pending: list[tuple[ValuePath, Any, Any]] = [((), value, compiled.schema)]
    while pending:
        path, part, node = pending.pop()
        if isinstance(node, dict):
            yield path, node
            pending += ((path, part, one) for one in _in_place(compiled, node, part))
            pending += (((*path, key), part[key], one) for key, one in _inside(node, part))


def _in_place(compiled: CompiledSchema, node: Json, value: Any) -> Iterator[Any]:
    """Yield the subschemas of a node that describe the same value."""

    def fits(option: Any) -> bool:
        return bool(compiled.validator.evolve(schema=option).is_valid(value))

    if "$ref" in node:
        yield compiled.schema["$defs"][node["$ref"].removeprefix("#/$defs/")]
    yield from node.get("allOf", ())
    yield from filter(fits, (*node.get("anyOf", ()), *node.get("oneOf", ())))
    if "if" in node:
        yield node.get("then" if fits(node["if"]) else "else")
    if isinstance(value, dict):
        dependent = node.get("dependentSchemas", {}) | node.get("dependencies", {})
        yield from (one for name, one in dependent.items() if name in value)


def _inside(node: Json, value: Any) -> Iterator[tuple[str | int, Any]]:
    """Yield the keys or indices of a value, with the node's subschemas for them."""
    if isinstance(value, list):
        fixed = node.get("prefixItems", ())
        for index in range(len(value)):
            yield index, fixed[index] if index < len(fixed) else node.get("items")
    elif isinstance(value, dict):
        named, patterns = node.get("properties", {}), node.get("patternProperties", {})
        for key in value:
            own = [one for pattern, one in patterns.items() if pattern.matches(key)]
            own += [named[key]] if key in named else []
            yield from ((key, one) for one in own or [node.get("additionalProperties")])
