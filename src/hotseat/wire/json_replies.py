"""The text of a reply in the JSON tool-call format.

It is a plain answer, or else a list of calls, as in
`<tool_call>[{"name": NAME, "arguments": {...}}]</tool_call>`.
"""

import re
from dataclasses import replace

from hotseat.core.messages import Message
from hotseat.wire.json import dumps, is_json
from hotseat.wire.text_calls import is_marked

OPEN, CLOSE = "<tool_call>", "</tool_call>"
NO_CALLS = f"{OPEN}[]{CLOSE}"  # may come before an answer

_NO_CALLS = re.compile(rf"\s*{OPEN}\s*\[\s*\]\s*{CLOSE}\s*")
_FIRST_NAME = re.compile(rf'\s*(?:{OPEN})?[\s\[]*\{{\s*"name":\s*"([^"]+)",\s*"arguments"')
_FENCE_OR_OPEN = re.compile(rf"^(?:```|{OPEN})", re.MULTILINE)
# A string need not close, or each quote in an open one would start a search to the end.
_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+"?|[\w.+-]++|\S)')


def format_reply(reply: Message) -> str:
    """A reply in the JSON tool-call format, with the usual spacing."""
    if not reply.calls:
        return reply.content
    calls = dumps([{"name": call.name, "arguments": call.arguments} for call in reply.calls])
    return "\n".join(filter(None, (reply.content.rstrip(), f"{OPEN}{calls}{CLOSE}")))


def without_empty_list(text: str) -> str:
    """A text without the empty list of calls that it may begin with."""
    return text[empty.end() :] if (empty := _NO_CALLS.match(text)) else text


def first_name(start: str) -> str:
    """The name in the first call of a reply that is being written, or "" if it has none yet."""
    return call[1] if (call := _FIRST_NAME.match(start)) else ""


def start_of_calls(text: str) -> int:
    """The offset of the first line outside a fence that opens a call, or else 0."""
    in_fence = False
    for line in () if is_marked(text) else _FENCE_OR_OPEN.finditer(text):
        if line[0] == OPEN and not in_fence:
            return line.start()
        if line[0] != OPEN:
            in_fence = not in_fence
    return 0


def is_well_formed(calls: str) -> bool:
    """Whether calls are valid JSON, in this format's tags or in none."""
    inside = calls.strip().removeprefix(OPEN).removesuffix(CLOSE)
    return is_json(inside) or all(map(is_json, re.split(rf"{CLOSE}\s*{OPEN}", inside)))


def spacing_of(reply: Message) -> str:
    """The form of a reply, and the white space between its tokens, with a dot for each token.

    It is empty if the reply is as `format_reply` writes it, or differs from that in more than form
    and spacing.
    """
    gaps = ".".join(_TOKEN.split(reply.verbatim)[::2])
    spacings = (mark + gaps for mark in _forms(reply) if gaps)
    return next((spacing for spacing in spacings if respaced(reply, spacing) == reply), "")


def respaced(reply: Message, spacing: str) -> Message:
    """The reply with its `verbatim` text rebuilt from a result of `spacing_of`."""
    tokens, gaps = _TOKEN.findall(_forms(reply).get(spacing[:1], "")), spacing[1:].split(".")
    if len(gaps) != len(tokens) + 1:
        return replace(reply, verbatim="")
    pairs = zip(gaps, [*tokens, ""], strict=True)
    return replace(reply, verbatim="".join(gap + token for gap, token in pairs))


def _forms(reply: Message) -> dict[str, str]:
    """The texts that a reply may have been, each under the character that stands for its form."""
    text = format_reply(reply)
    return {"t": text, "u": text.removeprefix(OPEN).removesuffix(CLOSE), "e": f"{NO_CALLS} {text}"}
