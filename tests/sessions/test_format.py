"""What is stored is read for ever. A test here may be added to, but never changed to pass."""

import dataclasses
import json
import typing
from enum import Enum
from pathlib import Path

import pytest
import sqlalchemy as sa
from pydantic_core import to_jsonable_python

from hotseat import (
    Agent,
    InputError,
    RoundRobin,
    Session,
    SessionState,
    Store,
    StoreError,
    Team,
    TeamEnding,
    TeamMode,
    TeamStep,
    tool,
)
from hotseat.sessions import codec, entries
from hotseat.sessions.store import tables
from hotseat.testing import ScriptedModel
from tests.support.postgres import connected
from tests.support.running import call, results

# Each format has the entries of the one before, and adds those of its own file.
SAMPLES = [
    stored
    for number in (1, 2)
    for stored in json.loads(Path(__file__).with_name(f"format_{number}.json").read_text("utf-8"))
]

# What a field that is not written stands for. A call's id is always written.
LEFT_OUT = {
    "Answer": {"finish_reason": "completed", "error": None, "metadata": {}},
    "Artifact": {"metadata": {}},
    "UserInput": {"speaker": "", "heard": 0, "earlier": [], "schema": None, "follows": False}
    | {"rounds": None, "to": None, "documents": []},
    "Attachment": {"text": "", "image": None},
    "CompactionPlan": {"start": 0, "pinned": [], "shrunk": 0, "summary": ""},
    "RetryPrompt": {"final": False},
    "StepStarted": {"hears": "all", "fresh": False, "aside": False},
    "Decision": {"value": None, "name": None, "arguments": None},
    "RunEnded": {"error": None, "snapshot_id": None},
    "CallResult": {"whole": None},
    "Message": {"reasoning": "", "breakpoints": [], "calls": [], "call_id": "", "ok": True}
    | {"verbatim": "", "images": [], "provider_state": None},
    "CallPaused": {"question": None},
    "ProviderState": {"parts": [], "binding": False},
    "HistoryReplaced": {"restarts": False},
    "ModelReply": {
        "usage": {"input_tokens": 0, "cached_tokens": 0, "output_tokens": 0, "evaluated_tokens": 0}
    },
    "WorldUpdate": {"leads": False},
    "ToolCall": {"arguments": {}, "fault": ""},
    "Usage": {"input_tokens": 0, "cached_tokens": 0, "output_tokens": 0, "evaluated_tokens": 0},
}
ADDED_IN_FORMAT_2 = {
    "Answer": {"calls": [], "quotations": []},
    "Quotation": {"found": False, "file": "", "place": "", "passage": []},
    "RetryPrompt": {"grammar": "", "schema": None},
    "UserInput": {"closes": None, "calls": [], "has_deps": False, "has_validator": False}
    | {"agent": ""},
    "SessionCopied": {"stored": False},
    "RunEnded": {"keeps_input": False, "agent": ""},
    "OutputGiven": {"goal_met": None, "score": None, "quotations": []},
    "PartialReply": {"speaker": "", "round": 0, "draft": False},
    "HistoryReplaced": {"closes": None},
    "ModelReply": {"model": "", "draft": False, "read_ahead": 0},
    "CallStarted": {"read_only": False},
    "CallPaused": {"form": None, "url": None, "state": None},
    "FilesRestored": {"redoes": ""},
    "Passage": {"is_note": False},
    "PassagesFound": {"call_id": ""},
}
WORDS = {
    "system user assistant tool",
    "approval answer sub_agent",
    "approve always deny answer respond",
    "all last_step none",
    "tool check user",
    "completed length rejected failed aborted paused step_limit token_limit time_limit "
    "context_limit loop unable goal_unmet incomplete",
}


def types_in(kind):
    yield kind
    hints = typing.get_type_hints(kind).values() if dataclasses.is_dataclass(kind) else ()
    for inner in (*hints, *typing.get_args(kind)):
        yield from types_in(inner)


STORED = {kind for kind in types_in(entries.Entry) if dataclasses.is_dataclass(kind)}


def fields_written(value, stored):
    if dataclasses.is_dataclass(value):
        for name in stored:
            yield type(value), name
            yield from fields_written(getattr(value, name), stored[name])
    elif isinstance(value, tuple):
        for pair in zip(value, stored, strict=True):
            yield from fields_written(*pair)


def test_every_field_of_every_kind_of_entry_is_written_and_read_as_its_format_has_it():
    records = [codec.decode(json.dumps(stored)) for stored in SAMPLES]
    assert [json.loads(codec.encode(record)) for record in records] == SAMPLES
    assert {type(record.entry) for record in records} == set(entries.Entry.__args__)
    pairs = zip(records, SAMPLES, strict=True)
    written = {one for record, stored in pairs for one in fields_written(record.entry, stored[2])}
    assert written == {(kind, one.name) for kind in STORED for one in dataclasses.fields(kind)}


def test_what_an_entry_leaves_out_keeps_its_meaning():
    defaults = {}
    for kind in STORED:
        for one in dataclasses.fields(kind):
            value = one.default_factory() if callable(one.default_factory) else one.default
            if value is not dataclasses.MISSING and one.name != "id":
                defaults.setdefault(kind.__name__, {})[one.name] = to_jsonable_python(value)
    assert defaults == {
        kind: LEFT_OUT.get(kind, {}) | ADDED_IN_FORMAT_2.get(kind, {})
        for kind in LEFT_OUT | ADDED_IN_FORMAT_2
    }


def test_an_entry_holds_only_the_words_that_the_format_knows():
    kinds = [*types_in(entries.Entry)]
    choices = [kind.__args__ for kind in kinds if typing.get_origin(kind) is typing.Literal]
    choices += [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Enum)]
    assert {" ".join(words) for words in choices} == WORDS


def schema_of(database):
    found = sa.inspect(database)
    return {
        table: (
            [column | {"type": repr(column["type"])} for column in found.get_columns(table)],
            found.get_pk_constraint(table),
            found.get_foreign_keys(table),
            found.get_unique_constraints(table),
            [(it["name"], it["column_names"], it["unique"]) for it in found.get_indexes(table)],
        )
        for table in found.get_table_names()
    }


async def test_the_migrations_give_exactly_the_tables_that_the_queries_use(store, location):
    with connected(location) as database:
        migrated = schema_of(database)
        version = database.scalars(sa.text("SELECT version_num FROM hotseat_version")).all()
        tables.metadata.drop_all(database)
        tables.metadata.create_all(database)
        assert migrated == schema_of(database)
    assert migrated.keys() == {*tables.metadata.tables, "hotseat_version"}
    assert version == [tables.REVISION]


async def test_a_database_from_a_newer_release_is_refused_untouched(location):
    newer = int(tables.REVISION) + 1
    with connected(location) as database:
        database.exec_driver_sql("CREATE TABLE hotseat_version (version_num TEXT)")
        database.exec_driver_sql(f"INSERT INTO hotseat_version VALUES ('{newer}')")
    before = Path(location).is_file() and Path(location).read_bytes()
    store = Store(location)
    with pytest.raises(StoreError, match=f"format {newer}, from a newer Hotseat.*upgrade Hotseat"):
        await store.open()
    await store.close()
    assert before == (Path(location).is_file() and Path(location).read_bytes())
    with connected(location) as database:
        assert sa.inspect(database).get_table_names() == ["hotseat_version"]


def gated_team(model, *names):
    gated = tool(lambda: "Ran", name="gated", risky=True)
    return Team("team", [Agent(name, model, tools=[gated]) for name in names], mode=RoundRobin())


async def test_a_paused_turn_outlasts_a_try_with_a_team_that_has_changed():
    with ScriptedModel(call("gated"), "One", "Two") as model:
        paused = await gated_team(model, "a", "b").run("Go")
        refused = await gated_team(model, "b", "a").run(session=(session := paused.session))
        assert isinstance(refused.error, InputError)
        assert "the team has changed" in str(refused.error)
        resumed = await gated_team(model, "a", "b").run(
            session.pending[0].approve(), session=session
        )
    assert (resumed.output, results(session.child("a"))) == ("Two", [(True, "Ran")])


class Saying(TeamMode):
    def __init__(self, words):
        self.words = words

    def play(self, members, rounds):
        for name in members:
            [answer] = yield TeamStep([name], instruction=f"{self.words} instruction")
        return TeamEnding(answer)


async def test_a_paused_turn_resumes_under_other_wording_and_keeps_what_was_sent():
    def team(words):
        members = [Agent(name, model, instructions=f"{words} role", tools=[gated]) for name in "ab"]
        return Team("team", members, mode=Saying(words))

    gated = tool(lambda: "Ran", name="gated", risky=True)
    with ScriptedModel(call("gated"), "One", "Two") as model:
        paused = await team("Old").run("Go")
        resumed = await team("New").run(paused.pending[0].approve(), session=paused.session)
    before, after, later = (request.messages for request in model.requests)
    assert (resumed.output, after[: len(before)]) == ("Two", before)
    assert "New instruction" in later[-1].content


async def test_a_state_whose_messages_another_release_worded_is_not_taken_for_an_edit():
    with ScriptedModel("One", call("gated"), "Two") as model:
        team = gated_team(model, "a", "b")
        state = (await team.run("Go")).session.state.to_dict()
        assert state == json.loads(json.dumps(state))
        worded = SessionState.from_dict(
            {"messages": [{"role": "user", "content": "In other words"}]}
        )
        theirs = Session(state=worded).state.to_dict()
        edited = state | {"messages": theirs["messages"]}
        assert Session(state=SessionState.from_dict(edited)).pending == []
        session = Session(state=SessionState.from_dict(edited | {"digest": theirs["digest"]}))
        assert (await team.run(session.pending[0].approve(), session=session)).output == "Two"
