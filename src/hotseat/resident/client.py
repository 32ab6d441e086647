"""A command's side of a model that is in the resident process."""

import asyncio
import itertools
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from hotseat.core.embedding import EmbeddingInfo, EmbeddingInput, Embeddings
from hotseat.core.errors import EngineError, InputError
from hotseat.core.home import Home
from hotseat.core.model import LoadProgress, OnProgress, Request, Sampling
from hotseat.core.tenant import current_tenant
from hotseat.host.backend import Backend, Emit, HostState, LoadedModel
from hotseat.host.events import HostEvent
from hotseat.host.host import ModelHost
from hotseat.host.settings import HostSettings
from hotseat.host.tokenize.template import TemplateTraits
from hotseat.resident import launcher
from hotseat.resident.keep_alive import VARIABLE, format_duration
from hotseat.resident.link import (
    Attach,
    Call,
    Cancel,
    Emitted,
    EngineReset,
    Link,
    Logged,
    Raised,
    Returned,
    Staying,
)
from hotseat.resident.spec import ModelSpec

if TYPE_CHECKING:
    from hotseat.host.status import CacheStatus

log = logging.getLogger(__name__)

_ATTACH_SECONDS = 60  # a new resident has only to import its code


def command_host(settings: HostSettings, keep_alive: float, on_progress: OnProgress) -> ModelHost:
    """A host whose model stays loaded for `keep_alive` seconds after it closes, if that can be."""
    if keep_alive:
        try:
            launcher.check_sockets(home := Home.find())
        except (OSError, InputError) as error:
            log.warning(
                "%s cannot stay loaded after this command (%s): move HOTSEAT_HOME, or set %s=0",
                settings.name,
                error,
                VARIABLE,
            )
        else:
            return ModelHost._on(ResidentBackend(settings, home, keep_alive, on_progress))
    return ModelHost(**dict(settings), on_progress=on_progress)


@dataclass(eq=False)
class RemoteEngine:
    """The `EngineHealth` of an engine that the resident runs, and reports on itself."""

    home: Home
    on_reset: list[Callable[[], None]] = field(default_factory=list)

    def reset(self) -> None:
        for reset in self.on_reset:
            reset()


@dataclass
class _Pending:
    """A call that the resident has yet to finish. An `outcome` of None says that it never will."""

    emit: Emit | None
    outcome: asyncio.Future[Returned | Raised | None] = field(default_factory=asyncio.Future)
    has_emitted: bool = False


class ResidentBackend(Backend):
    """Passes a host's calls to the resident process, and starts that whenever there is none.

    Downloads and imports are done here, with the command's own environment.
    """

    engine_status: RemoteEngine

    def __init__(
        self, settings: HostSettings, home: Home, keep_alive: float, on_progress: OnProgress
    ) -> None:
        super().__init__(settings, RemoteEngine(home), on_progress)
        self._keep_alive = keep_alive
        self._state = HostState()
        self._link: Link | None = None
        self._listening: asyncio.Task[bool] | None = None
        self._attaching = asyncio.Lock()
        self._pending: dict[int, _Pending] = {}
        self._ids = itertools.count()
        self._saw_load = False

    @property
    def state(self) -> HostState:
        return self._state

    async def serve(self, request: Request, emit: Emit) -> None:
        await self._call("serve", request, emit=emit)

    async def prefill(self, draft: Request, emit: Emit) -> None:
        await self._call("prefill", draft, emit=emit)

    async def activate(self, agent: str, tenant: str) -> bool:
        return bool(await self._call("activate", agent, tenant))

    async def count(self, request: Request) -> int:
        return int(await self._call("count", request))

    async def count_text(self, text: str) -> int:
        return int(await self._call("count_text", text))

    async def embed(self, texts: Sequence[EmbeddingInput]) -> Embeddings:
        embeddings: Embeddings = await self._call("embed", texts)
        return embeddings

    async def embedding_info(self) -> EmbeddingInfo:
        info: EmbeddingInfo = await self._call("embedding_info")
        return info

    async def traits(self) -> TemplateTraits:
        traits: TemplateTraits = await self._call("traits")
        return traits

    async def preamble(self, sampling: Sampling) -> str:
        return str(await self._call("preamble", sampling))

    async def open(self) -> LoadedModel:
        return self._as_ours(await self._call("open"))

    async def load(self, changes: Mapping[str, object]) -> LoadedModel:
        """Turn to a model with other settings. Other commands may be using this one."""
        async with self._attaching:
            settings = self.settings.changed(changes)
            if self._pending:
                await asyncio.wait([pending.outcome for pending in self._pending.values()])
            await self._detach()
            self.settings = settings
        return await self.open()

    async def unload(self) -> None:
        if self._link:
            await self._call("unload")

    async def healthy(self) -> bool:
        return bool(self._link and await self._call("healthy"))

    async def check_memory(self) -> None:
        if self._link:
            await self._call("check_memory")

    async def forget_agent(self, agent: str) -> None:
        await self._call("forget_agent", agent)

    async def forget_session(self, tenant: str, session: str) -> None:
        await self._call("forget_session", tenant, session)

    async def cache_status(self, tenant: str) -> "CacheStatus":
        status: CacheStatus = await self._call("cache_status", tenant)
        return status

    async def _shut_down(self) -> None:
        async with self._attaching:
            stays = await self._detach()
        if stays and self._saw_load:
            log.info(
                "%s stays loaded for %s: `hotseat stop` unloads it, and %s sets the time",
                self.settings.name,
                format_duration(self._keep_alive),
                VARIABLE,
            )

    async def _call(self, method: str, *arguments: object, emit: Emit | None = None) -> Any:
        """Make a call. If the resident ends before any of the reply has come, a new one gets it."""
        for _ in range(2):
            link, id = await self._attached(), next(self._ids)
            self._pending[id] = pending = _Pending(emit)
            try:
                link.send(Call(id, method, arguments, emits=bool(emit)))
                outcome = await pending.outcome
            except asyncio.CancelledError:
                link.send(Cancel(id))
                raise
            finally:
                del self._pending[id]
            if isinstance(outcome, Raised):
                raise outcome.error
            if outcome:
                return outcome.result
            if pending.has_emitted:
                break
        raise EngineError(
            f"the resident process that ran {self.settings.name} has ended", transient=True
        )

    async def _attached(self) -> Link:
        async with self._attaching:
            if not self._link:
                home = self.engine_status.home
                spec = await self._fetching(partial(ModelSpec.resolve, self.settings, home))
                # One that is just leaving drops the connection, and the next is then a new one.
                if not (link := await self._attach(spec) or await self._attach(spec)):
                    raise EngineError(
                        f"the resident process did not start: see {home.log_path(launcher.LOG)}, "
                        f"or set {VARIABLE}=0 to do without it"
                    )
                self._link, self._listening = link, asyncio.create_task(self._listen(link))
            return self._link

    async def _attach(self, spec: ModelSpec) -> Link | None:
        """Connect, and wait for the model's state. None if the resident ends first."""
        with ExitStack() as on_failure:
            try:
                connection = await asyncio.to_thread(launcher.connect, self.engine_status.home)
                on_failure.callback((link := await Link.open(connection)).close)
                link.send(Attach(spec, self._keep_alive, current_tenant()))
                state = await asyncio.wait_for(link.receive(), _ATTACH_SECONDS)
            except OSError as error:
                why = str(error) or f"it gave no answer in {_ATTACH_SECONDS} s"
                raise EngineError(
                    f"cannot reach the resident process: {why}. "
                    f"Run `hotseat stop`, or set {VARIABLE}=0 to do without it"
                ) from error
            if not state:
                return None
            on_failure.pop_all()
        self._handle(state)
        return link

    async def _detach(self) -> bool:
        """Leave the model, once the resident has saved its KV. Return whether it stays loaded."""
        if not (self._link and self._listening):
            return False
        self._link.finish()
        return await self._listening

    async def _listen(self, link: Link) -> bool:
        """Act on the resident's messages until they end. Return whether the model stays loaded."""
        stays = False
        try:
            while (message := await link.receive()) is not None:
                stays = isinstance(message, Staying)
                self._handle(message)
            return stays
        finally:
            link.close()
            self._link, self._state = None, HostState(context=self._state.context)
            for id in self._pending:
                self._settle(id, None)

    def _handle(self, message: object) -> None:
        match message:
            case Emitted(id, events) if (pending := self._pending.get(id)) and pending.emit:
                pending.has_emitted = True
                for event in events:
                    pending.emit(event)
            case Returned(id) | Raised(id):
                self._settle(id, message)
            case HostState(loaded=loaded, context=context):
                self._state = replace(
                    message,
                    loaded=loaded and self._as_ours(loaded),
                    context=context or self._state.context,
                )
            case HostEvent():
                self.events.send(message, current_tenant())
            case LoadProgress():
                self._saw_load = True
                self._on_progress(replace(message, name=str(self.settings.source)))
            case Logged(logger, level, text):
                logging.getLogger(logger).log(level, "%s", text)
            case EngineReset():
                self.engine_status.reset()

    def _settle(self, id: int, outcome: Returned | Raised | None) -> None:
        if (pending := self._pending.get(id)) and not pending.outcome.done():
            pending.outcome.set_result(outcome)

    def _as_ours(self, model: LoadedModel) -> LoadedModel:
        """The model under this command's name for it, which need not be the first command's."""
        return replace(model, source=str(self.settings.source))
