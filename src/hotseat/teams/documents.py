"""Review of documents that are too long for the context window (`in_parts`).

A document is split into parts that fit, every member reviews each part, and the findings are
merged. Later prompts are given the passages and findings that are most relevant to them.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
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
from hotseat.core.terms import keyword_terms
from hotseat.documents.places import Places
from hotseat.knowledge.index import rank_in_memory
from hotseat.knowledge.splitting import PASSAGE_BYTES, split_passages
from hotseat.prompt.attachments import Attachment
from hotseat.prompt.layout import task_message
from hotseat.prompt.passages import Passage, passages_text
from hotseat.sessions.entries import Answer, Entry, Observation, UserInput
from hotseat.teams.mode import Actions, Members, Observe, PartStep, TeamEnding, TeamMode
from hotseat.teams.outcome import lacks_schema
from hotseat.wire.json import dumps

_PARTS = "parts"

_OVERHEAD_TOKENS = 160  # for a part's label, the instruction and the cue
_MIN_PART_TOKENS = 64
_MAX_QUESTION_STEP = 1024  # tokens, or a sixteenth of the window if that is less
_TARGET_FILL = 0.95  # the share of the budget at which the next part aims
_PASSAGES = 4  # roughly how many passages a later prompt is shown, in a small window
_MAX_PASSAGES = 20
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
    documents = [(one.name, Places(one.text, one.name)) for one in user_input.documents]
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
    for number, places in enumerate(Places(one.text, one.name) for one in user_input.documents):
        start = 0
        while start < len(places.text):
            end = places.split_point(start, size)
            text = places.text[start:end]
            shown = places.header(start, end) + text
            load = max([await _count(agent, shown) / budget for budget, agent in budgets.values()])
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
    constraints = run_context.constraints
    has_tools = agent.toolset.has_tools or constraints.advertised or constraints.libraries
    for_tools = limit.window // 2 if has_tools else 0
    for_reply = max(limit.wanted, limit.window // 5)
    if run_context.tree.has_quotations:  # room to send a reply back once
        for_reply = min(2 * for_reply + _OVERHEAD_TOKENS, max(limit.window // 2, for_reply))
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
        case {"text": str(), "found": bool(), "place": str()}, _:
            raise ValueError("two quotations cannot be joined")
        case dict(), dict():
            return {key: _union(one.get(key), other.get(key)) for key in one | other}
        case str(), str():
            return f"{one}\n{other}"
    raise ValueError("the parts disagree")


class EarlierDocuments:
    """The documents that a team has read in parts, and its findings in them, for a later prompt.

    Passages and findings may each take a third of the size of a part. They are indexed only in
    memory, so that nothing outlasts the session. It is false if there are no such documents.
    """

    def __init__(self, entries: Mapping[int, Entry]) -> None:
        self._entries = entries
        self._room = 0  # characters
        for entry in entries.values():
            if isinstance(entry, Observation) and entry.name == _PARTS:
                self._room = max(entry.value["size"] // 3, 1)

    def __bool__(self) -> bool:
        return bool(self._room)

    def passages(self, prompt: str) -> list[Passage]:
        """Return the passages that best match a prompt, in the documents' order. This blocks."""
        inputs = (entry for entry in self._entries.values() if isinstance(entry, UserInput))
        size = min(max(self._room // _PASSAGES, 1), PASSAGE_BYTES)
        passages = [
            passage
            for user_input in inputs
            for document in user_input.documents
            for passage in split_passages(document.name, document.text, size)
        ]
        best = rank_in_memory([one.text for one in passages], keyword_terms(prompt), _MAX_PASSAGES)
        sizes = [len(passages_text([passages[at]])) for at in best]
        return [passages[at] for at in _first_that_fit(best, sizes, self._room)]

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
            texts = [found.text for found in findings]
            matching = rank_in_memory(texts, keyword_terms(prompt), len(texts))
            ranked = [*dict.fromkeys([*matching, *range(len(texts))])]
            sizes = [_size(findings[at]) for at in ranked]
            best = [findings[at] for at in _first_that_fit(ranked, sizes, self._room)]
        rest = len(findings) - len(best)
        note = f"Your findings in {rest} more parts are left out, for lack of room." if rest else ""
        return [task_message(note, best)] if findings else []


def _findings_size(answers: Iterable[Answer]) -> int:
    """Count the characters that these answers take up as findings."""
    return sum(map(_size, _as_findings(answers)))


def _as_findings(answers: Iterable[Answer]) -> list[Attachment]:
    findings = (answer for answer in answers if answer.ok and "part" in answer.metadata)
    return [Attachment(f"of your findings in {a.metadata['part']}", a.text) for a in findings]


def _size(text: Attachment) -> int:
    return len(text.name) + len(text.text)


def _first_that_fit(ranked: Sequence[int], sizes: Sequence[int], room: int) -> list[int]:
    """Return, in ascending order, the best of some positions whose sizes fit in `room`."""
    chosen = []
    for at, size in zip(ranked, sizes, strict=True):
        if size <= room:
            chosen.append(at)
            room -= size
    return sorted(chosen)
