"""Log entries as they are stored. Kinds, field names and default values are the format."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from hotseat.sessions import entries

LogPath = tuple[str, ...]  # from a session down to one of its members or sub-agents

_KINDS: dict[str, type[entries.Entry]] = {
    "asked": entries.UserInput,
    "replied": entries.ModelReply,
    "corrected": entries.RetryPrompt,
    "started": entries.CallStarted,
    "paused": entries.CallPaused,
    "decision": entries.Decision,
    "finished": entries.CallResult,
    "cued": entries.StepStarted,
    "answer": entries.Answer,
    "observed": entries.Observation,
    "withdrawn": entries.Rollback,
    "cleared": entries.HistoryCleared,
    "added": entries.MessagesAdded,
    "replaced": entries.HistoryReplaced,
    "told": entries.WorldUpdate,
    "compacted": entries.CompactionPlan,
    "artifact": entries.Artifact,
    "patched": entries.StatePatch,
    "ended": entries.RunEnded,
    "interrupted": entries.PartialReply,
    "switched": entries.FallbackUsed,
    "spent": entries.TokensSpent,
    "copied": entries.SessionCopied,
    "checkpoint": entries.CheckpointTaken,
    "restored": entries.FilesRestored,
    "quoted": entries.QuotationsChecked,
    "found": entries.PassagesFound,
    "event": entries.EventKept,
    "output": entries.OutputGiven,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}


@dataclass(frozen=True, slots=True)
class Record:
    path: LogPath
    entry: entries.Entry


def encode(record: Record) -> str:
    name = _NAMES[type(record.entry)]
    fields = _adapter(name).dump_python(record.entry, exclude_defaults=True, warnings=False)
    text = json.dumps([record.path, name, fields], ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace").decode()  # half a surrogate pair, as JSON has it


def decode(text: str) -> Record:
    """Raises `ValueError` for anything that `encode` could not have written."""
    match json.loads(text):
        case [list(path), str(name), fields] if name in _KINDS:
            return Record(tuple(map(str, path)), _adapter(name).validate_python(fields))
    raise ValueError(f"{text[:60]!r} is not an entry of a log")


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(_KINDS[name])
