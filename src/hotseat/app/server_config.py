"""The [server] table of hotseat.toml."""

import shlex
from typing import Annotated

from pydantic import BeforeValidator, ByteSize, Field, StringConstraints

from hotseat.core.settings import ONE_OR_MANY, Settings, Variable

_Name = Annotated[str, StringConstraints(pattern=r"^\PC{1,200}$")]
_WORDS = BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value)


class ServerConfig(Settings):
    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=8377, ge=0, lt=2**16)
    allowed_hosts: Annotated[tuple[str, ...], ONE_OR_MANY] = ()
    aliases: dict[str, str] = Field(default_factory=dict)  # a name or a glob, to one of ours
    tenants: dict[_Name, Annotated[tuple[Variable, ...], ONE_OR_MANY]] = Field(default_factory=dict)
    notify: Annotated[tuple[str, ...], _WORDS] = ()
    trace_content: bool = False
    max_body: ByteSize = Field(default=ByteSize(32 << 20), ge=1)
    max_runs: int = Field(default=1024, ge=1)
    drain_seconds: float = Field(default=30, ge=0)
