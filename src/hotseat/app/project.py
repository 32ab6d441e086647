"""The configuration, store and agent that a command line leads to."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from hotseat.agents.runnable import Runnable
from hotseat.app import lookup
from hotseat.app.config import Config
from hotseat.app.local import LocalRuns, last_turn
from hotseat.app.origin import Origin
from hotseat.app.runs import Task
from hotseat.core.errors import InputError, NotFoundError
from hotseat.core.progress import OnProgress, ignore_progress
from hotseat.sessions.session import Session
from hotseat.sessions.snapshot import Snapshot
from hotseat.sessions.store.store import Store, backend_of


@dataclass(frozen=True)
class Choices:
    """What the command line says. What it leaves open is as in the session's last turn."""

    config: Path | None = None
    agent: str | None = None
    model: str | None = None


class Project:
    """`local` is for the configuration at hand, until `assign` finds the session's own."""

    def __init__(self, choices: Choices, on_progress: OnProgress = ignore_progress) -> None:
        if choices.agent == "":
            raise InputError("--agent needs a name")
        self.choices = choices
        config, file = Config.find(choices.config)
        model = None if choices.model is None else config.located(choices.model)
        self.store = Store(config.store_location(file.parent))
        self._on_progress = on_progress
        self._assigned = False
        self._use(Origin(file.absolute(), choices.agent, model))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        try:
            await self.local.close()
        finally:
            await self.store.close()

    @property
    def agent(self) -> str | None:
        """The name of the one that has been chosen, unless that is the default agent."""
        return self.local.origin.agent

    async def find(self, id: str) -> Snapshot:
        try:
            return await lookup.find(self.store, id)
        except NotFoundError as error:
            raise NotFoundError(f"{error} in {backend_of(self.store).database.name}") from None

    async def read(self, snapshot: Snapshot) -> Session:
        return await lookup.read(self.store, snapshot)

    async def session_at(self, id: str) -> Session:
        return await self.read(await self.find(id))

    async def check_own(self, id: str) -> None:
        if before := await Origin.of(last := await self.find(id), self.store):
            self._check_same(last, before)

    async def assign(self, task: Task) -> Task:
        """The task, for the agent or team that all of this command's runs will use. Loading its
        model may take minutes, so a session that is busy is refused here already."""
        last = await last_turn(task, self.store)
        if last and not self._assigned:
            self._use(await self._origin_after(last))
        self._assigned = True
        return replace(task, agent=self.agent or "")

    async def choose(self, task: Task) -> Runnable:
        await self.assign(task)
        return self.local.runnable(self.agent)

    def _use(self, origin: Origin) -> None:
        self.local = LocalRuns(origin, self.store, on_progress=self._on_progress)

    async def _origin_after(self, last: Snapshot) -> Origin:
        here = self.local.origin
        if not (before := await Origin.of(last, self.store)):
            return replace(here, agent=here.agent or last.agent)
        self._check_same(last, before)
        moved = self.choices.config or (here.file.is_file() and not before.file.is_file())
        file = here.file if moved else before.file
        if here.agent not in (None, before.agent):
            return replace(here, file=file)
        return Origin(file, before.agent, here.model or before.model)

    def _check_same(self, last: Snapshot, before: Origin) -> None:
        """Projects share a store, and a name that both use must not lead to the other's files."""
        ours, theirs = self.local.origin.file, before.file
        if self.choices.config or not (ours.is_file() and theirs.is_file()):
            return
        if not (ours.samefile(theirs) and ours.parent.samefile(theirs.parent)):
            raise InputError(
                f"session {last.session_id} belongs to {theirs}, not to this folder's: "
                "name another session, or with --config the file that is to go on with it"
            )
