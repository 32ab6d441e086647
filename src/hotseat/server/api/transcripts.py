"""The route that returns a session as a transcript for people to read."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

from fastapi import APIRouter, Response

from hotseat.core.events import FinishReason
from hotseat.core.messages import Message
from hotseat.core.quotation import Quotation
from hotseat.server.errors import AsciiJson
from hotseat.server.service import ServiceDep
from hotseat.sessions import entries
from hotseat.sessions.entries import Answer, Entry, FallbackUsed, PartialReply, RunEnded
from hotseat.sessions.export import as_accepted

router = APIRouter(tags=["sessions"])


@dataclass(frozen=True)
class TranscriptLine:
    """One line of a transcript, with exactly one field set.

    It is a run's input (`asked`), a later `message`, a member's `answer`, a `switch` to a fallback
    model, the `quotations` in the message before it, or a run's `ending`. A `message` that has
    `sent_back` the reply before it has that set too.
    """

    asked: Message | None = None
    message: Message | None = None
    answer: Answer | None = None
    switch: FallbackUsed | None = None
    ending: RunEnded | None = None
    sent_back: bool | None = None
    quotations: tuple[Quotation, ...] | None = None


@router.get("/sessions/{id}/transcript", response_model=list[TranscriptLine])
async def read_transcript(id: str, service: ServiceDep) -> Response:
    """Return a session's messages in order, with where each run ended.

    Images are named but not included.
    """
    log = (await service.sessions.session_at(id))._conversation
    lines = (line for entry in as_accepted(log.active.values()) for line in _lines(entry))
    return AsciiJson([*map(asdict, lines)])


def _lines(entry: Entry) -> Iterator[TranscriptLine]:
    match entry:
        case entries.UserInput(message, earlier=earlier):
            yield from (TranscriptLine(asked=_for_display(one)) for one in (*earlier, message))
        case entries.ModelReply(message) | entries.CallResult(message):
            yield TranscriptLine(message=_for_display(message))
        case entries.RetryPrompt(message):
            yield TranscriptLine(message=_for_display(message), sent_back=True)
        case entries.MessagesAdded() | entries.HistoryReplaced():
            yield from (TranscriptLine(message=_for_display(message)) for message in entry.messages)
        case Answer():
            yield TranscriptLine(answer=entry)
        case PartialReply(text, ""):
            yield TranscriptLine(message=Message("assistant", text, ok=False))
        case PartialReply(text, speaker, round):
            yield TranscriptLine(answer=Answer(speaker, round, text, FinishReason.ABORTED))
        case entries.QuotationsChecked(quotations=quotations):
            yield TranscriptLine(quotations=quotations)
        case FallbackUsed():
            yield TranscriptLine(switch=entry)
        case RunEnded():
            yield TranscriptLine(ending=entry)


def _for_display(message: Message) -> Message:
    """The message without its images and the fields that only a model needs."""
    return replace(message, images=(), verbatim="", provider_state=None)
