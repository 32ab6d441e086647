"""What every process of a cluster has in common."""

from pathlib import Path

from hotseat.app.cluster_config import ClusterConfig
from hotseat.cluster.errand import Errand, Kind, queue_of
from hotseat.cluster.letters import Letters
from hotseat.cluster.seats import Seats
from hotseat.cluster.temporal import Temporal
from hotseat.core.tenant import current_tenant
from hotseat.sessions.store.store import Store


class Link:
    def __init__(self, settings: ClusterConfig, folder: Path, store: Store) -> None:
        self.settings = settings
        self.store = store
        self.temporal = Temporal(settings, folder)
        self.letters = Letters(store)
        self.seats = Seats(store)

    def errand(self, kind: Kind, id: str, session_id: str, model: str, seat: str | None) -> Errand:
        """Only a turn is ever pinned, since only it runs tools."""
        pinned = kind == "forget" or (kind == "turn" and self.settings.pin)
        queue, patience = queue_of(self.settings.queue, kind, model), self.settings.patience
        return Errand(
            kind, id, current_tenant(), session_id, queue, seat, None if pinned else patience
        )
