"""Tool calls for models that have no format for them.

The tools are described in the prompt, and a grammar holds the reply to the format of
`json_replies.py`. The wording was chosen with `benchmarks/bfcl.py`, so measure any change to it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from hotseat.core.messages import Json, Message, ToolCall
from hotseat.core.model import Request, ToolSpec
from hotseat.core.text import fenced, one_line
from hotseat.wire.adaptation import with_text_in_results, with_user_first
from hotseat.wire.gbnf import Grammar, literal, not_starting_with
from hotseat.wire.grammar import simplified_parameters
from hotseat.wire.json import dumps
from hotseat.wire.json_replies import CLOSE, NO_CALLS, OPEN, format_reply

FAILED = " failed:\n"  # follows a tool's name, before its result

# This keeps the terms and the layout of xLAM's prompt, which small models have been trained on.
# With a plainer wording they call a tool in most cases where none fits.
_GUIDE = (
    "You are an expert at choosing functions. Below are a set of possible functions and a "
    "question. \nGiven the question, you will need to write one or more function/tool calls that "
    "achieve its purpose. \nIf none of the functions apply, point it out and answer without them. "
    "\nIf the question lacks parameters that a function requires, point that out too.\n\n"
    "You have access to these tools:\n<tools>{tools}</tools>\n\n"
    "An output with calls MUST strictly adhere to the format below, and NO other text is allowed "
    "in it.\nThe example format follows. Each parameter type must be correct. Give an empty list "
    "'[]' when no function call is needed.\n"
    '<tool_call>[\n{{"name": "tool_name", "arguments": {{"key1": "value1", "key2": "value2"}}}},\n'
    "... (one for each call)\n]</tool_call>"
)
# Without this, a small model makes the same call again and again.
_AFTER_RESULTS = "Answer now in plain text, unless another call is needed."
# A tiny model ignores the guide, and repeats the form of the replies that it has seen. A larger one
# follows the guide, and with examples it calls where nothing fits.
_EXAMPLES = (
    Message("user", "Example: open the door."),
    Message("assistant", "", calls=(ToolCall("open", {"thing": "door"}, "door"),)),
    Message("tool", "Done", call_id="door"),
    Message("assistant", "The door is open."),
    Message("user", "Example: who wrote Hamlet?"),
    Message("assistant", f"{NO_CALLS}\nShakespeare wrote it."),
    Message("user", "Example: what is Tom's age?"),
    Message("assistant", "", calls=(ToolCall("get_age", {"name": "Tom"}, "age"),)),
    Message("tool", "30", call_id="age"),
    Message("assistant", "Tom's age is 30."),
)
# For an agent that is supplied notes or passages. Without it, a tiny model answers from them only
# half of the time, and otherwise stores a note of its own or gives up.
_SEARCHES = {"recall", "search_knowledge"}
_SUPPLIED_EXAMPLE = (
    Message(
        "user", "Note pet.md:\n```\nMy dog is called Rex\n```\n\nExample: what is my dog called?"
    ),
    Message("assistant", f"{NO_CALLS}\nYour dog is called Rex."),
)
# Stored sessions have replies as they were written in the first release's format.
_FIRST_FORMAT = re.compile(r'\s*\{\s*"(?:tool|answer)"')
_MAX_CALLS = 32  # in one reply


def without_tools(request: Request, *, is_tiny: bool = False) -> Request:
    """The request rewritten for a model that knows only text, schemas and grammars."""
    guide = _GUIDE.format(tools=_described(tool for tool in request.tools if not tool.cue))
    system = [message for message in request.messages[:1] if message.role == "system"]
    history = with_user_first(with_text_in_results(request.messages[len(system) :]))
    rest = list(_with_cued_tools(_in_plain_roles(history), request.tools))
    if rest and rest[0].breakpoints:  # what is shared with other conversations must come first
        rest[0] = _after_shared_part(rest[0], guide)
    else:
        system = [_extended(system[0], guide) if system else Message("system", guide)]
    if is_tiny and rest:  # every conversation of this agent is the same up to here
        rest[0] = replace(rest[0], breakpoints=(0, *rest[0].breakpoints))
    is_supplied = any(tool.name in _SEARCHES for tool in request.tools)
    examples = (*_EXAMPLES, *_SUPPLIED_EXAMPLE) if is_supplied else _EXAMPLES
    messages = (*system, *_in_plain_roles(examples if is_tiny else ()), *rest)
    plain = replace(request, messages=messages, tools=(), tool_choice="auto")

    usable = [tool for tool in request.tools if tool.useful and request.tool_choice != "none"]
    if usable and request.tool_choice == "required":
        # Far more servers take a schema than a grammar, and they let a model think before it.
        return replace(plain, schema=_one_call_schema(usable))
    if (request.schema is not None or request.grammar) and not usable:
        return plain
    # Left free, a tiny model never begins a list of calls. Once it has begun one, it never ends it.
    must_list = is_tiny and any(last.role == "user" for last in request.messages[-1:])
    grammar = _grammar(usable, max_calls=1 if is_tiny else _MAX_CALLS, must_list=must_list)
    return replace(plain, schema=None, grammar=grammar)


def _described(tools: Iterable[ToolSpec]) -> str:
    def described(tool: ToolSpec) -> Json:
        parameters = {"type": "object"} | simplified_parameters(tool.parameters)
        description = one_line(tool.description)
        function = {"name": tool.name, "description": description, "parameters": parameters}
        return {"type": "function", "function": function}

    return dumps([*map(described, tools)])


def _call_schema(tool: ToolSpec) -> Json:
    properties = {"name": {"const": tool.name}, "arguments": simplified_parameters(tool.parameters)}
    return {"type": "object", "properties": properties, "required": list(properties)}


def _one_call_schema(tools: Sequence[ToolSpec]) -> Json:
    """A list of exactly one call. A small model that is made to call does not know when to stop."""
    call = {"anyOf": [*map(_call_schema, tools)]}
    return {"type": "array", "items": call, "minItems": 1, "maxItems": 1}


def _grammar(tools: Sequence[ToolSpec], *, max_calls: int, must_list: bool) -> str:
    """A grammar that leaves an answer free, and binds only once a call has begun.

    A model may also put each call in tags of its own, as many were trained to. One that finds that
    it has nothing to call may leave the list empty, and must then answer. With `must_list`, that is
    the only way to answer.
    """
    grammar = Grammar()
    answer = grammar.either([not_starting_with(OPEN)])
    replies = [] if tools and must_list else [answer]
    if tools:
        call, more = grammar.value({"anyOf": [*map(_call_schema, tools)]}), max_calls - 1
        start, end = f"{literal(OPEN)} ws", f"ws {literal(CLOSE)}"
        single = grammar.either([f"{start} {call} {end}"])
        replies += [
            f'{start} "[" ws {call} (comma {call}){{0,{more}}} ws "]" {end}',
            f"{single} (ws {single}){{0,{more}}}",
            rf'{start} "[" ws "]" {end} "\n" {answer}',
        ]
    return grammar.text(rf"[ \t\n]{{0,8}} {grammar.either(replies)}")


def _in_plain_roles(messages: Sequence[Message]) -> Iterator[Message]:
    """The messages with calls written as text, and tool results as user messages."""
    names = {call.id: call.name for message in messages for call in message.calls}

    def reported(results: list[Message]) -> Iterator[str]:
        for result in results:
            outcome = " returned:\n" if result.ok else FAILED
            yield f"{names.get(result.call_id)}{outcome}{fenced(result.content)}"
        if all(result.ok for result in results):
            yield _AFTER_RESULTS

    results: list[Message] = []
    for message in messages:
        if message.role == "tool":
            results.append(message)
            continue
        if results and message.role == "user":
            message = replace(message, content="\n\n".join([*reported(results), message.content]))
        elif results:
            yield Message("user", "\n\n".join(reported(results)))
        results.clear()
        if message.role == "assistant":
            is_current = message.verbatim and not _FIRST_FORMAT.match(message.verbatim)
            content = message.verbatim if is_current else format_reply(message)
            message = replace(message, content=content, breakpoints=(), calls=(), verbatim="")
        yield message
    if results:
        yield Message("user", "\n\n".join(reported(results)))


def _with_cued_tools(messages: Iterable[Message], tools: Sequence[ToolSpec]) -> Iterator[Message]:
    """The messages, with each tool that has a cue described after the first that has that cue."""
    waiting = [tool for tool in tools if tool.cue]
    for message in messages:
        if message.role == "user" and (due := [t for t in waiting if t.cue in message.content]):
            waiting = [tool for tool in waiting if tool not in due]
            message = _extended(message, f"You also have:\n<tools>{_described(due)}</tools>")
        yield message


def _extended(message: Message, text: str) -> Message:
    return replace(message, content=f"{message.content}\n\n{text}")


def _after_shared_part(message: Message, text: str) -> Message:
    """Insert a text after a message's last breakpoint, where it can be read ahead of the rest."""
    at = max(message.breakpoints)
    parts = message.content[:at], text, message.content[at:].lstrip("\n")
    return replace(message, content="\n\n".join(filter(None, parts)))
