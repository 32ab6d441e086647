"""Detection of credentials in an MCP server's settings, and masking of secrets in its output."""

import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, unquote

# Such as API_KEY and --token, but not KEYBOARD or AUTH_USER.
_NAME = (
    r"(?i)(?:key|token|secret|password|passwd|passphrase|credential|auth|authorization|cookie"
    r"|(?<![a-z])(?:pat|pass|pwd|sig))s?(?![a-z])"
    r"(?!.*(?:[-_]id|name|user|email|type|method|mode|host|file|path|dir)$)"
)
_MIN_SECRET_LENGTH = 6  # hiding every "1" and "true" would garble the message


def credentials_in(settings: Iterable[tuple[str, str]]) -> set[str]:
    """The values that are named as credentials, and the passwords and keys inside others.

    Masking alters a tool's result, so words, numbers, paths and URLs that it may well hold for
    another reason are not counted.
    """
    values = {value for name, text in settings for value in _named_as_credentials(name, text)}
    ordinary = r".{0,7}|[A-Za-z_]{1,15}|[0-9]{1,10}|(?:~?/[\w. -]+){2,}/?|https?://.*"
    return {value for value in values if not re.fullmatch(ordinary, value)}


def masked(text: str, secrets: Iterable[str]) -> str:
    """The text with `***` for each secret, also where JSON or a URL has escaped it."""
    forms = {
        form
        for secret in tuple(secrets)  # another thread may add a refreshed token
        if len(secret) >= _MIN_SECRET_LENGTH
        for form in (secret, json.dumps(secret)[1:-1], quote(secret, safe="", errors="replace"))
    }
    for form in sorted(forms, key=len, reverse=True):
        text = text.replace(form, "***")
    return text


def _named_as_credentials(name: str, text: str) -> Iterator[str]:
    if re.search(_NAME, name):
        yield re.sub(r"(?i)^(?:bearer|basic|token) +", "", text.strip())
    for password in re.findall(r"://[^/:@\s]*:([^/\s]+)@", text):
        yield from (password, unquote(password))
    # As in --token=VALUE, ?key=VALUE, Password=VALUE; and "Authorization": "Bearer VALUE".
    pair = r"""(?<![\w-])([\w-]++)(?=["']?[=:] *["']?(?:Bearer |Basic )?([^\s"'&;]+))"""
    for inner, value in re.findall(pair, text):
        if re.search(_NAME, inner):
            yield from (value, unquote(value))
