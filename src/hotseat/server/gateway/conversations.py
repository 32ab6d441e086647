"""Finds the earlier items that a Responses request refers to, and stores its response."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import aclosing

from hotseat.core.errors import InputError, NotFoundError
from hotseat.core.messages import Json
from hotseat.server.gateway.agents import FollowUp
from hotseat.server.gateway.relay import ReplyStream
from hotseat.sessions.store.responses import RETENTION, StoredResponses
from hotseat.sessions.store.store import Store
from hotseat.wire.json import dumps, valid_unicode
from hotseat.wire.openai.responses.items import (
    Item,
    ItemReference,
    MessageItem,
    item_record,
    read_item,
)
from hotseat.wire.openai.responses.request import ResponsesBody
from hotseat.wire.openai.responses.writer import RESPONSE_ID, ResponseWriter, response_of
from hotseat.wire.served.history import history
from hotseat.wire.served.response import GatewayReply


class Conversations:
    """The current tenant's stored responses. One that is missing raises `NotFoundError`."""

    def __init__(self, store: Store) -> None:
        self._stored = StoredResponses(store._database)

    async def response(self, id: str) -> Json:
        if not (record := await self._stored.get(_checked(id))):
            raise _missing("response", id)
        response: Json = json.loads(record)
        return response

    async def delete(self, id: str) -> None:
        if not await self._stored.delete(_checked(id)):
            raise _missing("response", id)

    async def items(self, body: ResponsesBody) -> list[Item]:
        """A request's whole conversation: that of the previous response, and then its `input`."""
        earlier: list[Item] = []
        if id := body.previous_response_id:
            if not (records := await self._stored.conversation(_checked(id))):
                raise _missing("response", id)
            earlier = await asyncio.to_thread(lambda: [read_item(json.loads(r)) for r in records])
        found = await self._referred_to([i.id for i in body.input if isinstance(i, ItemReference)])
        return earlier + [found[i.id] if isinstance(i, ItemReference) else i for i in body.input]

    async def follow_up(self, body: ResponsesBody) -> FollowUp | None:
        """The request as the next turn of the previous response's run, if it can be one.

        It must add only the user's messages, to a full answer that had the same instructions, and
        must allow them to be stored.
        """
        said = [i for i in body.input if isinstance(i, MessageItem) and i.role == "user"]
        if not (body.previous_response_id and body.store and said and len(said) == len(body.input)):
            return None
        previous = await self.response(body.previous_response_id)
        run = previous["hotseat"]
        if not run.get("snapshot_id") or "missing" in run:
            return None
        if previous["instructions"] != body.instructions:
            return None
        messages = await asyncio.to_thread(history, (item.read() for item in said))
        return FollowUp(run["session_id"], run["snapshot_id"], messages)

    async def storing(
        self, reply: ReplyStream, writer: ResponseWriter, items: Sequence[Item]
    ) -> ReplyStream:
        """Pass a reply on. Its response is stored before the client learns that it is complete."""
        async with aclosing(reply):
            async for step in reply:
                if isinstance(step, GatewayReply):
                    response = json.loads(record := valid_unicode(dumps(writer.whole(step))))
                    said = [*items, *map(read_item, response["output"])]
                    records = await asyncio.to_thread(list, map(item_record, said))
                    await self._stored.add(response["id"], record, records)
                yield step

    async def _referred_to(self, ids: Sequence[str]) -> dict[str, Item]:
        if len(set(ids)) < len(ids):  # or a small request could make an enormous prompt
            raise InputError("input: an item is referred to more than once")
        outputs: dict[str, Json] = {}
        for id in ids:
            if id not in outputs and (record := await self._stored.get(response_of(id))):
                outputs |= {item["id"]: item for item in json.loads(record)["output"]}
            if id not in outputs:
                raise _missing("item", id)
        return {id: read_item(outputs[id]) for id in ids}


def _checked(id: str) -> str:
    if not RESPONSE_ID.fullmatch(id):
        raise _missing("response", id)
    return id


def _missing(kind: str, id: str) -> NotFoundError:
    return NotFoundError(
        f"no stored {kind} `{id[:100]}`: a response is kept for {RETENTION.days} days, unless it "
        "fails, has `store` false or is deleted. Send the whole conversation as `input`"
    )
