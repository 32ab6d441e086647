from hotseat.core.checksum import file_checksum
from hotseat.host.disk import DiskCache, Snapshot
from hotseat.host.entries import Entry, Owner, Prompt, pack
from hotseat.host.placement import worth


def test_the_budget_holds_when_an_entry_gains_owners(tmp_path):
    (file := tmp_path / "slot").write_bytes(bytes(1000))
    disk = DiskCache(tmp_path / "kv", budget=10_000)
    old, new = (
        Entry(Prompt("", "f", pack([n])), frozenset([Owner("a", "")]), shared=True, used=n)
        for n in (1, 2)
    )
    for entry in (old, new):
        disk.write(Snapshot(entry, file, 1000, file_checksum(file), "model"), worth([]))
    disk.budget = sum(path.stat().st_size for path in disk.folder.iterdir())
    new.owners |= {Owner("b", "")}
    disk.update(new, worth([]))
    assert list(disk.snapshots) == [new]


def test_what_a_killed_writer_left_is_never_indexed_and_is_swept(tmp_path):
    for name in ("half.kv.1234.partial", "undescribed.kv", "torn.meta"):
        (tmp_path / name).write_bytes(bytes(100))
    disk = DiskCache(tmp_path, budget=10_000)
    disk.refresh()
    assert disk.snapshots == {}
    disk.tidy(worth([]))
    assert {path.name for path in tmp_path.iterdir()} <= {"lock"}
