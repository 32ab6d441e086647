"""Forms: questions whose answers have named fields.

A form is the JSON schema of a flat object. A field is a text, a number, a boolean, or one or
several of an `enum`, whose labels are in `enumNames`.
"""

import json
from contextlib import suppress
from typing import Any

from hotseat.core.errors import InputError
from hotseat.core.messages import Json
from hotseat.core.settings import suggest

_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def checked_answer(form: Json, answer: Any) -> Json:
    """The values of a form's fields, with defaults filled in. Raise `InputError` for a misfit.

    The answer is an object, or its JSON. A form of one field also takes that field's value, and
    one with no fields takes a yes.
    """
    fields = form["properties"]
    if not fields:
        if answer != {} and _from_text({"type": "boolean"}, answer) is not True:
            raise InputError("answer `yes` to go on, or deny the call to decline")
        return {}
    if isinstance(answer, str) and answer.lstrip().startswith("{"):
        with suppress(ValueError):
            answer = json.loads(answer)
    if not isinstance(answer, dict):
        if len(fields) > 1:
            raise InputError(f"the answer must be a JSON object, with {', '.join(fields)}")
        answer = dict.fromkeys(fields, answer)
    for name in answer.keys() - fields.keys():
        raise InputError(f"the form has no field `{name}`: {suggest(name, fields)}")
    values = {name: checked_field(form, name, answer.get(name)) for name in fields}
    return {name: value for name, value in values.items() if value is not None}


def checked_field(form: Json, name: str, given: Any) -> Any:
    """The value of one field, which may be given as it was typed. None leaves the field out."""
    field = form["properties"][name]
    value = field.get("default") if given is None else _from_text(field, given)
    if value is None and name in form["required"]:
        raise InputError(f"`{name}` needs a value")
    if value is not None and (fault := field_fault(field, value)):
        raise InputError(f"`{name}`: {fault}")
    return value


def field_fault(field: Json, value: Any) -> str:
    """Describe how a value fails a field. Empty if it fits."""
    from jsonschema import Draft202012Validator, FormatChecker

    validator = Draft202012Validator(field, format_checker=FormatChecker())
    return next((error.message for error in validator.iter_errors(value)), "")


def choices(field: Json) -> dict[str, str]:
    """The values that a field offers, with their labels."""
    options = field.get("items", field)
    return dict(zip(options.get("enum", ()), options.get("enumNames", ()), strict=True))


def _from_text(field: Json, text: Any) -> Any:
    """The value that a text means. Anything else stays as it is, for validation to judge."""
    if not isinstance(text, str):
        return text
    offered = choices(field)
    by_label = {label.casefold(): value for value, label in offered.items()}

    def chosen(word: str) -> str:
        return word if word in offered else by_label.get(word.casefold(), word)

    match field["type"]:
        case "boolean":
            return _BOOLEANS.get(text.strip().lower(), text)
        case "array":
            words = [text] if chosen(text) in offered else text.split(",")
            return [chosen(word.strip()) for word in words if word.strip()]
        case "integer" | "number":
            with suppress(ValueError):
                json.dumps(number := json.loads(text), allow_nan=False)
                return number
    return chosen(text)
