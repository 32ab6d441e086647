"""Resolves a command's options to a configuration, a store and an agent."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from hotseat.agents.attached_files import read_attachments
from hotseat.agents.runnable import Runnable
from hotseat.app.config import Config
from hotseat.app.local_runs import LocalRuns, last_turn
from hotseat.app.origin import Origin, SessionFinder
from hotseat.app.project_file import nearest_project
from hotseat.app.runs import RunRequest
from hotseat.app.tool_loader import ToolLoader
from hotseat.core.errors import InputError
from hotseat.core.model import OnProgress, ignore_progress
from hotseat.prompt.attachments import Attachment
from hotseat.resident.keep_alive import keep_alive
from hotseat.sessions.snapshot import Snapshot
from hotseat.sessions.store.store import Store
from hotseat.tools.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CliOptions:
    """The options --config, --agent and --model. One left out is as in the session's last turn."""

    config: Path | None = None
    agent: str | None = None
    model: str | None = None


def read_files(paths: Iterable[str | Path], options: CliOptions) -> list[Attachment]:
    """Read the files and folders that a command names, less the project's secrets in a folder."""

    def workspaces() -> list[Workspace]:
        config, file = Config.find(options.config)
        no_agents = config.model_copy(update={"agents": {}, "teams": {}})  # so no tool is imported
        return [ToolLoader(no_agents, file.absolute(), ()).workspace]

    return read_attachments(paths, workspaces)


class Project:
    """The configuration, store and local runs that one command works with.

    `local` uses the configuration that was found, until `assign` switches to the session's own.

    `own` finds the sessions of this project, whose file may be in a parent folder, or all sessions
    if there is no project. `usable` also finds those that `--config` would move to this project.

    Local models are in the resident process, unless `resident` is false or `HOTSEAT_KEEP_ALIVE` 0.
    """

    def __init__(
        self,
        options: CliOptions,
        on_progress: OnProgress = ignore_progress,
        *,
        resident: bool = True,
    ) -> None:
        if options.agent == "":
            raise InputError("--agent needs a name")
        self.options = options
        self._keep_alive = keep_alive() if resident else 0
        config, file = Config.find(options.config)
        model = None if options.model is None else config.resolve_model(options.model)
        self.store = Store(config.store_location(file.parent))
        self.own = SessionFinder(self.store, nearest_project(file))
        self.usable = SessionFinder(self.store) if options.config else self.own
        self._on_progress = on_progress
        self._assigned = False
        self._use(Origin(file.absolute(), options.agent, model))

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
        """The name of the chosen agent or team, or None for the default agent."""
        return self.local.origin.agent

    async def assign(self, request: RunRequest) -> RunRequest:
        """Choose the agent or team for all of this command's runs, and address a request to it.

        Loading its model may take minutes, so a busy session is refused here already.
        """
        last = await last_turn(request, self.store)
        if last and not self._assigned:
            self._use(await self._origin_after(last))
        self._assigned = True
        return self.addressed(request)

    def addressed(self, request: RunRequest) -> RunRequest:
        """Return a request with the chosen agent filled in."""
        return replace(request, agent=self.agent or "", take_over=bool(self.options.config))

    async def choose(self, request: RunRequest) -> Runnable:
        """Like `assign`, but return the agent or team itself."""
        await self.assign(request)
        return self.local.runnable(self.agent)

    async def switch(self, origin: Origin) -> None:
        """Go on with another agent or model. Models stay loaded if only the agent changes."""
        if origin.model == self.local.origin.model:
            self.local.origin = origin
        else:
            await self.local.close()
            self._use(origin)

    def _use(self, origin: Origin) -> None:
        self.local = LocalRuns(
            origin, self.store, on_progress=self._on_progress, keep_alive=self._keep_alive
        )

    async def _origin_after(self, last: Snapshot) -> Origin:
        """Combine the command's options with the origin of the session's last turn."""
        here = self.local.origin
        if not (before := await Origin.of(last, self.store)):
            return replace(here, agent=here.agent or last.agent)
        await self.usable.check(last)
        if self.options.config and before.is_foreign_to(here.file):
            log.warning("session %s moves here from %s", last.session_id, before.file)
        moved = self.options.config or (here.file.is_file() and not before.file.is_file())
        file = here.file if moved else before.file
        if here.agent not in (None, before.agent):
            return replace(here, file=file)
        return Origin(file, before.agent, here.model or before.model)
