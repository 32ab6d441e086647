"""A team's settings, which are the same in Python and in hotseat.toml."""

from typing import Annotated, Literal

from pydantic import Field

from hotseat.agents.settings import Paths
from hotseat.core.settings import ANY_CASE, Settings


class TeamSettings(Settings):
    """The keywords of `Team`, and the keys of a [teams] table that no mode uses."""

    rounds: int | None = Field(default=None, ge=1)
    context: str = ""
    knowledge: Paths = ()
    description: str = ""
    display_name: str = ""
    transcript: Annotated[Literal["private", "shared"], ANY_CASE] = "private"
    on_failure: Annotated[Literal["continue", "stop"], ANY_CASE] = "continue"
    quotations: bool = False
    share_tools: bool = False
    max_context: int | None = Field(default=None, ge=1)
    max_total_tokens: int | None = Field(default=None, ge=1)
