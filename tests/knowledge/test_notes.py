"""Notes: keeping them, recalling them, and being told of them."""

import pytest

from hotseat import Workspace, tenant
from tests.support.knowledge import ask, put
from tests.support.running import call, outcome_of


async def recall(query):
    return (await outcome_of(call("recall", query=query), memory="notes"))[1]


async def test_notes_are_files_that_the_user_can_edit_and_the_index_follows(project):
    folder = put(project / "notes/pets/Cat.MD", "# Cat\nThe cat is Miso.\n猫の名前\n").parents[1]
    for text in ("Likes cycling.", "Lives in Oslo.", "Likes cycling."):
        await outcome_of(call("remember", title="../About Ada", text=text), memory=folder)
    ada = folder / "about-ada.md"
    assert ada.read_text() == "# ../About Ada\n\nLikes cycling.\n\nLives in Oslo.\n"
    cat = "Note pets/Cat.MD:\n```\n# Cat\nThe cat is Miso.\n猫の名前\n```"
    assert await recall('what is "MISO" OR (') == await recall("名前") == cat
    assert (await recall("cycl")).startswith("Note about-ada.md")

    put(folder / "pets/Cat.MD", "The cat is called Tofu.\n")
    ada.unlink()
    assert await recall("Miso Oslo") == "No note matches."
    assert "Tofu" in await recall("tofu")


async def test_a_tenant_has_notes_of_its_own():
    with tenant("acme"):
        await outcome_of(call("remember", title="t", text="Secret plan"), memory="notes")
        assert "Secret" in await recall("plan")
    assert await recall("plan") == "No note matches."


@pytest.mark.parametrize("query", ["北京 天气", "किताब हिन्दी", "Go S3", "Go version", "ес"])  # noqa: RUF001
async def test_recall_finds_short_words_and_words_with_marks(project, query):
    put(project / "notes/note.md", "北京的天气 किताब Go on S3, ЕС")  # noqa: RUF001
    assert (await recall(query)).startswith("Note note.md")


async def test_only_the_notes_that_bear_on_a_prompt_are_supplied(project):
    put(project / "notes/me.md", "My name is Sam")
    put(project / "notes/pet.md", "My cat is black")
    shown, events = await ask("What is my name?", [], memory="notes")
    assert shown == "Note me.md:\n```\nMy name is Sam\n```\n\nWhat is my name?"
    assert not any(event.type == "run_warned" for event in events)
    assert (await ask("What is my age?", [], memory="notes"))[0] == "What is my age?"


async def test_notes_that_are_hidden_from_tools_as_a_whole_are_still_the_agents(project):
    put(project / "notes/me.md", "My name is Sam")
    whole, one = (Workspace(hide=[path]) for path in ("notes", "notes/me.md"))
    assert "Sam" in (await ask("name", [], memory="notes", workspace=whole))[0]
    assert "Sam" not in (await ask("name", [], memory="notes", workspace=one))[0]
