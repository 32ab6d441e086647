"""Which project a configuration file belongs to. Shell completion uses it, so it imports little."""

from pathlib import Path

FILENAME = "hotseat.toml"


def nearest_project(file: Path) -> Path | None:
    """This configuration file if it exists, or else the nearest of its name in a folder above."""
    return next(filter(Path.is_file, (at / file.name for at in file.absolute().parents)), None)


def is_foreign(origin: Path, file: Path) -> bool:
    """Whether `origin` is another project's file than `file`. One that is gone is no project's."""
    if not origin.is_file():
        return False
    return not (file.is_file() and file.samefile(origin) and file.parent.samefile(origin.parent))
