"""Builds the input of a member's turn from the team's log and the member's own history."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from hotseat.agents.agent import Agent
from hotseat.agents.output import OutputSchema
from hotseat.agents.retrieval import not_in_window
from hotseat.agents.runnable import Runnable
from hotseat.core.errors import InputError
from hotseat.core.messages import Message
from hotseat.prompt.layout import (
    calls_already_made,
    closing_message,
    first_sentence,
    join_user_messages,
    led_by,
    speaker_message,
    task_message,
    teammate_message,
    with_schema,
)
from hotseat.prompt.passages import Passage, passages_text
from hotseat.sessions.entries import (
    Answer,
    Entry,
    HistoryReplaced,
    MessagesAdded,
    ModelReply,
    PartialReply,
    PassagesFound,
    StepStarted,
    UserInput,
    Visibility,
)
from hotseat.sessions.log import Conversation
from hotseat.teams.documents import EarlierDocuments
from hotseat.teams.mode import Members, TeamStep


@dataclass(frozen=True)
class UnseenEntry:
    """An entry of the team's log that a member has not been sent.

    An answer from a `fresh` step is missing from its own speaker's history too.
    """

    index: int
    entry: Entry
    fresh: bool = False


@dataclass
class _Draft:
    """A member's input while it is being built.

    The `earlier` messages keep their own roles. The `unseen` ones are joined into the one message
    that follows them.
    """

    earlier: list[Message] = field(default_factory=list)
    unseen: list[Message] = field(default_factory=list)

    def add_history(self, *messages: Message) -> None:
        if messages:
            self.earlier += [*self.unseen, *messages]
            self.unseen = []


class MemberPrompts:
    """Builds the input for each speaker of the step at `index` in the team's log."""

    def __init__(
        self,
        team: Conversation,
        members: Members,
        step: TeamStep,
        index: int,
        output_schema: OutputSchema | None,
    ) -> None:
        self._team = team
        self._members = members
        self._step = step
        self._step_index = index
        self._schema = output_schema.schema if output_schema else None
        self._unseen_since: dict[int, list[UnseenEntry]] = {}

    def for_member(self, member: Runnable, own: Conversation, *, shared: bool) -> UserInput | None:
        """Return all that a member's history lacks, followed by its cue to speak.

        Return None if it was given this step's input already, and only has to resume.
        """
        seen = own.last_input.heard if own.last_input else 0
        if seen == self._step_index + 1:
            return None
        material, items = self._step.material, self._unseen_entries(seen)
        draft = _Draft(unseen=[task_message("", [material])] if material else [])
        for item in items:
            if isinstance(item.entry, HistoryReplaced) and seen:
                raise InputError(
                    "a team cannot go on from a history that was replaced after it spoke"
                )
            self._add_entry(draft, item, member, own, shared)
        # Concurrent speakers would otherwise each prefill the same answers.
        if len(self._step.speakers) > 1:
            draft.unseen[-1:] = map(_with_breakpoint, draft.unseen[-1:])
        tasks = {item.index: item.entry for item in items if isinstance(item.entry, UserInput)}
        findings = [] if material else self._findings(tasks, member.name)
        unseen = [*draft.unseen, *findings, *self._cue_messages(member, own, shared)]
        cue = join_user_messages(unseen or [Message("user", "Go on.")])
        return UserInput(
            cue, member.name, self._step_index + 1, (*draft.earlier,), self._schema, not tasks
        )

    def _unseen_entries(self, seen: int) -> list[UnseenEntry]:
        """Return the entries after the first `seen`. A fresh step has only the task."""
        if self._step.fresh:
            return [UnseenEntry(*next(iter(self._team.turn.items())))]
        if seen not in self._unseen_since:
            self._unseen_since[seen] = unseen_entries(
                self._team, seen, self._step_index, self._step.hears
            )
        return self._unseen_since[seen]

    def _add_entry(
        self, draft: _Draft, item: UnseenEntry, member: Runnable, own: Conversation, shared: bool
    ) -> None:
        """Add the messages that stand for one entry of the team's log."""
        # A member that was already sent the unfinished task closes it in its own history.
        closes = item.entry.closes if isinstance(item.entry, UserInput) else None
        if closes and draft.unseen and not self._step.fresh:
            draft.add_history(closing_message(closes))
        if isinstance(item.entry, UserInput) and (calls := item.entry.calls):
            draft.unseen.append(Message("user", calls_already_made("The team", calls)))
        match item.entry:
            case UserInput(task, earlier=earlier) as user_input if self._sees_task(
                member, user_input
            ):
                if task.role == "tool":
                    draft.add_history(*earlier, task)
                else:
                    draft.add_history(*earlier)
                    draft.unseen += self._task_messages(item.index, user_input, member, own, shared)
            case MessagesAdded(messages):
                draft.add_history(*messages)
            case HistoryReplaced(messages=messages):
                draft.earlier, draft.unseen = messages, []
            case ModelReply(reply) if reply.content:
                draft.unseen.append(teammate_message("An assistant", reply.content))
            case Answer() | PartialReply() as answer if item.fresh or not (
                shared or answer.speaker == member.name
            ):
                draft.unseen.append(self._answer_message(answer))

    def _answer_message(self, answer: Answer | PartialReply) -> Message:
        """Present a teammate's answer or, if it failed, the calls that it had made."""
        speaker = self._label(answer.speaker)
        if isinstance(answer, Answer) and not answer.ok:
            return Message("user", calls_already_made(speaker, answer.calls))
        return teammate_message(speaker, answer.text, cut=isinstance(answer, PartialReply))

    def _findings(self, tasks: dict[int, UserInput], reader: str) -> Iterator[Message]:
        """Yield a member's own findings in any documents that these tasks came with."""
        for index, task in tasks.items():
            if task.documents:
                latest = tasks[max(tasks)]
                prompt = None if latest is task else latest.message.content
                yield from self._documents.findings(reader, index, prompt)

    @cached_property
    def _documents(self) -> EarlierDocuments:
        return EarlierDocuments(
            {at: entry for at, entry in self._team.active.items() if at < self._step_index}
        )

    def _sees_task(self, member: Runnable, task: UserInput) -> bool:
        return task.to in (None, member.name) or self._step.hears == "all"

    def _task_messages(
        self, index: int, user_input: UserInput, member: Runnable, own: Conversation, shared: bool
    ) -> list[Message]:
        """Present a task, with those of its passages that the member is not shown already."""
        task = user_input.message
        if user_input.to and user_input.to != member.name:
            return [
                replace(task, content=f"{self._label(user_input.to)} was asked: {task.content}")
            ]
        if passages := not_in_window(self._passages_for(index), own.history):
            task = led_by(task, passages_text(passages))
        return [task if shared else _with_breakpoint(task)]

    def _passages_for(self, index: int) -> tuple[Passage, ...]:
        """Return the passages that were found for the task at `index`."""
        entries = self._team.entries
        for entry in (entries[at] for at in range(index + 1, len(entries))):
            if isinstance(entry, PassagesFound | StepStarted | UserInput):
                return entry.passages if isinstance(entry, PassagesFound) else ()
        return ()

    def _cue_messages(self, member: Runnable, own: Conversation, shared: bool) -> Iterator[Message]:
        """Yield the step's instruction with the schema, and then the member's role.

        A member that is a team gets neither role nor schema, since it gives those to its own
        members.
        """
        schema = self._schema if isinstance(member, Agent) else None
        if text := with_schema(self._step.instruction, schema):
            instruction = Message("user", text)
            yield _with_breakpoint(instruction) if len(self._step.speakers) > 1 else instruction
        if not isinstance(member, Agent):
            return
        role = member.instructions
        if any(isinstance(e, UserInput) and e.speaker == member.name for e in own.active.values()):
            # The history has the role already, but a shared one has many roles to tell apart.
            role = first_sentence(role) if shared else ""
        yield speaker_message(self._label(member.name), role)

    def _label(self, name: str) -> str:
        display_name = self._members[name].display_name if name in self._members else name
        return name if display_name == name else f"{display_name} ({name})"


def unseen_entries(
    team: Conversation, start: int, end: int, hears: Visibility
) -> list[UnseenEntry]:
    """Return the entries from index `start` up to `end` that a member should be sent.

    The log is read backwards, so its length costs nothing. A step's answers come in the order of
    its speakers, since who finished first must not change the prompt.
    """
    found: list[UnseenEntry] = []
    answers: dict[str, tuple[int, Answer | PartialReply]] = {}  # until their step is reached
    for index, entry in reversed(team.active.items()):
        if index < start and not answers:
            break
        match entry:
            case _ if index >= end:
                pass
            case StepStarted(speakers):
                given = [answers.pop(name) for name in reversed(speakers) if name in answers]
                if not entry.aside and hears != "none":
                    found += [UnseenEntry(at, answer, entry.fresh) for at, answer in given]
                    if hears == "last_step":
                        hears = "none"
            case _ if index < start:
                pass
            case Answer(speaker) if (entry.ok or entry.calls) and "part" not in entry.metadata:
                answers[speaker] = index, entry
            case PartialReply(speaker=speaker) if speaker:
                answers.setdefault(speaker, (index, entry))  # unless a resume has replaced it
            case UserInput() | MessagesAdded() | HistoryReplaced() | ModelReply():
                found.append(UnseenEntry(index, entry))
    return found[::-1]


def _with_breakpoint(message: Message) -> Message:
    """Add a cache breakpoint at the end of a message that all members have in common."""
    return replace(message, breakpoints=(*sorted({*message.breakpoints, len(message.content)}),))
