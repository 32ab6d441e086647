import asyncio
from pathlib import Path

from hotseat import ToolContext


def pay(amount: int):
    with Path(__file__).with_name("paid").open("a") as file:
        file.write(f"{amount}\n")
    return f"Paid {amount}"


def pose(context: ToolContext):
    return f"It is {context.ask('Which colour?')}"


async def hang():
    await asyncio.Future()
