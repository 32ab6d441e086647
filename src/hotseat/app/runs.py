"""How a command starts, decides about and aborts the runs of a configuration's agents."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import TypeAdapter

from hotseat.agents.result import Result
from hotseat.agents.run import Hook, Run
from hotseat.agents.runnable import Runnable
from hotseat.app.config import FILENAME, Config
from hotseat.core.errors import BusyError, InputError, NotFoundError
from hotseat.core.home import Home
from hotseat.core.messages import Json
from hotseat.core.progress import OnProgress, ignore_progress
from hotseat.core.tenant import current_tenant
from hotseat.host.disk import DiskCache
from hotseat.host.entries import the_session
from hotseat.prompt.attachments import Attachment
from hotseat.sessions.entries import Decision
from hotseat.sessions.session import Session, check_session_id
from hotseat.sessions.snapshot import Snapshot, Status
from hotseat.sessions.store.store import Store

if TYPE_CHECKING:
    from hotseat.app.app import App


@dataclass(frozen=True)
class Origin:
    """Where a turn's agent came from, so that a later command finds it from any folder."""

    file: Path
    agent: str | None = None  # None is the default agent
    model: str | None = None


@dataclass(frozen=True)
class Task:
    """One turn to run. With no prompt or attachment, the last one goes on, after `decisions`."""

    session_id: str
    snapshot_id: str | None = None
    prompt: str | None = None
    attachments: Sequence[Attachment] = ()
    decisions: Sequence[Decision] = ()
    schema: Json | None = None


@dataclass(frozen=True)
class Choices:
    """What the command line says. What it leaves open is as in the session's last turn."""

    config: Path | None = None
    agent: str | None = None
    model: str | None = None


_ORIGIN = TypeAdapter(Origin)


class Runs:
    def __init__(self, choices: Choices, on_progress: OnProgress = ignore_progress) -> None:
        self.choices = choices
        self._config, self._file = Config.find(choices.config)
        self.store = Store(self._config.store_location(self._file.parent))
        self._on_progress = on_progress
        self._chosen: tuple[Origin, App, Runnable] | None = None
        self._session: Session | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.store.close()
        if self._chosen:
            await self._chosen[1].close()

    @property
    def agent(self) -> str | None:
        """The name of the one that has been chosen, unless that is the default agent."""
        return self._chosen[0].agent if self._chosen else None

    async def find(self, id: str) -> Snapshot:
        """The newest snapshot of a session, or else the snapshot with that id."""
        if found := await self.store.latest(id) or await self.store.snapshot(id):
            return found
        raise NotFoundError(f"there is no session `{id}` in {self.store._backend.database.name}")

    async def choose(self, task: Task) -> Runnable:
        """Build the agent or team that all of this object's runs will use. Loading its model may
        take minutes, so a session that is busy is refused here already."""
        check_session_id(task.session_id)
        last = await self.store.latest(task.session_id)
        if not last and await self.store.snapshot(task.session_id):
            raise InputError(
                f"{task.session_id} is a snapshot: `hotseat sessions fork` makes a session of it"
            )
        if last and last.status.live:
            raise BusyError(f"session {task.session_id} is busy: let its run finish, or abort it")
        if not self._chosen:
            last = await self.store.snapshot(task.snapshot_id) if task.snapshot_id else last
            self._chosen = self._build(await self._origin(last))
        return self._chosen[2]

    async def start(self, task: Task, on_end: Hook[Result] | None = None) -> Run:
        runnable = await self.choose(task)
        if task.snapshot_id or not self._session or self._session.id != task.session_id:
            self._session = Session(task.session_id, store=self.store, snapshot_id=task.snapshot_id)
        assert self._chosen and self._session.writer.storage
        self._session.writer.storage.origin = _ORIGIN.dump_json(self._chosen[0]).decode()
        run = runnable.stream(
            task.decisions or task.prompt,
            attachments=task.attachments,
            session=self._session,
            output=task.schema,
        )
        return run._with_hooks(on_end, None)

    async def read(self, snapshot: Snapshot) -> Session:
        return await Session(store=self.store, snapshot_id=snapshot.id).load()

    async def decide(self, session_id: str, decisions: Sequence[Decision]) -> None:
        await Session(session_id, store=self.store).decide(*decisions)

    async def abort(self, id: str) -> tuple[Status | None, Snapshot]:
        """The status before, and the snapshot after."""
        snapshot = await self.find(id)
        return await self.store.abort(snapshot.id), await self.store.snapshot(
            snapshot.id
        ) or snapshot

    async def delete(self, session_id: str) -> None:
        if not await self.store.delete(session_id):
            raise NotFoundError(f"there is no session `{session_id}`")
        disk = DiskCache(Home.find().folder("kv"))
        await asyncio.to_thread(disk.disown, the_session(current_tenant(), session_id))

    async def _origin(self, last: Snapshot | None) -> Origin:
        choices = self.choices
        model = None if choices.model is None else self._config.located(choices.model)
        here = Origin(self._file.absolute(), choices.agent, model)
        if not last:
            return here
        if not (text := await self.store._origin(last.id)):
            return replace(here, agent=choices.agent or last.agent)  # it was run from Python
        before = _ORIGIN.validate_json(text)
        if choices.agent not in (None, before.agent):
            return here
        moved = choices.config or (self._file.is_file() and not before.file.is_file())
        return Origin(here.file if moved else before.file, before.agent, model or before.model)

    def _build(self, origin: Origin) -> tuple[Origin, "App", Runnable]:
        from hotseat.app.app import App

        if origin.agent and not origin.file.is_file():
            raise InputError(
                f"no agent `{origin.agent}`: there is no {FILENAME} in {origin.file.parent}; "
                "`hotseat init` makes one, and `--config` names another"
            )
        config = Config.read(origin.file) if origin.file.is_file() else Config()
        config = config if origin.model is None else config.with_model(origin.model)
        app = App(config, origin.file, on_progress=self._on_progress)
        return origin, app, app[origin.agent] if origin.agent else app.default_agent
