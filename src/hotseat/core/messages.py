"""The messages of a conversation."""

import secrets
from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]


def new_call_id() -> str:
    return secrets.token_hex(5)[:9]  # Mistral's templates accept no other length


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool.

    If its arguments could not be read they are empty, so that the history stays valid JSON, and
    `fault` says why.
    """

    name: str
    arguments: Json = field(default_factory=dict)
    id: str = field(default_factory=new_call_id)
    fault: str = ""


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation.

    `reasoning` is what the model thought before it answered. `breakpoints` are offsets into
    `content` up to which other conversations will be the same, so that the KV there is worth
    keeping for them.

    An assistant's message may make `calls`. Each is answered by one `tool` message, which names its
    `call_id` and says whether it went `ok`. `verbatim` is a reply in the JSON tool-call format as
    the model spaced it: sent back in any other way, it would have to be read again.
    """

    role: Literal["system", "user", "assistant", "tool"]
    content: str
    reasoning: str = ""
    breakpoints: tuple[int, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    ok: bool = True
    verbatim: str = ""
