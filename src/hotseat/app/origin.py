"""Which project a session belongs to, and how a project finds its sessions."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from hotseat.app.config import Config
from hotseat.app.project_file import is_foreign
from hotseat.core.errors import InputError, NotFoundError
from hotseat.sessions.search import SessionMatch
from hotseat.sessions.session import Session
from hotseat.sessions.snapshot import Snapshot
from hotseat.sessions.store.store import Store


@dataclass(frozen=True)
class Origin:
    """The configuration file and the agent that ran a turn. It is stored with the turn, as JSON.

    `file` need not exist. `model` is set if all agents were put on one model.
    """

    file: Path
    agent: str | None = None  # None is the default agent
    model: str | None = None

    @classmethod
    async def of(cls, snapshot: Snapshot, store: Store) -> "Origin | None":
        """Return a turn's origin, or None if it was run from Python."""
        text = await store._origin(snapshot.id)
        return cls.from_json(text) if text else None

    @staticmethod
    def from_json(text: str) -> "Origin":
        return _JSON.validate_json(text)

    def to_json(self) -> str:
        return _JSON.dump_json(self).decode()

    def is_foreign_to(self, file: Path) -> bool:
        """Whether this origin belongs to a project other than that of `file`.

        An origin whose configuration file does not exist belongs to no project.
        """
        return is_foreign(self.file, file)

    def read_config(self) -> Config:
        config = Config.read(self.file) if self.file.is_file() else Config()
        return config if self.model is None else config.with_model(self.model)


_JSON = TypeAdapter(Origin)


@dataclass(frozen=True)
class SessionFinder:
    """Finds the sessions of the project whose configuration is `file`, or with None of all.

    Projects share a store, and none may list or change another's sessions by accident.
    """

    store: Store
    file: Path | None = None
    names_store: bool = True  # whether errors name it; a server's clients do not need that

    async def newest(self, limit: int) -> list[Snapshot]:
        """Return the newest snapshot of each session, the most recently written first."""
        return await self.store._database.run(
            self.store._queries.newest, limit, without=await self._foreign_origins()
        )

    async def search(self, words: str, limit: int) -> list[SessionMatch]:
        """Return the sessions that have all of these words, as `Store.search` does."""
        return await self.store._database.run(
            self.store._queries.search, words, limit, without=await self._foreign_origins()
        )

    async def latest_run_with(self, here: Path) -> Snapshot | None:
        """Return the newest snapshot of the sessions that were last run in this project, or with
        the configuration `here`, which need not exist. Unlike a list, it leaves out the others that
        belong to no project."""

        def is_ours(file: Path) -> bool:
            in_project = self.file and file.is_file() and not is_foreign(file, self.file)
            return bool(in_project) or file == here

        run, queries = self.store._database.run, self.store._queries
        ours = [text for text in await run(queries.origins) if is_ours(Origin.from_json(text).file)]
        return await run(queries.newest_from, ours)

    async def abbreviated(self, id: str, limit: int) -> list[Snapshot]:
        """Return the sessions whose ids begin with `id`, unless it is itself a whole id."""
        if not id or await self.store.latest(id) or await self.store.snapshot(id):
            return []
        return await self.store._database.run(
            self.store._queries.beginning, id, limit, without=await self._foreign_origins()
        )

    async def paused(self) -> list[Snapshot]:
        """Return the newest snapshot of each paused session, oldest first."""
        return await self.store._database.run(
            self.store._queries.paused, without=await self._foreign_origins()
        )

    async def find(self, id: str) -> Snapshot:
        """Return the newest snapshot of the session `id`, or else the snapshot with that id."""
        if newest := await self.store.latest(id):
            await self.check(newest)
            return newest
        if not (found := await self.store.snapshot(id)):
            where = f" in {self.store._database.name}" if self.names_store else ""
            raise NotFoundError(f"there is no session `{id}`{where}")
        await self.check(await self.store.latest(found.session_id) or found)
        return found

    async def read(self, snapshot: Snapshot) -> Session:
        return await Session(store=self.store, snapshot_id=snapshot.id).load()

    async def session_at(self, id: str) -> Session:
        """Load a session as it is now, or as it was at the snapshot `id`."""
        return await self.read(await self.find(id))

    async def whole_session(self, id: str) -> Session:
        """Return a session to change at its newest snapshot. A snapshot's id is refused."""
        if (found := await self.find(id)).session_id != id:
            raise InputError(f"{id} is a snapshot: name its session, {found.session_id}")
        return Session(id, store=self.store)

    async def check(self, turn: Snapshot) -> None:
        """Refuse a turn of another project."""
        if not (self.file and (origin := await Origin.of(turn, self.store))):
            return
        if origin.is_foreign_to(self.file):
            raise InputError(
                f"session {turn.session_id} belongs to the project of {origin.file}: use it from "
                "there, or name that file with --config"
            )

    async def _foreign_origins(self) -> list[str]:
        """Return the stored origins that belong to other projects."""
        if not self.file:
            return []
        origins = await self.store._database.run(self.store._queries.origins)
        return [text for text in origins if Origin.from_json(text).is_foreign_to(self.file)]
