"""The engine's output: kept in a rotating file, and read for what it tells of the model."""

import logging
import re
from collections import deque
from logging.handlers import RotatingFileHandler
from pathlib import Path

_OFFLOADED = re.compile(r"offloaded (\d+)/(\d+) layers")
_CANNOT_REWIND = re.compile(r"RS buffer size|n_swa += [1-9]")
_FAULT = re.compile(r"^[\d.]* ?E |\berror\b|Error\b|failed|GGML_ASSERT")
_PREFIX = re.compile(r"^[\d.]+ [A-Z] ")


class EngineLog:
    """The output of one process."""

    def __init__(self, path: Path, max_bytes: int = 4 << 20) -> None:
        self.path = path
        self.offloaded_layers = 0
        self.rewinds = True  # whether KV can be cut back to any token, as only a dense model's can
        self._recent: deque[str] = deque(maxlen=30)
        self._file = RotatingFileHandler(path, "a", max_bytes, 2, encoding="utf-8", delay=True)

    def write(self, line: str) -> None:
        self._file.handle(logging.makeLogRecord({"msg": line}))
        self._recent.append(line)
        if offloaded := _OFFLOADED.search(line):
            self.offloaded_layers = int(offloaded[1])
        if _CANNOT_REWIND.search(line):
            self.rewinds = False

    def cause(self) -> str:
        """The first of the latest complaints, which is the root of those that follow it."""
        faults = [line for line in self._recent if _FAULT.search(line)]
        line = faults[0] if faults else self._recent[-1] if self._recent else "it printed nothing"
        return f"{_PREFIX.sub('', line).strip()[:500]} (more in {self.path})"

    def close(self) -> None:
        self._file.close()
