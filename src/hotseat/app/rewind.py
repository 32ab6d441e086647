"""Takes a session back to before its last prompt, so that a turn can take that one's place."""

from dataclasses import dataclass, replace

from hotseat.app.runs import RunRequest
from hotseat.checkpoints.checkpoints import Checkpoints
from hotseat.checkpoints.selection import turn_count
from hotseat.core.errors import InputError
from hotseat.prompt.layout import attachments_of, prompt_in, without_schema
from hotseat.sessions.entries import UserInput
from hotseat.sessions.session import Session
from hotseat.sessions.store.store import Store


@dataclass(frozen=True)
class SentPrompt:
    """A turn's request, and the snapshot that it followed, which a session's first lacks."""

    request: RunRequest
    before: str | None


async def last_prompt(store: Store, session_id: str, sent: SentPrompt | None) -> SentPrompt:
    """Return the session's last prompt, provided that the files are as they were before it.

    `sent` is the last that this process sent. It is preferred, since the log has no rejected
    prompt.
    """
    session = await Session(session_id, store=store).load()
    if not sent or session.turn_count > (await _at(store, sent.before)).turn_count + 1:
        sent = await _from_log(store, session)
    before = await _at(store, sent.before)
    if await _patch(session) != await _patch(before):
        raise InputError(
            f"the files have changed since that prompt: `/undo {turn_count(before._log)}` takes "
            "its changes back. To keep them, send a new prompt"
        )
    return sent


async def in_place_of(last: SentPrompt, request: RunRequest, store: Store) -> RunRequest:
    """Make a request branch from before `last`. The earlier answer stays in its snapshot."""
    if not last.before and await store.latest(request.session_id):
        await Session(request.session_id, store=store).clear()
    return replace(request, snapshot_id=last.before)


async def _from_log(store: Store, session: Session) -> SentPrompt:
    if not (asked := session._conversation.last_input):
        raise InputError("there is no prompt yet")
    before = session.snapshot_id
    while before and (await _at(store, before)).turn_count >= session.turn_count:
        snapshot = await store.snapshot(before)
        before = snapshot.parent_id if snapshot else None
    return SentPrompt(_request_for(asked, session.id), before)


def _request_for(asked: UserInput, session_id: str) -> RunRequest:
    """The request that gives this input again: a prompt with its files, or else its messages."""
    request = RunRequest(session_id, schema=asked.schema, rounds=asked.rounds, to=asked.to)
    last = replace(asked.message, content=without_schema(asked.message.content, asked.schema))
    if asked.earlier or (files := attachments_of(last)) is None:
        return replace(request, messages=[*asked.earlier, last])
    return replace(
        request,
        prompt=prompt_in(last),
        attachments=[*asked.documents, *files],
        in_parts=bool(asked.documents),
    )


async def _at(store: Store, snapshot_id: str | None) -> Session:
    return await Session(store=store, snapshot_id=snapshot_id).load() if snapshot_id else Session()


async def _patch(session: Session) -> bytes:
    return (await Checkpoints(session).diff()).patch if session._log.checkpoints else b""
