"""A gateway reply or error, and the protocol for writing one in any of the formats."""

import json
from dataclasses import asdict, dataclass, field
from typing import Protocol

from hotseat.core.events import CacheReport, ReasoningDelta, TextDelta, Usage
from hotseat.core.messages import Json, Message

Words = TextDelta | ReasoningDelta
INVALID_JSON = "INVALID_JSON"


@dataclass(frozen=True)
class GatewayReply:
    """A finished answer, which may have been `cut` at a limit.

    An agent's has a session and a snapshot, and may have `ignored` some options. A team's names the
    members whose answers are `missing`. `warnings` say what it was made without, such as a setting
    that the model cannot honour. `repairs` are the model's slips that have been put right.

    A call with a `fault` has the text of its arguments under `INVALID_JSON`, and nothing else.
    """

    message: Message
    cut: bool = False
    usage: Usage = field(default_factory=Usage)
    cache: CacheReport = field(default_factory=CacheReport)
    session_id: str | None = None
    ignored: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    repairs: tuple[str, ...] = ()
    snapshot_id: str | None = None

    @property
    def extension(self) -> Json:
        """The `hotseat` field, with what no format has a field for."""
        fields = {"cache": asdict(self.cache), "evaluated_tokens": self.usage.evaluated_tokens}
        if self.session_id:
            fields |= {"session_id": self.session_id, "ignored": list(self.ignored)}
            fields["snapshot_id"] = self.snapshot_id
        if self.missing:
            fields["missing"] = list(self.missing)
        if self.warnings:
            fields["warnings"] = list(dict.fromkeys(self.warnings))
        if self.repairs:
            fields["repairs"] = list(self.repairs)
        return {"hotseat": fields}


@dataclass(frozen=True)
class Problem:
    """An error to send to a client. `overflow` has the tokens of the prompt and of the window.

    A request is not `repeatable` if it may have had effects already.
    """

    status: int
    message: str
    code: str | None = None
    overflow: tuple[int, int] | None = None
    repeatable: bool = True


class ReplyWriter(Protocol):
    """Writes one reply: `whole`, or as server-sent events.

    Calls are in the `closing` and never in pieces. By then they have their ids and are known to be
    complete, so no client runs half of one.
    """

    @staticmethod
    def error(problem: Problem) -> Json:
        """The body of an error response."""

    def whole(self, reply: GatewayReply) -> Json:
        """The body of a reply that is not streamed."""

    def opening(self) -> str:
        """The events that begin a stream."""

    def ping(self) -> str:
        """What keeps a quiet stream alive."""

    def words(self, delta: Words) -> str:
        """The events for more text or reasoning."""

    def closing(self, reply: GatewayReply) -> str:
        """The events that end a stream, with the reply's calls and usage."""

    def failure(self, problem: Problem) -> str:
        """The event that ends a stream in place of the `closing`."""


def event(data: Json, name: str = "") -> str:
    """One server-sent event."""
    # In ASCII, since some clients also break lines at U+2028 and the like.
    line = f"data: {json.dumps(data)}\n\n"
    return f"event: {name}\n{line}" if name else line
