"""Shortening of long tool results, and the tools with which a model reads what was left out."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import cast

from hotseat.core.errors import ToolError
from hotseat.core.messages import Json
from hotseat.core.text import one_line
from hotseat.sessions.session import ToolReceipt
from hotseat.tools.images import ResultText
from hotseat.tools.result_limits import MAX_RESULT, ResultBudget
from hotseat.tools.tool import CallContext, InternalTool, ToolContext
from hotseat.wire.json import dumps

_ID_LENGTH = 8
_MAX_MATCHES, _EXCERPT_MARGIN = 20, 80


def head_and_tail(text: str, sha256: str, keep: int) -> str:
    """Shorten a text to `keep` characters from its two ends, with a note on reading the rest.

    It is cut between lines where that loses little. The tail gets as much room as the head, since
    that is where a program says why it failed.
    """
    if keep >= len(text):
        return text
    half = keep // 2
    head, tail = text[:half], text[len(text) - half :]
    if (end := head.rfind("\n", half - half // 4)) > 0:
        head = head[:end]
    tail = tail[tail.find("\n", 0, half // 4) + 1 :]
    left_out = f"{len(text) - len(head) - len(tail):,} characters left out"
    return f"{head}\n[{left_out}. {_how_to_read(sha256, len(head))}]\n{tail}"


async def _load_result(arguments: Json, context: ToolContext) -> str:
    receipt, offset = _receipts(context, arguments["id"])[0], int(arguments.get("offset", 0))
    if offset >= len(receipt.content):
        raise ToolError(f"that result has only {len(receipt.content):,} characters")
    page = partial(_page, receipt, offset)
    return await _budget(context).fit(page, len(receipt.content) - offset)


async def _search_results(arguments: Json, context: ToolContext) -> str:
    receipts = _receipts(context, arguments.get("id", ""))
    found = list(islice(_matches(receipts, arguments["query"]), _MAX_MATCHES + 1))

    def render(number: int) -> str:
        lines = found[:number]
        if number < len(found):
            lines.append("[There are more matches: narrow the query.]")
        return "\n".join(lines) or "No matches."

    return await _budget(context).fit(render, min(len(found), _MAX_MATCHES))


async def _load_message(arguments: Json, context: ToolContext) -> str:
    history = context.session._conversation.history
    messages, number = history.messages(waiting=True), int(arguments["number"])
    if number >= len(messages):
        raise ToolError(f"the last message is number {len(messages) - 1}")
    calls = [f"{call.name} {dumps(call.arguments)}" for call in messages[number].calls]
    text = "\n".join([f"{messages[number].role}: {messages[number].content}", *calls])
    return ResultText(text, messages[number].images)


# The readers fit their own results to the budget, since a page without its middle is of no use.
_reader = partial(InternalTool, read_only=True, max_result=MAX_RESULT)
_TEXT, _OFFSET = {"type": "string"}, {"type": "integer", "minimum": 0}
READERS = {
    reader.name: reader
    for reader in (
        _reader(
            "load_tool_result",
            "Read on in a result that was shortened.",
            {"properties": {"id": _TEXT, "offset": _OFFSET}, "required": ["id"]},
            _load_result,
        ),
        _reader(
            "search_tool_results",
            "Find a text in earlier results, also in the parts left out.",
            {"properties": {"query": _TEXT | {"minLength": 1}, "id": _TEXT}, "required": ["query"]},
            _search_results,
        ),
    )
}
LOAD_MESSAGE = InternalTool(
    "load_message",
    "Fetch a message that was left out.",
    {"properties": {"number": _OFFSET}, "required": ["number"]},
    _load_message,
    read_only=True,
)


def _budget(context: ToolContext) -> ResultBudget:
    return cast(CallContext, context).budget  # nothing but a run can call these tools


def _how_to_read(sha256: str, offset: int) -> str:
    return f'Read on with load_tool_result: id "{sha256[:_ID_LENGTH]}", offset {offset}'


def _page(receipt: ToolReceipt, offset: int, keep: int) -> str:
    """`keep` characters of a result from `offset`, with a note on how to read any that follow."""
    end = offset + keep
    more = f"\n[{_how_to_read(receipt.sha256, end)}]" if end < len(receipt.content) else ""
    return receipt.content[offset:end] + more


def _receipts(context: ToolContext, id: str) -> list[ToolReceipt]:
    """The result that `id` names, or else all results, newest first.

    The readers' own results are left out of the whole list, since they only repeat others.
    """
    receipts = reversed(context.session.receipts)
    if not id:
        return [r for r in receipts if r.name not in READERS]
    if named := [r for r in receipts if id == r.call_id or r.sha256.startswith(id)]:
        return named[:1]
    raise ToolError(f"there is no result `{id}`: use the id that a shortened result gives")


def _matches(receipts: list[ToolReceipt], query: str) -> Iterator[str]:
    for receipt in receipts:
        for match in re.finditer(re.escape(query), receipt.content, re.IGNORECASE):
            start = max(match.start() - _EXCERPT_MARGIN, 0)
            excerpt = one_line(receipt.content[start : match.end() + _EXCERPT_MARGIN])
            yield f'id "{receipt.sha256[:_ID_LENGTH]}", offset {start}: {excerpt}'
