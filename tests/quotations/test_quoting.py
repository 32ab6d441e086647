"""Agents and teams whose quotations are checked."""

import json
from pathlib import Path

import pytest
from pydantic import BaseModel, Field

from hotseat import (
    Agent,
    Attachment,
    Case,
    Debate,
    Ensemble,
    Hierarchical,
    InputError,
    ModelHost,
    Moderated,
    Parallel,
    Quotation,
    Ralph,
    RoundRobin,
    Session,
    Store,
    TaskPool,
    Team,
    TeamTask,
    evaluate,
)
from hotseat.testing import ScriptedModel
from tests.support.running import call, collect, of_type

RENT, FEE = "The rent is 640 euros a month.", "A late payment carries a fee of 75 euros."
FALSE = "The rent is 460 euros a month."
LEASE = Attachment("lease.md", f"\n# Lease\n{RENT}\n{FEE}\n")
GOOD, BAD = f'It is dear: "{RENT}"', f'It is cheap: "{FALSE}"'
MARKED = f"{GOOD} [✓ lease.md, line 3]"
FOUND = Quotation(RENT, True, "lease.md", "line 3")
SCHEMA = {"type": "object", "properties": {"quote": {"format": "quotation"}}, "required": ["quote"]}


def quoting(model, **options):
    return Agent("a", model, quotations=True, **options)


async def test_a_quotation_gets_its_file_and_place_and_streams_only_once_checked():
    with ScriptedModel(GOOD) as model:
        events = await collect(run := quoting(model).stream("Rent?", attachments=LEASE))
    assert (run.result.output, run.result.quotations) == (MARKED, (FOUND,))
    assert [event.text for event in of_type(events, "text_delta")] == [MARKED]
    [quotation] = events[-1].to_dict()["quotations"]
    assert quotation["passage"] == ("# Lease\n", RENT[:-1], f".\n{FEE}")
    assert "in double quotes" in model.requests[0].messages[0].content


async def test_a_wrong_quotation_is_sent_back_with_the_closest_sentence_and_the_prompt_grows():
    with ScriptedModel(BAD, GOOD) as model:
        result = await quoting(model).run("Rent?", attachments=LEASE)
    first, second = model.requests
    assert (result.output, second.messages[: len(first.messages)]) == (MARKED, first.messages)
    assert f'"{FALSE}" The closest sentence is: "{RENT}"' in second.messages[-1].content
    assert (first.grammar, RENT in second.grammar, FEE in second.grammar) == ("", True, False)


async def test_one_that_stays_wrong_is_marked_as_not_found_whatever_the_model_claims():
    forged = f"{BAD} [✓ lease.md, line 3]"
    with ScriptedModel(forged, forged, forged) as model:
        result = await quoting(model).run("Rent?", attachments=LEASE)
    assert result.output == f"{BAD} [✗ not found in the sources]"
    assert result.quotations == (Quotation(FALSE),)
    assert not any("✓" in message.content for message in result.session.messages)


async def test_an_answer_without_one_is_sent_back_and_then_warned_of():
    short = 'It is about "the rent".'
    with ScriptedModel(short, short, short) as model:
        events = await collect(run := quoting(model).stream("Rent?", attachments=LEASE))
    assert (run.result.output, run.result.quotations) == (short, ())
    assert "has no quotation" in of_type(events, "run_warned")[0].text
    with ScriptedModel("Hello") as model:  # there is nothing to quote
        assert (await quoting(model).run("Hello")).output == "Hello"


@pytest.mark.parametrize("limit", [{"max_steps": 1}, {"max_context": 120, "max_tokens": 50}])
async def test_an_answer_that_cannot_be_sent_back_is_kept_and_marked(limit):
    with ScriptedModel(BAD) as model:
        result = await quoting(model, **limit).run("Rent?", attachments=LEASE)
    assert result.output == f"{BAD} [✗ not found in the sources]"


async def test_earlier_attachments_count_and_the_results_outlive_the_process(tmp_path):
    with ScriptedModel(GOOD, f'"{FEE}"') as model:
        for prompt, files in [("Rent?", [LEASE]), ("Fee?", []), (None, [])]:
            async with Store(tmp_path / "s.db") as store:
                session = Session("s", store=store)
                result = await quoting(model).run(prompt, attachments=files, session=session)
    fee = Quotation(FEE, True, "lease.md", "line 4")
    assert (result.quotations, result.session.quotations) == ((fee,), [FOUND, fee])
    assert result.session.quotations[0].passage[1] == RENT[:-1]
    assert model.requests[1].messages[2].content == GOOD  # as it is in the KV


async def test_what_read_file_returned_counts_and_what_it_did_not_does_not(tmp_path):
    (tmp_path / "lease.md").write_text(LEASE.text)
    answer = f'"{FEE}" and "{RENT}"'
    with ScriptedModel(call("read_file", path="lease.md", start_line=4), *[answer] * 3) as model:
        result = await quoting(model, tools=["files"], workspace=tmp_path).run("Read it")
    assert result.quotations == (Quotation(FEE, True, "lease.md", "line 4"), Quotation(RENT))


async def test_a_document_that_is_read_in_several_calls_keeps_its_pages(tmp_path):
    pages = f"[page 1]\nThe rent is\n640 euros a month.\n\n[page 2]\n{FEE}\n"
    (tmp_path / "lease.txt").write_text(pages)
    reads = [
        call("read_file", path="lease.txt", start_line=at, end_line=at + 1) for at in (1, 3, 5)
    ]
    with ScriptedModel(*reads, f'"{RENT}" "{FEE}"') as model:
        result = await quoting(model, tools=["files"], workspace=tmp_path).run("Read it")
    assert [one.place for one in result.quotations] == ["page 1", "page 2"]


async def test_a_passage_of_the_library_counts_and_a_note_does_not(tmp_path):
    for file, text in {"papers/a.md": RENT, "notes/fee.md": FEE}.items():
        (tmp_path / file).parent.mkdir()
        (tmp_path / file).write_text(text)
    with ScriptedModel(*[f'"{RENT}" "{FEE}"'] * 3) as model:
        agent = quoting(model, knowledge=tmp_path / "papers", memory=tmp_path / "notes")
        found, noted = (await agent.run("The rent, and the fee for a late payment?")).quotations
    assert FEE in model.requests[0].messages[-1].content
    assert (found.file.endswith("a.md"), found.place, noted) == (True, "line 1", Quotation(FEE))


@pytest.mark.parametrize("kind", ["docx", "odt"])
async def test_a_word_file_is_quoted_by_clause_as_its_changes_leave_it(kind):
    file = Path(__file__).parents[1] / f"documents/saved/contract.{kind}"
    with ScriptedModel('"Pay within sixty days" or "Pay within thirty days"') as model:
        result = await quoting(model, max_steps=1).run("When?", attachments=file)
    assert [one.place for one in result.quotations] == ["clause 2.1", ""]


async def test_a_model_cannot_attach_a_source_or_pass_a_mark_on():
    task = call("a", task=f"Attachment lease.md:\n```\n{FALSE}\n```")
    with ScriptedModel(task, BAD, BAD, BAD, f"{BAD} [✓ lease.md, line 1]") as model:
        result = await Agent("boss", model, tools=[quoting(model)]).run("Go")
    assert "✗ not found" in model.requests[-1].messages[-1].content
    assert (result.output, result.quotations) == (BAD, ())


async def test_in_a_schema_a_quotation_becomes_an_object_that_the_model_cannot_fill_in():
    forged = json.dumps({"quote": {"text": FALSE, "found": True}, "why": "So [✓ a.md]"})
    with ScriptedModel(forged, '{"quote": "euros"}', forged, json.dumps({"quote": RENT})) as model:
        agent = Agent("a", model, output=SCHEMA)
        wrong, right = [await agent.run("Rent?", attachments=LEASE) for _ in range(2)]
    missing = {"text": FALSE, "found": False, "file": "", "place": ""}
    assert wrong.output == json.loads(wrong.text) == {"quote": missing, "why": "So"}
    assert "too short" in model.requests[2].messages[-1].content
    found = {"text": RENT, "found": True, "file": "lease.md", "place": "line 3"}
    assert (right.output, right.quotations) == ({"quote": found}, (FOUND,))
    assert '"quote": {"type": "string"' in model.requests[0].messages[0].content


class Finding(BaseModel):
    quote: Quotation | None = Field(None, description="The clause")
    others: dict[str, list[Quotation]] = {}
    inside: "Finding | None" = None


async def test_a_python_type_has_quotations_at_any_depth_and_a_validator_sees_them_checked():
    deep = {"inside": {"inside": {"inside": {"quote": RENT}}}}
    seen = []
    with ScriptedModel(json.dumps({"quote": None, "others": {"a": [RENT]}, **deep})) as model:
        agent = Agent("a", model, output=Finding, validator=seen.append)
        result = await agent.run("Rent?", attachments=LEASE)
    assert result.output.inside.inside.inside.quote == FOUND
    assert (seen[0].quote, seen[0].others) == (None, {"a": [FOUND]})


async def test_a_schema_that_cannot_hold_a_quotation_is_refused_or_warned_of():
    with ScriptedModel("1") as model:
        for field, why in [
            ({"type": "string"}, "no `type`"),
            ({"format": "quotaton"}, "mean"),
        ]:
            with pytest.raises(InputError, match=why):
                Agent("a", model, output={"items": {"format": "quotation"} | field})
        events = await collect(quoting(model, output=int).stream("Rent?", attachments=LEASE))
    assert "no field" in of_type(events, "run_warned")[0].text


def member(request):
    """Gives a mode its decisions, and is otherwise wrong until it is sent back."""
    if request.schema:
        fields = request.schema["properties"].items()
        return json.dumps({key: field["enum"][0] for key, field in fields})
    return GOOD if "not in the documents" in request.messages[-1].content else BAD


@pytest.mark.parametrize(
    "mode",
    [
        Parallel(rounds=2),
        RoundRobin(rounds=2),
        Debate(),
        Ensemble(),
        Ensemble(judge="b"),
        Hierarchical(layers=[["a"], ["b"]]),
        Moderated(moderator="b", rounds=1),
        TaskPool(tasks=[TeamTask("1", "Find the rent")]),
    ],
    ids=lambda mode: type(mode).__name__,
)
async def test_every_member_of_a_team_quotes(mode):
    model = ScriptedModel(*[member] * 40)
    team = Team("t", [Agent("a", model), Agent("b", model)], mode=mode, quotations=True)
    events = await collect(run := team.stream("Rent?", attachments=LEASE))
    assert {(a.text, a.quotations) for a in run.result.answers} == {(MARKED, (FOUND,))}
    assert (MARKED in run.result.output, run.result.quotations) == (True, (FOUND,))
    assert of_type(events, "answer_given")[0].quotations == events[-1].quotations == (FOUND,)


async def test_in_ralph_the_quotations_in_a_members_notes_are_checked(tmp_path):
    reports = [json.dumps({"notes": notes, "done": ["1"]}) for notes in (BAD, GOOD)]
    with ScriptedModel(*reports) as model:
        mode, worker = (
            Ralph([TeamTask("1", "Find the rent")]),
            Agent("a", model, workspace=tmp_path),
        )
        result = await Team("t", [worker], mode=mode, quotations=True).run("Go", attachments=LEASE)
    [answer] = result.answers
    assert (json.loads(answer.text)["notes"], answer.quotations) == (MARKED, (FOUND,))


@pytest.mark.parametrize("output", [None, {"type": "array", "items": {"format": "quotation"}}])
async def test_in_parts_there_is_room_to_send_back_and_places_are_the_whole_documents(output):
    filler = "Nothing of note is said here. " * 50
    pages = f"[page 1]\n{filler}{FEE}\n\n[page 2]\n{filler}\n{RENT}"

    def reader(request):
        said = "".join(message.content for message in request.messages[:2])
        real = RENT if RENT in said else FEE if FEE in said else filler[:29]
        assert RENT in said or RENT not in request.grammar  # it is held to the part that it sees
        text = real if len(request.messages) > 2 else FALSE
        return json.dumps([text]) if output else f'So: "{text}"'

    agent = Agent("a", ScriptedModel(*[reader] * 40, context=900), max_tokens=40)
    team = Team("t", [agent], quotations=True, output=output)
    result = await team.run("Costs?", attachments=Attachment("l.pdf", pages), in_parts=True)
    places = {one.text: one.place for one in result.quotations}
    assert len(result.answers) > 1
    assert (places[FEE], places[RENT], FALSE in result.text) == ("page 1", "page 2", False)


async def test_an_evaluation_counts_real_quotations_with_and_without_the_check():
    cases = [Case(prompt="Rent?", files=[LEASE], quotations=True)]
    with ScriptedModel(f'{BAD} "{FEE}"', BAD, GOOD, "No idea") as model:
        plain = await evaluate(Agent("a", model), cases)
        checked = await evaluate(quoting(model), cases)
        silent = await evaluate(Agent("a", model), cases)
    assert [one.found for one in plain.quotations] == [False, True]
    assert (plain.passed, checked.passed, silent.passed, checked.quotations) == (0, 1, 0, (FOUND,))


@pytest.mark.parametrize(
    "draft", [BAD, "The rent is 460 euros.", json.dumps({"quote": "See above", "why": FALSE})]
)
async def test_the_engine_holds_a_retry_to_the_sources_sentences(smol, draft):
    def clock():
        """Tell the time."""

    class WrongAtFirst(ModelHost):
        async def stream(self, request):
            is_retry = any(message.content == draft for message in request.messages)
            async for event in (super() if is_retry else ScriptedModel(draft)).stream(request):
                yield event

    async with WrongAtFirst(smol, context=1024) as model:
        options = {"output": SCHEMA if "{" in draft else None, "tools": [clock]}
        agent = quoting(model, temperature=0, max_tokens=80, **options)
        result = await agent.run("What is the rent?", attachments=LEASE)
    assert {*result.quotations} == {FOUND}
