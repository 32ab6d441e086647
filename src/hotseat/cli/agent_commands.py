"""Declares the commands that run or serve agents. Their work is in `commands/`."""

from pathlib import Path

import click

from hotseat.cli import flags
from hotseat.cli.startup import uses_a_model


@click.command
@flags.prompt
@flags.agent
@flags.files
@flags.model
@flags.config
@flags.session()
@flags.latest
@flags.schema
@click.option(
    "--resource",
    "resources",
    nargs=2,
    multiple=True,
    metavar="SERVER URI",
    help="Attach a resource of one of the agent's MCP servers.",
)
@click.option("--rounds", type=flags.COUNT, metavar="N", help="In place of the team's own bound.")
@click.option("--to", type=flags.NAME, help="The one member of the team who is to answer.")
@click.option(
    "--in-parts",
    is_flag=True,
    help="Have the team review attachments that are longer than the window, part by part.",
)
@flags.detach
@flags.stats
@flags.json
@uses_a_model
def run(
    prompt: str,
    agent: str | None,
    files: tuple[Path, ...],
    model: str | None,
    config: Path | None,
    session: str | None,
    latest: bool,
    schema: Path | None,
    resources: tuple[tuple[str, str], ...],
    rounds: int | None,
    to: str | None,
    in_parts: bool,
    detach: bool,
    stats: bool,
    as_json: bool,
) -> int:
    """Give an agent or a team one prompt.

    Piped input is attached to PROMPT, or stands in for it.
    """
    from dataclasses import replace

    from hotseat.app.project import CliOptions
    from hotseat.cli.commands.run import build_run_request, run_turn
    from hotseat.cli.session_ids import session_to_run

    session = session_to_run(config, session, latest=latest)
    options = CliOptions(config, agent, model)
    run_request = build_run_request(options, prompt, files, session, schema)
    run_request = replace(run_request, rounds=rounds, to=to, in_parts=in_parts)
    if resources:
        import asyncio

        from hotseat.cli.commands.mcp_input import with_resources

        run_request = asyncio.run(with_resources(options, run_request, resources))
    return run_turn(options, run_request, detach=detach, stats=stats, as_json=as_json)


@click.command
@flags.agent
@flags.files
@flags.model
@flags.config
@flags.session()
@flags.latest
@flags.stats
@uses_a_model
def chat(
    agent: str | None,
    files: tuple[Path, ...],
    model: str | None,
    config: Path | None,
    session: str | None,
    latest: bool,
    stats: bool,
) -> int:
    """Talk with an agent or a team."""
    from hotseat.app.project import CliOptions
    from hotseat.cli.commands.chat import run_chat
    from hotseat.cli.session_ids import session_to_run

    session = session_to_run(config, session, latest=latest)
    return run_chat(CliOptions(config, agent, model), files, session, stats=stats)


@click.command
@click.argument("more_files", type=flags.PATH, nargs=-1, metavar="[FILE]...")
@flags.agent
@flags.files
@flags.model
@flags.config
@flags.session("The session that will go on.")
@flags.json
@uses_a_model
def warm(
    more_files: tuple[Path, ...],
    agent: str | None,
    files: tuple[Path, ...],
    model: str | None,
    config: Path | None,
    session: str | None,
    as_json: bool,
) -> int:
    """Read now what a later run will need.

    A question about the same files, in the same order, then starts at once.
    """
    from hotseat.app.project import CliOptions
    from hotseat.cli.commands.warm import warm_cache
    from hotseat.cli.session_ids import session_to_run

    if more_files and len(files) > 1:  # the parser does not say how they were interleaved
        raise click.UsageError(
            "The files' order matters: put all after one -f, or each after its own.",
            click.get_current_context(),
        )
    options = CliOptions(config, agent, model)
    session = session_to_run(config, session)
    return warm_cache(options, [*files, *more_files], session, as_json=as_json)


@click.command
@flags.prompt
@flags.agent
@flags.files
@flags.model
@flags.config
@flags.session("The session that it would continue.")
@flags.schema
@click.option("--shadow", type=flags.PATH, help="A second configuration, to compare with.")
@flags.json
@uses_a_model
def explain(
    prompt: str,
    agent: str | None,
    files: tuple[Path, ...],
    model: str | None,
    config: Path | None,
    session: str | None,
    schema: Path | None,
    shadow: Path | None,
    as_json: bool,
) -> None:
    """Show what `run` would send, and what each part costs.

    Nothing is sent or stored. Without PROMPT or piped input, it is "Hello".
    """
    from hotseat.app.project import CliOptions
    from hotseat.cli.commands.explain import explain_turn
    from hotseat.cli.commands.run import build_run_request
    from hotseat.cli.session_ids import full_id

    session = session and full_id(config, session)
    options = CliOptions(config, agent, model)
    run_request = build_run_request(options, prompt, files, session, schema, default="Hello")
    explain_turn(options, run_request, shadow, stored=bool(session), as_json=as_json)


@click.command("eval")
@click.argument("cases", type=flags.PATH)
@click.option(
    "-a",
    "--agent",
    "agents",
    type=flags.NAME,
    multiple=True,
    shell_complete=flags.complete_agent,
    help="An agent or team of the configuration. Repeat it to compare.",
)
@click.option(
    "-m",
    "--model",
    "models",
    type=flags.NAME,
    metavar="MODEL",
    multiple=True,
    help="The model for all agents, as for `run`. Repeat it to compare.",
)
@click.option(
    "--config",
    "configs",
    type=flags.PATH,
    multiple=True,
    help="A configuration other than ./hotseat.toml. Repeat it to compare.",
)
@click.option(
    "--repeat", type=flags.COUNT, default=1, metavar="N", help="How often to run each case."
)
@click.option(
    "--allow",
    type=flags.NAME,
    metavar="TOOL",
    multiple=True,
    help="Run a tool that needs approval, or acts outside the copy. A name or a glob; may be "
    "repeated.",
)
@click.option("--restart", is_flag=True, help="Drop the results of an interrupted evaluation.")
@flags.json
@uses_a_model
def evaluate(
    cases: Path,
    agents: tuple[str, ...],
    models: tuple[str, ...],
    configs: tuple[Path, ...],
    repeat: int,
    allow: tuple[str, ...],
    restart: bool,
    as_json: bool,
) -> int:
    """Measure how often an agent or a team is right.

    Each line of CASES is a JSON object with a `prompt`, optional `files`, and any of `contains`,
    `equals`, `matches`, `calls` and `check`. Each case runs in a fresh session, and in a copy of
    the workspace. The exit code is 4 if any fails.
    """
    from hotseat.cli.commands.evaluate import EvalOptions, combinations, run_evaluations

    options = EvalOptions(cases, repeat, allow, restart, as_json)
    return run_evaluations(combinations(configs, agents, models), options)


@click.command
@click.option(
    "--host",
    type=flags.NAME,
    metavar="HOST",
    help="The address to listen on, in place of 127.0.0.1.",
)
@click.option(
    "--port",
    type=flags.WholeNumber(0, 65535),
    metavar="N",
    help="The port to listen on, in place of 8377. 0 takes any that is free.",
)
@flags.model
@flags.config
def serve(host: str | None, port: int | None, model: str | None, config: Path | None) -> None:
    """Serve the models and agents over HTTP.

    It answers OpenAI's and Anthropic's clients, and has a console for a browser.
    """
    from hotseat.app.project import CliOptions
    from hotseat.cli.commands.serve import serve_project

    serve_project(CliOptions(config, model=model), host, port)


@click.command
@click.option(
    "-m",
    "--model",
    "models",
    type=flags.NAME,
    metavar="MODEL",
    multiple=True,
    help="A model to host. May be repeated. Without it, all that load on this machine.",
)
@click.option(
    "--slots",
    type=flags.COUNT,
    metavar="N",
    help="How many runs to take at once for each model, in place of the model's own slots.",
)
@flags.config
def worker(models: tuple[str, ...], slots: int | None, config: Path | None) -> None:
    """Host models for a cluster, and take its work."""
    from hotseat.cli.commands.worker import run_worker

    run_worker(config, models, slots)


@click.command
@flags.config
def top(config: Path | None) -> None:
    """Watch the cache of a server or a loaded model, live."""
    from hotseat.app.project import CliOptions
    from hotseat.cli.commands.top import show_top

    show_top(CliOptions(config))


@click.command
@click.option("-m", "--model", type=flags.NAME, metavar="SOURCE", help="The source of its model.")
@click.option(
    "--prompts",
    is_flag=True,
    help="Instead, copy the bundled system prompts into prompts/, to edit.",
)
def init(model: str | None, prompts: bool) -> None:
    """Write a commented hotseat.toml in this folder."""
    from hotseat.cli.commands.init import write_prompts, write_starter

    if prompts and model is not None:
        raise click.UsageError("--prompts writes no configuration, so it takes no --model.")
    if prompts:
        write_prompts()
    else:
        write_starter(model)


ALL = (run, chat, warm, explain, evaluate, serve, worker, top, init)
