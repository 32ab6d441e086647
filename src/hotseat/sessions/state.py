"""A whole session as a value, for a caller who keeps it in place of a store."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from hotseat.core.errors import InputError
from hotseat.core.messages import Json, Message
from hotseat.sessions.codec import decode, encode
from hotseat.sessions.custom import difference
from hotseat.sessions.entries import Artifact, Edited, Patched
from hotseat.sessions.history import check_history
from hotseat.sessions.journal import Journal
from hotseat.wire.arguments import as_json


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

    def to_dict(self) -> Json:
        """As plain JSON values."""
        return asdict(self)

    @classmethod
    def from_dict(cls, values: Json) -> Self:
        try:
            return TypeAdapter(cls).validate_python(values)
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"]))
            raise InputError(f"not a session's state: {where}: {fault['msg']}") from None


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
    state = copy.deepcopy(state)
    try:
        records = [decode(text) for text in state.log]
        journal = Journal(record for record in records if not isinstance(record.entry, Artifact))
        unchanged = _messages(journal) == list(state.messages)
    except Exception as error:
        raise InputError(f"the state's `log` is damaged: {error}") from error
    if not unchanged:
        check_history(state.messages)
        journal.append((), Edited(tuple(state.messages), replaces=True))
    for artifact in state.artifacts:
        journal.append((), artifact)
    if patch := difference(journal.custom, as_json(state.custom, "the custom state")):
        journal.append((), Patched(patch))
    return journal


def _messages(journal: Journal) -> list[Message]:
    return journal.log(()).history.messages(waiting=bool(journal.paused))
