"""Checks of the syntax of Python, JSON and TOML files."""

import json
import re
import sys
import warnings
from pathlib import PurePath


def new_fault(name: str, before: str, after: str) -> str | None:
    """The syntax error that a change brings to a file, if any.

    An error that was there `before` is passed over. The file may be in a dialect that this Python
    does not know, such as JSON with comments.
    """
    suffix = PurePath(name).suffix.lower()
    if not (fault := _fault(suffix, after)):
        return None
    earlier = _fault(suffix, before) if before else None
    return None if earlier and _without_numbers(earlier) == _without_numbers(fault) else fault


def _fault(suffix: str, text: str) -> str | None:
    try:
        if suffix in (".py", ".pyi"):
            with warnings.catch_warnings(action="ignore"):
                compile(text, "file", "exec", dont_inherit=True)  # which runs none of it
        elif suffix == ".json":
            json.loads(text, parse_int=str)
        elif suffix == ".toml":
            import tomllib

            tomllib.loads(text)
    except SyntaxError as error:
        return f"{error.msg} (at line {error.lineno}, in Python 3.{sys.version_info.minor})"
    except json.JSONDecodeError as error:
        return f"{error.msg} (at line {error.lineno}, column {error.colno})"
    except (UnicodeError, RecursionError, MemoryError):  # the parser cannot say
        return None
    except ValueError as error:
        return str(error)
    return None


def _without_numbers(fault: str) -> str:
    return re.sub(r"\d+", "", fault)
