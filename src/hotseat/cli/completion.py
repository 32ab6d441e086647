"""Shell completion of agents and sessions.

It runs at each Tab, so it reads the configuration as plain TOML and the store with its driver
alone. It imports none of the project's code, changes nothing, and offers nothing after an error.
"""

import json
import re
import shlex
import sqlite3
import tomllib
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import click
from click.shell_completion import (
    BashComplete,
    CompletionItem,
    FishComplete,
    ZshComplete,
    add_completion_class,
)

from hotseat.app.project_file import FILENAME, is_foreign, nearest_project
from hotseat.core.errors import HotseatError
from hotseat.core.home import expanded
from hotseat.sessions.store.address import default_location, locate

_OFFERED = 50
_SESSIONS = (
    "SELECT id, title, origin FROM hotseat_sessions WHERE tenant = '' AND substr(id, 1, ?) = ? "
    "ORDER BY updated DESC"
)
_ZSH = """\
%(complete_func)s() {
    local line
    local -a offers
    compset -P 1 '--*='
    for line in ${(f)"$(env COMP_WORDS="${words[*]}" COMP_CWORD=$((CURRENT-1)) \
%(complete_var)s=zsh_complete %(prog_name)s)"}; do
        [[ $line == plain,* ]] || { _files; return }
        offers+=("${line#plain,}")
    done
    _describe -V %(prog_name)s offers
}

compdef %(complete_func)s %(prog_name)s
"""
_FISH = """\
function %(complete_func)s
    set -l word (commandline -ct)
    set -l flag (string match -r -- '^--[^=]*=' "$word")
    for line in (env COMP_WORDS=(commandline -cp | string collect) COMP_CWORD="$word" \
%(complete_var)s=fish_complete %(prog_name)s)
        if set -l offer (string replace -r -- '^plain,' '' $line)
            printf '%%s\\n' "$flag$offer"
        else
            complete -C "'' $word"
        end
    end
end

complete --no-files --command %(prog_name)s --arguments "(%(complete_func)s)"
"""


@add_completion_class
class _Bash(BashComplete):
    """Click's completion for bash, which also quotes its words and understands `--flag=VALUE`."""

    def get_completion_args(self) -> tuple[list[str], str]:
        words, incomplete = super().get_completion_args()
        return [word for word in words if word != "="], incomplete

    def format_completion(self, item: CompletionItem[Any]) -> str:
        is_plain = all(character.isalnum() or character in "-_." for character in item.value)
        word = item.value if is_plain else shlex.quote(item.value)
        return f"{item.type},{word}".replace("\\", "\\\\")  # the script's `read` unescapes it


@add_completion_class
class _Zsh(ZshComplete):
    """Completion for zsh. Click's own script would delete the flag of `--flag=VALUE`."""

    source_template = _ZSH

    def format_completion(self, item: CompletionItem[str]) -> str:
        word, meaning = (re.sub(r"[\\:]", r"\\\g<0>", one) for one in (item.value, item.help or ""))
        return f"{item.type},{word}:{' '.join(meaning.split())}".removesuffix(":")


@add_completion_class
class _Fish(FishComplete):
    """Completion for fish. Click's own script cuts words at commas, and misses `--flag=` or `~`."""

    source_template = _FISH


def agents(context: click.Context, beginning: str) -> list[str]:
    """The agents and teams whose names have this beginning."""
    _, config = _configuration(context)
    tables = (config.get(kind) for kind in ("agents", "teams"))
    names = (name for table in tables if isinstance(table, dict) for name in table)
    return [name for name in names if name.startswith(beginning) and name.isprintable()]


def sessions(context: click.Context, beginning: str) -> list[CompletionItem[str]]:
    """This project's newest sessions whose ids have this beginning, with their titles."""
    file, config = _configuration(context)
    project = nearest_project(file)

    @cache
    def is_ours(origin: str | None) -> bool:
        return not (project and origin and is_foreign(Path(json.loads(origin)["file"]), project))

    try:
        store = config.get("store")
        location = locate(store, file.absolute().parent) if store else default_location()
        rows = _query(location, (len(beginning), beginning))
        own = [(id, title) for id, title, origin in rows if is_ours(origin)]
    except (HotseatError, ImportError, OSError, ValueError, sqlite3.Error):
        return []
    return [CompletionItem(id, help=title) for id, title in own[:_OFFERED]]


def _configuration(context: click.Context) -> tuple[Path, dict[str, Any]]:
    named = context.params.get("config")
    file = expanded(named) if isinstance(named, Path) else Path(FILENAME)
    try:
        return file, tomllib.loads(file.read_text("utf-8-sig")) if file.is_file() else {}
    except (OSError, ValueError):
        return file, {}


def _query(location: Path | str, values: tuple[int, str]) -> list[Any]:
    if isinstance(location, Path):
        # Without a log nobody has it open, and a reader must not leave a log behind.
        mode = "mode=ro" if Path(f"{location.resolve()}-wal").exists() else "mode=ro&immutable=1"
        with closing(sqlite3.connect(f"{location.as_uri()}?{mode}", uri=True, timeout=1)) as file:
            return file.execute(_SESSIONS, values).fetchall()
    import psycopg

    try:
        with psycopg.connect(location.replace("+psycopg", "", 1), connect_timeout=2) as server:
            return server.execute(_SESSIONS.replace("?", "%s"), values).fetchall()
    except psycopg.Error:
        return []
