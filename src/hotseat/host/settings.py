"""What a user may choose about a local model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from pydantic import ByteSize, Field

from hotseat.core.settings import Settings
from hotseat.weights.sources import DEFAULT_SOURCE


class HostSettings(Settings):
    source: str | Path = DEFAULT_SOURCE
    # A constant, because the slot count is part of a KV file's format.
    slots: int = Field(default=2, ge=1, le=256)
    context: int | None = Field(default=None, ge=256)
    stash: ByteSize = Field(default=ByteSize(1 << 30), ge=0)
    disk_cache: ByteSize = Field(default=ByteSize(20 << 30), ge=0)
    binary: str | None = None

    @property
    def name(self) -> str:
        return Path(self.source).name or str(self.source)

    def changed(self, changes: Mapping[str, object]) -> Self:
        """A copy with the changes that are not None."""
        given = {key: value for key, value in changes.items() if value is not None}
        return self.parse(dict(self) | given)
