"""The request with which a later process sends a session's last prompt again."""

import pytest

from hotseat import Agent, Image, Message, Session, Store
from hotseat.app.rewind import last_prompt
from hotseat.prompt.attachments import Attachment
from hotseat.testing import ScriptedModel

PICTURE = Attachment("cat.png", image=Image("image/png", "iVBORw0KGgo="))
FILES = [Attachment("a.md", "```\nOne\n```"), PICTURE, Attachment("b.txt", "Two")]
SCHEMA = {"type": "object", "properties": {"b": {"type": "integer"}, "a": {"type": "string"}}}
HISTORY = [Message("user", "Hello"), Message("assistant", "Hi"), Message("user", "Count")]


@pytest.mark.parametrize("schema", [None, SCHEMA])
@pytest.mark.parametrize(
    ("prompt", "files"),
    [
        ("Count", FILES),
        ("", FILES),
        (HISTORY, []),
        ([Message("user", "Shared. Count", breakpoints=(7,))], []),
    ],
)
async def test_the_request_is_the_one_that_was_given(tmp_path, prompt, files, schema):
    async with Store(tmp_path / "store.db") as store:
        agent = Agent("a", ScriptedModel("{}"))
        await agent.run(prompt, attachments=files, output=schema, session=Session("s", store=store))
        request = (await last_prompt(store, "s", None)).request
    assert (request.input, [*request.attachments], request.schema) == (prompt, files, schema)
