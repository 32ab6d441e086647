"""Prompt files, world state, skills and memory."""

import pytest

from hotseat import Agent, Attachment, InputError, Session, SessionState
from hotseat.testing import ScriptedModel
from tests.support.prompts import asks_for_a_summary, extends, fetch, text_of
from tests.support.running import call, results


@pytest.fixture(params=["clean", "with a byte-order mark and CRLF"])
def save(request, tmp_path):
    def save(name, text):
        (file := tmp_path / "work" / name).parent.mkdir(parents=True, exist_ok=True)
        odd = "\ufeff" + text.replace("\n", "\r\n")
        file.write_bytes((text if request.param == "clean" else odd).encode())
        return file

    return save


async def first_request(prompt="Go", **options):
    await Agent("ada", model := ScriptedModel("Over"), **options).run(prompt)
    return model.requests[0]


async def test_prompt_files_are_rendered_in_order_before_the_instructions(save):
    files = [
        save("a.md", "I am {{ agent }}.\n{% if true %}\nYes\n{% endif %}\n"),
        save("b.md", "Two\n"),
    ]
    request = await first_request(prompt_files=files, instructions="{{ agent }}", tools=[fetch])
    assert request.messages[0].content == "I am ada.\nYes\n\nTwo\n\n{{ agent }}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n{% if %}", "a.md, line 2"),
        ("{{ agnet }}", "'agnet' is undefined; a prompt may use agent"),
        ("{{ agent.__class__.__mro__ }}", "unsafe"),
        ("{% include 'b.md' %}", "list that in `prompt_files`"),
    ],
)
def test_a_faulty_prompt_file_is_an_error_at_start_up(save, text, message):
    with pytest.raises(InputError, match=message):
        Agent("a", ScriptedModel(), prompt_files=save("a.md", text))


async def test_an_agent_with_tools_and_no_role_gets_the_bundled_prompt_of_its_mode():
    assert text_of(await first_request()) == "Go"
    assert "You are ada. Use your tools" in text_of(await first_request(tools=[fetch]))
    assert "Never make up a result" in text_of(
        await first_request(tools=[fetch], tool_call_mode="json")
    )


async def test_the_world_is_told_once_after_what_is_shared_and_then_only_as_changes(save):
    root = save("AGENTS.md", "Use tabs.\n").parent
    (
        save("src/deep/agents.md", "Deep rule\n"),
        save("src/deep/a.py", "code"),
        save("else/AGENTS.md", "Unread"),
    )
    steps = [
        call("read_file", path="src/deep/a.py"),
        call("read_file", path="./src/deep/a.py"),
        call("write_file", path="AGENTS.md", content="Use spaces."),
        call("shell", command="rm AGENTS.md"),
    ]
    model, session = ScriptedModel(*steps, "Over", "Again"), Session()
    agent = Agent("a", model, tools=["files", "shell"], workspace=root, approve="edit_file")
    await agent.run("PROMPT", attachments=[Attachment("d", "SHARED")], session=session)
    await agent.run("More", session=session)
    assert all(extends(*model.requests[at : at + 2]) for at in range(5))
    sent = text_of(model.requests[-1])
    facts = [
        "SHARED",
        "Today is",
        "no network",
        "each call of edit_file",
        str(root),
        "```\nUse tabs.\n```",
    ]
    facts += ["PROMPT", "Deep rule", "Use spaces.", "AGENTS.md no longer holds"]
    assert [sent.count(fact) for fact in facts] == [1] * len(facts)
    assert sorted(facts, key=sent.index) == facts
    assert "Unread" not in sent
    assert "Today is" not in str(session.messages)


async def test_a_new_day_is_appended_to_a_session_that_is_resumed():
    model = ScriptedModel("One", "Two")
    agent = Agent("a", model, world_state=True)
    state = (await agent.run("Go")).session.state.to_dict()
    state["log"] = [record.replace("Today is", "Yesterday was") for record in state["log"]]
    await agent.run("More", session=Session(state=SessionState.from_dict(state)))
    earlier, _, later = model.requests[1].messages
    assert (earlier.content[:9], later.content[:8]) == ("Yesterday", "Today is")


async def test_instructions_that_lead_out_of_the_workspace_or_are_too_long_are_not_sent_whole(save):
    root = save("inner/x", "").parent
    (root / "AGENTS.md").symlink_to(save("secret", "PRIVATE"))
    assert "PRIVATE" not in text_of(await first_request(tools=["files"], workspace=root))
    sent = text_of(
        await first_request(tools=["files"], workspace=save("AGENTS.md", "rule " * 9000).parent)
    )
    assert "read AGENTS.md for the rest" in sent
    assert len(sent) < 6000


@pytest.fixture
def skills(save):
    for name in ("old", "mid", "new"):
        about = f"description: >\n  For {name}\n  things."
        head = f"---\nname: {name}\n{about}\nallowed-tools: fetch\n---\n"
        folder = save(f"skills/{name}/SKILL.md", head + f"BODY{name}\n" + "rule " * 35).parent
    save("skills/new/forms.md", "A form\n")
    return folder.parent


async def test_a_skills_body_is_sent_once_it_is_activated_and_is_never_stored(skills):
    activate = [call("activate_skill", name="new") for _ in range(2)]
    files = [call("activate_skill", name="new", file=f) for f in ("forms.md", "../old/SKILL.md")]
    model = ScriptedModel(*activate, files, call("fetch", page=1))
    result = await Agent("a", model, skills=skills, tools=[fetch], approve="fetch").run("Go")
    assert "- new: For new things." in model.requests[0].messages[0].content
    assert [text_of(request).count("BODY") for request in model.requests] == [0, 1, 1, 1]
    assert all(extends(*model.requests[at : at + 2]) for at in range(3))
    assert "BODY" not in str(result.session.state.to_dict())
    assert [ok for ok, _ in results(result.session)] == [True, True, True, False]
    assert results(result.session)[2][1] == "A form\n"
    assert result.finish_reason == "paused"


async def test_the_host_can_activate_a_skill(skills):
    system = (await first_request(skills=[skills], active_skills="mid")).messages[0].content
    assert ("BODYmid" in system, "- mid" in system, "- old" in system) == (True, False, True)


@pytest.mark.parametrize(
    ("options", "back"), [({}, ["BODYnew", "BODYmid"]), ({"skill_budget": 0}, [])]
)
async def test_after_a_compaction_skills_come_back_newest_first_within_a_budget(
    skills, options, back
):
    steps = iter(
        [
            *(call("activate_skill", name=n) for n in ("old", "mid", "new")),
            *(call("fetch", page=n) for n in range(20)),
        ]
    )
    model = ScriptedModel(
        *[lambda r: "Gist" if asks_for_a_summary(r) else next(steps, "Over")] * 99, context=1000
    )
    agent = Agent("a", model, skills=skills, tools=[fetch], compaction="summarise", **options)
    await agent.run("Go")
    assert "BODY" not in text_of(next(filter(asks_for_a_summary, model.requests)))
    bodies = [word for word in text_of(model.requests[-1]).split() if word.startswith("BODY")]
    assert bodies == back


async def test_a_skill_that_only_the_user_may_activate_is_not_offered(skills, save):
    matter = "description: Ship it.\ndisable-model-invocation: true"
    save("skills/deploy/SKILL.md", f"---\n{matter}\n---\nBODYdeploy")
    request = await first_request(skills=[skills])
    assert "deploy" not in repr(request)
    assert "BODYdeploy" in text_of(await first_request(skills=[skills], active_skills="deploy"))


async def test_many_folders_instructions_come_a_few_at_a_time_and_the_last_outlasts_a_compaction(
    save,
):
    for n in range(8):
        root = save(f"d{n}/AGENTS.md", f"RULE{n} " + "a " * 400).parents[1]
    reads = [call("read_file", path=str(save(f"d{n}/x", "x"))) for n in range(8)]
    model = ScriptedModel(reads, *(call("fetch", page=n) for n in range(60)), "Over", context=2500)
    options = {"tools": ["read_file", fetch], "compaction": "drop_middle", "max_steps": 99}
    assert (await Agent("a", model, workspace=root, **options).run("Go")).output == "Over"
    assert all(f"RULE{n}" in "".join(map(text_of, model.requests)) for n in range(8))
    assert "RULE7" in text_of(model.requests[-1])
