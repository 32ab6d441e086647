"""Decides what a provider's failure means: try again, try another, or change the request."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from math import isfinite

from hotseat.core.errors import (
    ContextOverflowError,
    HotseatError,
    InputError,
    ProviderError,
    ToolsUnsupportedError,
    UnsuitableModelError,
)
from hotseat.providers.keys import MASK

_LONGEST_QUOTE = 400
_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|prompt is too long|maximum context length"
    r"|exceeds? .{0,30}context (size|window|length|limit)"
    r"|context (size|window|length) .{0,20}exceed"
    r"|greater than the context length|context length of only"
)
_PROMPT_SIZE = r"(?:too long: |resulted in |requested |request has |request \()(\d+)"
_WINDOW_SIZE = r"(?:tokens > |context length is |context size \()(\d+)"
_NO_TOOLS = (
    r"does not support (tools|function calling)|requires --jinja|--enable-auto-tool-choice"
    r"|support tool use"
)
_NO_IMAGES = (
    r"(image|vision|multi-?modal).{0,40}(not|only) supported|not support.{0,20}(image|vision|multi)"
    r"|not a multi-?modal"
)
_NO_QUOTA = r"insufficient_quota|credit balance|billing_error|billing_hard_limit|usage limits"


@dataclass(repr=False)
class Fault(Exception):
    """A failure in the provider's own words. Those may hold the key, so it must not be let out.

    It has no `status` if the connection failed, or the reply had already begun.
    """

    said: str
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"status {self.status}"

    def explained(self, model: str, key: str, context: int) -> HotseatError:
        words = _message(self.said)
        for spelling in (key, json.dumps(key)[1:-1], key.replace("/", r"\/")) if key else ():
            words = words.replace(spelling, MASK)
        words = "".join(filter(str.isprintable, " ".join(words.split())[:_LONGEST_QUOTE]))
        status = self.status
        what = (
            f"{model} {f'answered {status}' if status else 'failed'}: {words or 'no reason given'}"
        )
        if status == 402 or self._mentions(_NO_QUOTA):
            return ProviderError(f"{what} (check the account's credit and limits)")
        if status in (401, 403):
            return ProviderError(f"{what} (check the key that `api_key_env` names)")
        if status != 429 and self._mentions(_OVERFLOW):
            tokens, window = re.search(_PROMPT_SIZE, words), re.search(_WINDOW_SIZE, words)
            context = int(window[1]) if window else context
            return ContextOverflowError(
                int(tokens[1]) if tokens else context, context, exact=bool(tokens)
            )
        if self._mentions(_NO_TOOLS):
            return ToolsUnsupportedError(f'{what} (set `tool_call_mode` to "json", or unset it)')
        if self._mentions(_NO_IMAGES):
            return UnsuitableModelError(f"{what} (use a model that can see images)")
        if status is None or status in (408, 409, 429) or status >= 500:
            return ProviderError(what, transient=True, retry_after=self._retry_after())
        if status < 400 or status in (404, 405, 407, 410):
            return ProviderError(f"{what} (check `base_url` and `name`)")
        return InputError(what)

    def _mentions(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.said, re.IGNORECASE))

    def _retry_after(self) -> float | None:
        for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            with suppress(KeyError, ValueError):
                if isfinite(seconds := float(self.headers[name]) * unit):
                    return max(seconds, 0)
        with suppress(KeyError, ValueError, OverflowError):
            when = parsedate_to_datetime(self.headers["retry-after"])
            return max(when.timestamp() - time.time(), 0)
        return None


def _message(said: str) -> str:
    with suppress(ValueError, RecursionError):
        match json.loads(said):
            case (
                {"error": {"message": str(text)}}
                | {"error": str(text)}
                | {"message": str(text)}
                | {"detail": str(text)}
            ):
                return text
    return said
