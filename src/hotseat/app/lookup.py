"""From what a person names to a session."""

from hotseat.core.errors import NotFoundError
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


async def session_at(store: Store, id: str) -> Session:
    """A session as it is now, or as it was at a snapshot."""
    return await read(store, await find(store, id))
