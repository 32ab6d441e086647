"""Chooses where a command's turns run: in a local server, in a cluster, or in this process."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from hotseat.app.decisions import is_same_turn
from hotseat.app.local_runs import LocalRuns
from hotseat.app.project import Project
from hotseat.app.runs import Runs
from hotseat.core.events import Event
from hotseat.server.discovery import find_server, servers_of
from hotseat.sessions.session import Session


def find_remote_runs(project: Project) -> Runs | None:
    """The server or cluster that has the project's models, so this process need not load them."""
    if not (address := find_server(project.local)):
        return cluster_runs(project.local)
    from hotseat.server.client import RemoteRuns

    return RemoteRuns(address, project.store)


async def events_in_server(project: Project, turn: Session) -> AsyncGenerator[Event, None]:
    """Yield the events of a turn that a server has resumed for somebody else, if it has.

    Leaving does not stop that run.
    """
    from hotseat.server.client import RemoteRuns

    for address in servers_of(project.local):
        server = RemoteRuns(address, project.store)
        run_id = await server.run_of(turn.id)
        if run_id and is_same_turn(turn, await project.usable.session_at(turn.id)):
            async with aclosing(server.follow(run_id)) as events:
                async for event in events:
                    yield event
            return


def cluster_runs(local: LocalRuns) -> Runs | None:
    """The configured cluster, if there is one."""
    if not local.config.cluster:
        return None
    from hotseat.cluster.runs import ClusterRuns

    return ClusterRuns(local)
