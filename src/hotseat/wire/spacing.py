"""How a reply in the JSON tool-call format was spaced, apart from what it said."""

import re
from dataclasses import replace

from hotseat.core.messages import Message
from hotseat.wire.json_calls import written

# A string need not close, or each quote in an open one would start a search to the end.
_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+"?|[\w.+-]++|\S)')
_STRUCTURED = "="  # heads the spacing of an answer that was a value, and not a text


def spacing_of(reply: Message) -> str:
    """The white space between its tokens, with a dot for each token. Empty if that is as usual,
    or if the reply departs from the usual in more than that."""
    gaps = ".".join(_TOKEN.split(reply.verbatim)[::2])
    forms = (gaps, _STRUCTURED + gaps) if gaps else ()
    return next((spacing for spacing in forms if respaced(reply, spacing) == reply), "")


def respaced(reply: Message, spacing: str) -> Message:
    structured = spacing.startswith(_STRUCTURED)
    tokens = _TOKEN.findall(f'{{"answer": {reply.content}}}' if structured else written(reply))
    gaps = spacing.removeprefix(_STRUCTURED).split(".")
    if len(gaps) != len(tokens) + 1:
        return replace(reply, verbatim="")
    pairs = zip(gaps, [*tokens, ""], strict=True)
    return replace(reply, verbatim="".join(gap + token for gap, token in pairs))
