"""The program's entry: it reads a request as JSON, and prints a reply as JSON."""

import json
import sys
from typing import Any

from . import SEPARATOR, IsDocument, Refusal, UnknownEncoding
from .bounds import Bounds
from .versions import Versions


def main() -> None:
    """Carry out the request on stdin.

    The reply has a `result` or a `refusal`, and what the model has now `seen` of a file. Or it
    says that the call `needs` Hotseat to read a document, or to name a `legacy` encoding.
    """
    request = json.load(sys.stdin.buffer)
    versions = Versions(request["seen"])
    try:
        reply = {"result": _call(request, versions)}
    except IsDocument:
        reply = {"needs": "reader"}
    except UnknownEncoding:
        reply = {"needs": "encoding"}
    except FileNotFoundError:
        reply = {"refusal": "it does not exist: list_files shows what does"}
    except OSError as error:
        reply = {"refusal": error.strerror or str(error)}
    except (Refusal, ValueError) as error:
        reply = {"refusal": str(error)}
    printed = json.dumps(reply | {"seen": versions.updates}, ensure_ascii=False)
    sys.stdout.buffer.write(f"{SEPARATOR}{printed}{SEPARATOR}".encode(errors="replace"))


def _call(request: dict[str, Any], versions: Versions) -> Any:
    """Call a tool. Only its own module is imported, since every call starts this program."""
    bounds, tool = Bounds(**request["bounds"]), request["tool"]
    if tool == "read_file":
        from .reading import read_file

        return read_file(bounds, versions, request["legacy"], **request["arguments"])
    if tool == "read_bytes":
        from .reading import read_bytes

        return read_bytes(bounds, **request["arguments"])
    if tool in ("write_file", "edit_file"):
        from . import writing

        return getattr(writing, tool)(bounds, versions, request["legacy"], **request["arguments"])
    from . import searching

    return getattr(searching, tool)(bounds, request["ripgrep"], **request["arguments"])
