"""A session's runs as events, derived from its log, so that they can be shown as they were live.

A reply comes as one delta of each kind, and progress is left out. There is no I/O here.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from hotseat.core import events
from hotseat.core.events import CacheReport, Event, FinishReason, ModelFinished, Usage
from hotseat.core.messages import Json, Message, ToolCall
from hotseat.prompt.layout import attachment_names, prompt_in, shared_part
from hotseat.sessions import entries
from hotseat.sessions.codec import LogPath, Record
from hotseat.sessions.entries import Answer, Entry, OutputGiven, RunEnded, StepStarted, UserInput
from hotseat.sessions.history import UNKNOWN_OUTCOME
from hotseat.sessions.log import SessionLog
from hotseat.sessions.snapshot import Snapshot
from hotseat.sessions.turn_state import Step
from hotseat.tools.toolbox import unwrap_call
from hotseat.wire.events import read_event

_INTERRUPTED = RunEnded(FinishReason.ABORTED)
_NO_OUTPUT = OutputGiven("")


@dataclass(frozen=True)
class PromptGiven:
    """A user's or a system message, which comes between runs.

    `files` names its attachments. `attached` is their text as the model got it, unless they were
    to be read in parts.
    """

    role: str
    text: str
    files: tuple[str, ...] = ()
    attached: str = ""

    def to_dict(self) -> Json:
        return {"type": "prompt_given", **vars(self)}


def logged_events(
    records: Sequence[Record], at: Snapshot, agents: Mapping[str, str], start: int = 0
) -> list[Event | PromptGiven]:
    """The prompts and events of the records from number `start` on, in a log that ends `at` a
    snapshot. `agents` has the agent of each snapshot. A history that was cleared is left out."""
    reader = _LogReader(at, SessionLog(records[:start]))
    for record, agent in zip(records[start:], _agents_of(records, agents)[start:], strict=True):
        reader.read(record, agent)
    if not at.status.live:
        reader.interrupt(RunEnded(at.finish_reason or FinishReason.ABORTED, at.error, at.id))
    return reader.events


def _agents_of(records: Sequence[Record], agents: Mapping[str, str]) -> list[str]:
    """For each record, the agent of the snapshot that its run ended in, or "" if it is unknown."""
    found, agent = [], ""
    for record in reversed(records):
        if not record.path and isinstance(record.entry, RunEnded):
            agent = agents.get(record.entry.snapshot_id or "", record.entry.agent)
        found.append(agent)
        if not record.path and isinstance(record.entry, UserInput):
            agent = ""
    return found[::-1]


@dataclass(eq=False)
class _Run:
    """What is known of a run whose events are being derived."""

    id: str
    agent: str
    parent: "_Run | None"
    is_aside: bool = False
    has_ended: bool = False
    usage: Usage = field(default_factory=Usage)
    output: OutputGiven | None = None
    round: int | None = None
    children: dict["_Run", None] = field(default_factory=dict)  # those that have not ended
    members: dict[str, "_Run"] = field(default_factory=dict)  # those that have not answered
    running: dict[str, ToolCall] = field(default_factory=dict)
    in_model_call: bool = False
    cut_call: ModelFinished | None = None  # the end of a model call whose text may yet follow
    last_text: Event | None = None  # the delta of its last reply


class _LogReader:
    """Turns records into `events`. The log has no entry for a run's start, so a run starts with
    the first entry of its conversation, or with the step that makes it a team's speaker."""

    def __init__(self, at: Snapshot, log: SessionLog) -> None:
        self.events: list[Event | PromptGiven] = []
        self._at = at
        self._log = log
        self._runs: dict[LogPath, _Run] = {}
        self._calls: dict[str, ToolCall] = {}
        self._agent = ""

    def read(self, record: Record, agent: str) -> None:
        path, entry, self._agent = record.path, record.entry, agent
        if isinstance(entry, RunEnded):
            self._read_end(path, entry)  # first, since a rejection rolls its input back
        self._log.append(path, entry)
        match entry:
            case entries.HistoryCleared():
                self.events, self._runs = [], {}
            case UserInput(message, earlier=earlier, documents=documents) if not path:
                self.interrupt(_INTERRUPTED)
                self._read_history(earlier)
                self._read_history([message], tuple(document.name for document in documents))
                self._run_at(path)
            case entries.HistoryReplaced(restarts=True):
                self.interrupt(_INTERRUPTED)
                self._read_history(entry.messages)
            case entries.Artifact(name, content, metadata):
                if root := self._open_run(()):  # or else it was added between runs
                    self._emit(root, events.ArtifactAdded(name, content, metadata))
            case (
                RunEnded()
                | entries.Decision()
                | entries.SessionCopied()
                | entries.StatePatch()
                | entries.CheckpointTaken()
                | entries.FilesRestored()
            ):
                pass  # each of these may be written between runs
            case _:
                run = self._run_at(path)
                self._read_reply(run, entry)
                self._read_call(run, path, entry)
                self._read_team(run, path, entry)

    def interrupt(self, ended: RunEnded) -> None:
        """End the runs whose end the log lacks."""
        if root := self._open_run(()):
            self._finish(root, ended)

    def _read_end(self, path: LogPath, ended: RunEnded) -> None:
        conversation = self._log.conversation(path)
        if not self._open_run(path):
            # An edit or an undo repeats how the last run ended.
            last = next(
                (e for e in reversed(conversation.entries) if isinstance(e, RunEnded)), None
            )
            repeats = last and replace(last, snapshot_id=ended.snapshot_id) == ended
            is_idle = ended.finish_reason is FinishReason.COMPLETED and not conversation.unfinished
            if not path and (repeats or is_idle):
                return
        run = self._run_at(path, resumes_members=ended.finish_reason is not FinishReason.REJECTED)
        self._finish(run, ended, run.output or conversation.output_after(ended))

    def _read_history(self, messages: Iterable[Message], documents: tuple[str, ...] = ()) -> None:
        """Read messages from outside any run. Replies among them are shown as a run's."""
        run = None
        for message in messages:
            if message.role in ("assistant", "tool"):
                self._read_message(run := run or self._start(self._name_at(()), None), message)
                continue
            if run:
                self._finish(run, RunEnded(FinishReason.COMPLETED))
            run, attached = None, shared_part(message)
            files = (*attachment_names(attached), *documents)
            self.events.append(PromptGiven(message.role, prompt_in(message), files, attached))
        if run:
            self._finish(run, RunEnded(FinishReason.COMPLETED))

    def _read_message(self, run: _Run, message: Message) -> None:
        if message.role == "assistant":
            self._read_reply(run, entries.ModelReply(message, FinishReason.COMPLETED))
        elif call := self._calls.get(message.call_id):
            self._finish_call(run, call, message.ok, message.content)

    def _read_reply(self, run: _Run, entry: Entry) -> None:
        match entry:
            case entries.ModelReply(message, reason, usage):
                self._start_model_call(run)
                if message.reasoning:
                    self._emit(run, events.ReasoningDelta(message.reasoning))
                self._write(run, message.content, is_draft=entry.draft)
                shown = replace(message, verbatim="", provider_state=None)
                cache = CacheReport(read_ahead=entry.read_ahead)
                self._emit(run, ModelFinished(shown, reason, usage, cache))
                for call in map(unwrap_call, message.calls):
                    self._calls[call.id] = call
                    self._emit(run, events.ToolRequested(call.id, call.name, call.arguments))
            case entries.PartialReply(text, speaker=""):
                self._write(run, text, is_draft=entry.draft)
            case entries.RetryPrompt() if isinstance(last := run.last_text, events.TextDelta):
                # The first release did not say which replies were drafts.
                self.events[last.seq] = self._of(run, events.DraftDelta(last.text), last.seq)
            case entries.MessagesAdded() | entries.HistoryReplaced():
                for message in entry.messages:
                    self._read_message(run, message)
            case entries.FallbackUsed(model, to, cause):
                self._start_model_call(run)
                self._emit(run, events.ModelSwitched(model, cause, to))
            case OutputGiven():
                run.output = entry
            case entries.EventKept(described):
                if isinstance(event := _kept_event(described), ModelFinished | events.RetryEvent):
                    self._start_model_call(run)
                if isinstance(event, ModelFinished):
                    run.cut_call, run.last_text = event, None
                elif event:
                    self._emit(run, event)

    def _read_call(self, run: _Run, path: LogPath, entry: Entry) -> None:
        if not isinstance(entry, entries.CallStarted | entries.CallPaused | entries.CallResult):
            return
        call = self._call_at(path, entry.call_id)
        run.running.pop(call.id, None)
        match entry:
            case entries.CallStarted():
                run.running[call.id] = call
                self._emit(run, events.ToolStarted(call.id, call.name, call.arguments))
            case entries.CallPaused(awaits="approval"):
                self._emit(run, events.ApprovalRequested(call.id, entry.name, entry.arguments))
            case entries.CallPaused():
                self._emit(run, events.ToolPaused(call.id, entry.name, entry.question))
            case entries.CallResult(result, name, sha256):
                finished = events.ToolFinished(call.id, name, result.ok, result.content, sha256)
                self._emit(run, finished)

    def _read_team(self, run: _Run, path: LogPath, entry: Entry) -> None:
        match entry:
            case StepStarted():
                self._start_step(run, entry, entry.speakers)
            case entries.Rollback():
                self._resume_steps(run, path)
            case Answer():
                self._read_answer(run, entry)
        asked = self._log.conversation(path).last_input
        if asked and not asked.agent and (task := _first_release_task(entry)):
            self._emit(run, task)

    def _read_answer(self, team: _Run, answer: Answer) -> None:
        member = team.members.pop(answer.speaker, None) or self._start(answer.speaker, team)
        if not member.has_ended:  # it only gave its answer of an earlier run again
            output = OutputGiven(answer.text, quotations=answer.quotations)
            self._finish(member, RunEnded(answer.finish_reason, answer.error), output)
        who = answer.speaker, answer.round
        if answer.error is not None:
            self._emit(team, events.MemberFailed(*who, answer.finish_reason, answer.error))
        elif not member.is_aside:
            quotations = answer.quotations or None
            self._emit(team, events.AnswerGiven(*who, answer.text, answer.metadata, quotations))

    def _resume_steps(self, team: _Run, path: LogPath) -> None:
        """Start the turns that earlier runs have left unanswered."""
        for step, answers in entries.steps_in(self._log.conversation(path).turn).values():
            self._start_step(team, step, [name for name in step.speakers if name not in answers])

    def _start_step(self, team: _Run, step: StepStarted, speakers: Sequence[str]) -> None:
        if not (speakers := [name for name in speakers if name not in team.members]):
            return
        self._set_round(team, max(step.round, team.round or 0))
        for name in () if step.aside else speakers:
            self._emit(team, events.SpeakerChosen(name, step.round))
        for name in speakers:
            team.members[name] = self._start(name, team)
            team.members[name].is_aside = step.aside

    def _set_round(self, team: _Run, round: int | None) -> None:
        previous, team.round = team.round, round
        if previous is not None and previous != round:
            self._emit(team, events.RoundFinished(previous))
        if round is not None and previous != round:
            self._emit(team, events.RoundStarted(round))

    def _open_run(self, path: LogPath) -> _Run | None:
        run = self._runs.get(path)
        return run if run and not run.has_ended else None

    def _run_at(self, path: LogPath, *, resumes_members: bool = True) -> _Run:
        """The run that is writing a conversation. It is started if need be, after its parents."""
        if run := self._open_run(path):
            return run
        name = self._name_at(path)
        if not path:
            run = self._start(name, None)
        else:
            # A fresh turn is at a path below its member's, which need not have a conversation.
            is_fresh = len(path) > 1 and path[-1].startswith("#") and path[-2] == name
            parent = self._run_at(path[: -2 if is_fresh else -1])
            if not (run := parent.members.get(name)) or run.has_ended:
                run = self._start(name, parent, path[-1] if path[-1] in parent.running else None)
        self._runs[path] = run
        if resumes_members:
            self._resume_steps(run, path)
        return run

    def _name_at(self, path: LogPath) -> str:
        asked = self._log.conversation(path).last_input or UserInput(Message("user", ""))
        if not path:
            return self._agent or asked.agent or self._at.agent
        return asked.agent or asked.speaker or self._call_at(path[:-1], path[-1]).name

    def _call_at(self, path: LogPath, id: str) -> ToolCall:
        """A call of a conversation's last reply, or a stand-in with its id for a name."""
        last = self._log.conversation(path).turn_state.last
        state = last.calls.get(id) if isinstance(last, Step) else None
        return unwrap_call(state.call) if state else ToolCall(id, id=id)

    def _start(self, agent: str, parent: _Run | None, call_id: str | None = None) -> _Run:
        run = _Run(str(len(self.events)), agent, parent)
        if parent:
            parent.children[run] = None
        self._emit(run, events.RunStarted(self._at.session_id, call_id))
        return run

    def _finish(self, run: _Run, ended: RunEnded, output: OutputGiven = _NO_OUTPUT) -> None:
        is_paused = ended.finish_reason is FinishReason.PAUSED
        for child in [*run.children]:
            self._finish(child, RunEnded(FinishReason.PAUSED) if is_paused else _INTERRUPTED)
        for call in run.running.values():
            self._finish_call(run, call, False, UNKNOWN_OUTCOME)
        self._set_round(run, None)
        if output.text and isinstance(run.last_text, events.DraftDelta) and not run.is_aside:
            self._emit(run, events.TextDelta(output.text))
        self._end_cut_call(run)
        if run.in_model_call:
            self._emit(run, ModelFinished(Message("assistant", ""), FinishReason.ABORTED))
        finished = events.RunFinished(
            ended.finish_reason,
            output.text,
            self._at.session_id,
            run.usage,
            ended.error,
            ended.snapshot_id,
            goal_met=output.goal_met,
            score=output.score,
            quotations=output.quotations or None,
        )
        self._emit(run, finished)
        run.has_ended = True
        if run.parent:
            run.parent.usage += run.usage
            del run.parent.children[run]

    def _finish_call(self, run: _Run, call: ToolCall, ok: bool, content: str) -> None:
        sha256 = hashlib.sha256(content.encode(errors="replace")).hexdigest()
        self._emit(run, events.ToolFinished(call.id, call.name, ok, content, sha256))

    def _write(self, run: _Run, text: str, *, is_draft: bool) -> None:
        delta = events.DraftDelta(text) if is_draft else events.TextDelta(text)
        run.last_text = self._emit(run, delta) if text else None

    def _start_model_call(self, run: _Run) -> None:
        self._end_cut_call(run)
        if not run.in_model_call:
            run.in_model_call = True
            self._emit(run, events.ModelStarted())

    def _end_cut_call(self, run: _Run) -> None:
        finished, run.cut_call = run.cut_call, None
        if finished:
            self._emit(run, finished)

    def _emit(self, run: _Run, event: Event) -> Event:
        if not isinstance(event, events.Delta | events.DraftDelta):
            self._end_cut_call(run)
        if isinstance(event, ModelFinished):
            run.usage, run.in_model_call = run.usage + event.usage, False
        self.events.append(event := self._of(run, event, len(self.events)))
        return event

    @staticmethod
    def _of(run: _Run, event: Event, seq: int) -> Event:
        parent = run.parent.id if run.parent else None
        return replace(event, seq=seq, run_id=run.id, parent_run_id=parent, agent=run.agent)


def _kept_event(described: Json) -> Event | None:
    try:
        return read_event(described)
    except ValueError:  # a user's mode has given a field the wrong type
        return events.RunWarned(f"a stored `{described['type']}` event cannot be read")


def _first_release_task(entry: Entry) -> events.TaskUpdated | None:
    """The state of a task as far as an entry shows it, for logs that keep no events."""
    match entry:
        case entries.Observation(name, output) if name.startswith("check "):
            id = name.removeprefix("check ")
            return events.TaskUpdated(
                id, id, "done" if output is None else "open", note=output or ""
            )
        case Answer(speaker, metadata={"task": str(id)}, error=error):
            return events.TaskUpdated(id, id, "failed" if error else "done", speaker, error or "")
    return None
