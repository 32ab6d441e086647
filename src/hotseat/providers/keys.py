"""API keys: read from the environment when they are needed, and taken out of what comes back."""

import os
from dataclasses import fields, is_dataclass, replace
from typing import Any

from hotseat.core.errors import ProviderError
from hotseat.core.events import Delta, ModelEvent, ReasoningDelta, TextDelta, ToolDelta

MASK = "[key]"
_SHORTEST_SECRET = 12  # local servers take placeholders such as "ollama", which a reply may use


def read_key(variable: str | None) -> str:
    if variable is None:
        return ""
    key = os.environ.get(variable, "").strip()
    # What does not look like a variable's name may be a key, pasted in its place.
    named = variable if variable.isupper() else "the variable that `api_key_env` names"
    if not key:
        raise ProviderError(f"{named} is not set: put the API key in it")
    if not (key.isascii() and key.isprintable()):
        raise ProviderError(f"{named} holds characters that no API key has: set it again")
    return key


def bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


class Censor:
    """Masks a key in a reply's events, also where it is spread over several deltas."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._held: list[Delta] = []

    def release(self, event: ModelEvent) -> list[ModelEvent]:
        """The events that may now go on. Deltas wait while they end in the start of the key."""
        if len(self._key) < _SHORTEST_SECRET:
            return [event]
        if not isinstance(event, TextDelta | ReasoningDelta | ToolDelta):
            return [*self._flush(), self._masked(event)]
        ready = self._flush() if self._held and _strand(self._held[0]) != _strand(event) else []
        self._held.append(event)
        tail = "".join(map(_text, self._held[-len(self._key) :]))
        if any(tail.endswith(self._key[:end]) for end in range(1, len(self._key))):
            return ready
        return ready + self._flush()

    def _flush(self) -> list[ModelEvent]:
        held, self._held = self._held, []
        if self._key in (text := "".join(map(_text, held))):
            one = held[0]
            held = [replace(one, arguments=text) if isinstance(one, ToolDelta) else type(one)(text)]
        return [*map(self._masked, held)]

    def _masked(self, value: Any) -> Any:
        if type(value) is str:
            return value.replace(self._key, MASK)
        if isinstance(value, list | tuple):
            return type(value)(map(self._masked, value))
        if isinstance(value, dict):
            return dict(map(self._masked, value.items()))
        if is_dataclass(value) and not isinstance(value, type):
            masked = {f.name: self._masked(getattr(value, f.name)) for f in fields(value)}
            return replace(value, **masked)
        return value


def _strand(delta: Delta) -> str | int:
    return delta.index if isinstance(delta, ToolDelta) else delta.type


def _text(delta: Delta) -> str:
    return delta.arguments if isinstance(delta, ToolDelta) else delta.text
