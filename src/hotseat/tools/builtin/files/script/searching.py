"""`list_files` and `search_files`. Each says what it did not look at."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from heapq import nsmallest
from itertools import islice
from pathlib import Path
from stat import S_ISDIR

from . import Refusal
from .bounds import Bounds
from .disk import open_file
from .ripgrep import Rejected, Ripgrep, literal, named
from .text import BINARY, LEGACY, as_lines, excerpt, line_end

MAX_LISTED = 2000
MAX_MATCHES = 500
_SAMPLE = 1 << 20  # bytes by which the encoding of a file with a match is judged
# Their text is compressed, so ripgrep would find nothing in them.
_PACKED = "*.{pdf,docx,xlsx,pptx,odt,ods,odp,epub,zip,gz}"
_BY_EXTENSION = re.compile(r"(?:\*\*/)?([\w.-]*\*[\w.-]*\.(?:\w+|\{\w+(?:,\w+)*\}))", re.ASCII)
_SECRETS = "(files that may hold secrets are hidden: see `show` in [sandbox])"


def list_files(bounds: Bounds, program: str, path: str = ".", pattern: str = "") -> str:
    top, pattern = (bounds.locate(path), pattern) if pattern else _place_and_glob(path, bounds)
    if not S_ISDIR(top.stat().st_mode):
        return bounds.name(top)
    ripgrep = Ripgrep(program, bounds, top)
    names, left_out = _matching_files(ripgrep, pattern, top, bounds)
    lines = [*map(_one_line, _shallow_first(names, MAX_LISTED))]
    if len(names) > MAX_LISTED:
        lines.append(f"({MAX_LISTED:,} of {len(names):,} files: narrow the path or the pattern)")
    if left_out:
        advice = "To list them, start the pattern with their folder, or with ./"
        lines.append(f"(only ignored files: {_some(left_out)}. {advice})")
    elif not names:
        lines.append("(no files. Links and empty folders are not listed)")
        lines += [_SECRETS] if bounds.has_secrets(top) else []
    if ripgrep.unreadable:
        lines.append(f"(could not be read: {_some(ripgrep.unreadable)})")
    return "\n".join(lines)


def search_files(bounds: Bounds, program: str, pattern: str, path: str = ".") -> str:
    top, glob = _place_and_glob(path, bounds)
    ripgrep, is_folder = Ripgrep(program, bounds, top), S_ISDIR(top.stat().st_mode)
    if not is_folder:
        with open_file(top) as file:
            if "\0" in as_lines(file, LEGACY, _SAMPLE).read(1024):
                raise Refusal(BINARY)
    ignored = is_folder and ripgrep.is_ignored()
    packed = ripgrep.names("--files", *named(_PACKED), ignored=ignored) if is_folder else set()
    only = None
    if glob:
        only, left_out = _matching_files(ripgrep, glob, top, bounds)
        if not only:
            but = f", except ignored ones: {_some(left_out)}" if left_out else ""
            raise Refusal(f"no file matches this glob{but}. Give a file or a folder")
        ignored = ignored or not only <= ripgrep.names("--files")
        packed &= only
    search = _Search(ripgrep, bounds, pattern, ignored, packed, only)
    try:
        lines, notes = search.lines(*_as_plain_text(pattern)), []
    except Rejected as error:
        fault = f"pattern is not a regular expression for one line ({error})"
        if "\n" in pattern or not (lines := search.lines("--fixed-strings")):
            raise Refusal(f"{fault}: write a simpler one, with \\ before ( [ {{ * + ?") from None
        notes = [f"({fault}, so it was taken as plain text)"]
    if len(lines) > MAX_MATCHES:
        lines[MAX_MATCHES:] = [
            f"(stopped at {MAX_MATCHES} matches: narrow the path or the pattern)"
        ]
    if not lines:
        lines = ["(no matches)", *(_not_searched(top, ignored, bounds) if is_folder else [])]
        if "\\|" in pattern:
            notes.append(r"(\| matches a | itself. For either of two patterns, write a|b)")
    if packed:
        notes.append(f"(not searched, as they are not plain text: {_some(packed)})")
    if ripgrep.unreadable:
        notes.append(f"(not searched, as they could not be read: {_some(ripgrep.unreadable)})")
    return "\n".join([*lines, *notes])


class _Search:
    """A search for a pattern, which passes over the `packed` files, and may be `only` in some.

    ripgrep only says where the matches are. Their text is read as `read_file` would, so that a link
    which a running command swaps in leads nowhere.
    """

    def __init__(
        self,
        ripgrep: Ripgrep,
        bounds: Bounds,
        pattern: str,
        ignored: bool,
        packed: set[str],
        only: set[str] | None,
    ) -> None:
        self._ripgrep, self._bounds, self._pattern = ripgrep, bounds, pattern
        self._ignored, self._packed, self._only = ignored, packed, only

    def lines(self, *options: str) -> list[str]:
        """The first matching lines, and one more than is shown if there are that many."""
        places: dict[str, dict[str, dict[int, int]]] = {}
        # As UTF-8, a byte that is not valid still matches a dot. But "é" needs the right encoding.
        for encoding in ("utf-8",) if self._pattern.isascii() else ("utf-8", "windows-1252"):
            wanted = [*options, "--crlf", f"--encoding={encoding}", _regexp(self._pattern)]
            names = self._ripgrep.names("--files-with-matches", *wanted, ignored=self._ignored)
            if self._only is not None:
                names &= self._only
            if first := _shallow_first(names - self._packed, MAX_MATCHES + 1):
                most = f"--max-count={MAX_MATCHES + 1}"
                for name, number, offset in self._ripgrep.places(first, most, *wanted):
                    places.setdefault(name, {}).setdefault(encoding, {})[number] = offset
        names_in_order = _shallow_first(places, len(places))
        lines = (line for name in names_in_order for line in self._read(name, places[name]))
        return [*islice(lines, MAX_MATCHES + 1)]

    def _read(self, name: str, places: dict[str, dict[int, int]]) -> Iterator[str]:
        """Yield a file's matching lines, given their numbers and offsets for each encoding."""
        shown = _one_line(name)
        try:
            with open_file(self._bounds.locate(f"./{name}")) as file:
                source, offsets = as_lines(file, LEGACY, _SAMPLE, "\n"), places.get("utf-8", {})
                if source.encoding == LEGACY:
                    offsets = offsets | places.get("windows-1252", {})
                for number, line in enumerate(islice(source, max(offsets, default=0)), 1):
                    if number == 1 and line_end(line) == "\r":  # to ripgrep it is all one line
                        yield f"{shown}: (it matches, but its lines end in CR: use read_file)"
                    elif number in offsets:
                        column = len(line.encode()[: offsets[number]].decode(errors="ignore"))
                        text = excerpt(line.rstrip("\r\n"), column).replace("\0", "\ufffd")
                        yield f"{shown}:{number}: {text}"
        except (OSError, Refusal):
            self._ripgrep.unreadable.add(name)


def _regexp(pattern: str) -> str:
    return f"--regexp={os.fsdecode(pattern.encode())}"  # which is UTF-8 in any locale


def _as_plain_text(pattern: str) -> list[str]:
    """The option by which code such as `f(x)` or `a[0]` also matches itself.

    There is none for a pattern with a backslash or a leading ^, as it is meant as an expression.
    """
    if "\\" in pattern or pattern.startswith("^") or not re.search(r"[(\[{+*?$^]", pattern):
        return []
    return [_regexp(re.sub(r"[][(){}.|+*?$^]", r"\\\g<0>", pattern))]


def _not_searched(top: Path, ignored: bool, bounds: Bounds) -> Iterator[str]:
    if ignored:
        yield "(binary files and links were not searched)"
    else:
        yield (
            "(binary files, links, and ignored folders such as node_modules or those in .gitignore "
            "were not searched. To search an ignored file or folder, give it as path)"
        )
    if bounds.has_secrets(top):
        yield _SECRETS


def _place_and_glob(path: str, bounds: Bounds) -> tuple[Path, str]:
    """The file or folder that a path names, or else the folder before its glob, and that glob."""
    real, parts = bounds.locate(path), re.fullmatch(r"([^*{]*/)?([^/]*[*{].*)", path)
    if not parts or os.path.lexists(real):
        return real, ""
    return bounds.locate(parts[1] or "."), f"./{parts[2]}" if parts[1] else parts[2]


def _matching_files(
    ripgrep: Ripgrep, pattern: str, top: Path, bounds: Bounds
) -> tuple[set[str], set[str]]:
    """The files that a glob matches, and if there are none, the ignored ones that it does."""
    pattern = re.sub(r"\{.*?\}", lambda choice: re.sub(", +", ",", choice[0]), pattern)
    by_extension = _BY_EXTENSION.fullmatch(pattern)
    globs = named(by_extension[1]) if by_extension else _globs(pattern, top, bounds)
    try:
        ignored = ripgrep.is_ignored()
        names = ripgrep.names("--files", *globs, ignored=ignored)
        if names and globs and not by_extension:  # a glob overrules .gitignore
            names &= ripgrep.names("--files", ignored=ignored)
        left_out = set() if names else ripgrep.names("--files", *globs, ignored=True)
    except Rejected as error:
        cause = str(error).rpartition("': ")[2]
        raise Refusal(f"{pattern} is not a glob ({cause}): write one such as *.py") from None
    if left_out and _names_a_path(pattern, top, bounds):
        return left_out, set()
    return names, left_out


def _globs(pattern: str, top: Path, bounds: Bounds) -> list[str]:
    """ripgrep's options for a pattern as people write it, or none if it matches every file.

    A pattern matches at any depth, unless it starts with `./` or `/`. A folder that it matches
    stands for all its files. A name such as `[id].tsx` also matches itself.
    """
    pattern, globs = pattern.strip().replace(f"{bounds.root}/", "/"), []
    if pattern.removeprefix("./") in ("", ".", "**", "**/*") or pattern == "*":
        return []
    is_list = "*" in pattern and "{" not in pattern
    for one in filter(None, re.split(r" *[,|] *| +(?=\*\.)", pattern) if is_list else [pattern]):
        anchor = re.match(r"\.?/", one)
        bases = {"", *([] if top == bounds.root else [f"/{literal(bounds.name(top))}"])}
        body = (one[anchor.end() :] if anchor else one).rstrip("/") or "*"
        if re.fullmatch(r"\.\w+", one):  # an extension, or a name such as .github
            body = f"*{body}"
        for glob in {body, re.sub(r"[][]", r"\\\g<0>", body)}:
            for base in bases if anchor else ["**"]:
                globs += [f"--iglob={base}/{glob}", f"--iglob={base}/{glob}/**"]
    return globs


def _names_a_path(pattern: str, top: Path, bounds: Bounds) -> bool:
    """Whether the listed folder was named, or a pattern starts with it or with something in it."""
    parts = pattern.strip().replace(f"{bounds.root}/", "").split("/")
    first = next(filter(None, parts), None) if pattern.strip("./ ") else None
    return top != bounds.root or (first is not None and os.path.lexists(top / first))


def _shallow_first(names: Iterable[str], most: int) -> list[str]:
    """The first names, in an order in which a list that is cut still shows the outline."""
    return nsmallest(most, names, key=lambda name: (name.count("/"), name))


def _one_line(name: str) -> str:
    """A name as it is, or if it has a control character, quoted as it would be in a call."""
    return json.dumps(name, ensure_ascii=False) if re.search(r"[\0-\x1f]", name) else name


def _some(names: Collection[str], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(_one_line, _shallow_first(names, most))) + more
