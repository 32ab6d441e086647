"""Keeps text that spells one of a model's special tokens from becoming that token."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from hotseat.core.messages import Message
from hotseat.core.model import Request
from hotseat.weights.header import Header

_BREAK = "\u200b"  # a zero-width space: the engine has no other way to switch the parsing off
_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4


class Spellings:
    """The ways to spell a model's special tokens."""

    def __init__(self, header: Header) -> None:
        tokens = list(zip(vocabulary := header.tokens, header.token_kinds, strict=False))
        control = [text for text, kind in tokens if kind in (_UNKNOWN, _CONTROL)]
        # Such as <think>. Other user-defined tokens, such as runs of spaces, are ordinary text.
        markup = [text for text, kind in tokens if kind == _USER_DEFINED and text[:1] in "<["]
        self.longest_token = max(map(len, vocabulary), default=0)
        self._in_replies = _Breaker(control)  # markup that the model wrote was the real token
        self._elsewhere = _Breaker(control + markup)

    def plain(self, text: str) -> str:
        return self._elsewhere.apply(text)

    def as_text(self, request: Request) -> Request:
        """The request as it must be sent. Its breakpoints no longer apply."""
        within = self._elsewhere.within
        tools = (
            replace(tool, description=within(tool.description), parameters=within(tool.parameters))
            for tool in request.tools
        )
        messages = map(self._message, request.messages)
        return replace(request, messages=tuple(messages), tools=tuple(tools))

    def _message(self, message: Message) -> Message:
        breaker = self._in_replies if message.role == "assistant" else self._elsewhere
        calls = (
            replace(call, name=breaker.apply(call.name), arguments=breaker.within(call.arguments))
            for call in message.calls
        )
        return replace(
            message,
            content=breaker.apply(message.content),
            reasoning=breaker.apply(message.reasoning),
            calls=tuple(calls),
            breakpoints=(),
        )


class _Breaker:
    def __init__(self, tokens: Iterable[str]) -> None:
        self._tokens = {token for token in tokens if len(token) > 1}
        self._lengths = {len(token) for token in self._tokens}
        openers = "".join({token[0] for token in self._tokens})
        self._opener = re.compile(f"[{re.escape(openers)}]" if openers else "(?!)")

    def apply(self, text: str) -> str:
        def broken(opener: re.Match[str]) -> str:
            at = opener.start()
            spelt = any(text[at : at + length] in self._tokens for length in self._lengths)
            return opener[0] + _BREAK if spelt else opener[0]

        return self._opener.sub(broken, text)

    def within(self, value: Any) -> Any:
        """Apply it to every text in a JSON value."""
        match value:
            case str():
                return self.apply(value)
            case list():
                return [self.within(item) for item in value]
            case dict():
                return {self.within(key): self.within(item) for key, item in value.items()}
        return value
