"""Loads the Python files that a configuration names.

Their folder is usually the workspace, where an agent may write. So it never goes on `sys.path`, and
no cached bytecode is read: either would let the agent choose code for the next start to run.
"""

import ast
import sys
import traceback
from collections.abc import Iterator
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from hotseat.core.checksum import checksum
from hotseat.core.errors import InputError
from hotseat.core.settings import suggest
from hotseat.core.text import read_file


class Modules:
    """`paths` has every file and package that has been run."""

    def __init__(self) -> None:
        self.paths: list[Path] = []
        self._loaded: dict[Path, ModuleType] = {}

    def attribute(self, file: Path, name: str) -> object:
        module = self._load(file, f"hotseat_tools_{checksum(str(file))}", file.parent)
        if not hasattr(module, name):
            own = [key for key in vars(module) if not key.startswith("_")]
            raise InputError(f"{file} has no `{name}`: {suggest(name, own)}")
        return getattr(module, name)

    def _load(self, file: Path, name: str, folder: Path) -> ModuleType:
        if file in self._loaded:
            return self._loaded[file]
        source, spec = read_file(file), spec_from_file_location(name, file)
        assert spec
        module = sys.modules[name] = self._loaded[file] = module_from_spec(spec)
        self.paths.append(file.parent if file.name == "__init__.py" else file)
        try:
            tree = ast.parse(source, file)
            for imported, neighbour in _neighbours(tree, folder):
                sys.modules[imported] = self._load(neighbour, imported, folder)
            exec(compile(tree, file, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            lines = [
                at.lineno
                for at in traceback.extract_tb(error.__traceback__)
                if at.filename == str(file)
            ]
            where = f"{file}, line {lines[-1]}" if lines else file
            cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            raise InputError(f"cannot load {where}: {cause}") from error
        return module


def _neighbours(tree: ast.Module, folder: Path) -> Iterator[tuple[str, Path]]:
    """What a file imports from beside itself. An installed module of the same name comes first."""
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names = [node.module]
        for name in (dotted.partition(".")[0] for dotted in names):
            for file in (folder / name / "__init__.py", folder / f"{name}.py"):
                if file.is_file() and _origin(name) in (None, str(file)):
                    yield name, file


def _origin(name: str) -> str | None:
    return spec.origin if (spec := find_spec(name)) else None
