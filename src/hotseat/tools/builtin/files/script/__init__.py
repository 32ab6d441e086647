"""The program that carries out one file tool call, in a process that can be confined and killed.

It runs on the standard library and ripgrep alone, as a package of its own named `script`. So its
modules import each other by relative names, and nothing else of Hotseat's.
"""

MAX_BYTES = 16 << 20
SEPARATOR = "\x1e"  # around the reply, which as JSON has none: a custom sandbox may print too
# Folders that are left out of lists and searches even if no .gitignore has them.
SKIPPED = {".git", ".hg", ".svn", ".venv", "venv", ".tox", "node_modules", "__pycache__"}
SKIPPED |= {".mypy_cache", ".pytest_cache", ".ruff_cache"}


class Refusal(Exception):
    """A refused file operation. Its message is written for the model."""


class IsDocument(Exception):
    """The file is one that only Hotseat's reader of documents can turn into text."""


class UnknownEncoding(Exception):
    """The file is not UTF-8, and the call is to be repeated with the encoding that it has."""
