"""Skills in the Agent Skills format: a folder with a SKILL.md that begins with front matter."""

# os.path's tests return False where Path's raise, as in a folder that cannot be entered.
# ruff: noqa: PTH112, PTH113, PTH114

import logging
import os
import re
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from textwrap import dedent

from hotseat.core.errors import InputError
from hotseat.core.text import decode, printable_line

log = logging.getLogger(__name__)

ACTIVATE = "activate_skill"

_MAX_FILE_BYTES = 1 << 20
_MAX_NAME = 256
_MAX_FIELD = 16_384  # characters: the YAML parser is slow
_MAX_FIRST_PARAGRAPH = 1024
_MAX_DEPTH = 4
_OPENING = re.compile(r"\s*+(?:<!--(?>.*?-->)\s*+)*+---[ \t]*\n", re.DOTALL)
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
# A key, with its value if that is quoted, since a line inside the quotes may look like a key.
_KEY = re.compile(
    r"""^["']?([\w.-]++)["']?[ \t]*+:(?!//)
        ( [ \t]*+ (?: "(?:\\.|[^"\\])*+" | '(?:''|[^'])*+' ) (?=[ \t]*+(?:\#|$)) | )""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)
_OWN_FOLDER = re.compile(r"\$\{CLAUDE_SKILL_DIR\}|\{baseDir\}")


@dataclass(frozen=True)
class Skill:
    """A skill: instructions that a model can ask for by name, and a folder of files.

    One that is not `offered` is never listed for the model, so only the user can activate it.
    """

    name: str
    description: str
    body: str
    folder: Path
    offered: bool = True

    @property
    def instructions(self) -> str:
        """The text that is added to the prompt while the skill is active."""
        return (
            f"Instructions of the skill {self.name}. Its own files are in {self.folder}, which is "
            f"read-only. Read them with {ACTIVATE}, and run its scripts by their full paths.\n"
            f"{self.body}"
        )


def find_skills(folders: Iterable[Path]) -> dict[str, Skill]:
    """Read the skills in these folders, sorted by name. Each folder is a skill, or holds some.

    A skill that cannot be read, or whose name an earlier one has, is skipped with a warning.
    """
    skills: dict[str, Skill] = {}
    for root in folders:
        if not (files := skill_files(root)):
            _warn_once(f"there is no SKILL.md in {root}, or up to {_MAX_DEPTH} folders below it")
        for file in files:
            try:
                skill = _read(file)
                if (first := skills.setdefault(skill.name, skill)).folder != skill.folder:
                    raise InputError(f"{file} has the name `{skill.name}`, as {first.folder} does")
            except InputError as error:
                _warn_once(f"a skill is skipped: {error}")
    return dict(sorted(skills.items()))


def list_skills(skills: Mapping[str, Skill]) -> str:
    """The part of a system prompt that lists the skills. Empty if there are none."""
    if not skills:
        return ""
    lines = [f"- {skill.name}: {skill.description}" for skill in skills.values()]
    return "\n".join([f"Before a task that fits a skill, call {ACTIVATE}. Skills:", *lines])


def parse_skill(data: bytes, file: Path) -> Skill:
    """Parse the bytes of a SKILL.md, whose path is `file`."""
    if len(data) > _MAX_FILE_BYTES:
        raise InputError(f"{file} is larger than 1 MiB: move the details to files beside it")
    front_matter, body = _split(decode(data, str(file)), file)
    folder = file.parent.resolve()
    name = _field("name", front_matter, file).partition(" #")[0]
    if len(name := name or printable_line(file.parent.name or folder.name)) > _MAX_NAME:
        raise InputError(f"{file}: `name` is over {_MAX_NAME} characters")
    if not (description := _field("description", front_matter, file)):
        # A link may lead to any file, such as a key, and only a description marks it as a skill.
        if os.path.islink(file) or not (description := _first_paragraph(body)):
            raise InputError(f"{file} needs a `description` between lines of ---")
        _warn_once(f"{file} has no `description`, so its first paragraph is used")
    disabled = _field("disable-model-invocation", front_matter, file).lower()
    manual = re.match(r"(true|yes|on|1)\b", disabled)
    return Skill(name, description, _with_folders(body, folder), folder, offered=not manual)


def skill_files(root: Path) -> list[Path]:
    """The SKILL.md of a folder, or else those of the folders below it, the nearest first."""
    found, seen, queue = [], set(), deque([(root, 0)])
    while queue:
        folder, depth = queue.popleft()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            if not depth:
                raise InputError(f"cannot list the skills in {root}: {error.strerror}") from error
            entries = [folder / "SKILL.md"]  # reading it gives the warning
        if files := [entry for entry in entries if entry.name.lower() == "skill.md"]:
            found.append(files[0])
        elif depth < _MAX_DEPTH:
            queue += [(entry, depth + 1) for entry in entries if _may_hold_skills(entry)]
    return found


@lru_cache(1024)
def _warn_once(text: str) -> None:
    """Warn, unless that was done for another agent with the same skills."""
    log.warning("%s", text)


def _may_hold_skills(entry: Path) -> bool:
    is_broken_link = os.path.islink(entry) and not os.path.isfile(entry)
    return (os.path.isdir(entry) or is_broken_link) and entry.name not in (".git", "node_modules")


def _read(file: Path) -> Skill:
    try:
        file.stat()
        if not os.path.isfile(file):  # a pipe would block
            raise InputError(f"{file} is not a file that can be read")
        with file.open("rb") as opened:
            return parse_skill(opened.read(_MAX_FILE_BYTES + 1), file)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error


def _split(text: str, file: Path) -> tuple[str, str]:
    """The front matter, which may be absent, and the body."""
    if not (opening := _OPENING.match(text)):
        return "", text.strip()
    if not (closing := _CLOSING.search(text, opening.end())):
        raise InputError(f"{file}: the front matter needs a line of --- at its end")
    return dedent(text[opening.end() : closing.start()]), text[closing.end() :].strip()


def _field(key: str, front_matter: str, file: Path) -> str:
    """The value of one key of the front matter, on one line. Empty if there is none.

    Much published front matter is not valid YAML, so each key is read alone. Only a quoted or a
    block value is parsed. Any other is taken as typed, with its colons and `#`.
    """
    _, *parts = _KEY.split(front_matter)
    entries = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    values = [quoted + rest for name, quoted, rest in entries if name.lower() == key]
    if len(values) > 1:
        raise InputError(f"{file}: `{key}` is set twice")
    value = re.sub(r"\n#.*", "", "".join(values)).strip()
    if len(value) > _MAX_FIELD:
        raise InputError(f"{file}: `{key}` is over {_MAX_FIELD:,} characters")
    return printable_line(_unquoted(value) if value.startswith(("'", '"', "|", ">")) else value)


def _unquoted(value: str) -> str:
    """The text of a quoted or block scalar. One that is not valid YAML loses its delimiters."""
    import yaml

    with suppress(yaml.YAMLError, RecursionError, ValueError, OverflowError):  # from an escape
        if isinstance(text := yaml.load(f"key: {value}", yaml.BaseLoader)["key"], str):
            return text
    return re.sub(r"""(?s)\A(?:[|>][-+]?[ \t]*\n|(["'])(.*)\1\Z)""", r"\2", value)


def _first_paragraph(body: str) -> str:
    """The start of a body's first paragraph of prose, or else of its first heading."""
    prose = re.sub(r"(?m)^#.*", "", body).strip() or body.lstrip("# ")
    return printable_line(prose.partition("\n\n")[0][:_MAX_FIRST_PARAGRAPH])


def _with_folders(body: str, folder: Path) -> str:
    """A body with the variables filled in by which other clients name its folder, or a plugin's."""
    body = _OWN_FOLDER.sub(lambda _: str(folder), body)
    for plugin in (folder, *folder.parents):
        if os.path.isdir(plugin / ".claude-plugin"):
            return body.replace("${CLAUDE_PLUGIN_ROOT}", str(plugin))
    return body
