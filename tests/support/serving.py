"""A real server on a free loopback port."""

from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx2

from hotseat import Store
from hotseat.app.local import LocalRuns
from hotseat.app.origin import Origin
from hotseat.core.home import Home
from hotseat.server.keys import Keys
from hotseat.server.server import Server, listen

KEY = "the-test-key"


@dataclass
class Served:
    url: str
    http: httpx2.AsyncClient  # it has the address and the key
    server: Server
    key: str = KEY

    @property
    def service(self):
        return self.server.service


@asynccontextmanager
async def serving(folder, config="", *, models=None, environment=None):
    """Serve `config`, the text of a hotseat.toml in `folder`, on this event loop, so use async
    clients. `models` replaces some by name, and `environment` has the keys of its tenants."""
    file = folder / "hotseat.toml"
    file.write_text(config)
    settings = Origin(file).read_config()
    environment = {"HOTSEAT_API_KEY": KEY, **(environment or {})}
    keys = Keys.take(environment, settings.server, Home.find())
    async with Store(settings.store_location(folder)) as store:
        local = LocalRuns(Origin(file), store, models=models)
        try:
            with listen("127.0.0.1", 0) as listener:
                async with (
                    Server(local, keys, listener, "127.0.0.1") as server,
                    httpx2.AsyncClient(
                        base_url=server.url,
                        headers={"Authorization": f"Bearer {KEY}"},
                        timeout=None,
                        trust_env=False,
                        limits=httpx2.Limits(max_connections=None),
                    ) as http,
                ):
                    yield Served(server.url, http, server)
        finally:
            await local.close()
