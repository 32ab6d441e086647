"""What a server returns, as the text and images that a model or a prompt is given."""

import base64
import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

import mcp_types as types

from hotseat.core.errors import InputError, ToolError
from hotseat.core.messages import Image, Message
from hotseat.core.text import fenced, one_line
from hotseat.documents.reader import MAX_BYTES
from hotseat.prompt.attachments import Attachment, attachment_of
from hotseat.tools.images import ResultText, left_out, take_image
from hotseat.tools.mcp.credentials import masked

_Contents = types.TextResourceContents | types.BlobResourceContents
_MAX_LABEL = 300  # characters
_ONLY_TEXT = "only text and images can be shown"
_TEXT_TYPE = r"(?i)text/|application/(?:.*[-+])?(?:json|ndjson|xml|yaml|toml) *(?:;|$)"


def tool_result(result: types.CallToolResult, credentials: Collection[str]) -> ResultText:
    """Convert a call's result, with credentials masked. Raise `ToolError` if it is a failure."""
    images: list[Image] = []
    parts = [_block_text(block, images) for block in result.content]
    text = masked("\n".join(filter(None, [*parts, _structured_text(result)])), credentials)
    if result.is_error:
        raise ToolError(text or "the tool failed and gave no reason")
    return ResultText(text, images)


def resource_result(result: types.ReadResourceResult, credentials: Collection[str]) -> ResultText:
    """Convert a resource for the model that asked for it."""
    images: list[Image] = []
    parts = [
        f"{one_line(part.uri)}:\n{fenced(_contents_text(part, images))}" for part in result.contents
    ]
    return ResultText(masked("\n".join(parts), credentials) or "It is empty.", images)


def attachments(result: types.ReadResourceResult, credentials: Collection[str]) -> list[Attachment]:
    """Convert a resource to attachments, as if each of its parts were a file."""
    found = []
    for part in result.contents:
        name = masked(one_line(part.uri), credentials)[:200]
        try:
            is_text = isinstance(part, types.TextResourceContents)
            data = (
                _data(part).encode(errors="replace") if is_text else base64.b64decode(_data(part))
            )
        except ValueError:
            raise InputError(f"{name} is not valid base64") from None
        if len(data) > MAX_BYTES:
            raise InputError(f"{name} passes the {MAX_BYTES >> 20} MiB limit on an attachment")
        file = attachment_of(name, data)
        found.append(Attachment(name, masked(file.text, credentials), file.image))
    return found


def prompt_messages(result: types.GetPromptResult, credentials: Collection[str]) -> list[Message]:
    """Convert a prompt to messages. A resource in it is fenced, as an attachment is."""
    messages = []
    for message in result.messages:
        images: list[Image] = []
        text = _block_text(block := message.content, images)
        if isinstance(block, types.EmbeddedResource):
            text = f"{one_line(block.resource.uri)}:\n{fenced(text)}"
        shown = tuple(images) if message.role == "user" else ()
        messages.append(Message(message.role, masked(text, credentials), images=shown))
    return messages


def excerpt(text: object, most: int, credentials: Collection[str]) -> str:
    """At most so many characters of a server's text, without credentials or control characters."""
    whole = masked(text, credentials).strip() if isinstance(text, str) else ""
    kept = "".join(c if c.isprintable() or c == "\n" else " " for c in whole[:most])
    return f"{kept} [{len(whole) - most:,} characters left out]" if len(whole) > most else kept


def masked_json(value: Any, credentials: Collection[str]) -> Any:
    """Some JSON with the credentials in its texts masked."""
    if isinstance(value, dict):
        return {key: masked_json(item, credentials) for key, item in value.items()}
    if isinstance(value, list):
        return [masked_json(item, credentials) for item in value]
    return masked(value, credentials) if isinstance(value, str) else value


def label(text: object, credentials: Collection[str]) -> str:
    """A name or a description from a server, as one short line."""
    return one_line(excerpt(text, _MAX_LABEL, credentials))


def _block_text(block: types.ContentBlock, images: list[Image]) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent():
            return take_image(block.mime_type, block.data, images)
        case types.ResourceLink():
            return f"[link to {block.name}: {block.uri}]"
        case types.EmbeddedResource():
            return _contents_text(block.resource, images)
    return left_out(block.type, block.mime_type, block.data, _ONLY_TEXT)


def _contents_text(contents: _Contents, images: list[Image]) -> str:
    if isinstance(contents, types.TextResourceContents):
        return contents.text
    media_type = contents.mime_type or "binary"
    if media_type.startswith("image/"):
        return take_image(media_type, contents.blob, images)
    if re.match(_TEXT_TYPE, media_type):
        with suppress(ValueError):
            return base64.b64decode(contents.blob).decode()
    return left_out(contents.uri, media_type, contents.blob, _ONLY_TEXT)


def _data(contents: _Contents) -> str:
    return contents.text if isinstance(contents, types.TextResourceContents) else contents.blob


def _structured_text(result: types.CallToolResult) -> str:
    """The structured content as JSON, unless the blocks have all of its values.

    Servers should repeat it in the blocks, and many do so in a shape of their own.
    """
    if (structured := result.structured_content) is None:
        return ""
    blocks = [block.model_dump(mode="json", exclude_none=True) for block in result.content]
    known = set(_values(blocks))
    for block in blocks:
        with suppress(ValueError, RecursionError):
            known.update(_values(json.loads(block.get("text", ""))))
    if known.issuperset(_values(structured)) and any(block.get("text") != "" for block in blocks):
        return ""
    binary = {block.get("data") or block.get("resource", {}).get("blob") for block in blocks}
    return json.dumps(_without(structured, binary - {None}), ensure_ascii=False)


def _values(value: Any) -> Iterator[str]:
    """The innermost values of some JSON, as text."""
    if value and isinstance(value, dict | list):
        items: Iterable[Any] = value.values() if isinstance(value, dict) else value
        for item in items:
            yield from _values(item)
    else:
        yield value if isinstance(value, str) else json.dumps(value)


def _without(value: Any, binary: Collection[str]) -> Any:
    """Some JSON without the `binary` data that the blocks have already."""
    if isinstance(value, dict):
        return {key: _without(item, binary) for key, item in value.items()}
    if isinstance(value, list):
        return [_without(item, binary) for item in value]
    return "[as above]" if isinstance(value, str) and value in binary else value
