"""The settings of remote models."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue

from hotseat.core.settings import ANY_CASE, Settings, Variable
from hotseat.wire.anthropic.client import CacheStrategy


def _url(text: str) -> str:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname or re.search(r"\s", text):
        raise ValueError("should be a URL such as http://127.0.0.1:8080/v1")
    if "@" in url.netloc or url.query or url.fragment:  # errors and sessions name the URL
        raise ValueError("may hold no password or query: name a key's variable in `api_key_env`")
    if url.port == 0:
        raise ValueError("should have a port from 1 to 65535")
    return text.rstrip("/")


Url = Annotated[str, AfterValidator(_url)]


class RemoteSettings(Settings):
    """The settings that every remote model has."""

    provider: Annotated[str, AfterValidator(str.lower)]
    name: str = Field(min_length=1)
    context: int = Field(ge=256)
    base_url: Url | None = None
    api_key_env: Variable | None = None
    connect_timeout: float = Field(default=10, gt=0)
    start_timeout: float = Field(default=600, gt=0)  # a CPU may read a prompt for minutes
    stall_timeout: float = Field(default=180, gt=0)  # some servers hold back a whole tool call
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)


class OpenAISettings(RemoteSettings):
    """The settings of a model on an OpenAI-compatible server."""

    base_url: Url


class AnthropicSettings(RemoteSettings):
    """The settings of a model behind Anthropic's API."""

    base_url: Url = "https://api.anthropic.com"
    cache: Annotated[CacheStrategy, ANY_CASE] = "conversation"
    cache_ttl: Annotated[Literal["5m", "1h"], ANY_CASE] = "5m"
    thinking_budget: int | None = Field(default=None, ge=1024)


def settings_of(provider: str) -> type[RemoteSettings]:
    """The settings class for a provider's name."""
    match provider.lower():
        case "openai":
            return OpenAISettings
        case "anthropic":
            return AnthropicSettings
    return RemoteSettings
