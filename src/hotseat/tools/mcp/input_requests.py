"""The answers to what a server asks of Hotseat: a person's input, and its roots."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mcp_types as types
from mcp import Client
from mcp.client.session import ClientRequestContext
from mcp.shared.exceptions import ConnectionClosedError, MCPError, UrlElicitationRequiredError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from hotseat.core.errors import ToolError
from hotseat.core.messages import Json
from hotseat.tools.mcp.askers import Askers
from hotseat.tools.mcp.calls import ServerCall
from hotseat.tools.mcp.content import masked_json
from hotseat.tools.mcp.elicitation import Elicitation

_MAX_ROUNDS = 100
_MAX_ROUND = 1_000_000  # characters, since it is stored
_ROUND_SECONDS = 0.25  # before asking again a server that needs no input, and has no result yet
_NOT_TAKEN = (
    "The call failed when it went on after the server's question. A server that has been restarted "
    "may have forgotten it. It was not repeated from its start."
)


@dataclass(frozen=True)
class InputRequests:
    """Answers the requests of the server that errors call `title`, on one connection."""

    title: str
    askers: Askers
    roots: Sequence[Path]
    credentials: Collection[str]

    async def run_rounds(
        self, client: Client, call: ServerCall, send: Callable[..., Awaitable[Any]]
    ) -> Any:
        """Send a request, and again with the input that the server asks for, until it has a result.

        The library's own loop cannot begin at a round that an earlier process has stored.
        """
        call.rewind()
        modern = client.protocol_version in MODERN_PROTOCOL_VERSIONS
        for _ in range(_MAX_ROUNDS):
            inputs = await self._gather(call, modern=modern) if call.round else {}
            try:
                reply = await send(client, allow_input_required=True, **inputs)
            except MCPError as error:
                if error.code != types.URL_ELICITATION_REQUIRED:
                    if inputs and not isinstance(error, ConnectionClosedError):
                        call.notes.append(_NOT_TAKEN)
                    raise
                reply = _visits_required(error)
            if not isinstance(reply, types.InputRequiredResult):
                return reply
            asked = reply.model_dump(mode="json", by_alias=True, exclude_none=True)
            if len(json.dumps(asked)) > _MAX_ROUND:
                raise ToolError(f"{self.title} asks for input in over {_MAX_ROUND:,} characters")
            requests = masked_json(asked.get("inputRequests"), self.credentials)
            call.begin_round(asked | {"inputRequests": requests})
        raise ToolError(f"{self.title} gave no result in {_MAX_ROUNDS} rounds of asking for input")

    async def on_elicitation(
        self, context: ClientRequestContext, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        """Answer the question that an older server asks in the middle of a call."""
        if not (call := self.askers.take(context.request_id)):
            return _refusal("it cannot be told which call the question is for")
        call.round = None  # the request is open, so sending it again would repeat it
        return await self._ask(call, params)

    async def list_roots(self, context: object = None) -> types.ListRootsResult:
        roots = [{"uri": root.as_uri(), "name": root.name} for root in self.roots]
        return types.ListRootsResult.model_validate({"roots": roots})

    async def _gather(self, call: ServerCall, *, modern: bool) -> Json:
        """Gather what a call's round asks for, as the arguments of its next request."""
        asked, responses = types.InputRequiredResult.model_validate(call.round), dict[str, Any]()
        for key, request in (asked.input_requests or {}).items():
            if isinstance(request, types.ListRootsRequest):
                responses[key] = await self.list_roots()
            elif not isinstance(request, types.ElicitRequest):
                raise ToolError(f"{self.title} asks for sampling, which Hotseat does not offer")
            elif isinstance(response := await self._ask(call, request.params), types.ErrorData):
                raise ToolError(f"{self.title} gave no result")
            elif response.action != "accept" and not modern:
                raise ToolError(f"{self.title} does not take the call without that visit")
            else:
                responses[key] = response
        if not responses:
            await asyncio.sleep(_ROUND_SECONDS)
        inputs = {"input_responses": responses or None, "request_state": asked.request_state}
        return inputs if modern else {}

    async def _ask(
        self, call: ServerCall, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        try:
            if not call.caller.call_id:
                raise ValueError("only a call in a run can wait for a person")
            elicitation = Elicitation.read(params, self.credentials)
        except ValueError as error:
            call.notes.append(f"The server's question was refused, since {error}.")
            return _refusal(str(error))
        return types.ElicitResult.model_validate(await call.ask(elicitation))


def _visits_required(error: MCPError) -> types.InputRequiredResult:
    """The round for an older server's error that a person must first visit some URLs."""
    if not (visits := UrlElicitationRequiredError.from_error(error.error).elicitations):
        raise error
    requests = {str(at): types.ElicitRequest(params=one) for at, one in enumerate(visits)}
    return types.InputRequiredResult(input_requests={**requests})


def _refusal(why: str) -> types.ErrorData:
    return types.ErrorData(code=types.INVALID_REQUEST, message=f"Nobody was asked: {why}")
