"""The prompts that `chat` keeps between runs."""

from hotseat.core.home import Home
from hotseat.sessions.prompt_history import recent_prompts, save_prompt


async def test_prompts_are_in_order_despite_a_torn_line_and_go_with_a_remote_deletion():
    async def find(session_id):
        return session_id != "deleted"

    save_prompt("store", "a", "one")
    [file] = (folder := Home.find().folder("history")).iterdir()
    file.write_bytes(file.read_bytes() + b'\n[1.0, "a", "cut sh')
    save_prompt("store", "b", "two\n\udcff")
    save_prompt("store", "deleted", "secret")
    save_prompt("another store", "deleted", "theirs")
    save_prompt("store", "a", "three")
    assert await recent_prompts("store", find) == ["one", "two\n\udcff", "three"]
    kept = "".join(file.read_text() for file in folder.iterdir())
    assert ("secret" in kept, "theirs" in kept) == (False, True)
