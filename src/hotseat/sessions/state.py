"""A whole session as a value, for a caller who keeps it in place of a store."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from hotseat.core.errors import InputError
from hotseat.core.messages import Json, Message
from hotseat.core.settings import first_fault
from hotseat.sessions.codec import decode, encode
from hotseat.sessions.custom import difference
from hotseat.sessions.entries import Artifact, Patched
from hotseat.sessions.history import checked_messages
from hotseat.sessions.journal import Journal
from hotseat.wire.arguments import as_json

FORMAT = 1


@dataclass(frozen=True)
class SessionState:
    """A copy of a session, from which `Session(state=...)` goes on.

    `log` is opaque, and keeps what the messages do not show: pending calls, approvals, receipts and
    members' histories. The other fields may be edited, or be all that there is.
    """

    messages: Sequence[Message] = ()
    artifacts: Sequence[Artifact] = ()
    custom: Any = None
    session_id: str | None = None
    log: Sequence[str] = field(default=(), repr=False)
    format: int = FORMAT

    def to_dict(self) -> Json:
        """As plain JSON values."""
        return asdict(self)

    @classmethod
    def from_dict(cls, values: Json) -> Self:
        try:
            return TypeAdapter(cls).validate_python(values)
        except ValidationError as error:
            raise InputError(f"not a session's state: {first_fault(error)}") from None


def state_of(journal: Journal, session_id: str) -> SessionState:
    state = SessionState(
        tuple(_messages(journal)),
        tuple(journal.artifacts.values()),
        journal.custom,
        session_id,
        tuple(map(encode, journal.records)),
    )
    return copy.deepcopy(state)


def journal_of(state: SessionState) -> Journal:
    """The state's log, followed by whatever the caller has changed since."""
    if state.format != FORMAT:
        raise InputError(f"the state has format {state.format}, from a newer Hotseat: upgrade")
    artifacts = {artifact.name: checked_artifact(artifact) for artifact in state.artifacts}
    try:
        records = map(decode, state.log)
        journal = Journal(
            r for r in records if not isinstance(r.entry, Artifact) or r.entry.name in artifacts
        )
    except Exception as error:
        raise InputError(f"the state's `log` is damaged: {error}") from error
    if _messages(journal) != list(state.messages):
        messages = checked_messages(state.messages)
        journal.append((), journal.log(()).history.replacement(messages, restarts=True))
    for artifact in artifacts.values():
        if artifact != journal.artifacts.get(artifact.name):
            journal.append((), artifact)
    if patch := difference(journal.custom, as_json(state.custom, "the custom state")):
        journal.append((), Patched(patch))
    return journal


def checked_artifact(artifact: Artifact) -> Artifact:
    """A copy, provided that it can be stored."""
    match artifact:
        case Artifact(str(name), str(content), dict(metadata)):
            return Artifact(name, content, as_json(metadata, "an artifact's metadata"))
    raise InputError("an artifact is an Artifact of a string name, a string content and a dict")


def _messages(journal: Journal) -> list[Message]:
    log = journal.log(())
    return log.history.messages(waiting=log.progress.paused or bool(journal.paused))
