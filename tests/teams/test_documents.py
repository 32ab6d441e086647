"""Documents that are longer than the window."""

import json
import re

import pytest
from pydantic import BaseModel

from hotseat import (
    Agent,
    EngineError,
    Hierarchical,
    InputError,
    Ralph,
    RoundRobin,
    Team,
    TeamTask,
)
from hotseat.testing import ScriptedModel
from tests.support.pdf import write_pdf
from tests.support.running import collect, of_type
from tests.support.teams import seen

PAGES = [f"{'filler ' * 200}secret{number}" * (number not in (4, 12)) for number in range(1, 13)]


@pytest.fixture
def book(tmp_path):
    return write_pdf(tmp_path / "book.pdf", PAGES)


def secrets(text):
    return re.findall(r"secret\d+", text)


def reader(name, report=" ".join, **settings):
    def step(request):
        return report(secrets(request.messages[-1].content)) or "Nothing"

    return Agent(name, ScriptedModel(*[step] * 99, context=1000), **settings)


async def test_the_refusal_of_a_long_document_names_the_option(book):
    result = await Team("t", [reader("a")]).run("Review", attachments=[book])
    assert result.finish_reason == "rejected"
    assert "--in-parts" in str(result.error)
    with pytest.raises(InputError, match="and a document"):
        Team("t", [reader("a")]).stream("Review", in_parts=True)


async def test_every_page_is_read_once_by_each_and_blank_ones_are_reported(book):
    a, b = reader("a"), reader("b")
    events = await collect(
        run := Team("t", [a, b]).stream("TASK", attachments=[book], in_parts=True)
    )
    assert secrets(run.result.output) == secrets(" ".join(PAGES)) * 2
    assert "### book.pdf, pages 5-6\n\nsecret5 secret6" in run.result.output
    assert "book.pdf has no text on page 4, 12" in run.result.output
    assert "page 4, 12" in of_type(events, "task_updated")[0].note
    for one, other in zip(a.model.requests, b.model.requests, strict=True):
        [one], [other] = one.messages, other.messages
        shared = one.content[: one.breakpoints[-1]]
        assert other.content.startswith(shared)
        assert (secrets(shared), "TASK" in shared) == (secrets(one.content), True)


class Findings(BaseModel):
    found: list[str]
    severe: bool = False


async def test_structured_findings_are_merged_without_a_model_unless_they_disagree(book):
    a = reader("a", lambda found: json.dumps({"found": ["same", *found]}), output=Findings)
    b = reader(
        "b", lambda found: json.dumps({"found": [], "severe": "secret1" in found}), output=Findings
    )
    result = await Team("t", [a, b]).run("TASK", attachments=[book], in_parts=True)
    assert result.output["a"].found == ["same", *secrets(" ".join(PAGES))]
    assert len(b.model.requests) == len(a.model.requests) + 1
    assert '"severe": true' in seen(b)


async def test_a_part_that_a_member_failed_on_is_named_and_the_rest_is_kept(book):
    a = reader("a", lambda found: EngineError("down") if "secret5" in found else " ".join(found))
    result = await Team("t", [a]).run("TASK", attachments=[book], in_parts=True)
    assert result.finish_reason == "goal_unmet"
    assert str(result.error) == "there are no findings of a in book.pdf, pages 5-6"
    assert "secret11" in result.text


async def test_a_follow_up_is_given_the_passages_that_bear_on_it(book):
    team = Team("t", [a := reader("a", lambda _: "MY FINDING"), reader("b", lambda _: "THEIRS")])
    session = (await team.run("TASK", attachments=[book], in_parts=True)).session
    result = await team.run("What is SECRET9?", session=session, to="a")
    assert result.finish_reason == "completed"
    assert secrets(seen(a)) == ["secret9"]
    assert ("book.pdf, page 9:" in seen(a), "MY FINDING" in seen(a), "THEIRS" in seen(a)) == (
        True,
        True,
        False,
    )


async def test_another_mode_goes_on_from_the_findings_of_those_who_read(book):
    team = Team(
        "t", [reader("a"), editor := reader("editor")], mode=Hierarchical([["a"], ["editor"]])
    )
    result = await team.run("TASK", attachments=[book], in_parts=True)
    assert secrets(result.output) == secrets(" ".join(PAGES))
    assert len(editor.model.requests) == 1


async def test_findings_are_never_dropped_in_silence(book):
    wordy = reader("a", lambda found: "word " * 150)
    result = await Team("t", [wordy], mode=RoundRobin()).run(
        "TASK", attachments=[book], in_parts=True
    )
    assert (result.finish_reason, "more than fits" in str(result.error)) == ("goal_unmet", True)
    assert result.text.count("word") == 150 * len(wordy.model.requests)


async def test_a_fresh_turn_goes_on_from_the_findings_too(book, tmp_path):
    a, mode = reader("a", workspace=tmp_path), Ralph([TeamTask("t", check="false")], 1)
    await Team("t", [a], mode=mode).run("TASK", attachments=[book], in_parts=True)
    assert ("checklist" in seen(a), secrets(seen(a))) == (True, secrets(" ".join(PAGES)))
