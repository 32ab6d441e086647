"""Keeps a long result from filling the window, and lets the model read the rest."""

import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Self

from pydantic import ByteSize, TypeAdapter, ValidationError

from hotseat.core.errors import InputError, ToolError
from hotseat.core.messages import Json
from hotseat.sessions.session import Receipt
from hotseat.tools.context import ToolContext
from hotseat.tools.tool import Isolation, Tool

MAX_RESULT = 16 << 20
SMALLEST = 200  # bytes or tokens: room for the note on how to read on
_ID_LENGTH = 8
_MATCHES, _AROUND = 20, 80

Count = Callable[[str], Awaitable[int]]


@dataclass(frozen=True)
class Bound:
    limit: int
    in_tokens: bool

    @classmethod
    def parse(cls, size: int | str) -> Self:
        tokens = re.fullmatch(r"\s*(\d+)\s*tokens?\s*", str(size), re.IGNORECASE)
        try:
            limit = int(tokens[1]) if tokens else TypeAdapter(ByteSize).validate_python(size)
        except ValidationError:
            limit = 0
        if limit < SMALLEST:
            raise InputError(
                f'`max_result` is {size!r}: give {SMALLEST} or more bytes or tokens, as in "8kB" '
                'or "2000 tokens"'
            )
        return cls(limit, bool(tokens))

    def surely_fitting(self, render: Callable[[int], str], length: int) -> str:
        """`render` shows so many of `length` characters. No token is shorter than a byte."""
        keep = min(length, self.limit)
        while keep and (size := len(render(keep).encode())) > self.limit:
            keep = self._shrunk(keep, size)
        return render(keep)

    async def fitting(self, render: Callable[[int], str], length: int, count: Count) -> str:
        if not self.in_tokens or (
            length <= self.limit and len(render(length).encode()) <= self.limit
        ):
            return self.surely_fitting(render, length)
        keep = min(length, self.limit * 8)
        while keep and (size := await count(render(keep))) > self.limit:
            keep = self._shrunk(keep, size)
        return render(keep)

    def _shrunk(self, keep: int, size: int) -> int:
        return int(keep * 0.95 * self.limit / size)


def head_and_tail(text: str, sha256: str, keep: int) -> str:
    if keep >= len(text):
        return text
    head, tail = text[: keep - keep // 3], text[len(text) - keep // 3 :]
    left_out = f"{len(text) - keep:,} characters left out"
    return f"{head}\n[{left_out}. {_how_to_read(sha256, len(head))}]\n{tail}"


def result_tools(bound: Bound, count: Count) -> list[Tool]:
    """They keep to `bound` themselves, since a page with its middle cut out would be no use."""

    async def load(arguments: Json, context: ToolContext) -> str:
        receipt, offset = _receipts(context, arguments["id"])[0], int(arguments.get("offset", 0))
        if offset >= len(receipt.content):
            raise ToolError(f"that result has only {len(receipt.content):,} characters")
        page = partial(_page, receipt, offset)
        return await bound.fitting(page, len(receipt.content) - offset, count)

    async def search(arguments: Json, context: ToolContext) -> str:
        receipts = _receipts(context, arguments.get("id", ""))
        found = list(islice(_matches(receipts, arguments["query"]), _MATCHES + 1))

        def first(number: int) -> str:
            more = ["[There are more matches: narrow the query.]"] * (number < len(found))
            return "\n".join(found[:number] + more) or "No matches."

        return await bound.fitting(first, min(len(found), _MATCHES), count)

    own = partial(Tool, read_only=True, isolation=Isolation.NEEDLESS, max_result=MAX_RESULT)
    text, offset = {"type": "string"}, {"type": "integer", "minimum": 0}
    return [
        own(
            "load_tool_result",
            "Read on in a result that was shortened.",
            {"properties": {"id": text, "offset": offset}, "required": ["id"]},
            load,
        ),
        own(
            "search_tool_results",
            "Find a text in earlier results, also in the parts left out.",
            {"properties": {"query": text | {"minLength": 1}, "id": text}, "required": ["query"]},
            search,
        ),
    ]


def _how_to_read(sha256: str, offset: int) -> str:
    return f'Read on with load_tool_result: id "{sha256[:_ID_LENGTH]}", offset {offset}'


def _page(receipt: Receipt, offset: int, keep: int) -> str:
    end = offset + keep
    more = f"\n[{_how_to_read(receipt.sha256, end)}]" if end < len(receipt.content) else ""
    return receipt.content[offset:end] + more


def _receipts(context: ToolContext, id: str) -> list[Receipt]:
    """Newest first. Without an id, those of the two tools here are left out: they only repeat."""
    receipts = reversed(context.session.receipts)
    if not id:
        return [r for r in receipts if r.name not in ("load_tool_result", "search_tool_results")]
    if named := [r for r in receipts if id == r.call_id or r.sha256.startswith(id)]:
        return named[:1]
    raise ToolError(f"there is no result `{id}`: use the id that a shortened result gives")


def _matches(receipts: list[Receipt], query: str) -> Iterator[str]:
    for receipt in receipts:
        for match in re.finditer(re.escape(query), receipt.content, re.IGNORECASE):
            start = max(match.start() - _AROUND, 0)
            excerpt = " ".join(receipt.content[start : match.end() + _AROUND].split())
            yield f'id "{receipt.sha256[:_ID_LENGTH]}", offset {start}: {excerpt}'
