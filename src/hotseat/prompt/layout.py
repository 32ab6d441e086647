"""The order of a prompt: what is shared comes first, and nothing once sent is ever changed."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

from hotseat.core.errors import InputError
from hotseat.core.messages import Message
from hotseat.prompt.attachments import Attachment

_GAP = "\n\n"


def task_message(prompt: str, attachments: Sequence[Attachment]) -> Message:
    """Attachments and then the prompt, with a breakpoint between for the next question."""
    if not prompt.strip() and not attachments:
        raise InputError("the prompt is empty")
    documents = _GAP.join(map(_enclosed, attachments))
    content = _GAP.join(filter(None, (documents, prompt)))
    return Message("user", content, breakpoints=(len(documents),) if documents else ())


def teammate_message(speaker: str, text: str) -> Message:
    """Every line is quoted, so that none can pass for the user's words or another speaker's."""
    quoted = "\n".join(f"> {line}" for line in text.strip().splitlines())
    return Message("user", f"{speaker} said:\n{quoted}")


def cue_message(name: str, instructions: str) -> Message:
    return Message("user", f"Answer as {name}. {instructions}".strip())


def joined(messages: Sequence[Message]) -> Message:
    """Several user messages as one, since many templates insist that roles alternate."""
    starts = accumulate((len(message.content) + len(_GAP) for message in messages), initial=0)
    breakpoints = (
        start + offset
        for start, message in zip(starts, messages, strict=False)
        for offset in message.breakpoints
    )
    return Message("user", _GAP.join(m.content for m in messages), breakpoints=tuple(breakpoints))


def conversation(system: str, history: Iterable[Message]) -> tuple[Message, ...]:
    """The messages to send for a history."""
    messages = [Message("system", system)] if system else []
    answered = False
    for message in history:
        if answered:  # from its first reply on, a conversation is like no other
            message = replace(message, breakpoints=())
        answered |= message.role == "assistant"
        if messages and messages[-1].role == message.role == "user":
            message = joined([messages.pop(), message])
        messages.append(message)
    return tuple(messages)


def _enclosed(file: Attachment) -> str:
    """In a fence that is longer than any of its own, so that the text cannot close it."""
    fence = "`" * (max(map(len, re.findall("``+", file.text)), default=2) + 1)
    name, text = " ".join(file.name.split()), file.text.lstrip("\n").rstrip()
    return f"Attachment {name}:\n{fence}\n{text}\n{fence}"
