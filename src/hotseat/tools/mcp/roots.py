"""The folders that an MCP server is told it may work in."""

import os
from pathlib import Path

from hotseat.core.errors import InputError
from hotseat.tools.mcp.definition import ServerDefinition, Target


def roots_of(definition: ServerDefinition, target: Target) -> list[Path]:
    """The `roots` that were set, or else a program's working folder.

    Servers take roots in place of the folders that they were started with. So a program that is
    given a folder has no roots by default, since they would replace it with a wider or another one.
    """
    if (given := definition.settings.roots) is not None:
        try:
            roots = [definition._path(definition._expand(root, {})).resolve() for root in given]
        except InputError as error:
            raise InputError(f"MCP server `{definition.name}`: {error}") from None
        for missing in (root for root in roots if not root.is_dir()):
            raise InputError(f"MCP server `{definition.name}`: its root {missing} is not a folder")
        return roots
    if not target.cwd:
        return []
    words = [*target.command[1:], *target.env.values()]
    parts = (part for word in words for part in (word, word.partition("=")[2]) if part)
    paths = (target.cwd / os.path.expanduser(part) for part in parts)  # noqa: PTH111
    return [] if any(map(os.path.isdir, paths)) else [target.cwd.resolve()]
