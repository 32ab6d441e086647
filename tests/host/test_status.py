"""What a console is shown of a host."""

from contextlib import aclosing

from hotseat import ModelHost
from hotseat.core.tenant import tenant
from hotseat.host.cache.entry import Owner
from hotseat.host.status import SlotStatus
from tests.support.talking import Chat, engines, request
from tests.support.tiny import words


async def test_the_picture_follows_kv_through_the_tiers_without_loading_anything(dense):
    async with ModelHost(dense, slots=1, context=2048, stash="64MiB") as host:
        first, second = Chat("a", session="s1"), Chat("b", session="s2")
        await first.say(host, words(200))
        await second.say(host, words(100, 1))
        picture = await host._cache_status()
        assert (picture.name, picture.loaded, picture.context) == ("dense.gguf", True, 2048)
        assert picture.slots == (SlotStatus(0, False, True, second.held, (Owner("b", "s2"),)),)
        [stashed] = picture.ram.entries
        assert (stashed.owners, stashed.tokens) == ((Owner("a", "s1"),), first.held)
        assert 0 <= picture.ram.bytes - stashed.bytes < 4096  # it takes whole pages
        assert picture.ram.budget == 64 << 20

    picture = await ModelHost(dense)._cache_status()
    assert (picture.loaded, picture.slots, engines()) == (False, (), [])
    assert [entry.tokens for entry in picture.disk.entries] == [second.held, first.held]


async def test_a_slot_fills_while_it_writes(dense):
    asked = request(words(50), max_tokens=4000)
    async with ModelHost(dense, slots=1, context=4096) as host:
        pieces = 0
        async with aclosing(host.stream(asked)) as events:
            async for event in events:
                if (pieces := pieces + (event.type == "text_delta")) == 20:
                    break
            [slot] = (await host._cache_status()).slots
        assert (slot.busy, slot.reads_ahead) == (True, False)
        assert slot.tokens >= await host.count(asked) + 20


async def test_another_tenants_kv_only_takes_up_room(dense):
    async with ModelHost(dense, slots=1) as host:
        await Chat("a", tenant="acme").say(host, words(200))
        await Chat("b", tenant="acme").say(host, words(100, 1))
        outside = await host._cache_status()
        with tenant("acme"):
            inside = await host._cache_status()
    assert outside.slots == (SlotStatus(0, busy=False, occupied=True),)
    assert (outside.ram.entries, outside.ram.count) == ((), 0)
    assert outside.ram.bytes == inside.ram.bytes >= inside.ram.entries[0].bytes
    assert inside.slots[0].owners == (Owner("b", ""),)
