"""The index that finds sessions by their words. Its functions are steps within a transaction.

A row says that a session has a term, and in which entry first. A term's rows are in the order of
their sessions, so the newest matches are found without reading the others. Every match is checked
against the log, so a row too many does no harm.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from hotseat.core.tenant import current_tenant
from hotseat.sessions.codec import Record, decode
from hotseat.sessions.search import passage_with, searched_texts, terms_in
from hotseat.sessions.store.tables import entries, sessions, terms

_TITLE = 0  # in place of an entry's position
_COUNTED = 300  # a term that is in more sessions than this is just common
_PROBED = 6  # terms that choose the candidates
_PAGE = 64  # candidates in one query
_ENTRIES = (
    sa.select(entries.c.position, entries.c.record)
    .where(entries.c.session == sa.bindparam("key"), entries.c.position >= sa.bindparam("start"))
    .order_by(entries.c.position)
    .limit(sa.bindparam("count"))
)


def index_rows(
    tenant: str, session: int, records: Iterable[tuple[int, Record]], title: str = ""
) -> list[dict[str, int]]:
    """The rows for a session's title, and for records at their positions."""
    first: dict[str, int] = {}
    for position, record in records:
        for text in searched_texts(record):
            for term in terms_in(text):
                first.setdefault(term, position)
    first |= dict.fromkeys(terms_in(title), _TITLE)
    hashed = {_hashed(tenant, term): position for term, position in first.items()}
    return [{"term": term, "session": session, "position": hashed[term]} for term in sorted(hashed)]


def find_sessions(
    connection: sa.Connection, words: Mapping[str, Collection[str]], among: sa.ColumnElement[bool]
) -> Iterator[tuple[str, list[str]]]:
    """Yield the head of each session that has all the words, with the passages that show them.

    The session that was begun last comes first. `among` is a condition on the sessions' table.
    """
    wanted = {word: [_hashed(current_tenant(), term) for term in words[word]] for word in words}
    every = {term for hashes in wanted.values() for term in hashes}
    for page in _candidates(connection, every, among):
        rows = terms.select().where(terms.c.term.in_(every), terms.c.session.in_(page))
        first = {(row.session, row.term): row.position for row in connection.execute(rows)}
        named = sa.select(sessions.c.key, sessions.c.head, sessions.c.title)
        named = named.where(sessions.c.key.in_(page)).order_by(sessions.c.key.desc())
        for key, head, title in connection.execute(named).all():
            if not all((key, term) in first for term in every):
                continue
            starts = {word: max(first[key, term] for term in wanted[word]) for word in wanted}
            if passages := _passages(connection, key, title, starts):
                yield head, passages


def _hashed(tenant: str, term: str) -> int:
    """A term as a number, which is short, and is another for each tenant."""
    digest = hashlib.blake2b(f"{term} {tenant}".encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def _candidates(
    connection: sa.Connection, wanted: Collection[int], among: sa.ColumnElement[bool]
) -> Iterator[Sequence[int]]:
    """Yield the keys of the sessions that have the rarest terms, a page at a time.

    The conditions are subqueries for each row, since as joins they might be planned as full scans.
    """
    rarest, *others = _rarest_first(connection, wanted)[:_PROBED]
    head = sa.select(sessions.c.head).where(sessions.c.key == terms.c.session, among)
    query = sa.select(terms.c.session).where(terms.c.term == rarest)
    for term in others:
        other = terms.alias()
        probe = sa.select(other.c.position).where(other.c.term == term)
        probe = probe.where(other.c.session == terms.c.session)
        query = query.where(probe.scalar_subquery().is_not(None))
    query = query.where(head.scalar_subquery().is_not(None))
    page = query = query.order_by(terms.c.session.desc()).limit(_PAGE)
    while keys := connection.scalars(page).all():
        yield keys
        if len(keys) < _PAGE:
            return
        page = query.where(terms.c.session < keys[-1])


def _rarest_first(connection: sa.Connection, wanted: Collection[int]) -> list[int]:
    def count(term: int) -> sa.ScalarSelect[Any]:
        some = sa.select(terms.c.session).filter_by(term=term).order_by(terms.c.session)
        counted = some.limit(_COUNTED).subquery()
        return sa.select(sa.func.count()).select_from(counted).scalar_subquery()

    if len(wanted) == 1:
        return [*wanted]
    counts = connection.execute(sa.select(*map(count, wanted))).one()
    return [term for _, term in sorted(zip(counts, wanted, strict=True))]


def _passages(
    connection: sa.Connection, key: int, title: str, starts: Mapping[str, int]
) -> list[str]:
    """Passages that have all the words, or none. A word is in no entry before its start."""
    passages: list[str] = []
    for word, start in starts.items():
        if any(passage_with(word, passage) for passage in passages):
            continue
        found = (passage_with(word, text) for text in _texts(connection, key, title, start))
        if not (passage := next(filter(None, found), None) or passage_with(word, title)):
            return []
        passages.append(passage)
    return passages


def _texts(connection: sa.Connection, key: int, title: str, start: int) -> Iterator[str]:
    """A session's texts from a position on. The first entry is nearly always the one wanted."""
    if start == _TITLE:
        yield title
    count = 1
    while rows := connection.execute(_ENTRIES, {"key": key, "start": start, "count": count}).all():
        for _, record in readable(rows):
            yield from searched_texts(record)
        start, count = rows[-1].position + 1, _PAGE


def readable(rows: Iterable[Sequence[Any]]) -> Iterator[tuple[int, Record]]:
    """Decode entries, with their positions. A damaged one is reported when its session is read."""
    for position, record in rows:
        try:
            yield position, decode(record)
        except ValueError:
            continue
