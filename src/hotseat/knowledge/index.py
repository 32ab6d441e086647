"""`Index`: passages in a SQLite database, ranked by their terms and by their embeddings."""

import sqlite3
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from hotseat.core import terms
from hotseat.core.checksum import checksum
from hotseat.prompt.passages import Passage

if TYPE_CHECKING:
    from numpy import float32
    from numpy.typing import NDArray

T = TypeVar("T", bound=Hashable)
Words = Sequence[Sequence[str]]  # the terms of each word of a query
Vector: TypeAlias = "NDArray[float32]"

FORMAT = int(checksum(f"3 {terms.VERSION}")[:7], 16)
"""The `user_version` of a database that this code can use. Any other is built again."""

# Paths are bytes, since a file's name need not be Unicode. Vectors go by their text, so that they
# outlast an edit elsewhere in the file.
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE state (signature TEXT);
    INSERT INTO state VALUES ('');
    CREATE TABLE files (id INTEGER PRIMARY KEY, path BLOB UNIQUE, version TEXT, fault TEXT);
    CREATE INDEX faults ON files (id) WHERE fault IS NOT NULL;
    CREATE TABLE passages (id INTEGER PRIMARY KEY, file INT, digest TEXT, place TEXT, text TEXT);
    CREATE INDEX passages_by_file ON passages (file);
    CREATE INDEX passages_by_digest ON passages (digest);
    CREATE TABLE vectors (model TEXT, digest TEXT, vector BLOB, PRIMARY KEY (digest, model));
    CREATE VIRTUAL TABLE terms USING fts5(text, content = '', tokenize = 'ascii');
    CREATE VIRTUAL TABLE vocabulary USING fts5vocab(terms, 'row');
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""
_CANDIDATES = 20  # from each ranking
_MAX_COPIES = 1000  # passages that a ranking passes over, as the same text in other files
_MAX_WORDS = 64  # of a query: the rarest
_MAX_POSTINGS = 5000  # past this many, a word is looked for only by its rarest term
_MIN_SIMILARITY = 0.2  # a cosine: below it, texts are unrelated in any model
_VECTORS_AT_ONCE = 4096
_FUSION_OFFSET = 2  # the larger, the less a high rank counts beside agreement


@dataclass(frozen=True)
class Meaning:
    """A query's embedding, and the name of the `model` that made it."""

    model: str
    vector: Vector


class Index:
    """The passages of some files. Every method blocks, and no change lasts before `commit`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("PRAGMA secure_delete = ON")
        [(found,)] = database.execute("PRAGMA user_version")
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            database.executescript(_SCHEMA)
        elif found != FORMAT:
            raise sqlite3.DatabaseError("the index has another format")

    @property
    def signature(self) -> str:
        """The checksum of the listing of files that the index was last complete for."""
        return str(self._database.execute("SELECT signature FROM state").fetchone()[0])

    def commit(self, signature: str = "") -> None:
        """Store the changes. A `signature` says that they are complete."""
        self._database.execute("UPDATE state SET signature = ?", [signature])
        if signature:
            self._database.execute(
                "DELETE FROM vectors WHERE digest NOT IN (SELECT digest FROM passages)"
            )
        self._database.commit()

    def versions(self) -> dict[str, str]:
        """The version that each file had when it was read, by path."""
        rows = self._database.execute("SELECT path, version FROM files")
        return {_decoded(path): version for path, version in rows}

    def faults(self) -> list[str]:
        """The reason for each file that is left out."""
        rows = self._database.execute("SELECT fault FROM files WHERE fault IS NOT NULL")
        return [fault for (fault,) in rows]

    def add(
        self, path: str, passages: Iterable[Passage], version: str = "", fault: str | None = None
    ) -> None:
        """Add a file that is not in the index, with its passages or the reason that it has none."""
        run = self._database.execute
        row = _encoded(path), version, fault and _storable(fault)
        file = run("INSERT INTO files VALUES (NULL, ?, ?, ?)", row).lastrowid
        for passage in passages:
            text = _storable(passage.text)
            values = file, checksum(text), _storable(passage.place), text
            id = run("INSERT INTO passages VALUES (NULL, ?, ?, ?, ?)", values).lastrowid
            run("INSERT INTO terms (rowid, text) VALUES (?, ?)", [id, _joined_terms(path, text)])

    def remove(self, path: str) -> None:
        run = self._database.execute
        [(file,)] = run("SELECT id FROM files WHERE path = ?", [_encoded(path)])
        for id, text in run("SELECT id, text FROM passages WHERE file = ?", [file]):
            # A table that keeps no content must be told the terms again.
            values = id, _joined_terms(path, text)
            run("INSERT INTO terms (terms, rowid, text) VALUES ('delete', ?, ?)", values)
        run("DELETE FROM passages WHERE file = ?", [file])
        run("DELETE FROM files WHERE id = ?", [file])

    def purge(self) -> None:
        """Erase the terms of removed files, which FTS5 only marks. This rewrites all terms."""
        self._database.execute("INSERT INTO terms (terms) VALUES ('optimize')")

    def without_vectors(self, model: str) -> list[str]:
        """The digests of the passages that a model has yet to embed."""
        query = "SELECT digest FROM passages EXCEPT SELECT digest FROM vectors WHERE model = ?"
        return [digest for (digest,) in self._database.execute(query, [model])]

    def texts(self, digests: Iterable[str]) -> dict[str, str]:
        """The texts that have these digests, of those that are still there."""
        query = "SELECT digest, text FROM passages WHERE digest = ? LIMIT 1"
        return dict(row for one in digests for row in self._database.execute(query, [one]))

    def add_vectors(self, model: str, by_digest: Iterable[tuple[str, Vector]]) -> None:
        """Store embeddings, at once."""
        rows = ((model, digest, _unit_bytes(vector)) for digest, vector in by_digest)
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)

    def search(self, words: Words, limit: int, meaning: Meaning | None = None) -> list[Passage]:
        """The best passages for a query, each with its file's path, and no text twice."""
        rankings = [self._by_terms(words, max(limit, _CANDIDATES))]
        if meaning:
            rankings.append(self._by_meaning(meaning))
        by_text: dict[str, Passage] = {}
        for passage in fused(rankings):
            by_text.setdefault(passage.text, passage)
        return [*by_text.values()][:limit]

    def _by_terms(self, words: Words, limit: int) -> list[Passage]:
        """Rank by BM25. One n-gram is no match: a passage must have half of those of some word."""
        if not (wanted := self._worth_ranking(words)):
            return []
        phrases = (f'"{term}"' for term in wanted for _ in range(terms.weight(term)))
        query = "SELECT rowid FROM terms WHERE terms MATCH ? ORDER BY bm25(terms), rowid LIMIT ?"
        by_text: dict[str, Passage] = {}
        rows = self._database.execute(query, [" OR ".join(phrases), limit + _MAX_COPIES])
        for (id,) in rows.fetchall():
            passage = self._passage(id)
            by_text.setdefault(passage.text, passage)
            if len(by_text) == limit:
                break
        return [passage for passage in by_text.values() if _has_any(passage, words)]

    def _worth_ranking(self, words: Words) -> list[str]:
        """A query's terms, less the commonest in a large index. They cost most, and count least."""
        query = "SELECT doc FROM vocabulary WHERE term = ?"
        counts = {
            term: count
            for term in dict.fromkeys(term for word in words for term in word)
            for (count,) in self._database.execute(query, [term])
        }
        rarity = counts.__getitem__
        known = ([term for term in word if term in counts] for word in words)
        rarest = sorted(dict.fromkeys(min(some, key=rarity) for some in known if some), key=rarity)
        [(passages,)] = self._database.execute("SELECT max(id) FROM passages")
        chosen = dict.fromkeys(rarest[:1])
        for term in rarest[1:_MAX_WORDS]:
            if counts[term] < max(passages / 2, _MAX_POSTINGS):  # or else BM25 gives it no weight
                chosen[term] = None
        postings = sum(map(rarity, chosen))
        for term in sorted(counts.keys() - chosen.keys(), key=lambda term: (counts[term], term)):
            if (postings := postings + counts[term]) > _MAX_POSTINGS:
                break
            chosen[term] = None
        return [*chosen]

    def _by_meaning(self, meaning: Meaning) -> list[Passage]:
        """Rank by cosine similarity. Vectors are read a block at a time, to bound the memory."""
        import numpy as np

        query, best = _unit_bytes(meaning.vector), list[tuple[float, str]]()
        rows = self._database.execute(
            "SELECT digest, vector FROM vectors WHERE model = ? AND length(vector) = ?",
            [meaning.model, len(query)],
        )
        while block := rows.fetchmany(_VECTORS_AT_ONCE):
            digests, vectors = zip(*block, strict=True)
            matrix = np.frombuffer(b"".join(vectors), np.float32).reshape(len(block), -1)
            scores = (matrix @ np.frombuffer(query, np.float32)).tolist()
            best = sorted([*best, *zip(scores, digests, strict=True)], reverse=True)[:_CANDIDATES]
        first = "SELECT id FROM passages WHERE digest = ? ORDER BY id LIMIT 1"
        return [
            self._passage(id)
            for score, digest in best
            if score >= _MIN_SIMILARITY
            for (id,) in self._database.execute(first, [digest])
        ]

    def _passage(self, id: int) -> Passage:
        [(path, place, text)] = self._database.execute(
            "SELECT path, place, text FROM passages p JOIN files f ON f.id = file WHERE p.id = ?",
            [id],
        )
        return Passage(_decoded(path), place, text)


def fused(rankings: Sequence[Sequence[T]]) -> list[T]:
    """Merge rankings by reciprocal rank fusion.

    The first of each stays ahead of the rest, so that a poor ranking cannot bury a good one's best.
    """
    scores: defaultdict[T, float] = defaultdict(float)
    for ranking in rankings:
        for rank, item in enumerate(ranking):
            scores[item] += 1 / (_FUSION_OFFSET + rank)
    firsts = {ranking[0] for ranking in rankings if ranking}
    return sorted(scores, key=lambda item: (item not in firsts, -scores[item]))


def rank_in_memory(texts: Iterable[str], words: Words, limit: int) -> list[int]:
    """The positions of the best of some texts, by an index of which nothing is left after."""
    with closing(sqlite3.connect(":memory:")) as database:
        index = Index(database)
        index.add("", (Passage("", str(at), text) for at, text in enumerate(texts)))
        return [int(found.place) for found in index.search(words, limit)]


def _terms_in(path: str, text: str) -> list[str]:
    """A passage's terms. Its file's name counts as a part of it."""
    return terms.index_terms(f"{PurePath(path).stem} {text}")


def _joined_terms(path: str, text: str) -> str:
    return " ".join(_terms_in(path, text))


def _has_any(passage: Passage, words: Words) -> bool:
    found = {*_terms_in(passage.file, passage.text)}
    return any(2 * sum(term in found for term in word) >= len(word) for word in words)


def _unit_bytes(vector: Vector) -> bytes:
    import numpy as np

    values = np.asarray(vector, np.float32)
    return bytes((values / (np.linalg.norm(values) or np.float32(1))).tobytes())


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _encoded(path: str) -> bytes:
    return path.encode(errors="surrogatepass")


def _decoded(path: bytes) -> str:
    return path.decode(errors="surrogatepass")
