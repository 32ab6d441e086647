"""A compiler from a JSON schema of any draft to one of draft 2020-12 that can be checked in full.

References are resolved and patterns compiled here. Whatever cannot be checked is reported as a
fault and left out, which only ever loosens the schema.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from hotseat.core.messages import Json
from hotseat.core.quotation import QUOTATION_FORMAT
from hotseat.tools.schemas import deadline, keywords
from hotseat.tools.schemas.formats import FORMATS
from hotseat.tools.schemas.patterns import Pattern

SchemaPath = tuple[str, ...]  # the keys that lead from the root to a part of the schema

# These apply their subschemas to the same value, not to a part of it.
_IN_PLACE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
_IN_PLACE |= {"dependentSchemas", "dependencies"}
# Without the first keyword, the second would refuse what the author allowed.
_DEPENDENTS = {
    "properties": "additionalProperties",
    "patternProperties": "additionalProperties",
    "prefixItems": "items",
}


@dataclass(frozen=True)
class CompiledSchema:
    """A schema that is ready to validate with, and the `faults` that were left out of it."""

    schema: Json
    faults: dict[SchemaPath, str]

    @cached_property
    def validator(self) -> Any:
        from hotseat.tools.schemas.validator import make_validator

        return make_validator(self.schema)


def compile_schema(schema: Json, *, from_pydantic: bool) -> CompiledSchema:
    """Compile a schema. `from_pydantic` says that it is a `PydanticSchema`."""
    return _Compiler(schema, from_pydantic).compile()


class _Compiler:
    """The state of one compilation. A node is the compiled form of the subschema at a path."""

    def __init__(self, root: Json, from_pydantic: bool) -> None:
        self._root = root
        self._from_pydantic = from_pydantic
        self._id = "id" if "draft-04" in str(root.get("$schema")) else "$id"
        self._nodes: dict[SchemaPath, Json] = {}
        self._faults: dict[SchemaPath, str] = {}
        self._paths: dict[str, SchemaPath] = {"": ()}  # by URI
        self._dynamic_anchors: list[object] = []
        self._unresolved: list[
            tuple[SchemaPath, str, str]
        ] = []  # with the base URI, and the reference
        self._targets: dict[SchemaPath, SchemaPath] = {}  # of the references, by their own places
        self._applied: defaultdict[SchemaPath, list[SchemaPath]] = defaultdict(
            list
        )  # to the same value

    def compile(self) -> CompiledSchema:
        root = self._schema(self._root, (), "")
        while self._unresolved:
            self._resolve(*self._unresolved.pop())
        self._break_cycles()
        self._refuse_unevaluated_beside_patterns()
        self._loosen_around_faults()
        definitions = self._link()
        return CompiledSchema(root | {"$defs": definitions}, self._faults)

    def _schema(self, schema: Any, path: SchemaPath, base: str) -> Json:
        """Compile the subschema at a path, once, and return its node."""
        deadline.remaining()
        if path in self._nodes:
            return self._nodes[path]
        node = self._nodes[path] = {"allOf": [False]} if schema is False else {}
        if not isinstance(schema, dict):
            if not isinstance(schema, bool):
                self._faults[path] = f"should be a schema, not {schema!r}"
            return node
        base = self._register(schema, path, base)
        for keyword, value in schema.items():
            try:
                keywords.check_keyword(keyword, value)
                self._add(node, (*path, keyword), value, base)
            except ValueError as error:
                self._faults[(*path, keyword)] = str(error)
        if node.get("format") == QUOTATION_FORMAT and node.keys() - {"format"}:
            self._faults[(*path, "format")] = (
                "a quotation takes no `type` or other constraint: the model writes a string, and "
                "Hotseat makes it an object with `text`, `found`, `file` and `place`"
            )
            del node["format"]
        _upgrade(node)
        return node

    def _add(self, node: Json, path: SchemaPath, value: Any, base: str) -> None:
        """Compile one keyword, the last step of `path`, into the node."""
        keyword = path[-1]
        kind = keywords.CONSTRAINTS.get(keyword)

        def subschema(schema: Any, *key: str) -> Json | bool:
            if keyword in _IN_PLACE:
                self._applied[path[:-1]].append(path + key)
            return schema if isinstance(schema, bool) else self._schema(schema, path + key, base)

        if keyword in keywords.DEFINITIONS:
            for name, schema in value.items():
                subschema(schema, name)
        elif kind is keywords.REFERENCE:
            self._unresolved.append((path, base, value))
        elif keyword == "pattern":
            node[keyword] = self._pattern(value)
        elif keyword == "patternProperties":
            node[keyword] = {}
            for source, schema in value.items():
                try:
                    node[keyword][self._pattern(source)] = subschema(schema, source)
                except ValueError as error:
                    self._faults[path] = str(error)
        elif keyword == "dependencies":
            node[keyword] = {
                k: v if isinstance(v, list) else subschema(v, k) for k, v in value.items()
            }
        elif kind is keywords.SCHEMA_TABLE:
            node[keyword] = {name: subschema(schema, name) for name, schema in value.items()}
        elif kind is keywords.SCHEMA_LIST or (keyword == "items" and isinstance(value, list)):
            node[keyword] = [subschema(schema, str(index)) for index, schema in enumerate(value)]
        elif kind is keywords.SCHEMA or keyword == "items":
            node[keyword] = subschema(value)
        elif keyword == "format":
            if value == QUOTATION_FORMAT or (value in FORMATS and not self._from_pydantic):
                node[keyword] = value
        elif kind:
            node[keyword] = value

    def _pattern(self, source: str) -> Pattern:
        deadline.remaining()
        return Pattern(source, python=self._from_pydantic)

    def _register(self, schema: Json, path: SchemaPath, base: str) -> str:
        """Record the URIs that name a subschema, and return its base URI."""
        anchors = [schema.get("$anchor"), schema.get("$dynamicAnchor")]
        if isinstance(uri := schema.get(self._id), str):
            with suppress(ValueError):  # then no reference can name it
                base, anchor = _absolute(uri, base)
                self._paths.setdefault(base, path)
                anchors.append(anchor)
        for anchor in filter(None, anchors):
            self._paths.setdefault(f"{base}#{anchor}", path)
        if dynamic := schema.get("$dynamicAnchor") or schema.get("$recursiveAnchor"):
            self._dynamic_anchors.append(dynamic)
        return base

    def _resolve(self, path: SchemaPath, base: str, reference: str) -> None:
        """Find and compile the target of the reference at a path, or record a fault."""
        deadline.remaining()
        try:
            document, fragment = _absolute(reference, base)
            if document not in self._paths:
                raise ValueError(
                    "is in another document, which is never fetched: put it in `$defs`"
                )
            if path[-1] != "$ref" and self._dynamic_anchors.count(fragment or True) > 1:
                raise ValueError("has several dynamic anchors, which is not supported: use `$ref`")
            target, schema = self._find(document, fragment)
        except ValueError as error:
            self._faults[path] = f"`{reference}` {error}"
            return
        self._schema(schema, target, document)  # it may lie under an unknown keyword
        self._targets[path] = target

    def _find(self, document: str, fragment: str) -> tuple[SchemaPath, Any]:
        """The path and the source of the subschema that a document and a fragment name."""
        try:
            if fragment.startswith("/") or not fragment:
                steps = (s.replace("~1", "/").replace("~0", "~") for s in fragment.split("/")[1:])
                path = (*self._paths[document], *steps)
            else:
                path = self._paths[f"{document}#{fragment}"]
            found: Any = self._root
            for step in path:
                found = found[int(step) if isinstance(found, list) else step]
        except (LookupError, TypeError, ValueError):
            raise ValueError("leads nowhere") from None
        if not keywords.SCHEMA.accepts(found):
            raise ValueError("leads to something that is not a schema")
        return path, found

    def _break_cycles(self) -> None:
        """Drop each reference that comes back to itself without going into a part of the value."""
        for path in self._targets:
            self._applied[path[:-1]].append(path)
        while self._targets:
            deadline.remaining()
            graph = self._applied | {path: [target] for path, target in self._targets.items()}
            try:
                return TopologicalSorter(graph).prepare()
            except CycleError as error:
                path = next(path for path in error.args[1] if path in self._targets)
                self._faults[path] = "leads back to itself without end"
                del self._targets[path]
        return None

    def _refuse_unevaluated_beside_patterns(self) -> None:
        """Drop `unevaluatedProperties` from a schema that has `patternProperties`.

        Given both, jsonschema would match the patterns with `re`, which has no time limit.
        """
        if any("patternProperties" in node for node in self._nodes.values()):
            for path, node in self._nodes.items():
                if node.pop("unevaluatedProperties", None) is not None:
                    self._faults[(*path, "unevaluatedProperties")] = (
                        "cannot be combined with `patternProperties`: use `additionalProperties`"
                    )

    def _loosen_around_faults(self) -> None:
        """Drop the keywords that are stricter for having a looser subschema, as `not` is."""
        loosened = self._loosened()
        for path in loosened & self._nodes.keys():
            node = self._nodes[path]
            for keyword, dependent in _DEPENDENTS.items():
                if (*path, keyword) in self._faults:
                    node.pop(dependent, None)
            for keyword, stricter in (("not", "not"), ("if", "if"), ("contains", "maxContains")):
                if (*path, keyword) in loosened:
                    node.pop(stricter, None)
            if (*path, "oneOf") in loosened and "oneOf" in node:
                node.setdefault("allOf", []).append({"anyOf": node.pop("oneOf")})
            node.pop("unevaluatedProperties", None)
            node.pop("unevaluatedItems", None)

    def _loosened(self) -> set[SchemaPath]:
        """The paths that hold a fault, or refer to one that does."""
        referrers = defaultdict(list)
        for path, target in self._targets.items():
            referrers[target].append(path)
        loosened, pending = set[SchemaPath](), list(self._faults)
        while pending:
            if (path := pending.pop()) not in loosened:
                loosened.add(path)
                pending += [path[:-1], *referrers[path]]
        return loosened

    def _link(self) -> Json:
        """Point each reference at an entry of the `$defs` that is returned."""
        names: dict[SchemaPath, str] = {}
        for path, target in self._targets.items():
            link = {"$ref": f"#/$defs/{names.setdefault(target, str(len(names)))}"}
            node = self._nodes[path[:-1]]
            if path[-1] == "$ref":
                node |= link
            else:
                node.setdefault("allOf", []).append(link)
        return {name: self._nodes[target] for target, name in names.items()}


def _absolute(reference: str, base: str) -> tuple[str, str]:
    """The document and the fragment that a reference names."""
    document, fragment = urldefrag(reference)
    return urljoin(base, document) if document else base, unquote(fragment)


def _upgrade(node: Json) -> None:
    """Rewrite the keywords of earlier drafts in the form of draft 2020-12."""
    rest = node.pop("additionalItems", None)
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
    if "prefixItems" in node and rest is not None:
        node.setdefault("items", rest)
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
