"""Tells a model that the user has put files back since it last spoke."""

from hotseat.sessions.entries import FilesRestored, ModelReply, WorldUpdate
from hotseat.sessions.session import Session

UNDO = "undo"  # its key among a conversation's facts


def undo_notice(session: Session) -> str:
    """What a conversation has yet to be told of undos and redos, if anything.

    One that has only just begun, as each of ralph's does, is told of those since any model spoke.
    """
    if not session._log.restores:
        return ""
    has_spoken = any(isinstance(entry, ModelReply) for entry in session._conversation.entries)
    untold: list[FilesRestored] = []
    for record in reversed(session._log.records):
        is_own = record.path == session._path
        match record.entry:
            case FilesRestored():
                untold.insert(0, record.entry)
            case WorldUpdate(facts) if is_own and UNDO in facts:
                break
            case ModelReply() if is_own or not has_spoken:
                break
    if not untold:
        return ""
    return " ".join([*map(_sentence, untold), "Read them again before you rely on them."])


def _sentence(restore: FilesRestored) -> str:
    more = restore.count - len(restore.files)
    files = ", ".join(restore.files) + (f" and {more:,} more files" if more else "")
    if restore.redoes:
        return f"The user has taken back an undo of {files}."
    return f"The user has undone changes to {files}."
