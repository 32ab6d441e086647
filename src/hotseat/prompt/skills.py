"""Skills in the Agent Skills format: a folder with a SKILL.md that begins with YAML."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from hotseat.core.errors import InputError
from hotseat.core.text import read_file

ACTIVATE = "activate_skill"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)---[ \t]*(?:\n|$)(.*)", re.DOTALL)


@dataclass(frozen=True)
class Skill:
    """Only the name and description are read, so `allowed-tools` allows nothing."""

    name: str
    description: str
    body: str
    folder: Path

    @property
    def attached(self) -> str:
        return f"Instructions of the skill {self.name}:\n{self.body}"


def find_skills(folders: Iterable[Path]) -> dict[str, Skill]:
    """Each folder is a skill, or holds some. They come sorted by name."""
    skills: dict[str, Skill] = {}
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"the skills folder {folder} does not exist")
        found = _skill_files([folder]) or _skill_files(
            sorted(filter(Path.is_dir, folder.iterdir()))
        )
        if not found:
            raise InputError(f"there is no SKILL.md in {folder}, or in a folder just inside it")
        for skill in map(_read, found):
            if (first := skills.setdefault(skill.name, skill)).folder != skill.folder:
                raise InputError(
                    f"{first.folder} and {skill.folder} are both the skill {skill.name}"
                )
    return dict(sorted(skills.items()))


def catalogue(skills: Mapping[str, Skill]) -> str:
    lines = [f"- {skill.name}: {skill.description}" for skill in skills.values()]
    return (
        "\n".join([f"Before a task that fits a skill, call {ACTIVATE}. Skills:", *lines])
        if lines
        else ""
    )


def _skill_files(folders: Iterable[Path]) -> list[Path]:
    return [
        file for folder in folders for file in folder.iterdir() if file.name.lower() == "skill.md"
    ]


def _read(file: Path) -> Skill:
    import yaml

    if not (parts := _FRONT_MATTER.match(read_file(file))):
        raise InputError(f"{file} must begin with `name` and `description` between lines of ---")
    try:
        fields = yaml.load(parts[1], yaml.BaseLoader)  # every value is a string, even `no`
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{file}: {cause}; quote a value that holds a colon") from None
    fields = (
        {str(key).lower(): value for key, value in fields.items()}
        if isinstance(fields, dict)
        else {}
    )
    name, description = fields.get("name", file.parent.name), fields.get("description")
    if not (isinstance(name, str) and re.fullmatch(r"[\w-]{1,64}", name)):
        raise InputError(f"{file}: `name` must be up to 64 letters, digits and hyphens")
    if not (isinstance(description, str) and 0 < len(description.strip()) <= 1024):
        raise InputError(f"{file} needs a `description` of up to 1,024 characters")
    return Skill(name, " ".join(description.split()), parts[2].strip(), file.parent.resolve())
