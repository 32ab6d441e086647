"""The layout and wording of the messages in a prompt.

Shared text comes first, and nothing that has been sent is ever changed, so that the KV cache of one
request is a prefix of the next.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from hotseat.core.errors import InputError
from hotseat.core.events import FinishReason
from hotseat.core.messages import Json, Message
from hotseat.core.text import attached, fenced, one_line
from hotseat.prompt.attachments import Attachment
from hotseat.wire.grammar import simplified
from hotseat.wire.json import dumps

_GAP = "\n\n"
# Strict templates let only the assistant speak after a tool.
_NOT_YET = Message("assistant", "(I have not answered yet.)")
_CUT_OFF = "(This reply was cut off here.)"
_QUOTE = (
    "Support each finding with a quotation: a sentence from the documents, word for word and in "
    "double quotes."
)
_ATTACHMENT = re.compile(r"(?:\A|(?<=\n\n))Attachment ([^\n]*):\n(`{3,}+)\n")
_IMAGE = re.compile(r"^Attachment (.*) is an image\.$", re.MULTILINE)
_FIT_SCHEMA = "Give your final answer as JSON that fits this schema: "
_FAILURES = (FinishReason.FAILED, FinishReason.REJECTED, FinishReason.UNABLE)


def request_messages(system: str, history: Iterable[Message]) -> tuple[Message, ...]:
    """The messages to send for a system prompt and a history, in roles that templates accept."""
    messages = [Message("system", system)] if system else []
    answered = False
    for message in history:
        if answered and message.breakpoints:  # text after a reply is never shared
            message = replace(message, breakpoints=())
        if message.role == "assistant" and not message.ok:
            message = replace(message, content=message.content + _GAP + _CUT_OFF, ok=True)
        answered = answered or message.role == "assistant"
        before = messages[-1].role if messages else None
        if before == message.role == "user":
            message = join_user_messages([messages.pop(), message])
        elif before == message.role != "tool":
            content = messages.pop().content + _GAP + message.content
            message = replace(message, content=content, verbatim="")
        elif before == "tool" and message.role == "user":
            messages.append(_NOT_YET)
        messages.append(message)
    return tuple(messages)


def join_user_messages(messages: Sequence[Message]) -> Message:
    """Join several user messages into one, since many templates insist that roles alternate."""
    starts = accumulate((len(message.content) + len(_GAP) for message in messages), initial=0)
    breakpoints = (
        start + offset
        for start, message in zip(starts, messages, strict=False)
        for offset in message.breakpoints
    )
    content = _GAP.join(message.content for message in messages)
    images = tuple(image for message in messages for image in message.images)
    return Message("user", content, breakpoints=tuple(breakpoints), images=images)


def task_message(prompt: str, attachments: Sequence[Attachment]) -> Message:
    """The user message for a prompt and its attachments.

    The attachments come first, with a cache breakpoint after them for the next question.
    """
    if not prompt.strip() and not attachments:
        raise InputError("the prompt is empty")
    documents = _GAP.join(map(_attachment_text, attachments))
    content = _GAP.join(filter(None, (documents, prompt)))
    images = tuple(file.image for file in attachments if file.image)
    breakpoints = (len(documents),) if documents else ()
    return Message("user", content, breakpoints=breakpoints, images=images)


def led_by(message: Message, text: str) -> Message:
    """Put a text between the shared part of a message and its prompt."""
    at = max(message.breakpoints, default=0)
    parts = message.content[:at], text, message.content[at:].lstrip("\n")
    return replace(message, content=_GAP.join(filter(None, parts)))


def shared_part(message: Message) -> str:
    """A message's content up to its last breakpoint, which is where its attachments are."""
    return message.content[: max(message.breakpoints, default=0)]


def attachments_in(content: str) -> Iterator[Attachment]:
    """Yield the text attachments that are `attached` in a message's content."""
    end = 0
    while (head := _ATTACHMENT.search(content, end)) and (
        end := content.find(f"\n{head[2]}", head.end())
    ) > 0:
        yield Attachment(head[1], content[head.end() : end])


def attachment_names(content: str) -> list[str]:
    """The names of the texts and images that `task_message` has put in a message's content."""
    return [*(one.name for one in attachments_in(content)), *_IMAGE.findall(content)]


def attachments_of(message: Message) -> list[Attachment] | None:
    """The attachments that `task_message` made a message from, or None if it could not have."""
    shared = shared_part(message)
    if message.role != "user" or len(names := _IMAGE.findall(shared)) != len(message.images):
        return None
    images = (Attachment(name, image=one) for name, one in zip(names, message.images, strict=True))
    files = [*attachments_in(shared), *images]
    files.sort(key=lambda file: shared.find(_attachment_text(file)))
    return files if _GAP.join(map(_attachment_text, files)) == shared else None


def prompt_in(message: Message) -> str:
    """What the user wrote in a message, without its attachments and the request for a schema."""
    if message.role == "tool":  # a history that is to be answered may end with a result
        return ""
    prompt = _GAP + message.content[max(message.breakpoints, default=0) :]
    return prompt.partition(_GAP + _FIT_SCHEMA)[0].strip()


def with_schema(text: str, schema: Json | None) -> str:
    """Add the output schema to a text. A grammar only forbids, and does not say what is wanted."""
    if schema is None:
        return text
    wanted = _FIT_SCHEMA + dumps(simplified(schema))
    return _GAP.join(filter(None, (text, wanted)))


def without_schema(text: str, schema: Json | None) -> str:
    """Take back `with_schema`."""
    if schema is None:
        return text
    return text.removesuffix(with_schema("", schema)).removesuffix(_GAP)


def with_quotations(text: str) -> str:
    """Add the instruction to quote the sources to a text."""
    return _GAP.join(filter(None, (text, _QUOTE)))


def teammate_message(speaker: str, text: str, *, cut: bool = False) -> Message:
    """The message that shows a team member what another has said.

    Every line is quoted, so that none can pass for the user's words or another speaker's.
    """
    quoted = "\n".join(f"> {line}" for line in text.strip().splitlines())
    content = f"{speaker} said:\n{quoted}"
    return Message("user", f"{content}\n{_CUT_OFF}" if cut else content)


def speaker_message(name: str, instructions: str) -> Message:
    """The message that tells the model which team member to answer as."""
    return Message("user", f"Answer as {name}. {instructions}".strip())


def closing_message(
    reason: FinishReason, calls: Sequence[str] = (), *, final: bool = True
) -> Message:
    """The assistant message that ends an unfinished turn.

    Without it, a model would take that turn's prompt for a part of the next. It is not `final` if
    the next prompt belongs to the same task. `calls` are those that sub-agents have made.
    """
    ending = "failed" if reason in _FAILURES else "was stopped"
    outlook = " I will not go on with it unless I am asked to." if final else ""
    made = f"\n\n{calls_already_made('A sub-agent', calls)}" if calls else ""
    return Message("assistant", f"(That request {ending} before I had finished.{outlook}){made}")


def calls_already_made(by: str, calls: Sequence[str]) -> str:
    """A list of calls for the agent that takes over a task, so that no side effect is repeated."""
    lines = "\n".join(calls)
    return f"{by} has already made these calls. Do not repeat their effects:\n{fenced(lines)}"


def first_sentence(text: str) -> str:
    """The first sentence of a text, or its first line if that ends sooner."""
    return re.split(r"(?<=[.!?])\s|(?<=。)|\n", text.strip(), maxsplit=1)[0]


def _attachment_text(file: Attachment) -> str:
    if file.image and not file.text.strip():
        return f"Attachment {one_line(file.name)} is an image."
    return attached(file.name, file.text)
