"""The versions of files that the model has seen, by which a write knows that it is out of date."""

import os
from dataclasses import dataclass, field
from io import BufferedReader
from typing import TypedDict
from zlib import crc32

from . import MAX_BYTES


class Seen(TypedDict):
    """A version of a file, and whether the model was `warned` against dropping most of that one."""

    version: str
    warned: bool


@dataclass
class Versions:
    """What the model had `seen` before this call, and this call's `updates`, by file name."""

    seen: dict[str, Seen]
    updates: dict[str, Seen] = field(default_factory=dict)

    def is_stale(self, name: str, version: str) -> bool:
        """Whether the model knows the file, but not as it is now."""
        return name in self.seen and self.seen[name]["version"] != version

    def was_warned(self, name: str, version: str) -> bool:
        return self.seen.get(name) == Seen(version=version, warned=True)

    def record(self, name: str, version: str, *, warned: bool = False) -> None:
        now = Seen(version=version, warned=warned or self.was_warned(name, version))
        if self.seen.get(name) != now:
            self.updates[name] = now


def version_of(data: bytes) -> str:
    return f"{len(data)}-{crc32(data):08x}"


def file_version(file: BufferedReader) -> str:
    """The version of an open file, which is left at its start. A huge one goes by its time."""
    if (status := os.fstat(file.fileno())).st_size > MAX_BYTES:
        return f"{status.st_size}-{status.st_mtime_ns}"
    version = version_of(file.read())
    file.seek(0)
    return version
