"""Detection of files that hold secrets, by name and, where that leaves doubt, by content.

Paths are strings here for speed, since every file in a workspace passes through.
"""

# ruff: noqa: PTH116, PTH119, PTH123

import os
import re
import socket
import stat
import subprocess
import sys
from collections.abc import Container
from functools import lru_cache
from pathlib import PurePath

_SNIFF_BYTES = 256 << 10


def _names(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.VERBOSE | re.IGNORECASE | re.DOTALL)


_BACKUP = r"(~ | [.-](bak|backup|old|orig|save|swp|\d+))?"
_SECRET = _names(rf"""
    (
        (.*\.)? env(rc)? [.].* | .*\.env(rc)? | \.env(rc)? [-_ \d].* | \#\.env.*\#
      | \.flaskenv | \.dev\.vars.*
      | id_(rsa|dsa|ecdsa|ed25519) [^.]* | .*\.(p12|pfx|pkcs12|ppk|jks|keystore|kdbx|keytab)
      | [._]netrc | \.(git-credentials|pgpass|pypirc|htpasswd|vault-token|s3cfg|boto|my\.cnf)
      | \.?credentials(\.(json|toml|ya?ml|ini|csv))? | \.?secrets\.(json|toml|ya?ml|ini)
      | \.secrets? | client_secret.*\.json | (.*\.)?kubeconfig | .*\.tfstate
      | oauth\.sqlite3(-journal)?
    ) {_BACKUP}
""")
_HARMLESS = _names(r"""
    (.*[._-])? (examples?|sample|template|tmpl|tpl|dist|schema|j2) (\.env)?
  | .*\.([cm]?[jt]sx?|pyi?|pyc|rb|go|rs|php|java|[ch]|md|rst|html|map|pub)
  | env\. (?! (local|prod|production|staging|dev|development|test)$ ) .*(?<!\.local)
""")
_SECRET_FOLDERS = {".ssh", ".gnupg", "private-keys-v1.d", ".env.d", ".envs", ".secrets"}
_MAYBE_KEY = _names(rf"""
    (
        .*\.(pem|key|priv|private|crt|cer|asc|der|p8|pk8) | .*-[0-9a-f]{{12}}\.json
      | .*(key|secret|cred|account|private|adminsdk|rsa|ed25519).*\.(json|txt|ya?ml)
    ) {_BACKUP}
""")
_MAYBE_TOKEN = _names(r"""
    hotseat\.toml | (.*[._-])?mcp([._-].*)?\.json | claude_desktop_config\.json
  | \.npmrc | \.yarnrc\.yml | pip\.conf | .*\.tfvars
""")
_TOKEN_FILES = {(".docker", "config.json"), (".kube", "config")}
_MAYBE_STORE = _names(r".*\.(db|sqlite3?)")
_CHECKSUM = re.compile(r"[0-9a-f]{30,}")

_PRIVATE_KEY = re.compile(
    rb"-{4,5}\ ?BEGIN[A-Z0-9 ]*\ PRIVATE\ KEY.{0,200}?[A-Za-z0-9+/]{16}"
    rb"| \A\s*-{5}BEGIN[A-Z0-9 ]*\ PRIVATE\ KEY | PuTTY-User-Key-File | AGE-SECRET-KEY-1"
    rb"| \A\x30(\x82..|\x81.|.)\x02\x01[\x00\x01]",  # DER
    re.VERBOSE | re.DOTALL,
)
_KEY_START = re.compile(rb'PRIVATE KEY|PuTTY-User-Key|"service_account"|"private_key')
_BARE_KEY = re.compile(rb"\s*[\w+/=-]{20,}\s*")
_VARIABLE = re.compile(rb"\$\{[^{}]*\}")
_TOKEN = re.compile(
    rb"""
        ://[^/\s:@"']*:[^/\s@"']+@
      | (token|secret|password|passwd|api[-_]?key|access[-_]?key|key-data|auth|authorization)
        ["']?[ \t]*[:=,][ \t]*["']?(bearer[ ])?(?!bearer\b)[\w+/~.-]{4}
      | --[\w-]*(token|secret|password|key)",\s*"[^"-]
      | "(env|environment|headers|http_headers)"\s*:\s*\{[^{}]*:\s*"(?!(bearer|basic|token)?\s*")
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Stricter than `_TOKEN`, since code is full of lines such as `token = next(tokens)`.
_LITERAL_SECRET = re.compile(
    rb"""
        ://[\w.-]+:[\w%+~.-]{4,}@
      | (token|secret|password|passwd|[-_]key|apikey|bearer)
        ["']?[ \t:=]+["']? (?=[a-z_+/-]*\d) \w[\w+/-]{15}
      | ( (?-i: TOKEN|SECRET|PASSWORD|PASSWD|_PASS|_PWD|(API|ACCESS|SECRET)_?KEY) =
        | sshpass[ ]+-p[ ]* | --password[ =] | curl[ ].{0,200}(-u|--user)[ ]+["']?[\w.@-]+:
        ) ["']? \w[^\s"']{3}
      | \b (?-i: gh[pousr]_|github_pat_|glpat-|xox[abp]-|sk-|hf_|pypi-|AKIA)
        (?=[a-z_-]{0,40}\d) [\w-]{16}
    """,
    re.VERBOSE | re.IGNORECASE,
)
_PRIVATE_NAME = _names(r"""
    \.(aws|azure|kube|docker|config|condarc|gitconfig) | auth\.(toml|json) | uv\.toml
  | .*\.sock(et)?
""")


def has_secret_name(path: str) -> bool:
    """Whether a file at this path is secret, whatever it holds."""
    folder, name = os.path.split(path)
    above, parent = os.path.split(folder.lower())
    if parent.startswith(".") and os.path.basename(above) == ".envs":  # as in .envs/.production
        parent = ".envs"
    if _SECRET.fullmatch(name) or parent in _SECRET_FOLDERS:
        return not is_example(name)
    return False


def is_example(name: str) -> bool:
    """Whether a name is that of a template, source code or a public key."""
    return bool(_HARMLESS.fullmatch(name))


def may_be_secret(path: str, siblings: Container[str]) -> bool:
    """Whether a file is worth giving to `is_secret`.

    This test is cheap, and is made only when the file's folder has changed.
    """
    name = os.path.basename(path)
    if has_secret_name(path) or _MAYBE_KEY.fullmatch(name) or _may_hold_token(path):
        return True
    if _MAYBE_STORE.fullmatch(name) or f"{name}-wal" in siblings or f"{name}.pub" in siblings:
        return True
    if is_example(name) or _CHECKSUM.fullmatch(name) or name.endswith("-shm"):
        return False
    return bool(_KEY_START.search(read_start(path, 96)))  # a key may have any name


def is_secret(path: str) -> bool:
    """Whether a file, or the target of a link, must be hidden.

    That is so for an env file, a key, credentials, a session store, and a socket that something
    listens on.
    """
    try:
        status = os.stat(path)
    except OSError:
        return False
    if stat.S_ISSOCK(status.st_mode):
        return _is_bound(path)
    if stat.S_ISDIR(status.st_mode):
        return False
    if has_secret_name(path):
        return True
    return stat.S_ISREG(status.st_mode) and _secret_kind(path, version(status)) is not None


def store_files(path: str) -> list[str]:
    """A session store's database and the files that SQLite keeps beside it, if this is one."""
    try:
        is_store = _secret_kind(path, version(os.stat(path))) == "store"
    except OSError:
        return []
    return [path + end for end in ("", "-wal", "-shm", "-journal")] if is_store else []


def holds_token(path: str) -> bool:
    """Whether a configuration file has a literal password, token or MCP server variable."""
    return bool(_TOKEN.search(_VARIABLE.sub(b"", read_start(path, _SNIFF_BYTES))))


def has_literal_secret(program: str) -> bool:
    """Whether a program is a script with a password, a token or a private key in its text."""
    if read_start(program, 2) != b"#!":
        return False
    text = read_start(program, _SNIFF_BYTES)
    found = _LITERAL_SECRET.search(text) or _PRIVATE_KEY.search(text)
    return bool(found) or has_secret_name(program)


def is_private_path(path: str) -> bool:
    """Whether a path's name is that of a place where credentials are usually kept."""
    names = PurePath(path).parts
    in_private = any(name in _SECRET_FOLDERS or _PRIVATE_NAME.fullmatch(name) for name in names)
    return in_private or _may_hold_token(path) or has_secret_name(path)


def version(status: os.stat_result) -> tuple[int, ...]:
    """A value that changes whenever a file or folder does. No program can set a ctime back."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_start(path: str | os.PathLike[str], size: int) -> bytes:
    """The first bytes of a regular file, and nothing for anything else."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return b""
        file = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
        with open(file, "rb", buffering=0) as opened:
            return opened.read(size) or b""
    except (OSError, ValueError):
        return b""


def is_open_database(path: str) -> bool:
    """Whether SQLite may have this file locked.

    This process must then not open it, because closing any descriptor of a file drops all of a
    process's locks on it.
    """
    return path.endswith("-shm") or any(os.path.lexists(path + end) for end in ("-wal", "-journal"))


def _may_hold_token(path: str) -> bool:
    folder, name = os.path.split(path)
    return bool(_MAYBE_TOKEN.fullmatch(name)) or (os.path.basename(folder), name) in _TOKEN_FILES


@lru_cache(1 << 14)
def _secret_kind(path: str, _version: tuple[int, ...]) -> str | None:
    """Classify a file by its content, as "store", "key", "token", "unknown" or None if harmless."""
    name = os.path.basename(path).lower()
    if not os.access(path, os.R_OK):  # a command could make it readable
        return "unknown"
    if is_open_database(os.path.realpath(path)):
        head = f"import sys; sys.stdout.buffer.write(open(sys.argv[1], 'rb').read({_SNIFF_BYTES}))"
        command = [sys.executable, "-I", "-S", "-c", head, path]
        start = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout
    else:
        start = read_start(path, _SNIFF_BYTES)
    if start.startswith(b"SQLite format 3"):
        return "store" if b"hotseat_snapshots" in start else None
    if is_example(name):
        return None
    if _PRIVATE_KEY.search(start):
        return "key"
    if name.endswith(".key") and "pub" not in name and _BARE_KEY.fullmatch(start):
        return "key"
    return "token" if _may_hold_token(path) and holds_token(path) else None


def _is_bound(path: str) -> bool:
    """Whether something listens on a Unix socket.

    A datagram socket's `connect` sends nothing, so the listener does not notice the test.
    """
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect(path)
        except OSError as error:
            return not isinstance(error, ConnectionRefusedError)
    return True
