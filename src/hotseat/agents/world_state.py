"""World state: the facts about its surroundings that an agent is told, once and when they
change."""

import asyncio
import datetime
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from pathlib import Path

from hotseat.agents.toolset import Toolset
from hotseat.core.errors import InputError
from hotseat.core.text import fenced, read_file
from hotseat.sessions.entries import FilesRestored, ModelReply, WorldUpdate
from hotseat.sessions.session import Session
from hotseat.tools.builtin.files import FILES
from hotseat.tools.builtin.shell import SHELL
from hotseat.tools.context_parameters import with_context
from hotseat.tools.sandbox.secrets import version
from hotseat.tools.tool import DepsT, ToolContext, is_isolated
from hotseat.tools.toolbox import RESERVED, Toolbox

GUIDE = "AGENTS.md"
UNDO = "undo"  # the key of `undo_notice` among a conversation's facts
_NAMED = 12  # tools that need approval
_AT_ONCE = 2  # new guides in one step; the rest follow, so that a compaction can come between
_LARGEST_GUIDE = 1 << 20

_Sentences = Mapping[str, str] | Awaitable[Mapping[str, str]]
Facts = Callable[[Session], _Sentences] | Callable[[Session, ToolContext[DepsT]], _Sentences]


async def facts_from(source: Facts, context: ToolContext) -> Mapping[str, str]:
    """Call the user's `facts` function, and check what it returns."""
    returned = with_context(source, context.session, context)()
    facts = await returned if inspect.isawaitable(returned) else returned
    if not isinstance(facts, Mapping) or not all(
        isinstance(text, str) for text in (*facts, *facts.values())
    ):
        raise TypeError(f"`facts` must return a dict of sentences by name, not {facts!r:.80}")
    return {f"`{name}`": text for name, text in facts.items()}  # apart from the built-in ones


def changed_facts(facts: Mapping[str, str], told: Mapping[str, str]) -> dict[str, str]:
    """The facts that differ from those already `told`, with a retraction of each that has gone."""
    now = {key: text for key, text in facts.items() if text}
    now |= {key: f"What you were told of {key} no longer holds." for key in told if key not in now}
    return {key: text for key, text in now.items() if told.get(key) != text}


class WorldState:
    """The built-in facts of one run: the date, permissions, the workspace and its AGENTS.md
    files."""

    def __init__(self, toolset: Toolset, toolbox: Toolbox, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._faults: list[str] = []  # of guides, in the order in which they were found
        self._root = toolset.workspace.root
        self._policy = toolset.workspace._policy
        self._visible: set[tuple[int, ...]] = set()  # the versions of guides that are no secrets
        self._has_files = any(tool in toolset.tools for tool in (*FILES, SHELL))
        self._room = max(toolbox.context // 2, 1000)  # characters: about an eighth of the window
        self._waiting: list[str] = []
        self._latest = GUIDE  # told again if a compaction leaves it out
        self._fixed = {"permissions": " ".join(_permissions(toolset, toolbox))}
        if self._has_files:
            self._fixed["workspace"] = f"The workspace is {self._root}."

    async def facts(self, told: Mapping[str, str], read: Iterable[str]) -> dict[str, str]:
        """The facts that hold now, given the files that have just been `read`."""
        known = len(self._faults)
        guides = await asyncio.to_thread(self._guide_facts, told, read) if self._has_files else {}
        for fault in self._faults[known:]:
            self._warn(fault)
        return {"date": f"Today is {datetime.date.today():%A %Y-%m-%d}.", **self._fixed, **guides}

    def _guide_facts(self, told: Mapping[str, str], read: Iterable[str]) -> dict[str, str]:
        if latest := [guide for path in read for guide in self._guides_above(path)]:
            self._waiting, self._latest = [*self._waiting, *latest], latest[-1]
        unseen = [g for g in dict.fromkeys([*self._waiting, self._latest]) if g not in told]
        self._waiting = [guide for guide in unseen if guide != GUIDE and self._guide(guide)]
        guides = [GUIDE, *(key for key in told if key.endswith(GUIDE)), *self._waiting[:_AT_ONCE]]
        del self._waiting[:_AT_ONCE]
        return {guide: self._guide(guide) for guide in guides}

    def _guides_above(self, path: str) -> list[str]:
        file = (self._root / path).resolve()
        folders = file.relative_to(self._root).parents if file.is_relative_to(self._root) else ()
        return [(folder / GUIDE).as_posix() for folder in reversed(folders)]

    def _guide(self, name: str) -> str:
        folder = (self._root / name).parent
        try:
            file = next(
                (one for one in folder.iterdir() if one.name.lower() == GUIDE.lower()), None
            )
            if not (file and file.is_file() and file.resolve().is_relative_to(self._root)):
                return ""
            if file.stat().st_size > _LARGEST_GUIDE:
                raise InputError(f"{file} is larger than 1 MiB")
            self._check_visible(file)
            text = read_file(file).strip()
        except InputError as error:
            return self._note_fault(f"{name} cannot be used: {error}")
        except OSError:
            return ""
        shown = f"Instructions from {name}:\n{fenced(text[: self._room])}"
        if len(text) <= self._room:
            return shown
        self._note_fault(
            f"{name} has {len(text):,} characters, and the model is shown only the first "
            f"{self._room:,} unless it reads on: shorten it, or raise `context`"
        )
        path = Path(name).with_name(file.name)
        return f"{shown}\nThat is only its start: read {path} for the rest."

    def _check_visible(self, file: Path) -> None:
        """Refuse a guide that leads to a hidden file. An agent with a shell can make such a
        link."""
        if (now := version(file.stat())) not in self._visible:
            if not self._policy.layout().shows(file):
                raise InputError("it leads to a hidden file: see `show` in [sandbox]")
            self._visible.add(now)

    def _note_fault(self, fault: str) -> str:
        if fault not in self._faults:
            self._faults.append(fault)
        return fault


def _permissions(toolset: Toolset, toolbox: Toolbox) -> Iterator[str]:
    mode = toolset.settings.sandbox
    if SHELL in toolset.tools and is_isolated(SHELL, mode):
        network = "the network" if toolset.workspace._policy.network else "no network"
        yield f"The shell has {network}, and can write only to the workspace."
    if any(not spec.useful for spec in toolbox.offered):
        own = ", ".join(sorted(toolbox.tools.keys() - {*RESERVED})) or "none"
        yield f"Some of the tools are your teammates'. You may call: {own}."
    asked = sorted(
        name
        for name, tool in toolbox.tools.items()
        if name not in RESERVED
        and toolset.approval.needs_approval(tool, isolated=is_isolated(tool, mode))
    )
    if asked:
        more = f" and {len(asked) - _NAMED} more" if len(asked) > _NAMED else ""
        yield f"A person approves each call of {', '.join(asked[:_NAMED])}{more}."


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
    return " ".join([*map(_describe_restore, untold), "Read them again before you rely on them."])


def _describe_restore(restore: FilesRestored) -> str:
    more = restore.count - len(restore.files)
    files = ", ".join(restore.files) + (f" and {more:,} more files" if more else "")
    if restore.redoes:
        return f"The user has taken back an undo of {files}."
    return f"The user has undone changes to {files}."
