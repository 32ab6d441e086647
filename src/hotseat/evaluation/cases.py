"""`Case`, a prompt with what is wanted of its answer, and the reading of a file of cases."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    InstanceOf,
    JsonValue,
    field_validator,
    model_validator,
)

from hotseat.core.errors import InputError
from hotseat.core.home import expanded
from hotseat.core.messages import Json
from hotseat.core.settings import Settings, validated
from hotseat.core.text import read_file
from hotseat.prompt.attachments import Attachment
from hotseat.tools.schemas import check_schema
from hotseat.wire.json import loads

T = TypeVar("T")

_IN_A_LIST = BeforeValidator(lambda one: one if isinstance(one, list | tuple) else [one])
_DIGITS = BeforeValidator(lambda value: str(value) if type(value) is int else value)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("should not be blank")
    return text


def _file(file: object) -> Path | Attachment:
    if not isinstance(file, str | Path | Attachment):
        raise ValueError("should be a path")
    return Path(file) if isinstance(file, str) else file


_File = Annotated[Path | InstanceOf[Attachment], BeforeValidator(_file)]
_Text = Annotated[str, _DIGITS, AfterValidator(_not_blank)]


class WantedCall(Settings):
    """A call of the tool `name`, with exactly these `arguments`, or with any that fit `schema`.

    With neither, any arguments will do.
    """

    name: _Text
    arguments: dict[str, JsonValue] | None = None
    arguments_schema: Json | None = Field(default=None, alias="schema")

    @model_validator(mode="before")
    @classmethod
    def _read_name(cls, call: object) -> object:
        if not isinstance(call, str | dict):
            raise ValueError("should be a tool's name, or an object with a `name`")
        return {"name": call} if isinstance(call, str) else call

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.arguments_schema is not None:
            if self.arguments is not None:
                raise ValueError("give `arguments` or `schema`, not both")
            try:
                check_schema(self.arguments_schema)
            except InputError as error:
                raise ValueError(f"`schema` is {error}") from None
        return self


class Case(Settings):
    """A `prompt` with `files` to attach, and what is wanted. It passes if all of that holds.

    The answer must have every text in `contains`, be the text or the JSON value in `equals`, and
    have a match of every regular expression in `matches`. `calls` are the first tool calls, in any
    order, and are never run: each has a `name`, and `arguments` or a `schema` for them. `check` is
    a shell command that must then succeed in the sandbox, with the answer as its input.

    With `quotations`, the answer must quote its sources, and every quotation must be in them.
    A team reads the files `in_parts` if that is set.
    """

    id: Annotated[str, _DIGITS] = ""
    prompt: _Text
    files: Annotated[tuple[_File, ...], _IN_A_LIST] = ()
    in_parts: bool = False
    contains: Annotated[tuple[_Text, ...], _IN_A_LIST] = ()
    equals: JsonValue = None
    matches: Annotated[tuple[_Text, ...], _IN_A_LIST] = ()
    quotations: bool = False
    calls: tuple[WantedCall, ...] | None = None
    check: _Text | None = None

    @property
    def _wants_an_answer(self) -> bool:
        return bool(self.contains or self.matches or self.quotations) or self.equals is not None

    @field_validator("calls", mode="before")
    @classmethod
    def _read_calls(cls, calls: Any) -> Any:
        if calls is None:
            return None
        if isinstance(calls, str) and calls.lower() == "none":
            return ()
        return calls if isinstance(calls, list | tuple) else [calls]

    @field_validator("matches")
    @classmethod
    def _compile(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"`{pattern}` is not a regular expression: {error}") from None
        return patterns

    @model_validator(mode="after")
    def _can_pass_and_fail(self) -> Self:
        if not (self._wants_an_answer or self.check) and self.calls is None:
            raise ValueError(
                "nothing is wanted: give `contains`, `equals`, `matches`, `quotations`, `check` or "
                "`calls`, which is [] for no call"
            )
        if self.calls and self._wants_an_answer:
            raise ValueError(
                "a case stops at its `calls`, and so has no answer: test that in a second case"
            )
        if self.in_parts and not self.files:
            raise ValueError("`in_parts` needs `files`")
        return self


def read_cases(path: Path) -> list[Case]:
    """Read a file with a JSON object on each line. An `InputError` names the first bad line."""
    numbered = enumerate(read_file(path).split("\n"), 1)
    lines = {f"line {number}": line for number, line in numbered if line.strip()}
    if not lines:
        raise InputError(f"{path} has no cases")
    try:
        return _load(lines, _from_json, path.parent)
    except InputError as error:
        raise InputError(f"{path}, {error}") from None


def checked_cases(given: Iterable[Case | Json]) -> list[Case]:
    """Like `read_cases`, for cases from Python. Their paths start at the working folder."""
    if not (items := {f"case {number}": one for number, one in enumerate(given, 1)}):
        raise InputError("there are no cases")
    return _load(items, _from_python, Path())


def _load(items: Mapping[str, T], parse: Callable[[T], Case], folder: Path) -> list[Case]:
    """Make a case of each item, and read its files. The item's place stands in for an id."""
    cases: dict[str, Case] = {}
    read = cache(Attachment.read)
    for place, item in items.items():
        try:
            case = parse(item)
            if (id := case.id or place) in cases:
                raise InputError(f"an earlier case has the id `{id}` too")
            files = (read(folder / expanded(f)) if isinstance(f, Path) else f for f in case.files)
            cases[id] = case.model_copy(update={"id": id, "files": tuple(files)})
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    return [*cases.values()]


def _from_python(item: Case | Json) -> Case:
    if not isinstance(item, Case | dict):
        raise InputError(f"it must be a Case or a dict, not {type(item).__name__}")
    return item if isinstance(item, Case) else validated(Case, item)


def _from_json(line: str) -> Case:
    advice = "write each case as one JSON object on one line"
    try:
        value = loads(line)
    except ValueError as error:
        fault = str(error).replace("at line 1 column", "at column")
        raise InputError(f"it is not JSON ({fault}): {advice}") from None
    if not isinstance(value, dict):
        raise InputError(f"it is not an object: {advice}")
    json.loads(line, object_pairs_hook=_refuse_repeated_keys)
    # A table's export has a null in each blank cell.
    return validated(Case, {key: one for key, one in value.items() if one is not None})


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> None:
    """JSON would keep only the last, and the case would want less than it seems to."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise InputError(f"`{key}` is set twice: to want several things, give a list")
