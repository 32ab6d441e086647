"""The project with which the sessions of release 2 were begun, and are resumed."""

import shutil
import sys
from pathlib import Path

import hotseat
from hotseat import Agent, McpServer, Session
from hotseat.testing import ScriptedModel
from tests.support import mcp_asking
from tests.support.serving import serving

HERE = Path(__file__).parent
QUOTED = "the rent is 640 euros a month"


def lay_out(folder):
    shutil.copytree(HERE / "project", folder, dirs_exist_ok=True)


async def ask(name, id, prompt, model, spare=None, **options):
    models = {"m": model, "spare": spare or ScriptedModel()}
    async with hotseat.load("hotseat.toml", models=models) as app:
        return await app[name].run(prompt, session=Session(id, store=app.store), **options)


async def ask_at_the_desk(session, prompt, model):
    """Run an agent whose MCP server asks for a form, and then for a confirmation."""
    async with McpServer("desk", command=sys.executable, args=[mcp_asking.__file__]) as desk:
        return await Agent("host", model, tools=[desk.only("quote")]).run(prompt, session=session)


def served(model):
    config = (HERE / "project/hotseat.toml").read_text()
    return serving(Path.cwd(), config, models={"m": model, "spare": ScriptedModel()})
