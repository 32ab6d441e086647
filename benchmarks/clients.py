"""What real clients make the engine read, in a turn that edits a file.

Run it as `python -m benchmarks.clients [NAME...]`, with Codex, opencode and Claude Code.

The model has random weights, so a grammar makes it write a scripted call and then an answer. It is
a hybrid, which cannot go back in its cache: any change to what came before shows in the counts.
"""

import asyncio
import sys
import tempfile
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

from hotseat import ModelFinished, ModelHost, Sampling
from hotseat.wire.gbnf import literal
from hotseat.wire.json import dumps
from tests.support import tiny
from tests.support.clients import MODEL
from tests.support.programs import ALIASES, PROGRAMS
from tests.support.serving import serving

CONTEXT = 200_000  # the model has a token for nearly every byte
# Of the tokens that the grammar allows, the longest wins, as it does when the text is read.
LONGEST = {tiny.TOKENS.index(start + end): 25 * len(start) for start, end in tiny.MERGES}


class Dictated:
    """A host that writes `call`, and then an answer. `usages` has the engine's counts."""

    def __init__(self, host, call):
        self.host, self.count, self.context = host, host.count, CONTEXT
        self.call, self.usages = call, []

    async def stream(self, request):
        call = dumps({"name": self.call.name, "arguments": self.call.arguments})
        text = "Done." if self.usages else f"<tool_call>\n{call}\n</tool_call>"
        sampling = Sampling(temperature=0, logit_bias=LONGEST)
        request = replace(
            request, tool_choice="none", grammar=f"root ::= {literal(text)}", sampling=sampling
        )
        async with aclosing(self.host.stream(request)) as events:
            async for event in events:
                if isinstance(event, ModelFinished):
                    self.usages.append(event.usage)
                yield event


async def measure(name, folder):
    """The usage of each of a program's requests."""
    path = tiny.write_model(folder / "m.gguf", "hybrid", template=tiny.TOOLS, context=CONTEXT)
    async with ModelHost(path, home=folder / "hotseat", context=CONTEXT, slots=1) as host:
        model = Dictated(host, PROGRAMS[name].edit(folder / "work"))
        config = f'store = "store.db"\n{MODEL}{ALIASES}'
        async with serving(folder, config, models={"m": model}) as served:
            printed = await PROGRAMS[name].run(served, folder, CONTEXT)
    assert ((folder / "work/note.txt").read_text(), "Done." in printed) == ("new\n", True), printed
    return model.usages


async def main(names):
    print("| Client | First prompt | Its reply | Second prompt | New in it | Evaluated |")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            first, second = await measure(name, Path(folder))
        # The reply's last token ends it, and is read only with the next request.
        new = second.input_tokens - (first.input_tokens + first.output_tokens - 1)
        counts = first.input_tokens, first.output_tokens, second.input_tokens, new
        print(f"| {name} |", *(f"{n:,} |" for n in (*counts, second.evaluated_tokens)), flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:] or PROGRAMS))
