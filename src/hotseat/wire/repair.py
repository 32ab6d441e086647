"""Repairs the slips in a model's reply, wherever there is only one reading.

`ReplyRepairer` passes a reply on as it streams, but holds back text that may turn out to be
something else. What the reply means is decided at its end, from the whole of it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from hotseat.core.events import (
    Delta,
    FinishReason,
    ModelEvent,
    ModelFinished,
    ReasoningDelta,
    ReplyRepaired,
    TextDelta,
    ToolDelta,
)
from hotseat.core.messages import Message, ToolCall
from hotseat.core.model import Request
from hotseat.wire.coercion import coerced
from hotseat.wire.json import CUT_OFF, dumps, is_json, read_call
from hotseat.wire.json_replies import (
    OPEN,
    first_name,
    format_reply,
    is_well_formed,
    start_of_calls,
    without_empty_list,
)
from hotseat.wire.lenient_json import loads_lenient
from hotseat.wire.repetition import repeats_a_call
from hotseat.wire.text_calls import TextCall, is_marked, may_be_calls, read_text_calls

_THOUGHTS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
}
_FINAL_CHANNEL = "<|start|>assistant<|channel|>final<|message|>"
_LONE_END = re.compile(r"^</think>[ \t]*\r?\n", re.MULTILINE)  # the prompt had opened the thought
_FENCED = re.compile(
    r"^[ \t]*`{3,}+(?:[a-zA-Z]\w*+)?+\s*+(.*?)\s*`{3,}+[ \t]*\r?$", re.DOTALL | re.MULTILINE
)
_UNREADABLE = (
    "the call cannot be read: make it again in the usual form, with each argument named once, "
    "valid JSON, and every bracket and tag closed once"
)
_MAX_OPENING = 200  # characters, after which a text that may still be calls is held to its end


class ReplyRepairer:
    """Reads one reply to a request, and gives it as a model without slips would have.

    If the model was `prompted` with the JSON tool-call format, calls in its text are no slip.
    """

    def __init__(self, request: Request, *, prompted: bool) -> None:
        self._request = request
        self._prompted = prompted
        self._names = [tool.name for tool in request.tools if request.tool_choice != "none"]
        self._state: Literal["opening", "thinking", "prose", "holding"] = "opening"
        self._end_of_thought = ""
        self._held: list[TextDelta] = []
        self._at_line_start = False
        self._has_announced = False
        self._text: list[str] = []  # as much as has been passed on
        self._reasoning: list[str] = []  # the same, of what was taken from the text
        self._arguments: defaultdict[int, list[str]] = defaultdict(list)
        self._repairs: list[str] = []

    def read(self, delta: Delta) -> Iterator[Delta]:
        """Yield the deltas that can be passed on once this one has arrived."""
        if isinstance(delta, ToolDelta):
            self._arguments[delta.index].append(delta.arguments)
        if not (isinstance(delta, TextDelta) and delta.text):
            yield delta
            return
        self._held.append(delta)
        while self._held and self._state != "holding":
            state = self._state
            if state == "opening":
                yield from self._announce_call()
                self._read_opening()
            else:
                yield from self._read_thought() if state == "thinking" else self._read_prose()
            if self._state == state:
                return

    def may_be_slow(self, end: ModelFinished) -> bool:
        """Whether `finish` may have broken JSON to read, which would block an event loop."""
        return bool(self._held) or any(call.fault for call in end.message.calls)

    def finish(self, end: ModelFinished) -> list[ModelEvent]:
        """The reply's last events."""
        cut = end.finish_reason is not FinishReason.COMPLETED
        thought, text = _split_thought(end.message.content)
        reply = replace(end.message, content=text, reasoning=end.message.reasoning + thought)
        if text != end.message.content:
            self._repairs.append("its thinking was in the text")
        if self._prompted:
            reply = self._without_empty_list(reply)
        written: list[TextCall] = []
        if self._names and not reply.calls:
            reply, written = self._with_text_calls(reply, cut=cut)
        if self._request.schema is not None and not (reply.calls or cut):
            reply = self._unfenced(reply)
        calls = (self._repaired(call, at) for at, call in enumerate(reply.calls))
        reply = replace(reply, calls=tuple(calls))
        if end.finish_reason is FinishReason.LOOP or repeats_a_call(reply.calls):
            reply, written = replace(reply, calls=(), verbatim=""), []
            end = replace(end, finish_reason=FinishReason.LOOP)
        if reply.verbatim == format_reply(reply):
            reply = replace(reply, verbatim="")
        return [
            *self._remaining(thought, reply.content),
            *(ToolDelta(at, call.name, call.arguments) for at, call in enumerate(written)),
            *([ReplyRepaired(tuple(self._repairs))] if self._repairs else []),
            replace(end, message=reply),
        ]

    def _announce_call(self) -> Iterator[ToolDelta]:
        """Say that a prompted call has begun, since its arguments come only at the end."""
        is_due = self._prompted and self._names and not self._has_announced
        if is_due and (name := first_name(self._held_text())):
            self._has_announced = True
            yield ToolDelta(0, name, "")

    def _read_opening(self) -> None:
        """Decide from its first characters what the text is, if they are enough."""
        held = self._held_text()
        start = held.lstrip()
        tags = [] if self._end_of_thought else list(_THOUGHTS)
        if tag := next(filter(start.startswith, tags), ""):
            self._state, self._end_of_thought = "thinking", _THOUGHTS[tag]
            self._hold(start.removeprefix(tag))
        elif self._prompted and (answer := without_empty_list(held)) != held:
            if answer:
                self._state = "prose"
                self._hold(answer)
        elif len(held) > _MAX_OPENING:
            self._state = "holding" if self._is_undecided(start, tags) else "prose"
        elif not self._is_undecided(start, tags):
            self._state = "prose"
        if self._state == "prose" and self._end_of_thought:
            self._hold(self._held_text().lstrip().removeprefix(_FINAL_CHANNEL))

    def _is_undecided(self, start: str, tags: list[str]) -> bool:
        if any(tag.startswith(start) for tag in (*tags, _FINAL_CHANNEL)):
            return True
        first = start[: len(OPEN)].rstrip()
        if self._prompted and (OPEN.startswith(first) or "[]".startswith(first)):
            return True
        if self._request.schema is not None and start[0] not in '{["':
            return True  # it may have its JSON in a fence
        return bool(self._names) and may_be_calls(start[:_MAX_OPENING], self._names)

    def _read_thought(self) -> Iterator[ReasoningDelta]:
        thought, ended, rest = self._held_text().partition(self._end_of_thought)
        if ended:
            self._state = "opening"
        else:
            at = _start_of_partial(thought, self._end_of_thought)
            thought, rest = thought[:at], thought[at:]
        self._hold(rest)
        if thought:
            self._reasoning.append(thought)
            yield ReasoningDelta(thought)

    def _read_prose(self) -> Iterator[TextDelta]:
        """Pass text on, up to a line that may begin the calls of a model that was prompted."""
        ready, self._held = self._held, []
        if self._prompted and self._names:
            before = "\n" if self._at_line_start else " "
            text = before + "".join(delta.text for delta in ready)
            if (at := text.find(f"\n{OPEN}")) >= 0:
                self._state = "holding"
            else:
                at = _start_of_partial(text, f"\n{OPEN}")
            self._at_line_start = at < len(text)
            if text[at + 1 :]:
                ready = [TextDelta(text[1 : at + 1])] if at else []
                self._hold(text[at + 1 :])
        self._text += (delta.text for delta in ready)
        yield from ready

    def _held_text(self) -> str:
        return "".join(delta.text for delta in self._held)

    def _hold(self, text: str) -> None:
        self._held = [TextDelta(text)] if text else []

    def _remaining(self, thought: str, text: str) -> Iterator[Delta]:
        """The deltas for what was held back, and has proved to be reasoning or text."""
        if not self._held:
            return
        if self._end_of_thought and (rest := thought.removeprefix("".join(self._reasoning))):
            yield ReasoningDelta(rest)
        streamed = "".join(self._text)
        if text == streamed + self._held_text():
            yield from self._held
        elif text.startswith(streamed) and (rest := text.removeprefix(streamed)):
            yield TextDelta(rest)

    def _without_empty_list(self, reply: Message) -> Message:
        """The reply without the empty list by which a model says that it makes no call."""
        is_bare = self._names and self._request.schema is None and reply.content.strip() == "[]"
        answer = "" if is_bare else without_empty_list(reply.content)
        return replace(reply, content=answer, verbatim=reply.content)

    def _with_text_calls(self, reply: Message, *, cut: bool) -> tuple[Message, list[TextCall]]:
        """The reply with the calls that its text has, and those calls as they were written."""
        text = reply.content
        at = start_of_calls(text) if self._prompted else 0
        written = read_text_calls(text[at:], self._names)
        if not written or (self._wants_call_as_answer() and not is_marked(text[at:])):
            return reply, []
        if not (self._prompted or cut):
            self._repairs.append("its call was written as text")
        elif self._prompted and not cut and not is_well_formed(text[at:]):
            self._repairs.append("its call was not in the format that was asked for")
        self._arguments.clear()
        self._arguments.update(enumerate([call.arguments] for call in written))
        calls = tuple(_read(call, text[at:], cut=cut) for call in written)
        verbatim = reply.verbatim if self._prompted and not cut else ""
        return replace(reply, content=text[:at], calls=calls, verbatim=verbatim), written

    def _wants_call_as_answer(self) -> bool:
        """Whether the answer itself is to be JSON that looks like a call."""
        return self._request.tool_choice != "required" and "'name'" in repr(self._request.schema)

    def _unfenced(self, reply: Message) -> Message:
        """A structured answer without the fence, and any words, that are around it."""
        if not self._text and reply.content.count("```") >= 2 and not is_json(reply.content):
            with suppress(ValueError):
                [text] = _FENCED.findall(reply.content)
                value = loads_lenient(text)
                self._repairs.append("its JSON was in a fence")
                return replace(reply, content=text if is_json(text) else dumps(value))
        return reply

    def _repaired(self, call: ToolCall, index: int) -> ToolCall:
        text = "".join(self._arguments[index])
        if call.fault not in ("", CUT_OFF, _UNREADABLE) and text.strip() and not is_json(text):
            with suppress(ValueError):
                call = read_call(call.name, dumps(loads_lenient(text)), call.id)
                if not call.fault:
                    self._repairs.append(f"{call.name}: its arguments were not valid JSON")
        tool = next((tool for tool in self._request.tools if tool.name == call.name), None)
        if not tool or call.fault:
            return call
        arguments, changes = coerced(call.arguments, tool.parameters)
        self._repairs += (f"{call.name}: {change}" for change in changes)
        return replace(call, arguments=arguments) if changes else call


def _read(call: TextCall, text: str, *, cut: bool) -> ToolCall:
    """The call that was found in a text. Its arguments are all of that if it could not be read."""
    if call.arguments == text.strip() and not cut:
        return ToolCall(call.name, fault=_UNREADABLE)
    return read_call(call.name, call.arguments, cut=cut)


def _split_thought(content: str) -> tuple[str, str]:
    """The thinking that opens a reply's text, and the rest of the text."""
    start = content.lstrip()
    if tag := next(filter(start.startswith, _THOUGHTS), ""):
        thought, _, rest = start.removeprefix(tag).partition(_THOUGHTS[tag])
        return thought, rest.lstrip().removeprefix(_FINAL_CHANNEL)
    if (end := _LONE_END.search(content)) and not is_marked(content):
        thought = content[: end.start()]
        if "<think>" not in thought and thought.count("```") % 2 == 0:
            return thought, content[end.end() :].lstrip()
    return "", content


def _start_of_partial(text: str, tag: str) -> int:
    """The offset of a text's longest end that the tag begins with, or else the text's length."""
    starts = range(max(len(text) - len(tag), 0), len(text))
    return next((at for at in starts if tag.startswith(text[at:])), len(text))
