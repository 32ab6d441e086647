import asyncio

import pytest

from hotseat.app.config import Config
from hotseat.app.runs import Task
from hotseat.core.errors import ClosedError
from hotseat.server.board import Board
from hotseat.server.ledger import Ledger
from hotseat.server.monitoring.monitor import Monitor
from hotseat.server.notifier import Notifier


class Unreachable:
    """The runs of a cluster whose Temporal is down."""

    outlives_this_process = True

    def __init__(self):
        self.asked = asyncio.Event()

    async def start(self, task):
        self.asked.set()
        await asyncio.Future()


async def test_a_start_that_a_stop_cuts_short_is_refused_and_not_left_waiting(tmp_path):
    runs = Unreachable()
    board = Board(runs, Ledger(tmp_path), Notifier((), tmp_path), Monitor(Config()), 1)
    starting = asyncio.create_task(board.start(Task(prompt="Go")))
    await runs.asked.wait()
    await board.drain()
    with pytest.raises(ClosedError, match="stopping"):
        await asyncio.wait_for(starting, 5)
