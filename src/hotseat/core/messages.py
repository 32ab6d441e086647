"""The messages of a conversation."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from hotseat.core.errors import UnsuitableModelError

Json = dict[str, Any]


def new_call_id() -> str:
    """A random id for a tool call."""
    return secrets.token_hex(5)[:9]  # Mistral's templates accept no other length


@dataclass(frozen=True, slots=True, weakref_slot=True)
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
class Image:
    """A picture for a model to see. `data` is its file, in base64."""

    media_type: str
    data: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class ProviderState:
    """Data in a reply that only its `provider` can read, such as signed thinking.

    It is sent to no other provider. If it is `binding`, it has no readable counterpart in the
    message, and no other provider may take over the tool exchange that it is part of.
    """

    provider: str
    parts: tuple[Json, ...] = field(default=(), repr=False)
    binding: bool = False


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Message:
    """One message of a conversation.

    `reasoning` is what the model thought before it answered. `breakpoints` are offsets into
    `content` up to which other conversations will be the same, so that the KV there is worth
    keeping for them.

    An assistant's message may make `calls`. Each is answered by one `tool` message, which names its
    `call_id` and says whether it went `ok`. `verbatim` is a reply in the JSON tool-call format as
    the model spaced it: sent back in any other way, it would have to be read again. An assistant's
    message that is not `ok` was interrupted.

    A user's message may have `images`, which the model sees before its `content`. A tool's are
    seen after the last result.
    """

    role: Literal["system", "user", "assistant", "tool"]
    content: str
    reasoning: str = ""
    breakpoints: tuple[int, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    ok: bool = True
    verbatim: str = ""
    images: tuple[Image, ...] = ()
    provider_state: ProviderState | None = None


def open_exchange(messages: Sequence[Message]) -> list[Message]:
    """The assistant's messages with tool calls since the last user message."""
    last_user = max(
        (at for at, message in enumerate(messages) if message.role == "user"), default=0
    )
    return [message for message in messages[last_user:] if message.calls]


def check_unbound(messages: Sequence[Message], provider: str = "") -> None:
    """Raise `UnsuitableModelError` if only another provider can continue the conversation."""
    for message in open_exchange(messages):
        if (state := message.provider_state) and state.binding and state.provider != provider:
            raise UnsuitableModelError(
                f"the last tool calls rest on reasoning that only {state.provider} can read: "
                "let that model finish the turn, or send a new message"
            )
