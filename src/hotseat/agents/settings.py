"""What may be chosen about an agent, in Python and in hotseat.toml alike."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from hotseat.core.errors import InputError
from hotseat.core.model import Sampling
from hotseat.core.settings import ANY_CASE, ONE_OR_MANY
from hotseat.resilience.settings import ResilienceSettings
from hotseat.sessions.window import Strategy
from hotseat.tools.result_limits import ResultLimit
from hotseat.tools.tool import SandboxMode
from hotseat.wire.model_adapter import ToolCallMode

Paths = Annotated[tuple[Path, ...], ONE_OR_MANY]
_ANY_SPELLING = BeforeValidator(lambda value: "summarise" if value == "summarize" else value)


class AgentSettings(ResilienceSettings, Sampling):
    instructions: str = ""
    description: str = ""
    display_name: str = ""
    prompt_files: Paths = ()
    skills: Paths = ()
    active_skills: Annotated[tuple[str, ...], ONE_OR_MANY] = ()
    skill_budget: float = Field(default=1 / 8, ge=0, le=1 / 2)
    knowledge: Paths = ()
    memory: Path | None = None
    quotations: bool = False
    world_state: bool | None = None
    compaction: Annotated[Strategy, _ANY_SPELLING, ANY_CASE] = "auto"
    max_context: int | None = Field(default=None, ge=1)
    priority: int = 0
    adapter: str | None = None  # as in Sampling, which would leave both out of a dump
    adapter_scale: float = 1
    approve: Annotated[tuple[str, ...], ONE_OR_MANY] = ()
    allow: Annotated[tuple[str, ...], ONE_OR_MANY] = ()
    sandbox: Annotated[SandboxMode, ANY_CASE] = "auto"
    checkpoints: bool | None = None
    tool_call_mode: Annotated[ToolCallMode, ANY_CASE] = "auto"
    tool_choice: Annotated[Literal["auto", "required"], ANY_CASE] = "auto"
    tool_timeout: float = Field(default=300, gt=0)
    max_result: int | str | None = None
    max_parallel_calls: int = Field(default=8, ge=1)
    max_steps: int = Field(default=25, ge=1)
    max_total_tokens: int | None = Field(default=None, ge=1)
    max_seconds: float | None = Field(default=None, gt=0)
    max_repeats: int = Field(default=4, ge=2)

    @field_validator("max_result")
    @classmethod
    def _is_a_size(cls, size: int | str | None) -> int | str | None:
        try:
            return size if size is None or ResultLimit.parse(size) else None
        except InputError as error:
            raise ValueError(error) from None
