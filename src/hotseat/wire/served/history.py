"""Normalises a client's messages, so that templates accept them and each turn extends the last."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from hotseat.core.errors import InputError
from hotseat.core.messages import Message
from hotseat.wire.result_images import with_result_images_moved

GAP = "\n\n"

# Claude Code's bookkeeping lines differ from one request to the next, and tell a model nothing.
_BOOKKEEPING = re.compile(
    r"^(?:x-anthropic-billing-header:.*|<total_tokens>\w+ tokens left</total_tokens>)$\n*",
    re.MULTILINE,
)


def joined(texts: Iterable[str]) -> str:
    """The texts that are not empty, with a blank line between them."""
    return GAP.join(filter(None, texts))


def history(given: Iterable[Message]) -> tuple[Message, ...]:
    """The messages with at most one system message, no two in a row from one speaker, and images
    only in a user's.

    A later system message stays where it was said. Moved to the top, it would cost the whole cache.
    """
    turns: list[list[Message]] = []
    for message in with_result_images_moved(_without_bookkeeping(given)):
        before = turns[-1][0].role if turns else None
        if message.role == "system" and before == "assistant":
            turns.append([replace(message, role="user")])
        elif before and (message.role == "system" or message.role == before != "tool"):
            turns[-1].append(message)
        else:
            turns.append([message])
    if all(turn[0].role == "system" for turn in turns):
        raise InputError("messages: there must be one that is not a system message")
    return tuple(map(_merged, turns))


def _without_bookkeeping(messages: Iterable[Message]) -> Iterator[Message]:
    for message in messages:
        if message.role != "system":
            yield message
        # Trimmed always, so that it is the same whether or not it ended in such a line.
        elif kept := _BOOKKEEPING.sub("", message.content).rstrip():
            yield replace(message, content=kept)


def _merged(turn: Sequence[Message]) -> Message:
    return replace(
        turn[0],
        content=joined(message.content for message in turn),
        reasoning=joined(message.reasoning for message in turn),
        calls=tuple(call for message in turn for call in message.calls),
        images=tuple(image for message in turn for image in message.images),
    )
