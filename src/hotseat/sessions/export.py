"""A session as JSON or Markdown. `whole` adds receipts and the sessions inside it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import reduce
from itertools import pairwise
from typing import Any, NotRequired, cast

from typing_extensions import TypedDict  # pydantic cannot read the standard one before 3.12

from hotseat.core.events import FinishReason
from hotseat.core.messages import Json, Message
from hotseat.core.quotation import Quotation
from hotseat.core.text import fenced, one_line
from hotseat.sessions.approvals import PendingCall
from hotseat.sessions.entries import Artifact, Decision, Entry, ModelReply, QuotationsChecked
from hotseat.sessions.search import SessionMatch
from hotseat.sessions.session import Session, ToolReceipt
from hotseat.sessions.snapshot import Snapshot, SnapshotStatus
from hotseat.wire.json import dumps


class Summary(TypedDict):
    """One turn of a session. Its times are in ISO 8601."""

    snapshot_id: str
    session_id: str
    parent_id: str | None
    agent: str
    status: SnapshotStatus
    finish_reason: FinishReason | None
    error: str | None
    created: str
    updated: str
    title: str


class ExcerptPart(TypedDict):
    text: str
    matches: bool


class Listed(Summary):
    """A session in a list. A search adds an `excerpt`, whose parts together are one line."""

    excerpt: NotRequired[list[ExcerptPart]]


class ExportedConversation(TypedDict):
    messages: list[Message]
    receipts: NotRequired[list[ToolReceipt]]


class Described(Summary, ExportedConversation):
    """A session at one turn. `snapshots` has all of its turns, on every branch."""

    models: list[str]
    pending: list[PendingCall]
    decisions: list[Decision]
    quotations: list[Quotation]
    artifacts: list[Artifact]
    custom: Any
    snapshots: list[Summary]
    children: NotRequired[dict[str, ExportedConversation]]


def summary(snapshot: Snapshot) -> Summary:
    fields = asdict(snapshot) | {
        "created": snapshot.created.isoformat(),
        "updated": snapshot.updated.isoformat(),
    }
    return cast(Summary, {"snapshot_id": fields.pop("id"), **fields})


def listed(found: Snapshot | SessionMatch) -> Listed:
    if isinstance(found, Snapshot):
        return cast(Listed, summary(found))
    edges = [0, *(edge for span in found.spans for edge in span), len(found.excerpt)]
    parts = [
        ExcerptPart(text=found.excerpt[start:end], matches=bool(number % 2))
        for number, (start, end) in enumerate(pairwise(edges))
        if start < end
    ]
    return Listed(**summary(found.snapshot), excerpt=parts)


def standing(snapshot: Snapshot) -> str:
    """A snapshot's status, with its finish reason if that says more."""
    status, reason = str(snapshot.status), str(snapshot.finish_reason or "")
    return status if reason in ("", status) else f"{status} ({reason})"


def as_dict(
    session: Session, snapshot: Snapshot, snapshots: Sequence[Snapshot], *, whole: bool
) -> Json:
    """A session as plain JSON values, in the shape of `Described`."""

    def conversation(part: Session) -> Json:
        messages = {"messages": [*map(asdict, _messages(part, snapshot))]}
        return messages | {"receipts": [*map(asdict, part.receipts)]} if whole else messages

    described = {
        **summary(snapshot),
        "models": session.models,
        "pending": [*map(asdict, session.pending)],
        "decisions": [*map(asdict, _decisions(session))],
        **conversation(session),
        "quotations": [*map(asdict, session.quotations)],
        "artifacts": [*map(asdict, session.artifacts)],
        "custom": session.custom,
        "snapshots": [*map(summary, snapshots)],
    }
    inside = (
        {"children": {child.id: conversation(child) for child in _children(session)}}
        if whole
        else {}
    )
    return described | inside


def as_markdown(session: Session, snapshot: Snapshot, *, whole: bool) -> str:
    """A session as Markdown. All text is quoted or fenced, so none can pass for a heading."""
    parts = [f"# Session {session.id}", f"Agent: {snapshot.agent}. Status: {standing(snapshot)}."]
    parts += [f"Title: {snapshot.title}"] if snapshot.title else []
    parts += [f"Models: {one_line(', '.join(session.models))}."] if session.models else []
    parts += [_quoted(snapshot.error)] if snapshot.error else []
    for part in [session, *(_children(session) if whole else ())]:
        parts += [f"# Inside it: {one_line(part.id)}"] if part is not session else []
        parts += _transcript(part, _messages(part, snapshot), whole)
    if quotations := session.quotations:
        parts += ["## Sources", *(f"{one.mark}\n{_quoted(one.text)}" for one in quotations)]
    for artifact in session.artifacts:
        parts += [f"## Artifact {one_line(artifact.name)}", fenced(artifact.content)]
    if session.custom is not None:
        parts += ["## Custom state", fenced(dumps(session.custom))]
    return "\n\n".join(parts) + "\n"


def as_accepted(entries: Iterable[Entry]) -> list[Entry]:
    """The entries, in which a reply whose quotations were checked has the text that was output."""
    accepted, last = list[Entry](), 0
    for entry in entries:
        if isinstance(entry, ModelReply):
            last = len(accepted)
        elif isinstance(entry, QuotationsChecked) and isinstance(
            reply := accepted[last], ModelReply
        ):
            accepted[last] = replace(reply, message=replace(reply.message, content=entry.text))
        accepted.append(entry)
    return accepted


def _messages(session: Session, snapshot: Snapshot) -> list[Message]:
    """A session's messages, with no made-up result for a call that is still running."""
    history = session._conversation.history
    return history.messages(waiting=True) if snapshot.status.live else session.messages


def _transcript(session: Session, messages: Sequence[Message], whole: bool) -> Iterator[str]:
    receipts = {receipt.call_id: receipt.content for receipt in session.receipts} if whole else {}
    decided = {decision.call_id: f", decided: {decision.kind}" for decision in _decisions(session)}
    for message in messages:
        if message.role == "tool":
            yield f"## {'Result' if message.ok else 'Failure'} of {one_line(message.call_id)}"
            yield fenced(receipts.get(message.call_id, message.content))
            continue
        yield f"## {message.role.capitalize()}{'' if message.ok else ' (cut off)'}"
        yield from [_quoted(message.content)] if message.content.strip() else []
        for call in message.calls:
            made = fenced(f"{call.name} {dumps(call.arguments)}")
            yield f"Call {one_line(call.id)}{decided.get(call.id, '')}:\n{made}"


def _decisions(session: Session) -> list[Decision]:
    records = session._log.records
    return [record.entry for record in records if isinstance(record.entry, Decision)]


def _children(session: Session) -> Iterator[Session]:
    for path in filter(None, session._log.conversations):
        yield reduce(Session.child, path, session)


def _quoted(text: str) -> str:
    return "\n".join(f"> {line}".rstrip() for line in text.strip().splitlines())
