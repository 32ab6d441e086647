"""A [models] entry of hotseat.toml."""

from pathlib import Path
from typing import Annotated

from pydantic import PlainValidator

from hotseat.core.home import expanded
from hotseat.core.settings import validated
from hotseat.host.settings import HostSettings
from hotseat.providers.settings import RemoteSettings, settings_of
from hotseat.weights.sources import parse_source

_FILES = ("source", "projector", "draft", "template")


class ModelConfig(HostSettings):
    source: str  # a table that names none is a mistake, and no reason to download the default

    def located(self, folder: Path) -> HostSettings:
        """With paths taken from `folder`."""

        def locate(source: str | Path | None) -> str | Path | None:
            parsed = source and parse_source(source, folder)
            return parsed if isinstance(parsed, Path) else source

        binary = self.binary
        if binary and Path(binary).name != binary:  # a bare name is looked for on the PATH
            binary = str(folder / expanded(binary))
        paths = {key: locate(getattr(self, key)) for key in _FILES}
        adapters = {name: locate(source) for name, source in self.adapters.items()}
        return validated(
            HostSettings, dict(self) | paths | {"adapters": adapters, "binary": binary}
        )


def _model_entry(table: object) -> ModelConfig | RemoteSettings:
    """Not left to a union, whose errors would list the faults of every kind of entry."""
    if isinstance(table, ModelConfig | RemoteSettings):
        return table
    keys = {key.lower(): value for key, value in table.items()} if isinstance(table, dict) else {}
    if keys.keys() & {"provider", "base_url"}:
        return settings_of(str(keys.get("provider"))).model_validate(table)
    return ModelConfig.model_validate(table)


ModelEntry = Annotated[ModelConfig | RemoteSettings, PlainValidator(_model_entry)]
