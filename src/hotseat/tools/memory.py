"""The tools with which an agent keeps notes, and finds them again."""

import asyncio
from pathlib import Path

from hotseat.core.checksum import checksum
from hotseat.core.errors import InputError
from hotseat.core.messages import Json
from hotseat.core.tenant import current_tenant
from hotseat.tools.context import ToolContext
from hotseat.tools.notes import Notes
from hotseat.tools.tool import InnerTool, Tool

_TENANTS = ".tenants"


def memory_tools(folder: Path) -> list[Tool]:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"`memory` must be a folder, and {folder} is a file")

    def notes() -> Notes:
        tenant = current_tenant()
        return Notes(folder / _TENANTS / checksum(tenant) if tenant else folder)

    async def remember(arguments: Json, _: ToolContext) -> str:
        return await asyncio.to_thread(notes().remember, arguments["title"], arguments["text"])

    async def recall(arguments: Json, _: ToolContext) -> str:
        return await asyncio.to_thread(notes().recall, arguments["query"])

    text = {"type": "string", "minLength": 1}
    return [
        InnerTool(
            "remember",
            "Keep a fact for later conversations. A title that is known is added to.",
            {"properties": {"title": text, "text": text}, "required": ["title", "text"]},
            remember,
            idempotent=True,
        ),
        InnerTool(
            "recall",
            "Search the notes that earlier conversations kept.",
            {"properties": {"query": text}, "required": ["query"]},
            recall,
            read_only=True,
        ),
    ]
