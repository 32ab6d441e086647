"""`Checkpoints`: shows and undoes what a session has done to files."""

import secrets
import socket
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar, get_args

from hotseat.checkpoints import selection
from hotseat.checkpoints.changes import Change, net_changes, shown
from hotseat.checkpoints.diff import ChangedFile, Diff, changed_files, make_diff
from hotseat.checkpoints.exclusions import BUILD_PRODUCT, WATCHED, CheckpointLimits
from hotseat.checkpoints.repository import CheckpointRepository, OpenStep, RecordedStep
from hotseat.checkpoints.restore import HOLDS_OTHER_FILES, OnConflict, Restorer, plan_restore
from hotseat.checkpoints.scan import changed_within
from hotseat.core.checksum import checksum
from hotseat.core.errors import ConflictError, InputError, StoreError
from hotseat.sessions.checkpoint_files import DATABASE, checkpoint_folder
from hotseat.sessions.entries import CheckpointTaken, FilesRestored, StepAuthor
from hotseat.sessions.session import Session
from hotseat.tools.workspace import in_thread

T = TypeVar("T")
Steps = Sequence[CheckpointTaken]

_NAMED_IN_LOG = 20  # files


@dataclass(frozen=True)
class Restored:
    """The paths that an undo or a redo has put back, and with the reasons those that it `left`."""

    files: tuple[str, ...]
    left: dict[str, str]


class Checkpoints:
    """The checkpoints of a session, with those of its members and sub-agents.

    They are in the home folder of the machine on which it ran.
    """

    def __init__(self, session: Session) -> None:
        if not isinstance(session, Session):
            raise InputError("`session` must be a Session, such as a result's")
        session._check_is_root("use the checkpoints of")
        self._session = session

    async def diff(self, turn: int | None = None, *, binary: bool = True) -> Diff:
        """Return what the session has changed and not undone, or what one `turn` changed.

        The first turn is 1. Without `binary`, large and binary files are named but not shown.
        """
        log = (await self._session.load())._log
        steps = [*log.checkpoints] if turn is None else selection.steps_of_turn(log, turn)
        return await diff_of(self._session, steps, binary=binary)

    async def undo(
        self,
        to_turn: int | None = None,
        *,
        to_checkpoint: int | None = None,
        on_conflict: OnConflict = "stop",
    ) -> Restored:
        """Put the files back as they were at the start, at the end of a turn, or at a checkpoint.

        If somebody else has changed one of them, this raises `ConflictError` and changes nothing.
        With `on_conflict` it can instead `"keep"` such a file as it is, or `"overwrite"` it.
        """
        if to_turn is not None and to_checkpoint is not None:
            raise InputError("give a turn or a checkpoint to go back to, and not both")
        async with self._session._editing():
            if to_checkpoint is None:
                steps = selection.steps_after_turn(self._session._log, to_turn or 0)
            else:
                steps = selection.steps_after_checkpoint(self._session._log, to_checkpoint)
            return await self._restore(steps, on_conflict)

    async def redo(self, *, on_conflict: OnConflict = "stop") -> Restored:
        """Take back the last undo. Conflicts are as in `undo`."""
        async with self._session._editing():
            log = self._session._log
            by_user = [step for step in log.checkpoints if step.by == "user"]
            killed = await _in_thread_as_tenant(partial(_unfinished_steps, self._session, by_user))
            undo = selection.last_undo(log, killed)
            steps = [step for step in by_user if step.id in undo.steps]
            return await self._restore(steps, on_conflict, redoes=undo.steps[0])

    async def _restore(self, steps: Steps, on_conflict: OnConflict, redoes: str = "") -> Restored:
        """Take back some steps, in a step of its own, which is logged before any file changes."""
        if on_conflict not in get_args(OnConflict):
            raise InputError(f"`on_conflict` is stop, keep or overwrite, not {on_conflict!r}")
        plan = await _in_thread_as_tenant(partial(_UndoPlan, self._session, steps, on_conflict))
        if plan.conflicts and on_conflict == "stop":
            raise ConflictError(plan.conflicts)
        if plan.openers:  # this step finds what was changed in the folders before they were closed
            for step in plan.openers:
                await self._session._commit(step)
            await _in_thread_as_tenant(partial(plan.carry_out, plan.openers))
            return await self._restore([*steps, *plan.openers], on_conflict, redoes)
        if plan.restorers:
            for step in plan.restorers:
                self._session._append(step)
            ids = tuple(step.id for step in plan.restorers)
            named = tuple(map(shown, plan.files[:_NAMED_IN_LOG]))
            await self._session._commit(FilesRestored(ids, named, len(plan.files), redoes))
            await _in_thread_as_tenant(partial(plan.carry_out, plan.restorers))
        return Restored(tuple(plan.files), plan.conflicts | plan.left)


async def diff_of(session: Session, steps: Steps, *, binary: bool) -> Diff:
    """The diff of some of a session's steps. With several workspaces, it names each."""

    def work() -> Diff:
        files, patch = list[ChangedFile](), b""
        with _workspaces(session, steps) as workspaces:
            for one in workspaces:
                diff = make_diff(
                    net_changes(one.changes),
                    one.changed_omitted_folders(),
                    one.repository.objects,
                    binary=binary,
                )
                heading = f"# In {shown(one.prefix)}\n" if one.prefix and diff.files else ""
                files += (replace(file, path=one.prefix + file.path) for file in diff.files)
                patch += heading.encode() + diff.patch
        return Diff(tuple(files), patch)

    return await _in_thread_as_tenant(work)


async def summary_of(session: Session, steps: Steps) -> tuple[list[ChangedFile], str]:
    """The files that some steps have changed, and a checksum of what they left in those kept."""

    def work() -> tuple[list[ChangedFile], str]:
        files, contents = list[ChangedFile](), []
        with _workspaces(session, steps) as workspaces:
            for one in workspaces:
                net = net_changes(one.changes)
                files += (replace(f, path=one.prefix + f.path) for f in changed_files(net))
                latest = ((one.prefix + path, some[-1].after) for path, some in net.items())
                contents += [(p, v) for p, v in latest if not (v and v.omitted == BUILD_PRODUCT)]
        return files, checksum(ascii(contents))

    return await _in_thread_as_tenant(work)


async def _in_thread_as_tenant(work: Callable[[], T]) -> T:
    """Run blocking work for the current tenant. A cancel waits for it to end."""
    context = copy_context()
    return await in_thread(lambda _: context.run(work))


@dataclass(frozen=True)
class _WorkspaceSteps:
    """Some steps in one workspace. `prefix` tells its paths from those of any other workspace."""

    repository: CheckpointRepository
    steps: dict[str, RecordedStep]
    prefix: str

    @property
    def changes(self) -> list[Change]:
        return [change for step in self.steps.values() for change in step.changes]

    def changed_omitted_folders(self) -> Iterator[ChangedFile]:
        """The build folders and repositories that changed during a step, by their files' times."""
        index, periods = self.repository.index, [step.period for step in self.steps.values()]
        for path in index.below(""):
            if (version := index.get(path)) and version.is_folder:
                parts = (
                    f"{self.repository.root}/{path}/{p}" for p in WATCHED.get(version.omitted, ())
                )
                if any(changed_within(part, periods) for part in parts):
                    yield ChangedFile("M", f"{path}/", version.omitted)


@contextmanager
def _workspaces(session: Session, steps: Steps) -> Iterator[list[_WorkspaceSteps]]:
    """Open the repository of each workspace that these steps worked in. This blocks."""
    roots, found = sorted({step.workspace for step in steps}), []
    try:
        with ExitStack() as stack:
            for root in roots:
                own = [step for step in steps if step.workspace == root]
                folder = checkpoint_folder(session._writer.session_id, root)
                if not (folder / DATABASE).is_file():
                    raise _not_here(own[0])
                opened = CheckpointRepository.open(folder, Path(root), CheckpointLimits())
                recorded = (repository := stack.enter_context(opened)).steps()
                # An undo that was killed before it could begin has changed nothing.
                if lost := [s for s in own if s.id not in recorded and s.by != "user"]:
                    raise _not_here(lost[0])
                chosen = {step.id: recorded[step.id] for step in own if step.id in recorded}
                prefix = f"{root}/" if len(roots) > 1 else ""
                found.append(_WorkspaceSteps(repository, chosen, prefix))
            yield found
    except OSError as error:
        raise StoreError(f"cannot use the checkpoints of session {session.id}: {error}") from error


def _not_here(step: CheckpointTaken) -> InputError:
    if step.host != socket.gethostname():
        return InputError(
            f"the checkpoints of {step.workspace} are on the machine {step.host}, where the "
            "session ran: use `hotseat sessions` there"
        )
    return InputError(
        f"the checkpoints of {step.workspace} are not in this home folder: they have expired or "
        "been deleted, or the session ran with another HOTSEAT_HOME"
    )


def _unfinished_steps(session: Session, steps: Steps) -> set[str]:
    """The ids of those of the steps that did not run to their end."""
    with _workspaces(session, steps) as workspaces:
        ended = {id for one in workspaces for id, step in one.steps.items() if not step.killed}
    return {step.id for step in steps} - ended


class _UndoPlan:
    """What taking back some steps would do, in all of their workspaces. Making one blocks.

    If there are `openers`, they must first open some folders, and the plan be made again.
    """

    def __init__(self, session: Session, steps: Steps, on_conflict: OnConflict) -> None:
        self.files: list[str] = []
        self.conflicts: dict[str, str] = {}
        self.left: dict[str, str] = {}
        self.restorers: dict[CheckpointTaken, Restorer] = {}
        self.openers: dict[CheckpointTaken, Restorer] = {}
        self._session, self._steps = session, steps
        with _workspaces(session, steps) as workspaces:
            for one in workspaces:
                self._add(one, overwrite=on_conflict == "overwrite")

    def carry_out(self, restorers: dict[CheckpointTaken, Restorer]) -> None:
        """Write the files, as a step that is recorded like any other."""
        with _workspaces(self._session, self._steps) as workspaces:
            by_root = {str(one.repository.root): one for one in workspaces}
            for logged, restorer in restorers.items():
                repository = (workspace := by_root[logged.workspace]).repository
                if repository.take_checkpoint(restorer.scope):
                    raise OSError("the files are changing, so try again")
                repository.heartbeat.start()
                try:
                    step = OpenStep(logged.id, restorer.scope, repository.heartbeat.now(), True)
                    repository.begin(step)
                    stayed = restorer.run(repository.objects)
                    repository.record(step, ends=True)
                finally:
                    repository.heartbeat.stop()
                self._leave({workspace.prefix + path for path in stayed})

    def _leave(self, folders: set[str]) -> None:
        """Note that these folders could not be removed after all. Only the outermost are named."""
        self.files = [path for path in self.files if path.removesuffix("/") not in folders]
        outermost = (path for path in sorted(folders) if path.rpartition("/")[0] not in folders)
        self.left |= dict.fromkeys(outermost, HOLDS_OTHER_FILES)

    def _add(self, workspace: _WorkspaceSteps, *, overwrite: bool) -> None:
        repository, prefix = workspace.repository, workspace.prefix
        net = net_changes(workspace.changes)
        repository.take_checkpoint([*net])
        plan = plan_restore(net, repository.index, overwrite=overwrite)
        self.conflicts |= {prefix + path: why for path, why in plan.conflicts.items()}
        self.left |= {prefix + path: why for path, why in plan.left.items()}
        if not plan.wanted:
            return
        opened = {
            path: now._replace(mode=now.mode | stat.S_IRWXU)
            for path in plan.wanted
            if (now := repository.index.get(path)) and repository.cannot_see_into(path)
        }
        restorer = Restorer(repository.root, opened or plan.wanted, repository.index)
        repository.take_checkpoint(restorer.scope)
        (self.openers if opened else self.restorers)[new_step(repository.root, "user")] = restorer
        undone = {
            path: [Change(path, repository.index.get(path), version)]
            for path, version in sorted(plan.wanted.items())
        }
        self.files += (prefix + file.path for file in changed_files(undone))


def new_step(root: Path, by: StepAuthor) -> CheckpointTaken:
    """The log entry of a step that is about to begin on this machine."""
    return CheckpointTaken(secrets.token_hex(8), str(root), socket.gethostname(), by)
