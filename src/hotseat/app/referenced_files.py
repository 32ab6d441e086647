"""Finds the files that an mcp.json and a configuration's scripts refer to, without running them."""

import ast
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from hotseat.core.errors import InputError
from hotseat.core.home import expanded
from hotseat.tools.mcp.config import McpFile
from hotseat.tools.sandbox.secrets import read_start

_MAX_SCRIPT_BYTES = 1 << 20
_JAVASCRIPT = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts")
_RELATIVE_IMPORT = re.compile(rb"""\b(?:from|import|require)[\s(]*["'](\.\.?/[^"'\0\n]*)["']""")


class McpFiles:
    """The env files and modules that the servers in a valid mcp.json use, even disabled ones.

    Relative paths start from `folder`.
    """

    def __init__(self, file: Path, folder: Path) -> None:
        self.env_files: list[Path] = []
        self.modules: list[Path] = []  # those that `python -m` would take from a working folder
        parsed = McpFile(file, folder)
        self._variables = parsed.variables
        for entry in parsed.entries.values():
            self._add(entry, folder)

    def _add(self, entry: dict[str, Any], folder: Path) -> None:
        if name := self._expand(entry.get("envfile")):
            self.env_files.append(folder / expanded(name))
        cwd = folder / expanded(self._expand(entry.get("cwd")))
        words = [*map(self._expand, entry.get("args") or ())]
        words = words or self._expand(entry.get("command")).split()
        for flag, value in pairwise(part for word in words for part in word.split("=", 1)):
            if flag == "--env-file" and value:
                self.env_files.append(cwd / expanded(value))
            elif flag == "-m" and re.fullmatch(r"\w+(\.\w+)*", value):
                top = value.partition(".")[0]
                self.modules += [cwd / top, cwd / f"{top}.py", *_python_files(value, cwd)]

    def _expand(self, text: object) -> str:
        with suppress(InputError):  # a variable that is unset
            return self._variables.expand(text, {}) if isinstance(text, str) else ""
        return ""


def is_script(file: Path) -> bool:
    """Whether a file that a server names is code, and not data that the server may write."""
    return file.suffix in (".py", ".sh", ".jar", *_JAVASCRIPT) or read_start(file, 4).startswith(
        (b"#!", b"\x7fELF")
    )


def imported_by(scripts: Iterable[Path]) -> set[Path]:
    """Return the local Python and JavaScript modules that scripts import, directly or not."""
    found: set[Path] = set()
    queue = [(script, script.resolve().parent) for script in scripts]
    while queue:
        file, start = queue.pop()
        source = read_start(file, _MAX_SCRIPT_BYTES)
        if file.suffix in _JAVASCRIPT:
            modules = set(_javascript_imports(source, file.parent))
        elif file.suffix == ".py" or re.match(rb"#!.*(python|uv run)", source):
            modules = set(_python_imports(source, file, start))
        else:
            continue
        queue += [(module, start) for module in modules - found]
        found |= modules
    return found


def _python_imports(source: bytes, file: Path, start: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _python_files(alias.name, start)
        elif isinstance(node, ast.ImportFrom):
            folder = Path(os.path.normpath(file / ("../" * node.level))) if node.level else start
            for alias in node.names:
                yield from _python_files(f"{node.module or ''}.{alias.name}", folder)


def _python_files(module: str, folder: Path) -> Iterator[Path]:
    """Yield the existing files that importing a dotted name from a folder would run."""
    for name in filter(None, module.split(".")):
        folder /= name
        yield from filter(os.path.isfile, (folder.with_suffix(".py"), folder / "__init__.py"))


def _javascript_imports(source: bytes, folder: Path) -> Iterator[Path]:
    for name in _RELATIVE_IMPORT.findall(source):
        path = os.path.normpath(folder / os.fsdecode(name))
        stems = (path.removesuffix(".js"), f"{path}/index")
        names = (path, *(stem + suffix for stem in stems for suffix in _JAVASCRIPT))
        yield from map(Path, filter(os.path.isfile, names))
