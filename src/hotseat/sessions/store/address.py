"""Parses the location of a store."""

import re
from pathlib import Path

from hotseat.core.errors import InputError
from hotseat.core.home import Home, expanded


def default_location() -> Path:
    return Home.find().folder("sessions") / "sessions.db"


def locate(store: str | Path, folder: Path) -> Path | str:
    """The path of a SQLite file, taken from `folder`, or else a PostgreSQL URL for psycopg."""
    scheme, rest = (
        found.groups() if (found := re.match(r"([\w+]+)://(.*)", str(store))) else ("", "")
    )
    if scheme.lower() in ("postgresql", "postgres", "postgresql+psycopg"):
        return f"postgresql+psycopg://{rest}"
    if scheme and scheme.lower() != "sqlite":
        raise InputError(f"a store is a SQLite file or a postgresql:// URL, not {scheme}://")
    name = rest.removeprefix("/") if scheme else str(store)
    if name.strip() in ("", ":memory:"):
        raise InputError("a SQLite store needs a file: for a session in memory, use no store")
    return folder / expanded(name)
