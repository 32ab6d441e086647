"""Lists and searches among 100 and 10,000 sessions: `python benchmarks/sessions.py [URL URL]`.

The stores are SQLite files, or else the two empty PostgreSQL databases that the URLs name.
"""

import asyncio
import random
import statistics
import string
import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path

from hotseat import FinishReason, Message, Store
from hotseat.app.origin import Origin, SessionFinder
from hotseat.sessions.codec import Record, encode
from hotseat.sessions.entries import ModelReply, UserInput
from hotseat.sessions.store import tables
from hotseat.sessions.store.search_index import index_rows
from hotseat.sessions.titles import title_from

SIZES = 100, 10_000
_random = random.Random(0)
WORDS = [
    "".join(_random.choices(string.ascii_lowercase, k=_random.randint(3, 8))) for _ in range(20_000)
]
ZIPF = [*accumulate(1 / rank for rank in range(1, len(WORDS) + 1))]
JOBS = {
    "list": lambda finder: finder.newest(50),
    "a word in every session": lambda finder: finder.search("common", 50),
    "two such words": lambda finder: finder.search("common usual", 50),
    "a word in one session": lambda finder: finder.search("zeppelin", 50),
    "that and a common one": lambda finder: finder.search("common zeppelin", 50),
    "a word in none": lambda finder: finder.search("nowhere", 50),
    "two words that never meet": lambda finder: finder.search("evenly oddly", 50),
}


def rows_of(key, origin):
    """The rows of a session with one turn, by table. Running 10,000 turns would take minutes."""
    prompt, reply = (" ".join(_random.choices(WORDS, cum_weights=ZIPF, k=n)) for n in (8, 24))
    reply += f" usual {'oddly' if key % 2 else 'evenly'} {'zeppelin' if key == 1 else ''}"
    records = [
        Record((), UserInput(Message("user", f"{prompt} common"))),
        Record((), ModelReply(Message("assistant", reply), FinishReason.COMPLETED)),
    ]
    id, same = f"{key:016x}", {"origin": origin, "updated": key}
    session = {"key": key, "tenant": "", "id": id, "head": id, "title": title_from(records)}
    turn = {"id": id, "session": key, "position": 2, "agent": "a", "status": "completed"}
    return {
        tables.sessions: [session | same],
        tables.snapshots: [turn | same | {"created": key}],
        tables.entries: [
            {"session": key, "position": at, "record": encode(record)}
            for at, record in enumerate(records, 1)
        ],
        tables.terms: index_rows("", key, enumerate(records, 1)),
    }


def fill(store, size, ours, theirs):
    """Every fifth session is another project's."""
    for first in range(1, size + 1, 100):
        batch = [rows_of(key, ours if key % 5 else theirs) for key in range(first, first + 100)]
        with store._database.writing() as connection:
            for table in batch[0]:
                rows = [row for session in batch for row in session[table]]
                if connection.dialect.name == "sqlite":
                    connection.execute(table.insert(), rows)
                    continue
                statement = f"COPY {table.name} ({', '.join(rows[0])}) FROM STDIN"
                with connection.connection.cursor().copy(statement) as copy:
                    for row in rows:
                        copy.write_row([*row.values()])
    if connection.dialect.name != "sqlite":
        with store._database.writing() as connection:
            connection.exec_driver_sql("ANALYZE")  # as autovacuum soon would


async def main(folder):
    files = [folder / name for name in ("ours.toml", "theirs.toml")]
    for file in files:
        file.touch()
    stores = [*map(Store, sys.argv[1:] or (folder / f"{size}.db" for size in SIZES))]
    for store, size in zip(stores, SIZES, strict=True):
        fill(store, size, *(Origin(file).to_json() for file in files))
    print(f"{'ms':28}{SIZES[0]:>8,}{SIZES[1]:>8,}{'ratio':>8}  found")
    for name, job in JOBS.items():
        seconds, found = ([], []), []
        for _ in range(15):
            for store, times in zip(stores, seconds, strict=True):
                began = time.perf_counter()
                found.append(len(await job(SessionFinder(store, files[0]))))
                times.append(time.perf_counter() - began)
        few, many = (1e3 * statistics.median(times) for times in seconds)
        print(f"{name:28}{few:8.1f}{many:8.1f}{many / few:8.2f}  {found[-2:]}", flush=True)
    for store in stores:
        await store.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary)))
