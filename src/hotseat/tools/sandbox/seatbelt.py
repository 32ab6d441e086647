"""The runner for macOS. It is untested: it has never been run there."""

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from hotseat.tools.sandbox.layout import Access, Layout

_BASE = """\
(version 1)
(deny default)
(allow process-fork process-exec sysctl-read file-read-metadata)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (subpath "/private/var/select"))
(allow file-read* (literal "/dev/random") (literal "/dev/urandom") (literal "/dev/zero"))
(allow file-read* file-write* (literal "/dev/null") (subpath "/dev/fd"))"""

_RULES = {
    Access.WRITE: "(allow file-read* file-write* (subpath {0}))",
    Access.READ: "(allow file-read* (subpath {0})) (deny file-write* (subpath {0}))",
    Access.HIDDEN: "(deny file-read* file-write* (subpath {0}))",
}


class Seatbelt:
    remedy = "Run Hotseat outside any other sandbox, since macOS cannot nest them"

    @contextmanager
    def confine(
        self, command: Sequence[str], layout: Layout, env: Mapping[str, str], scratch: int
    ) -> Iterator[list[str]]:
        with tempfile.TemporaryDirectory(prefix="hotseat-") as name:  # `scratch` cannot bound it
            rules = layout.rules | {Path(name).resolve(): Access.WRITE}
            profile = [  # the last rule that matches applies
                _BASE,
                *(_RULES[rules[path]].format(_quoted(path)) for path in sorted(rules)),
                *(
                    f"(deny file-write-unlink file-write-create (literal {_quoted(path)}))"
                    for path in layout.anchors
                ),
            ]
            variables = [f"{k}={v}" for k, v in {"HOME": name, "TMPDIR": name, **env}.items()]
            enter = ["/bin/sh", "-c", 'cd "$0" && exec "$@"', str(layout.root)]
            sandbox = ["/usr/bin/sandbox-exec", "-p", "\n".join(profile)]
            yield [*sandbox, "/usr/bin/env", "-i", *variables, *enter, *command]


def _quoted(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)
