"""An agent that runs given commands in a folder, outside the sandbox so that it is quick."""

import subprocess

from hotseat import Agent, Session
from hotseat.testing import ScriptedModel
from tests.support.running import call


def coder(project, *steps, name="coder", tools=("files", "shell"), sandbox="direct", **settings):
    model = ScriptedModel(*steps)
    return Agent(
        name, model, tools=tools, workspace=project, allow=["*"], sandbox=sandbox, **settings
    )


def shell(command):
    return call("shell", command=command)


async def work(project, *commands, session=None, **settings):
    """Run each command in a turn of its own, and return the session."""
    session = session or Session()
    for command in commands:
        result = await coder(project, shell(command), "Done", **settings).run("Go", session=session)
        assert result.output == "Done"
    return session


def git(folder, *arguments, stdin=b""):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", *arguments]
    return subprocess.run(
        command, cwd=folder, input=stdin, stdout=subprocess.PIPE, check=True
    ).stdout
