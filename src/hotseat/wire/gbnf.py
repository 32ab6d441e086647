"""Writes GBNF, the language of llama.cpp's grammars.

The engine converts a JSON schema itself only if that is to be the whole reply. This is for JSON
that is a part of one.
"""

import re
from collections.abc import Iterable

from hotseat.core.messages import Json
from hotseat.wire.json import dumps

_PRIMITIVES = r"""
ws ::= (" " | "\n" [ \t]{0,20})?
comma ::= "," ws
char ::= [^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4})
string ::= "\"" char* "\""
integer ::= "-"? ("0" | [1-9] [0-9]{0,18})
number ::= integer ("." [0-9]{1,18})? ([eE] [-+]? [0-9]{1,3})?
boolean ::= "true" | "false"
null ::= "null"
array ::= "[" ws (value (comma value)* ws)? "]"
object ::= "{" ws (string ":" ws value (comma string ":" ws value)* ws)? "}"
value ::= object | array | string | number | boolean | null
"""
_ESCAPES = {r"\b": r"\x08", r"\f": r"\x0C"}  # those of JSON that GBNF lacks
_MAX_COUNTED = 8  # a grammar spells out each repetition that it counts


class Grammar:
    """A grammar that is built rule by rule. Its expressions may use `ws` and `comma`."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def text(self, root: str) -> str:
        """The whole grammar, for replies that match the expression `root`."""
        rules = (f"{name} ::= {expression}" for expression, name in self._names.items())
        return "\n".join([f"root ::= {root}", *rules]) + _PRIMITIVES

    def either(self, expressions: Iterable[str]) -> str:
        """The name of a rule that matches any of the expressions."""
        return self._names.setdefault(" | ".join(expressions), f"r{len(self._names)}")

    def value(self, schema: Json) -> str:
        """An expression for the values of a simplified schema, without its bounds and formats."""
        if "const" in schema or "enum" in schema:
            values = [schema["const"]] if "const" in schema else schema["enum"]
            return self.either([literal(dumps(value)) for value in values])
        if "anyOf" in schema:
            return self.either([*map(self.value, schema["anyOf"])])
        kind = schema.get("type") or ("object" if "properties" in schema else "value")
        if isinstance(kind, list):
            return self.either([self.value(schema | {"type": one}) for one in kind])
        if kind == "object" and "properties" in schema:
            return self.either([self._object(schema)])
        if kind == "array" and "items" in schema:
            item = self.value(schema["items"])
            return self.either([f'"[" ws ({item} (comma {item})* ws)? "]"'])
        return str(kind)

    def _object(self, schema: Json) -> str:
        """Required members come in their order, and optional ones anywhere between them.

        A model that is kept from writing a member where it wants to tends to leave it out.
        """
        required, optional = list[str](), list[str]()
        for name, value in schema["properties"].items():
            members = required if name in schema.get("required", ()) else optional
            members.append(f'{literal(dumps(name))} ":" ws {self.value(value)}')
        times = f"{{0,{len(optional)}}}" if len(optional) <= _MAX_COUNTED else "*"
        if schema.get("additionalProperties"):
            optional, times = [*optional, 'string ":" ws value'], "*"
        if not optional:
            return f'"{{" ws {" comma ".join(required)} ws "}}"'
        extra = self.either(optional)
        more = self.either([f"(comma {extra}){times}"])
        if not required:
            return f'"{{" ws ({extra} {more} ws)? "}}"'
        body = f" {more} comma ".join(required)
        return f'"{{" ws ({extra} {more} comma)? {body} {more} ws "}}"'


def literal(text: str) -> str:
    """An expression for exactly a text."""
    return re.sub(r"\\.", lambda escape: _ESCAPES.get(escape[0], escape[0]), dumps(text))


def not_starting_with(text: str) -> str:
    """An expression for any text that begins neither with this one nor with white space."""
    rest = ""
    for character in reversed(text[1:]):
        matching = f" | {literal(character)} {rest}" if rest else ""
        rest = f"([^{character}] .*{matching})?"
    return rf"([^{text[0]} \t\n] .* | {literal(text[0])} {rest})"
