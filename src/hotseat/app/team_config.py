"""A [teams] entry of hotseat.toml."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from hotseat.core.messages import Json
from hotseat.core.settings import ONE_OR_MANY, Settings, suggest
from hotseat.teams.settings import TeamSettings

# The keys of each mode: those that it needs, and those that it may have.
_KEYS: dict[str, tuple[set[str], set[str]]] = {
    "parallel": (set(), set()),
    "round_robin": (set(), set()),
    "moderated": ({"moderator"}, set()),
    "hierarchical": ({"layers"}, set()),
    "debate": (set(), {"threshold"}),
    "ralph": ({"tasks"}, {"protected", "reviewer"}),
    "task_pool": ({"tasks"}, set()),
    "ensemble": (set(), {"judge"}),
}
_OF_MODES = {key for needed, optional in _KEYS.values() for key in needed | optional}

Names = Annotated[tuple[str, ...], ONE_OR_MANY]


class TaskConfig(Settings):
    id: Annotated[str, BeforeValidator(lambda id: str(id) if type(id) is int else id)]
    title: str = ""
    description: str = ""
    check: str | None = None


class TeamConfig(TeamSettings):
    agents: Names = ()
    mode: str = "parallel"
    rounds: int | None = Field(default=None, ge=1)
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
        return (file, name) if file else None

    @property
    def mode_options(self) -> Json:
        return {key: getattr(self, key) for key in self.model_fields_set & _OF_MODES}

    @field_validator("mode")
    @classmethod
    def _is_a_mode(cls, mode: str) -> str:
        if mode.rpartition(":")[0].lower().endswith(".py"):
            return mode
        if (name := mode.lower().replace("-", "_")) not in _KEYS:
            raise ValueError(f"there is no mode `{mode}`: {suggest(name, _KEYS)}")
        return name

    @model_validator(mode="after")
    def _suits_the_mode(self) -> Self:
        needed, optional = _KEYS.get(self.mode, (set(), set()))
        for key in sorted(needed - self.model_fields_set):
            raise ValueError(f"the mode `{self.mode}` needs `{key}`")
        for key in sorted(self.mode_options.keys() - needed - optional):
            modes = " or ".join(mode for mode, keys in _KEYS.items() if key in keys[0] | keys[1])
            raise ValueError(f"`{key}` is for the mode {modes}, not {self.mode}")
        return self
