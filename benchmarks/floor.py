"""The prompt tokens that each team mode has the engine evaluate, against the least there could be.

Run it as `python -m benchmarks.floor [dense] [sliding] [hybrid]`; the default is a dense model.

The floor is each distinct token prefix once. It owes nothing to the host: every request is noted on
its way, rendered and tokenised here, and put in a trie. Tokens that the model wrote count as known
already, so a prompt that goes on from a reply pays nothing for it. That is the stricter reading:
even a reply's last token, which the engine has never read, is free.
"""

import asyncio
import re
import sys
import tempfile
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

import jinja2

from hotseat import (
    Agent,
    Attachment,
    Debate,
    Ensemble,
    Hierarchical,
    ModelFinished,
    ModelHost,
    Moderated,
    Parallel,
    Ralph,
    RoundRobin,
    TaskPool,
    Team,
    TeamTask,
    tenant,
)
from tests.support import tiny

NAMES, ROUNDS, SLOTS = "abcdef", 3, 2
DOCUMENT, ROLE, REPLY = 1500, 24, 32  # tokens
TARGET = 1.1


def modes(rounds):
    return {
        "parallel": Parallel(rounds),
        "round_robin": RoundRobin(rounds),
        "moderated": Moderated("chair", rounds * len(NAMES)),
        "hierarchical": Hierarchical([["a", "b", "c"], ["d", "e"], ["f"]]),
        "debate": Debate(rounds, threshold=1),
        "ralph": Ralph([TeamTask("endless", check="false")], rounds, patience=rounds),
        "task_pool": TaskPool([TeamTask(f"task{n}") for n in range(rounds * len(NAMES))]),
        "ensemble": Ensemble("f"),
    }


CASES = [
    (name, transcript)
    for name, mode in modes(ROUNDS).items()
    for transcript in ("private", "shared")[: 1 + mode.takes_turns]
]

_TEMPLATE = jinja2.Template(tiny.CHATML)
_PIECES = [*tiny.CONTROL, *(f" {word}"[:end] for end in (4, 3, 2) for word in tiny.WORDS)]
_TOKEN = re.compile(f"{'|'.join(map(re.escape, dict.fromkeys(_PIECES)))}|.".encode(), re.DOTALL)


def tokens(text):
    """As the tiny models' vocabulary has them: a word, the start of one, or else a byte."""
    return _TOKEN.findall(text.encode())


class Trie:
    def __init__(self):
        self._root = {}

    def add(self, sequence):
        """Return how many of its prefixes are new."""
        node, new = self._root, 0
        for token in sequence:
            new += token not in node
            node = node.setdefault(token, {})
        return new


@dataclass
class Tally:
    """`evaluated` is by the engine's own timings, with all that it read ahead."""

    requests: int = 0
    sent: int = 0
    floor: int = 0
    evaluated: int = 0

    @property
    def ratio(self):
        return self.evaluated / self.floor


class Witness:
    """A model that passes every request on to the host, and keeps the tally."""

    counts_exactly = True

    def __init__(self, host):
        self.tally = Tally()
        self.count = host.count
        self._host = host
        self._known = Trie()

    @property
    def context(self):
        return self._host.context

    async def stream(self, request):
        async with aclosing(self._host.stream(request)) as events:
            async for event in events:
                if isinstance(event, ModelFinished):
                    self._note(request, event)
                yield event

    def _note(self, request, finished):
        prompt = tokens(_TEMPLATE.render(messages=request.messages, add_generation_prompt=True))
        assert len(prompt) == finished.usage.input_tokens, "the engine was sent something else"
        self.tally.requests += 1
        self.tally.sent += len(prompt)
        self.tally.floor += self._known.add(prompt)
        self.tally.evaluated += finished.usage.evaluated_tokens + finished.cache.read_ahead
        self._known.add([*prompt, *tokens(finished.message.content)])


def chair(model):
    """Picks any member at random, and never ends the discussion."""
    picks = tiny.leaning(**dict.fromkeys('{}:"', 90), **dict.fromkeys(NAMES, 80))
    return Agent("chair", model, logit_bias=picks["logit_bias"], temperature=4, seed=0)


async def measure(host, name, transcript, folder, rounds=ROUNDS):
    """A tenant of its own gives each case a cold cache."""
    model = Witness(host)
    alike = {"max_tokens": REPLY, "workspace": folder, "sandbox": "direct", **tiny.IN_WORDS}
    members = [
        Agent(member, model, instructions=tiny.words(ROLE, seed), **alike)
        for seed, member in enumerate(NAMES, 1)
    ]
    members += [chair(model)] if name == "moderated" else []
    team = Team("team", members, mode=modes(rounds)[name], transcript=transcript)
    with tenant(f"{name}-{transcript}"):
        result = await team.run("Review it.", attachments=[Attachment("d", tiny.words(DOCUMENT))])
    turns = len(NAMES) * (1 if name in ("hierarchical", "ensemble") else rounds)
    assert (len(result.answers), result.failures) == (turns, ()), result.error
    assert model.tally.evaluated >= model.tally.floor, "the cache was warm, or a read is uncounted"
    return model.tally


async def main(kinds):
    print("| Model | Mode | Transcript | Requests | Sent | Floor | Evaluated | Ratio |")
    print("|---|---|---|--:|--:|--:|--:|--:|")
    for kind in kinds:
        with tempfile.TemporaryDirectory() as folder:
            weights = tiny.write_model(Path(folder, "tiny.gguf"), kind)
            async with ModelHost(weights, slots=SLOTS, home=Path(folder, "home")) as host:
                for name, transcript in CASES:
                    tally = await measure(host, name, transcript, folder)
                    counts = " | ".join(f"{count:,}" for count in vars(tally).values())
                    ratio = f"{tally.ratio:.3f}" + ", a miss" * (tally.ratio > TARGET)
                    print(f"| {kind} | {name} | {transcript} | {counts} | {ratio} |", flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:] or ["dense"]))
