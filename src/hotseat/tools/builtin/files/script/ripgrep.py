"""Running ripgrep on a part of the workspace, with the workspace's rules for what is left out."""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from . import SKIPPED, Refusal
from .bounds import Bounds
from .disk import open_file

# No setting and no ignore file from outside the workspace applies, just as in the sandbox.
_FLAGS = (
    "--no-config --hidden --no-require-git --no-ignore-parent --no-ignore-global --no-ignore-dot "
    "--no-ignore-messages --null --path-separator=/"
)
_MARKERS = (".gitignore", ".gitkeep", ".keep")  # what an ignored folder often keeps in git
_UNREADABLE = re.compile(
    r"^rg: (?:\./)?(.*?): (?:IO error for operation on .*?: )?[^:\n]*\(os error \d+\)$",
    re.MULTILINE | re.DOTALL,
)


class Rejected(Refusal):
    """A pattern or a glob that ripgrep does not accept."""


class Ripgrep:
    """The ripgrep `program`, set to look at and below `top`. It follows no links.

    `unreadable` gathers the names of what it could not open.
    """

    def __init__(self, program: str, bounds: Bounds, top: Path) -> None:
        self._program, self._bounds, self._top = program, bounds, top
        self.unreadable: set[str] = set()

    def names(self, *options: str, ignored: bool = False) -> set[str]:
        """The files that ripgrep prints with these options, of those that are not hidden.

        With `ignored` it also looks at what .gitignore lists, and in the `SKIPPED` folders.
        """
        printed = os.fsdecode(self._walk(options, ignored).stdout)
        names = {name.removeprefix("./") for name in printed.split("\0")[:-1]}
        if self._bounds.hidden:  # the globs only save time: this is what keeps a secret out
            return {name for name in names if not self._bounds.is_hidden(name)}
        return names

    def is_ignored(self) -> bool:
        """Whether `top` is a folder below the root in which every file is ignored."""
        options = ["--files", "--quiet", *(f"--glob=!{name}" for name in _MARKERS)]
        return self._top != self._bounds.root and self._walk(options, False).returncode != 0

    def places(self, names: Iterable[str], *options: str) -> Iterator[tuple[str, int, int]]:
        """Yield the file, the line's number and the offset in it, in bytes, of each match."""
        brief = "--text --with-filename --no-heading --line-number --column --max-columns=1"
        printed = os.fsdecode(self._run([*brief.split(), *options], names).stdout)
        for name, line, column in re.findall(r"\./([^\0]*)\0(\d+):(\d+):.*\n", printed):
            yield name, int(line), int(column) - 1

    def _walk(self, options: Sequence[str], ignored: bool) -> subprocess.CompletedProcess[bytes]:
        hidden = (f"/{literal(self._bounds.name(path))}" for path in self._bounds.hidden_paths)
        skipped = [*([".git"] if ignored else SKIPPED), *filter(str.isprintable, hidden)]
        options = [*options, *(f"--glob=!{glob}" for glob in skipped)]
        if ignored:
            options.append("--no-ignore")
        top = [self._bounds.name(self._top)]
        if ignored or not (rules := "\n".join(self._rules_above())):
            return self._run(options, top)
        from tempfile import TemporaryDirectory  # slow to import, and seldom needed

        with TemporaryDirectory() as folder:
            (file := Path(folder, "rules")).write_bytes(os.fsencode(rules))
            return self._run([*options, f"--ignore-file={file}"], top)

    def _run(self, options: list[str], names: Iterable[str]) -> subprocess.CompletedProcess[bytes]:
        # With ./ before it, no name is taken for an option or for stdin.
        paths = (name if name == "." else f"./{name}" for name in names)
        done = subprocess.run(
            [self._program, *_FLAGS.split(), *options, *paths],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd=self._bounds.root,
        )
        errors = os.fsdecode(done.stderr)
        unreadable = _UNREADABLE.findall(errors)
        self.unreadable.update(name for name in unreadable if not self._bounds.is_hidden(name))
        if done.returncode not in (0, 1, 2):
            raise Refusal(f"ripgrep ended with code {done.returncode}")
        if done.returncode == 2 and not unreadable:
            cause = re.search(r"^error: (.*)", errors, re.MULTILINE) or re.match("rg: (.*)", errors)
            raise Rejected(cause[1] if cause else errors)
        return done

    def _rules_above(self) -> Iterator[str]:
        """Yield the ignore rules of the workspace's folders above `top`, relative to the root.

        ripgrep can read those itself, but then also obeys any above the workspace.
        """
        root = self._bounds.root
        above = [folder for folder in reversed(self._top.parents) if folder.is_relative_to(root)]
        for folder in above:
            prefix = "" if folder == root else f"/{literal(self._bounds.name(folder))}"
            for rule in _rules_of(folder, self._bounds):
                negation, rule = ("!", rule[1:]) if rule.startswith("!") else ("", rule)
                is_anchored = "/" in rule.rstrip().removesuffix("/")
                yield f"{negation}{prefix}/{'' if is_anchored else '**/'}{rule.removeprefix('/')}"


def literal(name: str) -> str:
    """The glob that matches only this name."""
    return re.sub(r"[][*?{},\\ ]", r"\\\g<0>", name)


def named(glob: str) -> list[str]:
    """The options that keep only the files whose own name matches a glob, in any letter case.

    Unlike `--glob`, they do not overrule .gitignore. The glob must have no `[` and no `:`.
    """
    any_case = re.sub("[a-zA-Z]", lambda letter: f"[{letter[0]}{letter[0].swapcase()}]", glob)
    return [f"--type-add=wanted:{any_case}", "--type=wanted"]


def _rules_of(folder: Path, bounds: Bounds) -> Iterator[str]:
    for name in (".git/info/exclude", ".gitignore"):
        with suppress(OSError, Refusal), open_file(bounds.locate(str(folder / name))) as file:
            lines = file.read().decode("utf-8-sig", "ignore").splitlines()
            yield from (line for line in lines if line.strip() and not line.startswith("#"))
