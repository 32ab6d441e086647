"""A worker with a scripted model, which signs its answers: `puppet.py NAME MODEL...`."""

import asyncio
import os
import sys
from pathlib import Path

from hotseat import (
    ContextOverflowError,
    Message,
    ModelFinished,
    ProviderError,
    Store,
    TextDelta,
    ToolCall,
    Usage,
)
from hotseat.app.config import Config
from hotseat.cli.signals import on_stop_signals
from hotseat.cluster.worker import Hosted, Worker
from hotseat.core.model import cannot_honour

NAME = os.environ["WORKER"] = sys.argv[1]
CALLS = {
    "work": [
        ToolCall("append", {"line": "one"}),
        ToolCall("slow"),
        ToolCall("append", {"line": "two"}),
    ],
    "read": [ToolCall("search_files", {"pattern": "^one$"}), ToolCall("read_file", {"path": "a"})],
    "write": [ToolCall("write_file", {"path": "a", "content": "three"})] * 2,
    "ask": [ToolCall("gated", {"line": "approved"})],
}


async def until(condition):
    while not condition():
        await asyncio.sleep(0.02)


class Puppet:
    """It goes by the history alone, so that any worker can stand in."""

    context = 8192

    async def count(self, request):
        return 1

    async def stream(self, request):
        asked = max(at for at, message in enumerate(request.messages) if message.role == "user")
        order = request.messages[asked].content.split()[0]
        done = sum(message.role == "tool" for message in request.messages[asked:])
        if order == "overflow":
            raise ContextOverflowError(9000, 8192)
        if request.messages[asked].content.startswith(f"fail {request.agent}"):
            raise ProviderError(f"{request.agent} is down")
        if budget := request.sampling.reasoning_budget:
            yield cannot_honour(NAME, f"{request.sampling.reasoning_effort} {budget}", "no")
        if calls := CALLS.get(order, [])[done : done + 1]:
            yield ModelFinished(Message("assistant", "", calls=(*calls,)), usage=Usage(1))
            return
        yield TextDelta(NAME)
        if order in ("hang", "meet"):
            Path(f"begun-{NAME}").touch()
            await until(
                lambda: (
                    Path("go").exists() or (order == "meet" and len([*Path().glob("begun-*")]) > 1)
                )
            )
        yield ModelFinished(Message("assistant", NAME), usage=Usage(1))


async def main():
    config, file = Config.find(None)
    async with Store(config.store) as store:
        hosted = {model: Hosted(Puppet(), 1) for model in sys.argv[2:]}
        worker = Worker(config, file.absolute(), store, hosted, NAME)
        with on_stop_signals(worker.stop):
            await worker.work(lambda: print("ready", flush=True))


if __name__ == "__main__":
    asyncio.run(main())
