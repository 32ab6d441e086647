"""The commands and flags that concern models, their cache and their health."""

from typing import Literal

from cyclopts import App

from hotseat.cli.flags import ConfigPath, Count, Json, ModelName

models_app = App("models", help="List the aliases and the models on this machine.")
cache_app = App("cache", help="Show the KV cache on disk.")


def add_to(app: App) -> None:
    for command in (pull, models_app, cache_app, health, doctor, bench):
        app.command(command)


def pull(source: str, /, *, part: Literal["model", "projector", "adapter"] = "model") -> None:
    """Download a model, and import it if it has to be, so that it starts with no network.

    Args:
        source: An alias, `hf:OWNER/REPO[:QUANT]` or a safetensors folder.
        part: Which of the source's files to fetch.
    """
    from hotseat.cli.models import pull_model

    pull_model(source, part)


@models_app.default
def models() -> None:
    from hotseat.cli.models import list_models

    list_models()


@models_app.command
def remove(source: str, /) -> None:
    """Forget a pulled model, and delete the GGUF that was imported for it.

    Args:
        source: The model, as it was pulled.
    """
    from hotseat.cli.models import remove_model

    remove_model(source)


@cache_app.default
def cache() -> None:
    from hotseat.cli.cache import show_cache

    show_cache()


@cache_app.command
def clear() -> None:
    """Delete all cached KV. That costs only the time to read prompts again."""
    from hotseat.cli.cache import clear_cache

    clear_cache()


def health(*, json: Json = False) -> int:
    """Report on the engines and circuit breakers of the running processes. It starts no model."""
    from hotseat.cli.health import show_health

    return show_health(as_json=json)


def doctor(*, model: ModelName = None, config: ConfigPath = None, json: Json = False) -> int:
    """Try the engine, the models, the cache, the sandbox, the MCP servers and the store."""
    from hotseat.cli.doctor import run_doctor

    return run_doctor(model, config, as_json=json)


def bench(
    *,
    model: ModelName = None,
    config: ConfigPath = None,
    tokens: Count = 1500,
    repeat: Count = 1,
    json: Json = False,
) -> None:
    """Time Hotseat beside the same engine at its stock settings. It takes minutes on a CPU.

    Args:
        tokens: The length of the document.
        repeat: How many times to measure. Each row shows the run with the median ratio.
    """
    from hotseat.cli.bench import run_bench

    run_bench(model, config, tokens, repeat, json=json)
