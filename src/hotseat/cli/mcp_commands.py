"""Declares the `hotseat mcp` commands. Their work is in `commands/`."""

from pathlib import Path

import click

from hotseat.cli import flags


@click.group(invoke_without_command=True)
@click.pass_context
def mcp(context: click.Context) -> int:
    """List the MCP servers, and log in to them."""
    return 0 if context.invoked_subcommand else int(context.invoke(list_))


@mcp.command("list")
@flags.model
@click.option("--estimate", is_flag=True, help="Estimate the tokens, and load no model.")
@flags.config
@flags.json
def list_(model: str | None, estimate: bool, config: Path | None, as_json: bool) -> int:
    """Start each server, and show its state, its tools and their cost in tokens."""
    from hotseat.cli.commands.mcp_list import list_servers

    return list_servers(config, model, estimated=estimate, as_json=as_json)


@mcp.command
@click.argument("name")
@click.option("--no-browser", is_flag=True, help="Only print the address of the login page.")
@click.option(
    "--scope", "scopes", type=flags.NAME, multiple=True, help="A further permission to ask for."
)
@flags.config
def login(name: str, no_browser: bool, scopes: tuple[str, ...], config: Path | None) -> None:
    """Log in to a server with OAuth. NAME is its name in mcp.json, or its URL."""
    from hotseat.cli.commands.mcp_login import log_in

    log_in(name, config, scopes, browser=not no_browser)


@mcp.command
@click.argument("name")
@flags.config
def logout(name: str, config: Path | None) -> None:
    """Revoke and delete a server's tokens. NAME is its name in mcp.json, or its URL."""
    from hotseat.cli.commands.mcp_login import log_out

    log_out(name, config)
