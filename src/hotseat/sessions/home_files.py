"""What a session leaves in the home folder, apart from the store: its KV and its checkpoints."""

from hotseat.core.home import Home
from hotseat.core.tenant import current_tenant
from hotseat.sessions.checkpoint_files import erase_checkpoints


def erase_home_files(session_id: str) -> None:
    """Erase this machine's files of a deleted session. It blocks."""
    from hotseat.host.cache.erasure import erase_session

    try:
        erase_checkpoints(session_id)
    finally:
        erase_session(Home.find(), current_tenant(), session_id)
