"""The messages of a conversation."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation.

    `reasoning` is what the model thought before it answered. `breakpoints` are offsets into
    `content` up to which other conversations will be the same, so that the KV there is worth
    keeping for them.
    """

    role: Literal["system", "user", "assistant"]
    content: str
    reasoning: str = ""
    breakpoints: tuple[int, ...] = ()
