"""The items of a Responses conversation. Each is read as one message, or as a part of one."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, TypeAdapter

from hotseat.core.messages import Json, Message, ToolCall
from hotseat.wire.openai.parts import (
    File,
    RefusalPart,
    Role,
    custom_call,
    function_call,
    image_at,
    message_of,
)
from hotseat.wire.openai.responses.tools import TOOL_SEARCH, Tool, flat_name, flattened
from hotseat.wire.served.history import joined
from hotseat.wire.served.request import AS_BLOCKS, BY_TYPE, TAGGED, Part

_ENCODED = "hotseat:"  # marks the `encrypted_content` that is ours


def encoded_reasoning(text: str) -> str:
    """Reasoning as `encrypted_content`. It hides nothing, but some clients send back only that."""
    return _ENCODED + base64.b64encode(text.encode(errors="replace")).decode()


class ItemText(Part):
    """Text in an item."""

    type: Literal["input_text", "output_text", "text"]
    text: str


class ItemImage(Part):
    """An image in an item."""

    type: Literal["input_image"]
    image_url: str = ""


class ItemFile(File):
    """A document in an item."""

    type: Literal["input_file"]


_Part = ItemText | ItemImage | ItemFile | RefusalPart
_Content = Annotated[tuple[Annotated[_Part, TAGGED, BY_TYPE], ...], AS_BLOCKS]


def _message(role: Role, parts: Sequence[_Part], call_id: str = "") -> Message:
    text = joined(part.text for part in parts if not isinstance(part, ItemImage))
    images = (image_at(part.image_url) for part in parts if isinstance(part, ItemImage))
    return message_of(role, text, images, call_id)


def _calling(call: ToolCall) -> Message:
    return Message("assistant", "", calls=(call,))


class MessageItem(Part):
    """A message."""

    type: Literal["message"]
    role: Literal["system", "developer", "user", "assistant"]
    content: _Content

    def read(self) -> Message:
        return _message(self.role, self.content)


class Thought(Part):
    """A part of a reasoning item's content or summary."""

    text: str


class ReasoningItem(Part):
    """Earlier reasoning. Of another server's, only the summary can be read."""

    type: Literal["reasoning"]
    content: tuple[Thought, ...] = ()
    summary: tuple[Thought, ...] = ()
    encrypted_content: str = ""

    def read(self) -> Message:
        text = joined(part.text for part in self.content or self.summary)
        if self.encrypted_content.startswith(_ENCODED):
            with suppress(ValueError):
                text = base64.b64decode(self.encrypted_content.removeprefix(_ENCODED)).decode()
        return Message("assistant", "", text)


class FunctionCallItem(Part):
    """A call of a function."""

    type: Literal["function_call"]
    call_id: str
    name: str
    namespace: str = ""
    arguments: str | Json = ""

    def read(self) -> Message:
        name = flat_name(self.namespace, self.name)
        return _calling(function_call(name, self.arguments, self.call_id))


class CustomCallItem(Part):
    """A call of a custom tool."""

    type: Literal["custom_tool_call"]
    call_id: str
    name: str
    namespace: str = ""
    input: str = ""

    def read(self) -> Message:
        return _calling(custom_call(flat_name(self.namespace, self.name), self.input, self.call_id))


class OutputItem(Part):
    """The result of a call. One that answers no call is read as the user's message."""

    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str = ""
    output: _Content = ()

    def read(self) -> Message:
        return _message("tool" if self.call_id else "user", self.output, self.call_id)


class SearchCallItem(Part):
    """A call of the client's tool search."""

    type: Literal["tool_search_call"]
    call_id: str = ""
    arguments: str | Json = ""

    def read(self) -> Message:
        return _calling(function_call(TOOL_SEARCH, self.arguments, self.call_id))


class ToolsItem(Part):
    """More tools, which a search has found or the client has added."""

    type: Literal["tool_search_output", "additional_tools"]
    call_id: str = ""
    tools: tuple[Tool, ...]

    def read(self) -> Message:
        if self.type == "additional_tools":
            return Message("system", "")
        names = ", ".join(tool.spec.name for tool in flattened(self.tools))
        text = f"These tools are available: {names}" if names else "No tool was found."
        return Message("tool", text, call_id=self.call_id)


class HostedCallItem(Part):
    """The record of a tool that another server ran, earlier in the conversation."""

    type: Literal[
        "web_search_call",
        "file_search_call",
        "code_interpreter_call",
        "image_generation_call",
        "mcp_list_tools",
        "mcp_call",
    ]
    name: Any = None
    action: Any = None
    queries: Any = None
    results: Any = None
    code: Any = None
    outputs: Any = None
    arguments: Any = None
    output: Any = None
    error: Any = None

    def read(self) -> Message:
        return Message("assistant", self.model_dump_json(exclude_none=True))


class ItemReference(Part):
    """The id of an item in a stored response's output."""

    type: Literal["item_reference"]
    id: str


def _with_type(item: object) -> object:
    """A message may leave out its type, and so may a reference."""
    if not isinstance(item, dict) or item.get("type") is not None:
        return item
    return item | {"type": "item_reference" if item.keys() - {"type"} == {"id"} else "message"}


Item = (
    MessageItem
    | ReasoningItem
    | FunctionCallItem
    | CustomCallItem
    | OutputItem
    | SearchCallItem
    | ToolsItem
    | HostedCallItem
)
InputItem = Annotated[Item | ItemReference, TAGGED, BY_TYPE, BeforeValidator(_with_type)]


def item_record(item: Item) -> str:
    """An item as JSON, with only the fields that are read. Its id and status are not among them."""
    return item.model_dump_json(exclude_defaults=True)


def read_item(fields: Json) -> Item:
    """An item from its record, or from a response's `output`."""
    return _adapter().validate_python(fields)


@cache
def _adapter() -> TypeAdapter[Item]:
    return TypeAdapter(Annotated[Item, TAGGED])
