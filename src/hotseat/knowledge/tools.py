"""The tools that search libraries, and the fitting of what they find to a budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from hotseat.core.messages import Json
from hotseat.core.terms import index_terms
from hotseat.documents.places import Places
from hotseat.knowledge.index import fused
from hotseat.knowledge.library import DocumentLibrary, Query
from hotseat.knowledge.splitting import spans
from hotseat.prompt.passages import Passage, passages_text
from hotseat.sessions.entries import PassagesFound
from hotseat.tools.result_limits import ResultBudget
from hotseat.tools.tool import CallContext, InternalTool, ToolContext

SEARCH_KNOWLEDGE = "search_knowledge"
_MAX_RETURNED = 5
_MAX_SUPPLIED = 3  # fewer, since every prompt pays for them. Notes are short, and get five.

Libraries = Callable[[], Sequence[DocumentLibrary]]  # those of the current tenant


@dataclass(frozen=True, eq=False)
class SearchTool(InternalTool):
    """A tool that searches some `libraries`, up to `supplies` of whose passages come unasked."""

    libraries: Libraries = field(kw_only=True)
    supplies: int = field(kw_only=True)


def knowledge_tool(libraries: Sequence[DocumentLibrary]) -> SearchTool:
    """Make `search_knowledge`. Its description never varies, so teammates share their prefix."""
    description = "Search the library of documents, for the passages that best match some words."
    return _search_tool(SEARCH_KNOWLEDGE, description, lambda: libraries, _MAX_SUPPLIED, "passage")


def recall_tool(notes: Libraries) -> SearchTool:
    description = "Search the notes that earlier conversations kept."
    return _search_tool("recall", description, notes, _MAX_RETURNED, "note")


async def search_all(libraries: Sequence[DocumentLibrary], query: Query) -> list[Passage]:
    """The best passages of several libraries."""
    return fused([await library.search(query) for library in libraries])[: query.limit]


async def fitting(passages: Sequence[Passage], query: str, budget: ResultBudget) -> list[Passage]:
    """As many of the passages as fit whole, in order. If the first does not, its best part."""
    chosen: list[Passage] = []
    for passage in passages:
        if await budget.holds(passages_text([*chosen, passage])):
            chosen.append(passage)
        elif not chosen:
            return await _best_part(passage, query, budget)
    return chosen


async def _best_part(passage: Passage, query: str, budget: ResultBudget) -> list[Passage]:
    text, wanted = passage.text, {*index_terms(query)}
    places, size = Places(text), len(text.encode())
    while size := size * 3 // 4:
        parts = (places.span(*span).strip() for span in spans(text, 0, len(text), size))
        best = max(parts, key=lambda part: len(wanted.intersection(index_terms(part))))
        if best and await budget.holds(passages_text([part := replace(passage, text=best)])):
            return [part]
        if size < 100:
            break
    return []


def _search_tool(
    name: str, description: str, libraries: Libraries, supplies: int, noun: str
) -> SearchTool:
    return SearchTool(
        name,
        description,
        {"properties": {"query": {"type": "string", "minLength": 1}}, "required": ["query"]},
        partial(_search, libraries, noun),
        read_only=True,
        libraries=libraries,
        supplies=supplies,
    )


async def _search(libraries: Libraries, noun: str, arguments: Json, context: ToolContext) -> str:
    query = Query(arguments["query"], _MAX_RETURNED)
    if isinstance(context, CallContext):
        query = replace(query, warn=context.warn)
    if not (found := await search_all(libraries(), query)):
        return f"No {noun} matches."
    if isinstance(context, CallContext):
        # If not even a part fits, the result is shortened as any other, and can be read on.
        found = await fitting(found, query.text, context.budget) or found[:1]
        context.session._append(PassagesFound((*found,), context.call_id))
    return passages_text(found)
