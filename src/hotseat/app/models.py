"""A configuration's models, each built once."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path

from hotseat.app.config import Config
from hotseat.core.errors import InputError
from hotseat.core.model import Model
from hotseat.core.progress import OnProgress
from hotseat.core.settings import suggest
from hotseat.host.host import ModelHost
from hotseat.providers.choice import remote_model
from hotseat.providers.settings import RemoteSettings


class Models:
    """By the name of a [models] entry, or by source. `hosts` are the local ones so far."""

    def __init__(
        self,
        config: Config,
        folder: Path,
        replacements: Mapping[str, Model],
        on_progress: OnProgress,
    ) -> None:
        self._config = config
        self._folder = folder
        self._on_progress = on_progress
        self._built = dict(replacements)
        self.hosts: dict[str, ModelHost] = {}
        known = {config.default_model, *config.model_names}
        for name in replacements.keys() - known:
            raise InputError(f"no model `{name}` to replace: {suggest(name, known)}")

    def __getitem__(self, name: str) -> Model:
        if name not in self._built:
            self._built[name] = self._build(name)
        return self._built[name]

    async def close(self) -> None:
        async with AsyncExitStack() as stack:
            for host in self.hosts.values():
                stack.push_async_callback(host.close)

    def _build(self, name: str) -> Model:
        if isinstance(remote := self._config.models.get(name), RemoteSettings):
            return remote_model(remote)
        settings = self._config.host_settings(name, self._folder)
        self.hosts[name] = ModelHost(**dict(settings), on_progress=self._on_progress)
        return self.hosts[name]
