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
