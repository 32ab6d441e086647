"""Compaction plans, and the part of a history that each shows. The history is never changed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from hotseat.core.messages import Message
from hotseat.prompt.layout import led_by
from hotseat.prompt.passages import passages_text
from hotseat.sessions.entries import CompactionPlan
from hotseat.sessions.history import History

Strategy = Literal["auto", "none", "sliding_window", "drop_middle", "summarise"]

_WORTH_ELIDING = 120  # characters


@dataclass(frozen=True)
class Insertions:
    """Texts that are shown with a history but are no part of it.

    They go `after` the messages of those numbers, or `after_gap`, the note that stands for the
    messages that are left out. `can_load` says whether the model has `load_message`.
    """

    after: Mapping[int, str]
    after_gap: Sequence[str] = ()
    can_load: bool = False


def visible_messages(
    history: History, plan: CompactionPlan, insertions: Insertions, end: int | None = None
) -> Iterator[Message]:
    """Yield the messages that a model is shown under a plan, up to number `end`."""
    messages = history.messages()[:end]

    def one(at: int) -> Message:
        message = messages[at]
        is_large = len(message.content) > _WORTH_ELIDING or message.images
        if at < plan.shrunk and message.role == "tool" and is_large:
            pointer = f"[Left out to save room: load_message {at}]"
            message = replace(message, content=pointer, images=())
        if at in history.passages:
            message = led_by(message, passages_text(history.passages[at]))
        for note in history.notes.get(at, ()):
            message = (led_by if note.leads else _followed_by)(message, note.text)
        return _followed_by(message, insertions.after[at]) if at in insertions.after else message

    # A prompt that stays when the rest of its turn is left out must still be shown as closed.
    closings = {
        turn.last if turn.last >= plan.start else turn.input: turn.message
        for turn in history.closed
    }

    def each(numbers: Iterable[int]) -> Iterator[Message]:
        for at in numbers:
            yield one(at)
            if at in closings:
                yield closings[at]

    yield from each(plan.pinned)
    if plan.start:
        yield Message("user", "\n\n".join([_gap(plan, insertions.can_load), *insertions.after_gap]))
    yield from each(range(plan.start, len(messages)))


def elide_plans(history: History, plan: CompactionPlan) -> list[CompactionPlan]:
    """Plans that replace ever more of the old results with pointers. The latest stay whole."""
    return [replace(plan, shrunk=at) for at in boundaries(history, max(plan.start, plan.shrunk))]


def drop_plans(
    history: History, plan: CompactionPlan, *, first: bool, unfinished: bool
) -> list[CompactionPlan]:
    """Plans that leave out ever more messages, but never instructions or the current task.

    The `first` prompt may stay too, and an `unfinished` one that the latest is likely to be about.
    """
    wished = history.inputs[:1] if first else []
    if unfinished:
        wished += history.unfinished[:1]
    needed = {
        *history.instructions,
        *history.task,
        *history.inputs[-1:],
        *filter(plan.shows, wished),
    }
    plans = (
        replace(plan, start=at, pinned=tuple(sorted(kept for kept in needed if kept < at)))
        for at in boundaries(history, plan.start)
    )
    return [cut for cut in plans if cut.start > len(cut.pinned)]


def boundaries(history: History, after: int) -> list[int]:
    """The message numbers at which a cut parts no call from its result."""
    return [at for at, m in enumerate(history.messages()) if at > after and m.role != "tool"]


def _gap(plan: CompactionPlan, can_load: bool) -> str:
    how = ""
    if can_load:
        how = f" load_message fetches them, by their numbers from 0 to {plan.start - 1}."
    summary = f"\nA summary of them: {plan.summary}" if plan.summary else ""
    return f"[Earlier messages are left out to save room.{how}]{summary}"


def _followed_by(message: Message, text: str) -> Message:
    return replace(message, content=f"{message.content}\n\n{text}")
