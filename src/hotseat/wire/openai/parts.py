"""The parts of a request that OpenAI's chat and Responses formats share."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from pydantic import Field

from hotseat.core.errors import InputError
from hotseat.core.messages import Image, Json, Message, ToolCall
from hotseat.core.model import ReasoningEffort, ToolSpec
from hotseat.core.text import attached, fenced
from hotseat.wire.json import dumps, read_call, with_whole_characters
from hotseat.wire.served.history import joined
from hotseat.wire.served.request import UNNAMED, Part, ToolName, document_text, image
from hotseat.wire.served.response import INVALID_JSON

Effort = Literal["none", ReasoningEffort]
Role = Literal["system", "developer", "user", "assistant", "tool"]

_DATA_URL = re.compile(r"data:([^;,]*)(?:;[^;,]*)*?;base64,")
_INPUT = "input"  # the one parameter of a custom tool


def image_at(url: str) -> Image:
    """The image in a `data:` URL."""
    if not (head := _DATA_URL.match(url)):
        raise InputError("no URL or path is read: send the image as a base64 `data:` URL")
    return image(head[1], url[head.end() :])


class File(Part):
    """A document in a message, in base64 or as a `data:` URL."""

    filename: str = ""
    file_data: str = ""

    @property
    def text(self) -> str:
        if not self.file_data:
            raise InputError("no `file_id` or `file_url` is read: send the file as `file_data`")
        head = _DATA_URL.match(self.file_data)
        data = self.file_data[head.end() :] if head else self.file_data
        name = self.filename or UNNAMED
        return attached(name, document_text(data, name, head[1] if head else ""))


class RefusalPart(Part):
    """An earlier reply that declined to answer."""

    type: Literal["refusal"]
    refusal: str

    @property
    def text(self) -> str:
        return self.refusal


def message_of(role: Role, text: str, images: Iterable[Image], call_id: str = "") -> Message:
    """A message in one of OpenAI's roles."""
    if (images := tuple(images)) and role not in ("user", "tool"):
        raise InputError(f"an image cannot be in a message of the role `{role}`")
    return Message("system" if role == "developer" else role, text, call_id=call_id, images=images)


def without_earlier_reasoning(messages: Sequence[Message]) -> tuple[Message, ...]:
    """The messages with only the reasoning since the user last spoke."""
    last_user = max((at for at, one in enumerate(messages) if one.role == "user"), default=0)
    return (*(replace(one, reasoning="") for one in messages[:last_user]), *messages[last_user:])


class Function(Part):
    """The definition of a tool that takes JSON arguments."""

    name: ToolName
    description: str = ""
    parameters: Json = Field(default_factory=dict)

    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self.parameters)


class InputGrammar(Part):
    """The grammar of a custom tool's input."""

    syntax: str = ""
    definition: str = ""


class InputFormat(InputGrammar):
    """A custom tool's `format`. The chat format nests its `grammar`, and Responses does not."""

    type: Literal["text", "grammar"] = "text"
    grammar: InputGrammar | None = None


class Custom(Part):
    """The definition of a tool that takes free text.

    Models know only functions, so it is offered as a function of one string.
    """

    name: ToolName
    description: str = ""
    format: InputFormat = InputFormat()

    def spec(self) -> ToolSpec:
        grammar = self.format.grammar or self.format
        texts = [self.description, f"Give the whole input as the string `{_INPUT}`."]
        if grammar.definition:
            texts.append(
                f"It must fit this {grammar.syntax} grammar:\n{fenced(grammar.definition)}"
            )
        parameters = {
            "type": "object",
            "properties": {_INPUT: {"type": "string"}},
            "required": [_INPUT],
        }
        return ToolSpec(self.name, joined(texts), parameters)


def grammar_warnings(tools: Iterable[object]) -> tuple[str, ...]:
    """A warning for each custom tool that has a grammar."""
    return tuple(
        f"the grammar of `{tool.name}` is shown to the model, and not enforced"
        for tool in tools
        if isinstance(tool, Custom) and tool.format.type == "grammar"
    )


def function_call(name: str, arguments: str | Json, id: str) -> ToolCall:
    """An earlier call of a function."""
    text = arguments if isinstance(arguments, str) else dumps(arguments)
    if (call := read_call(name, text, id)).fault:
        with suppress(ValueError):
            return read_call(name, with_whole_characters(text), id)
    return call


def custom_call(name: str, text: str, id: str) -> ToolCall:
    """An earlier call of a custom tool."""
    return ToolCall(name, {_INPUT: text}, id)


def arguments_text(call: ToolCall) -> str:
    """The arguments of a call in a reply. Unreadable ones go as the model wrote them."""
    return str(call.arguments[INVALID_JSON]) if call.fault else dumps(call.arguments)


def custom_input(call: ToolCall) -> str:
    """The input of a custom tool's call in a reply, or else its arguments, to be refused."""
    text = call.arguments.get(_INPUT)
    return text if isinstance(text, str) else arguments_text(call)
