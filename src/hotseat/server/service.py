"""What a route has to work with."""

import asyncio
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Request

from hotseat.app.app import App
from hotseat.app.config import Config
from hotseat.app.models import Models
from hotseat.server.board import Board
from hotseat.server.monitoring.monitor import Monitor
from hotseat.sessions.store.store import Store


@dataclass(frozen=True)
class Service:
    """`app` is for looking at agents and teams, and `runs` for running them."""

    config: Config
    app: App
    store: Store
    runs: Board
    monitor: Monitor
    # So that two decisions about one session do not find each other busy, or both leave it paused.
    deciding: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def models(self) -> Models:
        """It takes any source for a name, so check one from a request against `config` first."""
        return self.app._models


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]
