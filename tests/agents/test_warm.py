"""`warm`, on the real engine: a later turn reads only its question, and nothing else happens."""

import pytest

from hotseat import (
    Agent,
    Attachment,
    ContextOverflowError,
    InputError,
    Message,
    ModelHost,
    NotFoundError,
    OpenAIModel,
    Ralph,
    RoundRobin,
    Session,
    Store,
    Team,
    TeamTask,
    ToolCall,
    ToolContext,
)
from hotseat.testing import ScriptedModel
from tests.support import remote, tiny, tiny_parts
from tests.support.tiny import IN_WORDS, words

pytestmark = pytest.mark.slow

DOCUMENT = Attachment("d.txt", words(900))
ASKED = len("Why?") + 13  # and the template's closing tokens


def look(name: str) -> str:
    """Look a name up."""
    raise AssertionError("no tool may run")


def member(name, model, **options):
    return Agent(name, model, instructions="Be brief.", max_tokens=20, **IN_WORDS | options)


async def test_after_a_restart_each_question_about_the_files_reads_only_itself(any_model):
    seen = []
    async with ModelHost(any_model, slots=1) as host:
        agent = member("a", host)
        ahead = await agent.warm(attachments=[DOCUMENT], on_event=seen.append)
        await host.unload()
        results = [await agent.run(ask, attachments=[DOCUMENT]) for ask in ("Why?", "How?")]
    assert all(result.usage.evaluated_tokens <= ASKED + 1 for result in results)
    progress = [event.processed for event in seen if event.type == "prompt_progress"]
    assert progress == [0, 256, 512, 768, ahead.input_tokens]
    reported = [result.model_calls[0].cache.read_ahead for result in results]
    assert reported == [results[0].usage.cached_tokens, 0]


@pytest.mark.parametrize("mode", ["native", "json"])
async def test_the_tools_and_the_world_state_are_read_ahead_too(mode, tmp_path):
    model = tiny.write_model(tmp_path / "m.gguf", "hybrid", template=tiny.TOOLS)
    async with ModelHost(model) as host:
        agent = member("a", host, tools=[look], tool_call_mode=mode, max_steps=1)
        await agent.warm(attachments=[DOCUMENT])
        result = await agent.run("Why?", attachments=[DOCUMENT])
    assert result.model_calls[0].usage.evaluated_tokens <= ASKED


async def test_facts_are_read_ahead_with_the_deps_that_the_run_will_have(tmp_path):
    def facts(session, context: ToolContext[str]):
        return {"user": context.deps}

    async with ModelHost(tiny.write_model(tmp_path / "m.gguf", "hybrid")) as host:
        agent, user = member("a", host, facts=facts), words(200)
        with pytest.raises(InputError, match="needs `deps`"):
            await agent.warm(attachments=[DOCUMENT])
        await agent.warm(attachments=[DOCUMENT], deps=user)
        assert (
            await agent.run("Why?", attachments=[DOCUMENT], deps=user)
        ).usage.evaluated_tokens <= ASKED + 1


async def test_an_image_is_read_ahead(any_model, tmp_path):
    projector = tiny_parts.write_projector(tmp_path / "projector.gguf")
    files = [Attachment("red.png", "", tiny_parts.image((255, 0, 0))), DOCUMENT]
    async with ModelHost(any_model, projector=projector) as host:
        await (agent := member("a", host)).warm(attachments=files)
        assert (await agent.run("Why?", attachments=files)).usage.evaluated_tokens <= ASKED + 1


@pytest.mark.parametrize("transcript", ["private", "shared"])
async def test_a_teams_session_is_read_for_every_member_and_is_left_as_it_was(
    models, store, transcript
):
    async with ModelHost(models["hybrid"], slots=2) as host:
        members = [member(name, host) for name in "abc"]
        team = Team("t", members, mode=RoundRobin(1), transcript=transcript)
        once = await team.warm(attachments=[DOCUMENT])
        session = Session("s", store=store)
        first = await team.run("Why?", attachments=[DOCUMENT], session=session)
        await host.forget_session("s")
        before = await store.snapshots("s")
        await team.warm(session=Session("s", store=store))
        assert await store.snapshots("s") == before
        second = await team.run("And?", session=session)
    assert once.evaluated_tokens < 1000
    assert all(call.usage.cached_tokens > 900 for call in first.model_calls)
    for then, now in zip(first.model_calls, second.model_calls, strict=True):
        assert now.usage.cached_tokens >= then.usage.input_tokens + 20


async def test_a_paused_session_is_read_up_to_the_call_that_waits(tmp_path):
    def put(text: str) -> str:
        return "done"

    model = tiny.write_model(tmp_path / "m.gguf", "hybrid", template=tiny.TOOLS)
    scripted = ScriptedModel(Message("assistant", "", calls=(ToolCall("put", {"text": "x"}),)))
    options = {"tools": [put], "approve": ["put"]}
    paused = await member("a", scripted, **options).run("Go.", attachments=[DOCUMENT])
    async with ModelHost(model) as host:
        agent = member("a", host, **options)
        ahead = await agent.warm(session=paused.session)
        assert paused.session.pending == list(paused.pending)
        resumed = await agent.run(paused.pending[0].approve(), session=paused.session)
    assert resumed.model_calls[0].usage.cached_tokens == ahead.input_tokens


async def test_a_session_that_is_deleted_before_the_reading_begins_is_not_read(dense, tmp_path):
    async def delete(session):
        await store.delete(session.id)
        return {}

    async with ModelHost(dense) as host, Store(tmp_path / "store.db") as store:
        await member("a", host).run(words(600), session=Session("s", store=store))
        with pytest.raises(NotFoundError):
            await member("a", host, facts=delete).warm(session=Session("s", store=store))
        assert (await host._cache_status()).read_ahead == 0


async def test_no_check_runs(dense, tmp_path):
    async with ModelHost(dense) as host:
        coder = member("coder", host, workspace=tmp_path, sandbox="direct")
        team = Team("t", [coder], mode=Ralph([TeamTask("x", check="touch ran")]))
        assert (await team.warm(attachments=[DOCUMENT])).evaluated_tokens > 900
    assert not (tmp_path / "ran").exists()


async def test_nothing_reaches_a_remote_member_or_fallback(dense, tmp_path):
    with remote.serving() as provider:
        far = OpenAIModel("m", base_url=provider.url, context=8192)
        async with ModelHost(dense, context=2048) as host:
            near = member("near", host, fallbacks=[far])
            team = Team("t", [Agent("far", far), near], mode=RoundRobin(1))
            assert (await team.warm(attachments=[DOCUMENT])).evaluated_tokens > 900
            with pytest.raises(ContextOverflowError):
                await near.warm(attachments=[Attachment("long", words(80_000))])
        with pytest.raises(InputError, match="far has no local model"):
            await Agent("far", far).warm(attachments=[DOCUMENT])
    assert provider.seen == []
