"""The sandbox runner for macOS, which uses Seatbelt. It is untested: it has never run there."""

import json
import os
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hotseat.tools.sandbox.covers import hide_private_system_files, private_file
from hotseat.tools.sandbox.layout import Access, Layout

_BASE = """\
(version 1)
(deny default)
(allow process-fork process-exec sysctl-read file-read-metadata)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (subpath "/private/var/select"))
; Python's multiprocessing
(allow ipc-posix-sem ipc-posix-shm*)
; git, make and the compilers in /usr/bin find the developer tools, and then run those
(allow mach-lookup (global-name "com.apple.bsd.dirhelper"))
(allow file-read* (literal "/private/var/db/xcode_select_link"))
(allow file-read* (regex #"^/Applications/Xcode[^/]*[.]app(/|$)"))
(allow file-read* (literal "/dev/random") (literal "/dev/urandom") (literal "/dev/zero"))
(allow file-read* file-write* (literal "/dev/null") (subpath "/dev/fd"))"""

# Addresses only, and so none of the user's Unix sockets but the one that resolves names.
_NETWORK = """\
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow system-socket)
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.networkd")
  (global-name "com.apple.trustd.agent"))"""

_RULES = {
    Access.WRITE: "(allow file-read* file-write* (subpath {0}))",
    Access.READ: "(allow file-read* (subpath {0})) (deny file-write* (subpath {0}))",
    Access.HIDDEN: "(deny file-read* file-write* (subpath {0}))",
}


@dataclass(frozen=True)
class Seatbelt:
    """A `SandboxRunner` that starts commands through `sandbox-exec`.

    Seatbelt cannot mount a private /tmp, so commands share the system's. What was in it `earlier`,
    when this runner was made, stays hidden, and so do Hotseat's own files.
    """

    tmp: Path
    earlier: tuple[Path, ...]

    @classmethod
    def now(cls, tmp: Path = Path("/private/tmp")) -> Self:
        """Make a runner that hides what is in `tmp` at this moment."""
        return cls(tmp, tuple(sorted(tmp.iterdir())))

    def remedy(self, output: str) -> str:
        return "Run Hotseat outside any other sandbox, since macOS cannot nest them"

    @contextmanager
    def confine(
        self, command: Sequence[str], layout: Layout, env: Mapping[str, str], scratch: int
    ) -> Iterator[list[str]]:
        # Seatbelt cannot show the layout's copies. A hidden file that has one is just hidden.
        hide_private_system_files(layout)
        with ExitStack() as stack:
            # `scratch` cannot bound it.
            name = stack.enter_context(tempfile.TemporaryDirectory(prefix="hotseat-"))
            rules = layout.rules | {Path(name).resolve(): Access.WRITE}
            profile = [  # the last rule that matches applies
                _BASE,
                _NETWORK if layout.network else "",
                _RULES[Access.WRITE].format(_quoted(self.tmp)),
                f'(deny file-read* file-write* (regex #"^{self.tmp}/hotseat-"))',
                *(_RULES[Access.HIDDEN].format(_quoted(path)) for path in self.earlier),
                "(allow file-read-metadata)",  # of the folders above a workspace that is in /tmp
                *(_RULES[rules[path]].format(_quoted(path)) for path in sorted(rules)),
                *(
                    f"(deny file-write-unlink file-write-create (literal {_quoted(path)}))"
                    for path in layout.anchors
                ),
            ]
            # Variables go through a file, since every user can read a command line.
            pairs = {"HOME": name, "TMPDIR": name, **env}.items()
            exports = "".join(f"export {shlex.quote(f'{key}={value}')}\n" for key, value in pairs)
            variables = private_file(os.fsencode(exports), stack).resolve()
            profile.append(_RULES[Access.READ].format(_quoted(variables)))
            enter = ["/bin/sh", "-c", '. "$0" && cd "$1" && shift && exec "$@"', str(variables)]
            sandbox = ["/usr/bin/sandbox-exec", "-p", "\n".join(profile)]
            yield [*sandbox, "/usr/bin/env", "-i", *enter, str(layout.root), *command]


def _quoted(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)
