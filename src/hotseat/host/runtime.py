"""`Runtime`, the base of a loaded model of either kind, and the start of its engine."""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from hotseat.core.errors import EngineError
from hotseat.engine.launch import Launch
from hotseat.engine.process import StartError
from hotseat.engine.supervisor import EngineStatus, Supervisor, Watchdog
from hotseat.host.backend import HostState, LoadedModel
from hotseat.host.memory.launch_plan import Footprint, LaunchPlan
from hotseat.host.settings import HostSettings
from hotseat.weights import ollama
from hotseat.weights.sources import OllamaSource, parse_source


@dataclass(frozen=True)
class Runtime(ABC):
    """The parts of a loaded model, which last until it is unloaded."""

    launch_plan: LaunchPlan
    supervisor: Supervisor

    @property
    def should_reload(self) -> bool:
        """Whether the supervisor has given up on the engine, for a cause that may have passed."""
        since = time.monotonic() - self.supervisor.failed_at
        due = since >= self.launch_plan.memory_plan.policy.cooldown
        return self.supervisor.gave_up and (due or bool(self.launch_plan.model_files.replaced()))

    @property
    def state(self) -> HostState:
        return HostState(
            loaded=self.model, context=self.supervisor.context, restarts=self.supervisor.restarts
        )

    @property
    @abstractmethod
    def model(self) -> LoadedModel: ...

    @property
    @abstractmethod
    def footprint(self) -> Footprint: ...

    @property
    @abstractmethod
    def critical(self) -> bool:
        """Whether memory was short at the last check, and the model had nothing left to give up."""

    @abstractmethod
    async def check_memory(self) -> None: ...

    @abstractmethod
    async def count_text(self, text: str) -> int: ...

    def _describe(self, slots: int, reason: str) -> LoadedModel:
        """What a `LoadedModel` says of either kind."""
        # The engine counts the output as a layer, so it leaves one out unless it says one more.
        layers, offloaded = self.launch_plan.model_files.layers, self.supervisor.offloaded_layers
        return LoadedModel(
            source=str(self.launch_plan.settings.source),
            device=self.launch_plan.device,
            offloaded_layers=layers if offloaded > layers else min(offloaded, layers - 1),
            layers=layers,
            cpu_experts=self.supervisor.cpu_experts,
            slots=slots,
            context=self.supervisor.context,
            reason=reason,
            estimate=self.launch_plan.memory_plan.estimate,
            calls_tools=False,
            speculation=self.supervisor.speculation_tokens > 0,
            tuned=tuple(self.launch_plan.tuned),
        )


@asynccontextmanager
async def run_supervisor(
    launch_plan: LaunchPlan, launch: Launch, engine_status: EngineStatus
) -> AsyncIterator[Supervisor]:
    """Keep an engine running for the block. The error of a failed start has any known remedy."""
    settings, plan = launch_plan.settings, launch_plan.memory_plan
    supervisor = Supervisor(
        launch,
        engine_status.home.folder("logs") / "engine.log",
        Watchdog(stall=settings.stall_timeout, min_context=plan.floor),
        partial(engine_status.report, settings.name),
        launch_plan.model_files.replaced,
        plan.next_offload,
    )
    async with AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(supervisor)
        except StartError as error:
            raise EngineError(f"{error}{_start_advice(error, settings)}") from error
        yield supervisor


def _start_advice(error: StartError, settings: HostSettings) -> str:
    """The remedy to append to a failed start's error, or "" if none is known."""
    failure = str(error)
    if settings.gpu_layers and error.engine.ran_out_of_memory and not error.engine.was_killed:
        return (
            f". `gpu_layers` is {settings.gpu_layers}, and the GPU cannot hold that many: "
            "unset `gpu_layers`, and it gets as many as fit"
        )
    if not any(sign in failure for sign in ("error loading model", "failed to load model")):
        return ""
    if isinstance(source := parse_source(settings.source), OllamaSource):
        return (
            ". Ollama lays out some models for an engine of its own, and llama.cpp cannot read "
            f"those: use a GGUF of the same model, as `{ollama.replacement(source)}`"
        )
    if "unknown model architecture" in failure:
        return ". This llama.cpp does not know that kind of model: set `binary` to a newer build"
    return ""
