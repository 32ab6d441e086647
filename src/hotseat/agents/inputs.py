"""What a caller may start a run with."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hotseat.agents.output import Shape
from hotseat.agents.scope import Opening
from hotseat.core.errors import InputError
from hotseat.core.messages import Message
from hotseat.prompt.attachments import Attachment
from hotseat.prompt.layout import task_message, with_schema
from hotseat.sessions.entries import Asked, Decision
from hotseat.sessions.history import checked_messages

Input = str | Sequence[Message] | Decision | Sequence[Decision] | None
Attachments = Iterable[Attachment | str | Path]


@dataclass(frozen=True)
class TeamOptions:
    """Those arguments of `stream` that only a team has a use for."""

    rounds: int | None = None
    to: str | None = None
    in_parts: bool = False


def read_all(attachments: Attachments) -> list[Attachment]:
    if isinstance(attachments, Attachment | str | Path):
        attachments = [attachments]
    return [a if isinstance(a, Attachment) else Attachment.read(a) for a in attachments]


def opening_for(prompt: Input, attachments: Attachments, shape: Shape | None) -> Opening:
    files = read_all(attachments)
    if isinstance(prompt, str) or (prompt is None and files):
        return _asked([task_message(prompt or "", files)], shape)
    if files:
        raise InputError("attachments can go only with a prompt that is a string")
    items = list(prompt) if isinstance(prompt, Sequence) else [] if prompt is None else [prompt]
    if len(decisions := [item for item in items if isinstance(item, Decision)]) == len(items):
        return decisions
    if len(messages := [item for item in items if isinstance(item, Message)]) == len(items):
        return _asked(checked_messages(messages), shape)
    raise InputError("a prompt must be a string, a list of messages or a list of decisions")


def _asked(messages: list[Message], shape: Shape | None) -> Asked:
    *earlier, last = messages
    if last.role not in ("user", "tool"):
        raise InputError("a history must end with the user's message or a result, to be answered")
    schema = shape.schema if shape else None
    if shape and last.role == "tool":
        earlier, last = messages, Message("user", "")
    last = replace(last, content=with_schema(last.content, schema))
    return Asked(last, earlier=tuple(earlier), schema=schema)
