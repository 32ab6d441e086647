"""Titles and search, on both databases."""

import pytest
import sqlalchemy as sa

from hotseat import (
    Agent,
    Attachment,
    InputError,
    Message,
    NotFoundError,
    RoundRobin,
    Session,
    Team,
    tenant,
)
from hotseat.sessions.store import tables
from hotseat.testing import ScriptedModel
from tests.support.postgres import connected
from tests.support.running import call


async def say(store, id, prompt, reply="Fine", **options):
    agent = Agent("a", ScriptedModel(reply))
    return await agent.run(prompt, session=Session(id, store=store), **options)


async def found(store, words, **options):
    """The marked words of each session that is found."""
    return {
        match.snapshot.session_id: [match.excerpt[start:end] for start, end in match.spans]
        for match in await store.search(words, **options)
    }


async def title(store, id):
    return (await store.latest(id)).title


async def test_the_title_is_there_before_the_model_answers_and_stays(store):
    async def look() -> str:
        return await title(store, "s")

    model = ScriptedModel(call("look"), "Done")
    await Agent("a", model, tools=[look]).run("Plan\n the  trip", session=Session("s", store=store))
    await say(store, "s", "Something else")
    assert [request.messages[-1].content for request in model.requests][1:] == ["Plan the trip"]
    assert await title(store, "s") == "Plan the trip"


async def test_a_title_is_one_short_line_of_what_the_user_wrote(store):
    lease = [Attachment("lease.txt", "The tenant pays.")]
    cases = [
        ("Who pays?", {"attachments": lease}, "Who pays?"),
        ("", {"attachments": lease}, "lease.txt"),
        ("Count", {"output": {"type": "object"}}, "Count"),
        ("", {"attachments": lease, "output": {"type": "object"}}, "lease.txt"),
        ("word " * 50, {}, "word " * 11 + "word…"),
        ("漢" * 99, {}, "漢" * 59 + "…"),
        ("a\x1b[2J\0b\u202ec\ud800", {}, "a [2J b c"),
        ([Message("user", "First"), Message("assistant", "1"), Message("user", "2")], {}, "First"),
    ]
    for number, (prompt, options, expected) in enumerate(cases):
        await say(store, str(number), prompt, "{}", **options)
        assert await title(store, str(number)) == expected


async def test_a_new_title_is_kept_found_and_forked(store):
    result = await say(store, "s", "Plan the trip")
    await say(store, "later", "Hello")
    await store.rename("s", "Old name")
    await store.rename("s", " Lisbon\nin May ")
    assert [one.session_id for one in await store.sessions()] == ["later", "s"]
    await say(store, "s", "More")
    await store.fork(result.snapshot_id, "copy")
    assert [one.title for one in await store.sessions()] == [*["Lisbon in May"] * 2, "Hello"]
    assert await found(store, "lisbon trip") == {id: ["Lisbon", "trip"] for id in ("s", "copy")}
    assert await found(store, "more") == {"s": ["More"]}
    assert await found(store, "old") == {}
    for bad in ("", " \n", "x" * 201, None):
        with pytest.raises(InputError, match="1 to 200 characters"):
            await store.rename("s", bad)
    with pytest.raises(NotFoundError):
        await store.rename("nobody", "Title")


async def test_words_are_found_and_marked_in_any_script(store):
    cases = [
        ("Send the invoices (today).", "INVOICE", "invoice"),
        ("Un café à Genève", "geneve", "Genève"),
        ("Die Straße ist zu", "strasse", "Straße"),
        ("Подпишите договоры", "Договор", "договор"),
        ("请把租赁合同发给我。", "合同", "合同"),
        ("私の猫はかわいい", "猫", "猫"),
        ("用Python写", "python", "Python"),
        ("계약서를 보내 주세요", "계약서", "계약서"),
        ("กรุณาส่งสัญญาเช่าให้ฉัน", "สัญญา", "สัญญา"),
        ("أرسل الْكِتَاب غدا", "كتاب", "كِتَاب"),
        ("שלח את החוזה", "חוזה", "חוזה"),
        ("मुझे किताबें भेजो", "किताब", "किताबें"),
        ("Error E1042 in db_pool", "e1042", "E1042"),
        ("Compare it with GPT4", "gpt", "GPT"),
        ("An internationalisation bug", "internationalisation", "internationalisation"),
    ]
    for text, query, _ in cases:
        await say(store, query, "Go", f"{'filler ' * 30}{text}{' filler' * 30}")
    for _, query, marked in cases:
        assert await found(store, query) == {query: [marked]}
    for absent in ("voices", "e104", "同合", "internationalization", "invoice geneve", "'; --x"):
        assert await found(store, absent) == {}
    for bad in ("", "%*", "x" * 201):
        with pytest.raises(InputError, match="search"):
            await store.search(bad)


async def test_words_may_be_in_different_turns_and_in_a_members_answer(store):
    await say(store, "s", "About walruses", attachments=[Attachment("notes.txt", "narwhal")])
    await say(store, "s", "And?", "They eat clams.")
    [match] = await store.search("walrus clams")
    assert match.excerpt == "About walruses … They eat clams."
    assert (await found(store, "notes.txt"), await found(store, "narwhal")) == (
        {"s": ["notes", "txt"]},
        {},
    )
    model = ScriptedModel("Otters", "Seals")
    team = Team("t", [Agent(name, model) for name in "ab"], mode=RoundRobin())
    await team.run("Name one", session=Session("t", store=store))
    assert await found(store, "otter seal") == {"t": ["Otter", "Seal"]}
    assert await title(store, "t") == "Name one"


async def test_a_common_word_gives_the_newest_sessions(store):
    first = await say(store, "0", "common")
    for number in range(1, 70):
        await store.fork(first.snapshot_id, str(number))
    assert await found(store, "common fine", limit=2) == {
        id: ["common", "Fine"] for id in ("69", "68")
    }
    assert len(await found(store, "common", limit=None)) == 70


async def test_a_tenant_finds_and_renames_only_its_own(store):
    with tenant("acme"):
        await say(store, "theirs", "The merger")
        assert await found(store, "merger") == {"theirs": ["merger"]}
    assert await found(store, "merger") == {}
    with pytest.raises(NotFoundError):
        await store.rename("theirs", "Mine")


async def test_a_deleted_session_leaves_nothing_in_the_index(store, location):
    def index():
        with connected(location) as database:
            return set(database.execute(sa.select(tables.terms)))

    await say(store, "kept", "The plan")
    before = index()
    await say(store, "gone", "The merger")
    await store.rename("gone", "Secret")
    assert index() > before
    await store.delete("gone")
    assert (index(), await found(store, "merger")) == (before, {})
