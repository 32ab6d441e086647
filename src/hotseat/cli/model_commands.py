"""Declares the commands for models, their cache and their health. Their work is in `commands/`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from hotseat.cli import flags

if TYPE_CHECKING:
    from hotseat.weights.sources import Part


@click.command
@click.argument("source")
@click.option(
    "--part",
    type=click.Choice(["model", "projector", "adapter"]),
    default="model",
    help="Which of the source's files to fetch.",
)
def pull(source: str, part: "Part") -> None:
    """Download a model, so that it starts with no network.

    SOURCE is an alias, hf:OWNER/REPO[:QUANT] or a safetensors folder. Safetensors are imported.
    """
    from hotseat.cli.commands.models import pull_model

    pull_model(source, part)


@click.group(invoke_without_command=True)
@click.pass_context
def models(context: click.Context) -> None:
    """List the aliases and the models on this machine."""
    if not context.invoked_subcommand:
        from hotseat.cli.commands.models import list_models

        list_models()


@models.command
@click.argument("source")
def remove(source: str) -> None:
    """Forget a pulled model, and delete any GGUF imported for it."""
    from hotseat.cli.commands.models import remove_model

    remove_model(source)


@click.group(invoke_without_command=True)
@click.pass_context
def cache(context: click.Context) -> None:
    """Show the KV cache on disk."""
    if not context.invoked_subcommand:
        from hotseat.cli.commands.cache import show_cache

        show_cache()


@cache.command
def clear() -> None:
    """Delete all cached KV. That costs only the time to read prompts again."""
    from hotseat.cli.commands.cache import clear_cache

    clear_cache()


@click.command
def stop() -> None:
    """Save the KV, and unload what commands have left loaded."""
    from hotseat.cli.commands.stop import stop_models

    stop_models()


@click.command
@flags.json
def health(as_json: bool) -> int:
    """Report on the running engines and circuit breakers. It starts no model."""
    from hotseat.cli.commands.health import show_health

    return show_health(as_json=as_json)


@click.command
@flags.model
@flags.config
@flags.json
def doctor(model: str | None, config: Path | None, as_json: bool) -> int:
    """Say whether this set-up will work.

    It tries the engine, the models, the cache, the sandbox, each task's check, the MCP servers and
    the store.
    """
    from hotseat.cli.commands.doctor import run_doctor

    return run_doctor(model, config, as_json=as_json)


@click.command
@flags.model
@flags.config
@click.option(
    "--tokens", type=flags.COUNT, metavar="N", default=1500, help="The length of the document."
)
@click.option(
    "--repeat",
    type=flags.COUNT,
    metavar="N",
    default=1,
    help="How many times to measure. Each row shows the run with the median ratio.",
)
@flags.json
def bench(model: str | None, config: Path | None, tokens: int, repeat: int, as_json: bool) -> None:
    """Time Hotseat beside the same engine at its stock settings. It takes minutes on a CPU."""
    from hotseat.cli.commands.bench import run_bench

    run_bench(model, config, tokens, repeat, as_json=as_json)


@click.command
@flags.model
@flags.config
@click.option(
    "--seconds", type=flags.COUNT, metavar="N", default=600, help="The most time to measure for."
)
@click.option("--show", is_flag=True, help="Show what is stored, and measure nothing.")
@click.option("--forget", is_flag=True, help="Delete what is stored, and measure nothing.")
@flags.json
def tune(
    model: str | None, config: Path | None, seconds: int, show: bool, forget: bool, as_json: bool
) -> None:
    """Find and keep a model's fastest settings on this machine."""
    from hotseat.cli.commands.tune import forget_tuning, run_tune, show_tuning

    if show and forget:
        raise click.UsageError("Give --show or --forget, not both.", click.get_current_context())
    if show:
        show_tuning(model, config, as_json=as_json)
    elif forget:
        forget_tuning(model, config, as_json=as_json)
    else:
        run_tune(model, config, seconds, as_json=as_json)


ALL = (pull, models, cache, stop, health, doctor, bench, tune)
