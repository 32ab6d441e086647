"""`StepRecorder`: takes a checkpoint before and after each step that can write.

What changes between the two is the session's work. What changes at any other time is somebody
else's, and is stored only so that the next step can be undone.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hotseat.checkpoints.changes import Change
from hotseat.checkpoints.exclusions import CheckpointLimits, Exclusions
from hotseat.checkpoints.heartbeat import Heartbeat
from hotseat.checkpoints.repository import CheckpointRepository, OpenStep
from hotseat.sessions.checkpoint_files import create_checkpoint_folder
from hotseat.tools.sandbox.policy import SandboxPolicy, find_program

_LIMITS = CheckpointLimits()


class StepRecorder:
    """Records one run's steps in one workspace, in the repository at `folder`.

    Steps may overlap, as a team's do, and a change then goes to the one that began last. Any thread
    may use it. Its methods block, and raise `OSError` on failure.
    """

    def __init__(
        self, folder: Path, policy: SandboxPolicy, limits: CheckpointLimits = _LIMITS
    ) -> None:
        self._folder = folder
        self._policy = policy
        self._limits = limits
        self._lock = threading.Lock()
        self._is_configured = False
        self._open: set[str] = set()
        self._current: tuple[OpenStep, Heartbeat] | None = None  # while any step is open

    def begin(
        self, id: str, scope: list[str] | None, stop: threading.Event | None = None
    ) -> list[Change]:
        """Begin a step that can change the paths in `scope`, or with None any.

        Return what somebody else has changed there since the last checkpoint.
        """
        with self._lock, self._repository() as repository:
            if self._current:
                last, heartbeat = self._current
                scope = None if scope is None or last.scope is None else [*last.scope, *scope]
                found = repository.record_and_widen(last, scope, stop)
            else:
                found, heartbeat = repository.take_checkpoint(scope, stop), repository.heartbeat
                heartbeat.start()
            try:
                repository.begin(step := OpenStep(id, scope, heartbeat.now()))
            except BaseException:
                if not self._current:
                    heartbeat.stop()
                raise
            self._open.add(id)
            self._current = step, heartbeat
            return found

    def end(self, id: str) -> None:
        """End a step, if it began. Should this fail, the next use of the repository does it."""
        with self._lock:
            if not (id in self._open and self._current):
                return
            self._open.remove(id)
            step, heartbeat = self._current
            try:
                with self._repository() as repository:
                    repository.record(step, ends=not self._open)
            finally:
                if not self._open:
                    self._current = None
                    heartbeat.stop()

    @contextmanager
    def _repository(self) -> Iterator[CheckpointRepository]:
        if os.stat not in os.supports_dir_fd:
            raise OSError("checkpoints do not work on Windows")
        created = create_checkpoint_folder(self._folder)
        with CheckpointRepository.open(self._folder, self._policy.root, self._limits) as repository:
            if created or not self._is_configured:
                layout = self._policy.layout()
                if not (git := find_program("git", layout)):
                    raise OSError("git is not installed")
                repository.configure(git, Exclusions.of(self._policy, layout))
                self._is_configured = True
            yield repository
