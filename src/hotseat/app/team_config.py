"""A [teams] entry of hotseat.toml."""

from typing import Annotated, Literal

from pydantic import Field

from hotseat.core.settings import ANY_CASE, Settings


class TeamConfig(Settings):
    agents: list[str]
    mode: Annotated[Literal["parallel", "round_robin"], ANY_CASE] = "parallel"
    rounds: int = Field(default=1, ge=1)
    transcript: Annotated[Literal["private", "shared"], ANY_CASE] = "private"
    context: str = ""
    description: str = ""
