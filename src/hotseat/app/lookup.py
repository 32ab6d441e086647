"""From what a person names to a session, and to the calls in it that wait."""

from collections.abc import Callable

from hotseat.core.errors import InputError, NotFoundError
from hotseat.sessions.pending import PendingCall
from hotseat.sessions.session import Session
from hotseat.sessions.snapshot import Snapshot
from hotseat.sessions.store.store import Store


async def find(store: Store, id: str) -> Snapshot:
    """The newest snapshot of a session, or else the snapshot with that id."""
    if found := await store.latest(id) or await store.snapshot(id):
        return found
    raise NotFoundError(f"there is no session `{id}`")


async def read(store: Store, snapshot: Snapshot) -> Session:
    return await Session(store=store, snapshot_id=snapshot.id).load()


def calls_meant(
    session: Session, id: str, call_id: str | None, awaiting: Callable[[PendingCall], bool]
) -> list[PendingCall]:
    """The call that is named, or else all that are `awaiting` a decision of the kind at hand."""
    if session.id != id:
        raise InputError(f"{id} is a snapshot: name its session, {session.id}, or fork it")
    calls = [c for c in session.pending if (c.call_id == call_id if call_id else awaiting(c))]
    if not calls:
        waiting = ", ".join(f"{call.call_id} ({call.name})" for call in session.pending)
        what = f"no call `{call_id}` waits" if call_id else "no call waits for that"
        raise InputError(f"in session {session.id}, {what}; pending: {waiting or 'none'}")
    return calls
