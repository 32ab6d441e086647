"""From the first release's store to today's format, on both databases."""

import shutil
from functools import partial
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from hotseat import Session, Store, tenant
from hotseat.sessions.store import tables
from hotseat.testing import ScriptedModel
from tests.sessions.release_1.cast import HERE, app_on, lay_out, saying
from tests.support import remote
from tests.support.killing import in_a_process
from tests.support.postgres import connected

pytestmark = pytest.mark.slow

SESSIONS = sa.table(tables.sessions.name, *map(sa.column, ("key", "tenant", "id", "head")))
KEPT = (SESSIONS, tables.entries, tables.snapshots)


def rows(location):
    with connected(location) as database:
        return [sorted(map(tuple, database.execute(table.select())), key=repr) for table in KEPT]


def version(location):
    with connected(location) as database:
        return database.scalar(sa.text("SELECT version_num FROM hotseat_version"))


@pytest.fixture
def old(location, tmp_path, monkeypatch):
    """A store in format 1. In PostgreSQL, it has the rows of that release's SQLite file."""
    monkeypatch.chdir(tmp_path)
    with remote.serving() as provider:
        lay_out(tmp_path, provider)
    if "://" not in location:
        shutil.copyfile(HERE / "sessions.db", location)
        return location
    with connected(location) as database:
        config = Config(attributes={"connection": database})
        config.set_main_option("script_location", "hotseat.sessions.store:migrations")
        command.upgrade(config, "1")
        with connected(str(shutil.copyfile(HERE / "sessions.db", tmp_path / "1.db"))) as release:
            for table in KEPT:
                database.execute(table.insert(), release.execute(table.select()).mappings().all())
    return location


async def open_and_close(location):
    async with Store(location):
        pass


async def test_a_paused_approval_and_a_cut_team_turn_go_on_afterwards(old):
    assert version(old) == "1"
    async with Store(old) as store:
        [call] = (await Session("paused", store=store).load()).pending
        async with app_on(ScriptedModel("Done")) as app:
            paid = await app["clerk"].run(call.approve(), session=Session("paused", store=store))
        async with app_on(saying("after")) as app:
            team = await app["round_robin"].run(session=Session("cut round_robin", store=store))
    assert (version(old), paid.output, Path("paid").read_text()) == (tables.REVISION, "Done", "5\n")
    assert [answer.text for answer in team.answers] == [
        "a before",
        "b before",
        "a before",
        "b after",
    ]


async def test_old_sessions_get_titles_and_are_found_even_beside_a_damaged_one(old):
    with connected(old) as database:
        key = database.scalar(sa.select(SESSIONS.c.key).filter_by(id="failed"))
        database.execute(tables.entries.update().filter_by(session=key).values(record="?"))
    async with Store(old) as store:
        listed = await store.sessions()
        titles = {one.session_id: one.title for one in listed}
        assert (titles["chat"], titles["fork"]) == ("One", "One")
        assert [id for id, title in titles.items() if not title] == ["failed"]
        assert listed == sorted(listed, key=lambda one: one.updated, reverse=True)
        assert [match.snapshot.session_id for match in await store.search("three")] == ["chat"]
        assert await store.search("secret") == []
        with tenant("acme"):
            [match] = await store.search("kept")
        assert (match.snapshot.title, match.excerpt) == ("Secret", "Kept")


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
def test_a_kill_at_any_commit_of_the_migration_loses_nothing(old):
    before, seen = rows(old), set()
    for point in range(20):
        killed = in_a_process(partial(open_and_close, old), die_at=point)
        seen.add((killed, version(old)))
        assert rows(old) == before
        if not killed:
            break
    assert seen == {(True, "1"), (True, tables.REVISION), (False, tables.REVISION)}
