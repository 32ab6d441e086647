"""`Heartbeat`: the files by which a step that is under way shows itself to other processes."""

import threading
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hotseat.sessions.checkpoint_files import RUNNING, neighbours

_INTERVAL = 0.1  # seconds
_GRACE_NS = 300 * 10**6  # how long after its last beat a step may still have been running
_ENDED, _LOCK = "ended", "running.lock"


class Heartbeat:
    """While a step runs, its process holds a lock and keeps touching a file.

    If the process dies, the lock is free and the file's time says when. That tells the step's own
    changes from those that the user made afterwards. Times are the file system's, in nanoseconds.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._running = folder / RUNNING
        self._lock = FileLock(folder / _LOCK, blocking=False, thread_local=False)
        self._stop = threading.Event()

    def start(self) -> None:
        try:
            self._lock.acquire()
        except Timeout:
            raise OSError("another run of this session is working there") from None
        self._thread = threading.Thread(target=self._beat, name="hotseat-heartbeat", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        self._thread.join()
        with suppress(OSError):
            self._running.touch()
            self._running.replace(self._folder / _ENDED)
        self._lock.release()

    def now(self) -> int:
        """Beat once, and return the time."""
        self._running.touch()
        return self._running.stat().st_mtime_ns

    def stopped_at(self) -> int | None:
        """The latest time at which the last step can have been running, or None if it still is."""
        try:
            with self._lock:
                return _last_beat(self._folder)
        except Timeout:
            return None

    def overlapped(self, since: int) -> bool:
        """Whether another session has had a step running in the same workspace since then."""
        return any(_last_beat(folder) > since for folder in neighbours(self._folder))

    def _beat(self) -> None:
        while not self._stop.wait(_INTERVAL):
            with suppress(OSError):
                self._running.touch()


def _last_beat(folder: Path) -> int:
    for name, grace in ((RUNNING, _GRACE_NS), (_ENDED, 0)):
        with suppress(FileNotFoundError):
            return (folder / name).stat().st_mtime_ns + grace
    return 1
