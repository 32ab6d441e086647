"""Where a command's work is done."""

from hotseat.app.project import Project
from hotseat.app.runs import Runs
from hotseat.server.discovery import find_server


def elsewhere(project: Project) -> Runs | None:
    """Another process that has the project's models, so that this one need not load them."""
    if not (address := find_server(project.local)):
        return None
    from hotseat.server.client import RemoteRuns

    return RemoteRuns(address, project.store)
