"""Hints at the setting that would help a command which failed for lack of the network or a mount.

They are guesses from the command's output, and decide nothing. A command chooses that output and a
model reads the hints, so no hint may depend on whether a hidden path exists or where it leads.
"""

# os.path's tests return False where Path's raise, as at a folder that is closed to the user.
# ruff: noqa: PTH110

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from hotseat.core.home import Home
from hotseat.tools.sandbox.layout import Access, Layout
from hotseat.tools.sandbox.process import CommandResult
from hotseat.tools.sandbox.secrets import has_literal_secret, is_private_path
from hotseat.tools.sandbox.toolchain import Toolchain

NETWORK = (
    "the sandbox has no network: the user can install what is needed outside it, or set "
    "`network = true` in [sandbox]"
)
INSTALLED = (
    "installed programs and packages are read-only here: the user can install what is needed "
    "outside the sandbox"
)
_NEEDS_NETWORK = re.compile(
    r"""
        network\ is\ unreachable | temporary\ failure\ in\ name\ resolution | could\ not\ resolve\ h
      | name\ or\ service\ not\ known | nodename\ nor\ servname | connection\ refused | dial\ tcp
      | failed\ to\ connect\ to | failed\ to\ establish\ a\ new\ connection | dns\ error
      | attempts\ to\ connect\ to | unable\ to\ resolve\ host | UnknownHostException
      | \b (EAI_AGAIN | ENOTFOUND | ENETUNREACH | ECONNREFUSED | ENOTCACHED) \b
      # what uv, cargo, go, conda and pip say when they have been told not to try it
      | network\ (was|connectivity\ is)\ disabled | offline\ mode\ \( | --offline\ was\ specified
      | GOPROXY=off | OfflineError | from\ versions:\ none
    """,
    re.VERBOSE | re.IGNORECASE,
)
_MISSING = re.compile(r"no such file|not found|cannot find|does not exist|can't cd", re.IGNORECASE)
_NO_COMMAND = re.compile(r"([\w.+-]+)['’]?: (?:(?:command )?not found|No such file or directory)")  # noqa: RUF001
_READ_ONLY = re.compile(r"read-only file system", re.IGNORECASE)
_PATH = re.compile(r"""['"`‘]([^'"`’\n]*/[^'"`’\n]*)['"`’]|([^\s'"`‘:,()]*/[^\s'"`’:,()]+)""")  # noqa: RUF001
_PROGRAM = re.compile(r"^/\S+: (?:line )?\d+: ")  # as a shell or a script signs its errors
_PIPE = re.compile(r"(?<!\|)\|(?!\|)")
_NAMES_HOME = re.compile(r"~/|\$\{?HOME\b")
_SYSTEM = ("usr", "opt", "etc")
# The sandbox has its own of the first three, and a socket in the others leads out of it.
_NEVER_SUGGESTED = ("/proc", "/dev", "/tmp", "/run", "/var/run")
_SANDBOX_HOME = Path("/tmp")
_SEARCHED = 1 << 16  # characters at the end of the output
_LONGEST_LINE = 1000
_MAX_LINES = 50  # of each kind
_MAX_HINTS = 3


def hints(
    command: Sequence[str], done: CommandResult, layout: Layout, toolchain: Toolchain
) -> tuple[str, ...]:
    """The hints for a command that has failed, or in which a pipe may have hidden a failure."""
    script = " ".join(command)
    if not (done._failed or _PIPE.search(script)):
        return ()
    text = done.output[-_SEARCHED:]
    found = [NETWORK] if not layout.network and _NEEDS_NETWORK.search(text) else []
    lines = dict.fromkeys(line[-_LONGEST_LINE:] for line in text.splitlines())
    missing = [*islice(filter(_MISSING.search, lines), _MAX_LINES)]
    if missing and toolchain.venv:
        found += _missing_python(toolchain.venv, layout)
    for line in missing:
        found += _missing_programs(line, layout)
        found += _missing_paths(line, layout, names_home=bool(_NAMES_HOME.search(script)))
    for line in islice(filter(_READ_ONLY.search, lines), _MAX_LINES):
        found += _read_only_paths(line, layout, toolchain)
    return tuple(dict.fromkeys(found))[:_MAX_HINTS]


def _missing_python(venv: Path, layout: Layout) -> Iterator[str]:
    """Yield a hint if a virtual environment's Python is a link that leads out of view."""
    if _may_suggest(prefix := layout.target(venv / "bin/python").parent.parent, layout):
        yield _not_shown(f"the Python of {venv.name}", prefix)


def _missing_programs(line: str, layout: Layout) -> Iterator[str]:
    """Yield a hint for each command in a line that is on the user's PATH, and was left out."""
    for program in map(Path, filter(None, map(shutil.which, _NO_COMMAND.findall(line)))):
        if program.is_absolute() and _may_suggest(layout.target(program), layout):
            name = program.name
            if has_literal_secret(str(program)):
                name += ", which seems to hold a password or a token,"
            yield _not_shown(name, program)


def _missing_paths(line: str, layout: Layout, *, names_home: bool) -> Iterator[str]:
    """Yield a hint for each path in a line that lies out of view."""
    for path in _paths(line, layout):
        if _may_suggest(path, layout):
            yield _not_shown(path.name, path)
        elif names_home and path.is_relative_to(_SANDBOX_HOME) and not layout.shows(path):
            meant = Path.home() / path.relative_to(_SANDBOX_HOME)
            if _may_suggest(meant, layout):
                yield f"`~` is an empty folder here, and {_not_shown(meant.name, meant)}"


def _read_only_paths(line: str, layout: Layout, toolchain: Toolchain) -> Iterator[str]:
    """Yield a hint for each path in a line that could not be written, unless it is protected.

    `write` is not suggested for the user's programs, which later run outside the sandbox.
    """
    venv = toolchain.venv
    for path in _paths(_PROGRAM.sub("", line), layout):
        if venv and path.is_relative_to(layout.target(venv)):
            yield _not_writable(venv)
        elif layout.access(path) is Access.READ and not path.is_relative_to(layout.root):
            folder = next(step for step in (path, *path.parents) if os.path.exists(step))
            if not Path.home().is_relative_to(folder):
                is_installed = folder.parts[1] in _SYSTEM or toolchain.overlaps(folder)
                yield INSTALLED if is_installed else _not_writable(folder)
        elif _may_suggest(path, layout):
            is_installed = path.parent != Path.home() and toolchain.overlaps(path.parent)
            yield INSTALLED if is_installed else _not_writable(path)


def _paths(line: str, layout: Layout) -> Iterator[Path]:
    for quoted, bare in _PATH.findall(line.replace("\0", " ")):
        yield layout.target(layout.root / (quoted or bare))


def _may_suggest(path: Path, layout: Layout) -> bool:
    """Whether a path is out of the sandbox's view, and is fit to be mounted."""
    if layout.access(path) >= Access.READ or Path.home().is_relative_to(path):
        return False
    if any(map(path.is_relative_to, _NEVER_SUGGESTED)) or path.is_relative_to(Home.find().root):
        return False
    is_secret = layout.is_secret(path) or is_private_path(str(path))
    return not is_secret and os.path.exists(Path(*path.parts[:2]))  # unlike a URL's /api/users


def _not_shown(name: str, path: Path) -> str:
    return f'{name} is outside the sandbox: the user can add "{path}" to `read` in [sandbox]'


def _not_writable(path: Path) -> str:
    return f'{path.name} is read-only here: the user can add "{path}" to `write` in [sandbox]'
