"""A [teams] entry of hotseat.toml."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from hotseat.core.messages import Json
from hotseat.core.settings import ONE_OR_MANY, Settings
from hotseat.teams.settings import TeamSettings

_OF_MODES = {"moderator", "judge", "reviewer", "layers", "threshold", "tasks", "protected"}

Names = Annotated[tuple[str, ...], ONE_OR_MANY]


class TaskConfig(Settings):
    id: Annotated[str, BeforeValidator(lambda id: str(id) if type(id) is int else id)]
    title: str = ""
    description: str = ""
    check: str | None = None


class TeamConfig(TeamSettings):
    agents: Names = ()
    mode: str = "parallel"
    answer_schema: str | Json | None = Field(default=None, alias="schema")
    moderator: str | None = None
    judge: str | None = None
    reviewer: str | None = None
    layers: tuple[Names, ...] = ()
    threshold: float | None = None
    tasks: tuple[TaskConfig, ...] = ()
    protected: Names = ()

    @property
    def members(self) -> list[str]:
        """Those whom the mode names need not be listed in `agents` too."""
        layers = (name for layer in self.layers for name in layer)
        named = filter(None, (*layers, self.moderator, self.judge, self.reviewer))
        return [*self.agents, *(name for name in dict.fromkeys(named) if name not in self.agents)]

    @property
    def own_mode(self) -> tuple[str, str] | None:
        """The file and the name of a mode that the user wrote."""
        file, _, name = self.mode.rpartition(":")
        return (file, name) if file.lower().endswith(".py") else None

    @property
    def mode_options(self) -> Json:
        return {key: getattr(self, key) for key in self.model_fields_set & _OF_MODES}
