"""`hotseat serve`: runs the HTTP server until a stop signal."""

import asyncio
import logging
import os
import shlex
from ipaddress import ip_address
from urllib.parse import quote

from hotseat.app.local_runs import LocalRuns
from hotseat.app.project import CliOptions, Project
from hotseat.cli.destination import cluster_runs
from hotseat.cli.signals import on_stop_signals
from hotseat.cli.ui.progress import StartupBar
from hotseat.cli.ui.terminal import note, out, write
from hotseat.cli.ui.usage import describe_model
from hotseat.core.errors import DownloadError, EngineError
from hotseat.core.home import Home
from hotseat.host.host import ModelHost
from hotseat.server.auth import KEY_VARIABLE, Keys
from hotseat.server.gateway.routes import Catalogue
from hotseat.server.server import Server, listen
from hotseat.wire.json import dumps


def serve_project(options: CliOptions, host: str | None, port: int | None) -> None:
    logging.getLogger("uvicorn.error").setLevel(logging.ERROR)  # or it logs each stray connection
    asyncio.run(_serve(options, host, port))


async def _serve(options: CliOptions, host: str | None, port: int | None) -> None:
    bar = StartupBar()
    async with Project(options, bar.show_load, resident=False) as project:
        local, settings = project.local, project.local.config.server
        keys, host = Keys.take(os.environ, settings, Home.find()), host or settings.host
        with listen(host, settings.port if port is None else port) as listener:
            if not ip_address(listener.getsockname()[0]).is_loopback:
                note(f"Other machines can reach {host}, and nothing is encrypted.", "yellow")
            server = Server(local, keys, listener, host, cluster_runs(local))
            with bar:
                await _load_default_model(local)
            with on_stop_signals(server.stop):
                async with server:
                    _announce(server, keys)
                    await server.stop.requested.wait()
                    note("Stopping once the work under way is done. Ctrl-C cuts it short.")


async def _load_default_model(local: LocalRuns) -> None:
    """Load the default model before serving.

    It is skipped if the configuration never names it, since it might have to be downloaded.
    """
    config = local.config
    is_named = config.model or config.default_model in config.models
    if not is_named and (config.agents or config.models):
        return
    if isinstance(host := local.app._models[config.default_model], ModelHost):
        try:
            note(describe_model(await host.open()))
        except (EngineError, DownloadError) as error:
            if not any(agent.fallbacks for agent in config.agents.values()):
                raise
            note(f"warning: {error}", "yellow")


def _announce(server: Server, keys: Keys) -> None:
    """Print the server's address, and how to point clients at it.

    The key is printed only to a terminal, since anything else may be a log that others can read.
    """
    stored = f'"$(cat {shlex.quote(str(keys.file))})"' if keys.file else f'"${KEY_VARIABLE}"'
    shown = out.file.isatty()
    key = shlex.quote(keys.main) if shown else stored
    fragment = quote(keys.main, safe="") if shown else f"KEY, where KEY is {stored}"
    name = server.service.config.model_names[0]  # the default one, if the gateway serves it
    url, context = server.url, Catalogue(server.service).context(name)
    head = f"Serving at {url}\nConsole: {url}/#key={fragment}\n\n"
    write(head + client_settings(url, key, name, context))


def client_settings(url: str, key: str, name: str, context: int | None) -> str:
    """The lines that point a shell's clients at a served model. `key` is quoted already."""
    model = shlex.quote(name)
    return (
        f"# OpenAI clients, with the model {model}\n"
        f"export OPENAI_BASE_URL={url}/v1 OPENAI_API_KEY={key}\n"
        "# Anthropic clients\n"
        f"export ANTHROPIC_BASE_URL={url} ANTHROPIC_API_KEY={key} ANTHROPIC_MODEL={model}\n"
        "# Codex, which also needs OPENAI_API_KEY\n"
        f'codex() {{ command codex {_codex_options(url, name, context)} "$@"; }}\n'
    )


def _codex_options(url: str, model: str, context: int | None) -> str:
    """Codex's settings, as the options that override its own file. Each value is TOML."""
    settings = {
        "model": model,
        "model_context_window": context,
        "model_provider": "hotseat",
        "model_providers.hotseat.name": "Hotseat",
        "model_providers.hotseat.base_url": f"{url}/v1",
        "model_providers.hotseat.env_key": "OPENAI_API_KEY",
        "web_search": "disabled",
    }
    pairs = (f"{key}={dumps(value)}" for key, value in settings.items() if value)
    return " \\\n  ".join(f"-c {shlex.quote(pair)}" for pair in pairs)
