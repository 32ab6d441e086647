"""The command that installs a missing package, for error messages."""

import shlex
import sys


def pip_install(*arguments: str) -> str:
    """A shell command that installs into the running Python's environment, from any folder."""
    return shlex.join([sys.executable, "-m", "pip", "install", *arguments])
