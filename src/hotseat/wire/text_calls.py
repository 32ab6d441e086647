"""Reads tool calls that have come as text, in the markups that model families use.

A text is read only if all of it is calls, so that a call which is mentioned in prose stays prose.
Without a tag that marks it as a call, it must also have arguments, and name a tool on offer.
"""

import ast
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from hotseat.wire.json import dumps
from hotseat.wire.lenient_json import end_of_brackets, loads_lenient, with_backslashes_kept


class TextCall(NamedTuple):
    """A call's name, and the text of its arguments, which may not be valid JSON."""

    name: str
    arguments: str


_Read = tuple[list[TextCall], int]  # calls, and the offset after them

# How the tags begin that mark a reply as calls. DeepSeek's have full-width bars.
_MARKS = (
    *("<tool_call", "<toolcall", "<function", "<invoke", "<minimax:tool_call", "<seed:tool_call"),
    *("<|tool", "<\uff5ctool", "<|python_", "<|channel|>commentary", "<|start|>assistant"),
    *("<|start_action", "<start_function_call", "[tool_calls]", "[tool_request]", "functools["),
    "<|action_start",
)
_WRAPPERS = ("<tools>", "<tool_use>")  # around calls, but also in other XML, so they mark nothing
# What surrounds or separates calls, and says nothing about them.
_FILLER = re.compile(
    r"(?:[\s;,]|```(?:json|xml|python|tool_\w+)?|functools(?=\[)|</(?:function|invoke)>"
    r"|</?(?:\w+:)?(?:tool_?calls?|function_calls?|tools|tool_use)>"
    r"|\[(?:tool_calls|(?:end_)?tool_request)\]"
    r"|<[|\uff5c/]{0,2}(?:tool[_\u2581]call|python_)[\w\u2581]*[|\uff5c]?>"
    r"|<\|(?:call|eo[mt]_id|im_end|plugin|(?:start|end)_action|action_(?:start|end))\|>"
    r"|<(?:start|end)_function_call>|<\|start\|>assistant)*+",
    re.IGNORECASE,
)
_NAME = r"(?P<name>[\w.-]{1,128})"
# What comes before a call's arguments where those are a JSON object of their own.
_HEADS = [
    re.compile(rf"{head}\s*(?=\{{)")
    for head in (
        rf"<function={_NAME}>",  # Llama 3.1
        rf"{_NAME}(?:\[CALL_ID\]\w*)?\[ARGS\]",  # Mistral
        rf"(?:function<\uff5ctool\u2581sep\uff5c>){_NAME}\s*```json",  # DeepSeek V3
        rf"{_NAME}<\uff5ctool\u2581sep\uff5c>",  # DeepSeek V3.1
        rf"{_NAME}:\d+\s*<\|tool_call_argument_begin\|>",  # Kimi
        rf"(?:<\|channel\|>commentary\s*)?to={_NAME}[^{{]{{0,80}}?<\|message\|>",  # gpt-oss
        _NAME,
    )
]
# The start of a call whose arguments each have tags, and one such argument.
_TAGGED = [
    (re.compile(head), re.compile(rf"\s*{argument}", re.DOTALL))
    for head, argument in (
        (
            rf"<function={_NAME}>",  # Qwen3-Coder
            r"<parameter=([^>]+)>(?:\r?\n)?(.*?)(?:\r?\n)?</parameter>",
        ),
        (rf'<invoke name="{_NAME}">', r'<parameter name="([^"]+)">(.*?)</parameter>'),  # MiniMax
        (
            rf"{_NAME}(?=\s*(?:<arg_key>|</tool_call>))",  # GLM
            r"<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>",
        ),
    )
]
_ARGUMENT_TAG = re.compile(r'<parameter(?:=| name=")|<arg_key>')
_CLOSING_TAG = re.compile(r"\s*</(?:function|invoke|tool_call)>")
_GEMMA_HEAD = re.compile(rf"call:{_NAME}(?=\{{)")
_GEMMA_STRING = re.compile(r'(<\|"\|>|<escape>)(.*?)\1', re.DOTALL)
_PYTHON_HEAD = re.compile(r"\[\s*[\w.]{1,128}\(|[\w.]{1,128}(?=\()")
_PYTHON_STRING = re.compile(
    r"""(?P<raw>\b[rR])?(?P<quote>"{3}|'{3}|["'])(?:\\.|(?!(?P=quote))[^\\])*+(?P=quote)?""",
    re.DOTALL,
)
_PYTHON_ESCAPE = re.compile(
    r"""\\(?:(?P<known>["'\\\nabfnrtv0-7]|(?:x|u[0-9a-fA-F]{2}|U00[01]\w{3})[0-9a-fA-F]{2})|.)"""
)
_NAME_KEYS = ("name", "tool", "tool_name", "function")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_OTHER_KEYS = ("type", "id", "tool_call_id")
_FIRST_KEYS = (*_NAME_KEYS, *_ARGUMENT_KEYS, *_OTHER_KEYS, "tool_calls")
_ANY_NAME = re.compile(rf"""(?:name|tool)["']?\s*:\s*["']{_NAME}""")
_FENCE = re.compile(r"\s*```(?:json|xml|tool_\w+)?[ \t]*(?:\r?\n|(?=[{\[<]))", re.IGNORECASE)


def may_be_calls(start: str, names: Collection[str]) -> bool:
    """Whether a text that begins like this may turn out to be calls of these tools."""
    if fence := _FENCE.match(start):
        start = start[fence.end() :]
    elif re.fullmatch(r"\s*(?:`{1,2}|```\w*\s*)", start):
        return True
    begun = re.sub(r"""[\s"']""", "", start).lower()
    unmarked = [*(f"{{{key}:" for key in _FIRST_KEYS), *(f"{name.lower()}(" for name in names)]
    openings = (*_MARKS, *_WRAPPERS, *unmarked, *(f"[{one}" for one in unmarked))
    openings += tuple(name.lower() + bracket for name in names for bracket in "[{")
    return begun.startswith(openings) or any(one.startswith(begun) for one in openings)


def is_marked(text: str) -> bool:
    """Whether a text begins with a tag that only calls have."""
    start = fence.end() if (fence := _FENCE.match(text)) else 0
    return text[start:].lstrip()[:40].lower().startswith(_MARKS)


def read_text_calls(text: str, names: Collection[str]) -> list[TextCall]:
    """The calls that a whole text consists of. None are returned if it is anything else.

    A text that is plainly meant as a call but cannot be read gives one call, with all of the text
    as its arguments.
    """
    if not may_be_calls(text[:200], names):
        return []
    calls: list[TextCall] = []
    at = _after_filler(text, 0)
    while at < len(text) and (read := _read_next(text, at)):
        calls += (call._replace(name=_own_name(call.name, names)) for call in read[0])
        at = _after_filler(text, read[1])
    if at == len(text):
        is_plain = all(call.name in names and call.arguments for call in calls)
        return calls if is_plain or is_marked(text) else []
    if calls and calls[-1].name in names and not text[at:].strip("}]) \t\r\n`"):
        return [TextCall(calls[-1].name, text.strip())]  # it has a bracket too many
    name = _broken_call(text, at, names)
    return [] if name is None else [TextCall(name, text.strip())]


def _broken_call(text: str, at: int, names: Collection[str]) -> str | None:
    """The name, which may be empty, of a call that cannot be read. None if it is prose instead."""
    heads = [head.match(text, at) for head in (*_HEADS, _GEMMA_HEAD, *(h for h, _ in _TAGGED))]
    is_json = text[at] in "{["
    named = _ANY_NAME.search(text, at) if is_json else next(filter(None, heads), None)
    name = _own_name(named["name"], names) if named else ""
    if is_marked(text):
        if is_json or named:
            return name
        # Prose about a tag goes on after it, and ends otherwise than a call does.
        ends_as_a_call = text.rstrip("` \t\r\n").endswith((">", "}", "]"))
        words = re.findall(r"[\w.-]+", text) if ends_as_a_call or _is_python(text, at) else ()
        return next((word for word in words if word in names), None)
    end = end_of_brackets(text, at)
    if not is_json or name not in names or _after_filler(text, end) < len(text):
        return None
    try:
        loads_lenient(text[at:end])
    except ValueError:
        return name
    return None  # it is JSON that only has a tool's name in it


def _is_python(text: str, at: int) -> bool:
    """Whether the rest of a text is `name(...)`."""
    head = _PYTHON_HEAD.match(text, at)
    return head is not None and not text[end_of_brackets(text, head.end()) :].strip("` \t\r\n")


def _after_filler(text: str, at: int) -> int:
    filler = _FILLER.match(text, at)
    assert filler  # it may be empty
    return filler.end()


def _own_name(name: str, names: Collection[str]) -> str:
    return name if name in names else name.removeprefix("functions.")


def _read_next(text: str, at: int) -> _Read | None:
    readers: tuple[Callable[[str, int], _Read | None], ...]
    readers = _read_python, _read_json, _read_gemma, _read_headed, _read_tagged
    for read in readers:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if found := read(text, at):
                return found
    return None


def _read_json(text: str, at: int) -> _Read | None:
    """Read an object with a call's name and arguments, or a list of them."""
    if text[at] not in "{[":
        return None
    end = end_of_brackets(text, at)
    return list(_calls_in(loads_lenient(text[at:end]))), end


def _calls_in(value: Any) -> Iterator[TextCall]:
    match value:
        case list(items) | {"tool_calls": list(items)}:
            for item in items:
                yield from _calls_in(item)
        case {"function": dict(inner)}:
            yield from _calls_in(inner)
        case dict():
            [name] = (value[key] for key in _NAME_KEYS if key in value)
            [arguments] = [value[key] for key in _ARGUMENT_KEYS if key in value] or [""]
            if not isinstance(name, str) or value.keys() - {*_FIRST_KEYS}:
                raise ValueError("it has more than a call has")
            yield TextCall(name, arguments if isinstance(arguments, str) else dumps(arguments))
        case _:
            raise ValueError("it is no call")


def _read_headed(text: str, at: int) -> _Read | None:
    """Read a name that is followed by a JSON object."""
    for pattern in _HEADS:
        if head := pattern.match(text, at):
            end = end_of_brackets(text, head.end())
            return [TextCall(head["name"], text[head.end() : end])], end
    return None


def _read_tagged(text: str, at: int) -> _Read | None:
    """Read a call that has tags around each argument. Their values are all taken as text."""
    for pattern, argument in _TAGGED:
        if head := pattern.match(text, at):
            arguments, end = [], head.end()
            while one := argument.match(text, end):
                if _ARGUMENT_TAG.search(one[2]):
                    raise ValueError("the tag that ends an argument may be missing")
                arguments.append((one[1], one[2]))
                end = one.end()
            if _CLOSING_TAG.match(text, end):
                return [_call(head["name"], arguments)], end
    return None


def _read_gemma(text: str, at: int) -> _Read | None:
    """Read `call:NAME{key:<|"|>value<|"|>}`."""
    if not (head := _GEMMA_HEAD.match(text, at)):
        return None
    closing = re.compile(r"<tool_call\|>|<end_function_call>|\Z").search(text, head.end())
    assert closing
    arguments = _GEMMA_STRING.sub(lambda one: dumps(one[2]), text[head.end() : closing.start()])
    return [TextCall(head["name"], dumps(loads_lenient(arguments)))], closing.start()


def _read_python(text: str, at: int) -> _Read | None:
    """Read `name(key=value)`, or a list of those. It is parsed, and never evaluated."""
    if not (head := _PYTHON_HEAD.match(text, at)):
        return None
    end = end_of_brackets(text, at if text[at] == "[" else head.end())
    tree = ast.parse(_PYTHON_STRING.sub(_python_string, text[at:end]), mode="eval").body
    calls = []
    for node in tree.elts if isinstance(tree, ast.List) else [tree]:
        if not isinstance(node, ast.Call) or node.args or not all(k.arg for k in node.keywords):
            raise ValueError("only arguments with names can be read")
        values = (ast.literal_eval(_JsonConstants().visit(k.value)) for k in node.keywords)
        arguments = [*zip((str(k.arg) for k in node.keywords), values, strict=True)]
        calls.append(_call(ast.unparse(node.func), arguments))
    return calls, end


def _python_string(string: re.Match[str]) -> str:
    return string[0] if string["raw"] else with_backslashes_kept(string[0], _PYTHON_ESCAPE)


class _JsonConstants(ast.NodeTransformer):
    """Reads `true`, `false` and `null` in Python. Any other name raises `ValueError`."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(loads_lenient(node.id))


def _call(name: str, arguments: Sequence[tuple[str, Any]]) -> TextCall:
    if len(by_name := dict(arguments)) < len(arguments):
        raise ValueError("an argument is given twice")
    # Python does not join the halves of a surrogate pair. A half that is alone raises here.
    return TextCall(name, dumps(by_name).encode("utf-16", "surrogatepass").decode("utf-16"))
