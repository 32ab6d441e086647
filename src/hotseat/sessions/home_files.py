"""What a session leaves in the home folder, apart from the store: KV, checkpoints and prompts."""

from contextlib import ExitStack

from hotseat.core.home import Home
from hotseat.core.tenant import current_tenant
from hotseat.sessions.checkpoint_files import erase_checkpoints
from hotseat.sessions.prompt_history import erase_prompts


def erase_home_files(session_id: str) -> None:
    """Erase this machine's files of a deleted session. It blocks."""
    from hotseat.host.cache.erasure import erase_session

    with ExitStack() as all_three:  # each is tried, even if another fails
        all_three.callback(erase_session, Home.find(), current_tenant(), session_id)
        all_three.callback(erase_prompts, session_id)
        erase_checkpoints(session_id)
