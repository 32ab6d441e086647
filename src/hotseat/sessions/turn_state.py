"""`TurnState`: how far an agent has got with its latest input, derived from its log."""

from dataclasses import dataclass, field
from typing import Any

from hotseat.core.events import FinishReason
from hotseat.core.messages import ToolCall
from hotseat.sessions.entries import (
    CallEntry,
    CallPaused,
    CallResult,
    CallStarted,
    Decision,
    Entry,
    HistoryReplaced,
    ModelReply,
    QuotationsChecked,
    RetryPrompt,
    RunEnded,
    SessionCopied,
    tokens_of,
)


@dataclass
class CallState:
    """What has happened to one tool call so far."""

    call: ToolCall
    running: bool = False  # when it was last heard of
    approved: bool = False
    inherited: bool = False  # from the original of a copy, which may run it too
    answers: list[Any] = field(default_factory=list)
    paused: CallPaused | None = None
    answered: tuple[CallPaused, Decision] | None = None  # its last form, and the decision about it
    override: Decision | None = None  # a person has denied it, or has given its output
    result: CallResult | None = None

    def apply(self, entry: CallEntry) -> None:
        was_asking = self.paused is not None and self.paused.awaits == "answer"
        form = self.paused if self.paused and self.paused.form else None
        self.running = isinstance(entry, CallStarted)
        self.paused = entry if isinstance(entry, CallPaused) else None
        match entry:
            case CallStarted() | Decision(kind="approve" | "always"):
                self.approved = True
            case Decision(kind="answer" | "deny") if form:  # its server is told of a denial too
                self.answered, self.inherited = (form, entry), False
            case Decision(kind="answer"):
                self.answers.append(entry.value)
                self.inherited = self.inherited and not was_asking
            case Decision():
                self.override = entry
            case CallResult():
                self.result = entry

    @property
    def is_undecided(self) -> bool:
        """Whether it has yet to start, and nobody has decided about it."""
        decided = self.approved or self.answers or self.answered or self.override
        return not (self.running or self.paused or decided)


@dataclass(frozen=True)
class Step:
    """A reply, and the state of each of its calls by id."""

    reply: ModelReply
    calls: dict[str, CallState]


@dataclass
class TurnState:
    """The last reply or retry prompt of a turn, and the counts that its limits apply to.

    The counts start again after a run that stopped for any reason but a pause. `counted` has the
    steps since then, `tokens` what has been spent, and `retries` the retry prompts since then and
    since the last call. An answer keeps its `retries`, so that a resume judges it as before.
    """

    last: Step | RetryPrompt | None = None
    counted: list[Step] = field(default_factory=list)
    tokens: int = 0
    retries: int = 0
    checked: QuotationsChecked | None = None  # the last reply, if it has quotations
    has_called: bool = False
    paused: bool = False  # also once a person has decided, until a run acts on that

    @property
    def open_calls(self) -> list[CallState]:
        """The calls of the last reply that have no result."""
        calls = self.last.calls.values() if isinstance(self.last, Step) else ()
        return [state for state in calls if not state.result]

    def apply(self, entry: Entry) -> None:
        self.tokens += tokens_of(entry)
        if not isinstance(entry, Decision | SessionCopied):
            self.paused = isinstance(entry, RunEnded) and entry.finish_reason is FinishReason.PAUSED
        match entry:
            case ModelReply(message):
                self.last = Step(entry, {call.id: CallState(call) for call in message.calls})
                self.counted.append(self.last)
                self.checked = None
                if message.calls:
                    self.has_called, self.retries = True, 0
            case QuotationsChecked():
                self.checked = entry
            case RetryPrompt():
                self.last = entry
                self.retries += 1
            case CallStarted() | CallPaused() | Decision() | CallResult() if isinstance(
                self.last, Step
            ):
                self.last.calls[entry.call_id].apply(entry)
            case SessionCopied(stored):
                for state in self.open_calls:
                    state.inherited = state.inherited or stored or state.approved
                    state.approved = False
            case HistoryReplaced(restarts=True):
                self.last, self.retries = None, 0
            case RunEnded(FinishReason.COMPLETED | FinishReason.LENGTH):
                self.counted, self.tokens = [], 0
            case RunEnded(reason) if reason is not FinishReason.PAUSED:
                self.counted, self.tokens, self.retries = [], 0, 0
