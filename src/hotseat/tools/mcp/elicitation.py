"""A server's request for a person's input, as a question that is bounded and safe to show."""

import hashlib
import json
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, Self
from urllib.parse import urlsplit

import mcp_types as types

from hotseat.core.messages import Json
from hotseat.sessions.forms import field_fault
from hotseat.tools.mcp import content
from hotseat.tools.mcp.credentials import masked

_MAX_MESSAGE, _MAX_URL, _MAX_FORM = 4000, 8000, 64_000  # characters
_KINDS = ("string", "number", "integer", "boolean", "array")
_BOUNDS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")
_FORMATS = ("email", "uri", "date", "date-time")


@dataclass(frozen=True)
class Elicitation:
    """A `message` with a `form` to fill in. With a `url` to visit, the form has no fields."""

    message: str
    form: Json
    url: str | None

    @classmethod
    def read(cls, params: types.ElicitRequestParams, credentials: Collection[str]) -> Self:
        """Raise `ValueError` for a request that cannot be put to a person."""
        message = content.excerpt(params.message, _MAX_MESSAGE, credentials)
        if isinstance(params, types.ElicitRequestURLParams):
            return cls(message, _form({}, str), _checked_url(masked(params.url, credentials)))
        label = partial(content.label, credentials=credentials)
        schema = content.masked_json(params.requested_schema, credentials)
        return cls(message, _form(schema, label), None)

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.message, self.form, self.url]).encode()).hexdigest()


def _checked_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise ValueError("its URL is not of the form https://HOST/PATH")
    if len(url) > _MAX_URL or not url.isprintable() or {" ", "\\"} & {*url}:
        raise ValueError("its URL is too long, or has a character that URLs do not have")
    # As the browser will read it, since letters of other scripts can pass for a known host.
    return url.replace(parts.netloc, parts.netloc.encode("idna").decode(), 1)


def _form(schema: Json, label: Callable[[Any], str]) -> Json:
    """The form for a schema, with only the keywords that the specification gives a form."""
    if len(json.dumps(schema)) > _MAX_FORM:
        raise ValueError(f"its form has over {_MAX_FORM:,} characters")
    fields = {name: _field(name, one, label) for name, one in schema.get("properties", {}).items()}
    required = [name for name in fields if name in (schema.get("required") or ())]
    return {"type": "object", "properties": fields, "required": required}


def _field(name: str, schema: Any, label: Callable[[Any], str]) -> Json:
    if not isinstance(schema, dict) or schema.get("type") not in _KINDS or not name.isprintable():
        raise ValueError(f"its field {name!r:.50} is not a text, a number, a boolean or a choice")
    field = {"type": schema["type"], "title": label(schema.get("title")) or label(name)}
    if description := label(schema.get("description")):
        field["description"] = description
    if schema.get("format") in _FORMATS:
        field["format"] = schema["format"]
    field |= {key: schema[key] for key in _BOUNDS if _is_number(schema.get(key))}
    if field["type"] == "array":
        if not (offered := _choices(schema.get("items"), label)):
            raise ValueError(f"its field {name!r:.50} is a list without choices")
        field["items"] = {"type": "string", **offered}
    elif field["type"] == "string":
        field |= _choices(schema, label)
    if "default" in schema and not field_fault(field, schema["default"]):
        field["default"] = schema["default"]
    return field


def _choices(schema: Any, label: Callable[[Any], str]) -> Json:
    """The `enum` and `enumNames` for any of the specification's three ways to write choices."""
    match schema:
        case {"oneOf": list(options)} | {"anyOf": list(options)}:
            pairs = [(o.get("const"), o.get("title")) for o in options if isinstance(o, dict)]
        case {"enum": list(values), "enumNames": list(names)} if len(names) == len(values):
            pairs = list(zip(values, names, strict=True))
        case {"enum": list(values)}:
            pairs = [(value, None) for value in values]
        case _:
            pairs = []
    labels = {value: label(name or value) for value, name in pairs if isinstance(value, str)}
    return {"enum": [*labels], "enumNames": [*labels.values()]} if labels else {}


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))
