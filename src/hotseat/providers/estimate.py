"""The size of a prompt, without the model's tokenizer. It errs high."""

import json
import re

from hotseat.core.memo import remembered
from hotseat.core.messages import Message
from hotseat.core.model import Request, ToolSpec
from hotseat.wire.schema import simplified_parameters

# Up to four letters, a few spaces that no word absorbs, or any other character.
_PIECE = re.compile(rb"[A-Za-z][a-z]{0,3}| {1,4}(?![A-Za-z])|[^ \xc0-\xff]")
_MARGIN = 1.1
# What a chat template adds.
_PER_PROMPT, _PER_MESSAGE, _PER_CALL, _PER_TOOL, _FOR_TOOLS = 48, 8, 24, 16, 350
_PER_IMAGE = 3000


def estimate(request: Request) -> int:
    tools = _FOR_TOOLS * bool(request.tools) + sum(map(_tool_size, request.tools))
    return round((_PER_PROMPT + tools + sum(map(_message_size, request.messages))) * _MARGIN)


@remembered
def _tool_size(tool: ToolSpec) -> int:
    parameters = json.dumps(simplified_parameters(tool.parameters))
    return _PER_TOOL + _pieces(tool.name, tool.description, parameters)


@remembered
def _message_size(message: Message) -> int:
    tokens = _PER_MESSAGE + _PER_IMAGE * len(message.images)
    for call in message.calls:
        tokens += _PER_CALL + _pieces(call.name, json.dumps(call.arguments, ensure_ascii=False))
    return tokens + _pieces(message.content, message.reasoning)


def _pieces(*texts: str) -> int:
    return sum(_PIECE.subn(b"", text.encode(errors="replace"))[1] for text in texts)
