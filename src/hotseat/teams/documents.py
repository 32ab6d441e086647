"""Review of documents that are too long for the context window (`in_parts`).

A document is split into parts that fit, every member reviews each part, and the findings are
merged. Later prompts are given the passages and findings that are most relevant to them.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from hotseat.agents.context import RunContext
from hotseat.agents.output import OutputSchema
from hotseat.agents.spec import AgentSpec
from hotseat.core.errors import InputError
from hotseat.core.events import TaskUpdated
from hotseat.core.messages import Json, Message
from hotseat.core.model import Request
from hotseat.documents.places import Places
from hotseat.prompt.attachments import Attachment
from hotseat.prompt.layout import task_message
from hotseat.sessions.entries import Answer, Entry, Observation, UserInput
from hotseat.teams.mode import Actions, Members, Observe, PartStep, TeamEnding, TeamMode
from hotseat.teams.outcome import lacks_schema
from hotseat.teams.similarity import relevance
from hotseat.wire.json import dumps

_PARTS = "parts"

_OVERHEAD_TOKENS = 160  # for a part's label, the instruction and the cue
_MIN_PART_TOKENS = 64
_MAX_QUESTION_STEP = 1024  # tokens, or a sixteenth of the window if that is less
_TARGET_FILL = 0.95  # the share of the budget at which the next part aims
_PASSAGES = 4  # roughly how many passages a later prompt is shown
_REVIEW = "You are shown one part of it. Report what you find in this part, and say where."


def review_in_parts(
    mode: TeamMode,
    members: Members,
    user_input: UserInput,
    rounds: int | None,
    output_schema: OutputSchema | None,
) -> Actions[TeamEnding]:
    """Yield the steps that review a turn's documents, one part at a time.

    A parallel team's output is its merged findings. Any other mode is then played, starting from
    the findings.
    """
    readers, separate = mode._workers(members), mode._answers_separately
    documents = [(document.name, Places(document.text)) for document in user_input.documents]
    for name, places in documents:
        if places.blank:
            yield TaskUpdated(name, name, "skipped", note=_blank_pages_note(name, places))
    split = yield Observe(_PARTS, partial(_split_into_parts, user_input, readers))
    findings: list[Answer] = []
    for number, (document, start, end) in enumerate(split["parts"], 1):
        name, places = documents[document]
        part = _excerpt(name, places, start, end)
        answers = yield PartStep(
            readers,
            instruction=_REVIEW,
            material=part,
            hears="none",
            fresh=True,
            final=separate,
            metadata={"part": part.name},
        )
        findings += answers
        complete = all(answer.ok for answer in answers)
        yield TaskUpdated(
            f"part {number} of {len(split['parts'])}", part.name, "done" if complete else "failed"
        )
    notes = [_blank_pages_note(name, places) for name, places in documents if places.blank]
    own = {name: [answer for answer in findings if answer.speaker == name] for name in readers}
    merged = [_merge_findings(answers, notes) for answers in own.values()]
    ending = TeamEnding(merged, goal_met=True)
    continuing = (
        a.speaker for a in merged if not separate or lacks_schema(a, members, output_schema)
    )
    if overflowing := [name for name in continuing if _findings_size(own[name]) > split["size"]]:
        why = (
            f"{', '.join(overflowing)} found more than fits a window to go on from: raise `context`"
        )
        return replace(ending, goal_met=False, why=why)
    if not separate and any(answer.ok for answer in findings):
        ending = yield from mode.play(members, rounds)
    if gaps := [f"{a.speaker} in {a.metadata['part']}" for a in findings if not a.ok]:
        return replace(ending, goal_met=False, why=f"there are no findings of {'; '.join(gaps)}")
    return ending


def _excerpt(name: str, places: Places, start: int, end: int) -> Attachment:
    """Return a document's text between two offsets, named for its place."""
    return Attachment(f"{name}, {places.label(start, end)}", places.excerpt(start, end))


def _blank_pages_note(name: str, places: Places) -> str:
    return f"{name} has no text on page {', '.join(places.blank)}, which nobody has read."


async def _split_into_parts(
    user_input: UserInput, readers: Sequence[str], run_context: RunContext, members: Members
) -> Json:
    """Split the documents into parts that fit every reader's context window.

    In the result, each of the `parts` is a document's number and two offsets, and `size` is how
    many characters fit in a part.
    """
    budgets: dict[int, tuple[int, AgentSpec]] = {}  # by model
    for agent in (agent for name in readers for agent in members[name]._agents()):
        budget = await _part_budget(agent, user_input, run_context), agent
        budgets[id(agent.model)] = min(
            budgets.get(id(agent.model), budget), budget, key=lambda r: r[0]
        )
    parts, size = [], 4 * min(budget for budget, _ in budgets.values())
    for number, places in enumerate(Places(document.text) for document in user_input.documents):
        start = 0
        while start < len(places.text):
            end = places.split_point(start, size)
            text = places.text[start:end]
            load = max([await _count(agent, text) / budget for budget, agent in budgets.values()])
            if load <= 1:
                if text.strip():
                    parts.append((number, start, end))
                start = end
            if load > 1 or end < len(places.text):
                size = max(min(int(len(text) * _TARGET_FILL / (load or 1)), 2 * size), 1)
    return {"size": size, "parts": [*map(list, parts)]}


async def _part_budget(agent: AgentSpec, user_input: UserInput, run_context: RunContext) -> int:
    """Return how many tokens of a document an agent can be shown at once.

    An agent with tools keeps half of its window for their descriptions and results. The question's
    room is rounded up in large steps, so that another question finds the same parts in the cache.
    """
    texts = [run_context.constraints.system_prompt, agent.instructions]
    texts += [message.content for message in user_input.earlier]
    question = [user_input.message.content, dumps(user_input.schema or {})]
    taken = await _count(agent, "\n".join(texts))
    asked = await _count(agent, "\n".join([*texts, *question])) - taken
    limit = agent.context_budget(run_context.constraints.max_context)
    for_tools = (
        limit.window // 2 if agent.toolset.has_tools or run_context.constraints.advertised else 0
    )
    for_reply = max(limit.wanted, limit.window // 5)
    room = limit.window - for_reply - for_tools - _OVERHEAD_TOKENS - taken
    if room - asked < _MIN_PART_TOKENS:
        raise InputError(
            f"{agent.name}'s window of {limit.window:,} tokens has no room for a part of a "
            "document beside its prompt and its reply: raise `context`, or lower `max_tokens`"
        )
    step = min(limit.window // 16, _MAX_QUESTION_STEP)
    return max(room - step * (asked // step + 1), _MIN_PART_TOKENS)


async def _count(agent: AgentSpec, text: str) -> int:
    return await agent.router.count(Request((Message("user", text),)))


def _merge_findings(answers: Sequence[Answer], notes: Sequence[str]) -> Answer:
    """Merge one member's answers for all parts: as JSON if possible, or else as sections.

    No model is used, since it would drop findings, and they may not fit its window.
    """
    if not (succeeded := [answer for answer in answers if answer.ok]):
        return answers[-1]
    try:
        text = dumps(reduce(_union, (_parse_structured(answer.text) for answer in succeeded)))
    except ValueError:
        sections = (f"### {answer.metadata['part']}\n\n{answer.text}" for answer in succeeded)
        text = "\n\n".join([*sections, *notes])
    return replace(succeeded[0], text=text, metadata={})


def _parse_structured(text: str) -> Any:
    if not isinstance(value := json.loads(text), dict | list):
        raise ValueError("a lone value says nothing of where it was found")
    return value


def _union(one: Any, other: Any) -> Any:
    """Merge two JSON values, or raise `ValueError` if they conflict."""
    match one, other:
        case _ if one == other or other in (None, ""):
            return one
        case None | "", _:
            return other
        case list(), list():
            return [*{dumps(item): item for item in (*one, *other)}.values()]
        case dict(), dict():
            return {key: _union(one.get(key), other.get(key)) for key in one | other}
        case str(), str():
            return f"{one}\n{other}"
    raise ValueError("the parts disagree")


class PassageIndex:
    """Searches the documents in a team's log, and the findings in them, for a later prompt.

    Passages and findings may each take a third of the size of a part.
    """

    def __init__(self, entries: Mapping[int, Entry]) -> None:
        self._entries = entries
        self._part_size = 0  # characters
        self._cache: dict[int, list[Message]] = {}
        for entry in entries.values():
            if isinstance(entry, Observation) and entry.name == _PARTS:
                self._part_size = entry.value["size"]

    def passages(self, index: int, prompt: str) -> list[Message]:
        """Return the passages of earlier documents that best match the prompt at `index`."""
        if self._part_size and index not in self._cache:
            passages = [*self._passages(index)]
            best = _top_scoring(
                passages, relevance([p.text for p in passages], prompt), self._part_size // 3
            )
            self._cache[index] = [task_message("", best)] if best else []
        return self._cache.get(index, [])

    def findings(self, reader: str, index: int, prompt: str | None) -> list[Message]:
        """Return a reader's findings in the documents that came with the input at `index`.

        With a later `prompt`, only the most relevant that fit are returned.
        """
        findings = []
        for entry in (entry for at, entry in self._entries.items() if at > index):
            if isinstance(entry, UserInput):
                break
            if isinstance(entry, Answer) and entry.speaker == reader:
                findings += _as_findings([entry])
        best = findings
        if prompt is not None:
            scores = [1 + score for score in relevance([found.text for found in findings], prompt)]
            best = _top_scoring(findings, scores, self._part_size // 3)
        rest = len(findings) - len(best)
        note = f"Your findings in {rest} more parts are left out, for lack of room." if rest else ""
        return [task_message(note, best)] if findings else []

    def _passages(self, before: int) -> Iterator[Attachment]:
        for index, entry in self._entries.items():
            if isinstance(entry, UserInput) and index < before:
                for document in entry.documents:
                    places = Places(document.text)
                    for start, end in places.passages(max(self._part_size // 3 // _PASSAGES, 1)):
                        yield _excerpt(document.name, places, start, end)


def _findings_size(answers: Iterable[Answer]) -> int:
    """Count the characters that these answers take up as findings."""
    return sum(map(_size, _as_findings(answers)))


def _as_findings(answers: Iterable[Answer]) -> list[Attachment]:
    findings = (answer for answer in answers if answer.ok and "part" in answer.metadata)
    return [Attachment(f"of your findings in {a.metadata['part']}", a.text) for a in findings]


def _size(text: Attachment) -> int:
    return len(text.name) + len(text.text)


def _top_scoring(
    texts: Sequence[Attachment], scores: Sequence[float], budget: int
) -> list[Attachment]:
    """Return the best-scoring texts that fit in `budget` characters, in their original order."""
    chosen = []
    for at in sorted(range(len(texts)), key=lambda at: -scores[at]):
        if scores[at] and _size(texts[at]) <= budget:
            chosen.append(at)
            budget -= _size(texts[at])
    return [texts[at] for at in sorted(chosen)]
