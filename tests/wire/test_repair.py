"""Slips in a reply are repaired where they leave one reading, and only there."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotseat import Message, ReasoningDelta, TextDelta, ToolDelta
from hotseat.wire.coercion import coerced
from hotseat.wire.lenient_json import loads_lenient
from hotseat.wire.repetition import RepetitionDetector
from tests.support.replies import calls_of, joined, repaired, slips

ARGUMENTS = {"line": "a, b", "times": 2}
JSON = json.dumps(ARGUMENTS)
CALL = f'{{"name": "append", "arguments": {JSON}}}'
TAGGED = f"<tool_call>{CALL}</tool_call>"


def deepseek(text):
    return text.replace("|", "\uff5c").replace("_", "\u2581")


MARKUPS = {
    "hermes": f"<tool_call>\n{CALL}\n</tool_call>\n",
    "hermes, unclosed": f"<tool_call>{CALL}",
    "a list": f"<tool_call>[{CALL}]</tool_call>",
    "bare": CALL,
    "arguments first": f'{{"arguments": {JSON}, "name": "append"}}',
    "fenced": f"```json\r\n{CALL}\r\n```",
    "fenced tags": f"```xml\n{TAGGED}\n```",
    "fenced on one line": f"```json {CALL}```",
    "end of turn left in": f"{TAGGED}<|im_end|>",
    "qwen 2.5 coder": f"<tools>\n{CALL}\n</tools>",
    "internlm": f"<|action_start|><|plugin|>\n{CALL}<|action_end|>",
    "crlf": "<function=append>\r\n<parameter=line>\r\na, b\r\n</parameter>\r\n"
    "<parameter=times>\r\n2\r\n</parameter>\r\n</function>",
    "single quotes": TAGGED.replace('"', "'"),
    "openai": json.dumps(
        {"tool_calls": [{"id": "1", "function": {"name": "append", "arguments": JSON}}]}
    ),
    "release 1": f'{{"tool": "append", "arguments": {JSON}}}',
    "llama": f'<|python_tag|>{{"type": "function", "name": "append", "parameters": {JSON}}}',
    "llama's tags": f"<function=append>{JSON}</function>",
    "pythonic": '[append(line="a, b", times=2)]',
    "lfm": "<|tool_call_start|>[append(line='a, b', times=2)]<|tool_call_end|>",
    "gemma 3": '```tool_code\nappend(line="a, b", times=2)\n```',
    "gemma 4": '<|tool_call>call:append{line:<|"|>a, b<|"|>,times:2}<tool_call|>',
    "qwen coder": "<tool_call>\n<function=append>\n<parameter=line>\na, b\n</parameter>\n"
    "<parameter=times>\n2\n</parameter>\n</function>\n</tool_call>",
    "glm": "<tool_call>append\n<arg_key>line</arg_key>\n<arg_value>a, b</arg_value>\n"
    "<arg_key>times</arg_key><arg_value>2</arg_value>\n</tool_call>",
    "minimax": '<minimax:tool_call><invoke name="append"><parameter name="line">a, b</parameter>'
    '<parameter name="times">2</parameter></invoke></minimax:tool_call>',
    "mistral": f"[TOOL_CALLS] [{CALL}]",
    "mistral small": f"[TOOL_CALLS]append[CALL_ID]a1b2c3d4e[ARGS]{JSON}",
    "granite": f"<|tool_call|>[{CALL}]",
    "phi": f"functools[{CALL}]",
    "nemotron": f"<TOOLCALL>[{CALL}]</TOOLCALL>",
    "command": f'<|START_ACTION|>[{{"tool_name": "append", "parameters": {JSON}}}]<|END_ACTION|>',
    "gpt-oss": f"<|channel|>commentary to=functions.append <|constrain|>json<|message|>{JSON}",
    "kimi": "<|tool_calls_section_begin|><|tool_call_begin|>functions.append:0"
    f"<|tool_call_argument_begin|>{JSON}<|tool_call_end|><|tool_calls_section_end|>",
    "deepseek": deepseek(
        "<|tool_calls_begin|><|tool_call_begin|>function<|tool_sep|>append\n"
        f"```json\n{JSON}\n```<|tool_call_end|><|tool_calls_end|>"
    ),
}


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("opening", ["", "\n<think>\nHm.\n</think>\n\n"], ids=["", "thought"])
@pytest.mark.parametrize("markup", MARKUPS)
def test_a_reply_that_is_a_call_in_any_markup_is_that_call(markup, opening, size):
    events = repaired(opening + MARKUPS[markup], size)
    assert calls_of(events) == [("append", ARGUMENTS)]
    assert joined(events) == events[-1].message.content == ""
    assert "its call was written as text" in slips(events)


def test_several_calls_keep_their_order_and_a_tag_inside_an_argument_is_text():
    other = json.dumps({"name": "other", "arguments": {"x": "}</tool_call>"}})
    events = repaired(f"{TAGGED}\n<tool_call>{other}</tool_call>")
    assert calls_of(events) == [("append", ARGUMENTS), ("other", {"x": "}</tool_call>"})]


@pytest.mark.parametrize("prompted", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        f"You could write {TAGGED}",
        f"{TAGGED} is how a call looks.",
        f"Like this:\n```\n{TAGGED}\n```",
        f"> {TAGGED}",
        f"`{TAGGED}`",
        "<tool_call> opens a call.",
        "<function> is a tag, and so is <b>.",
        '<function name="area">w * h</function>',
        "<tools><tool>append</tool></tools>",
        '<tool_call>append("x") is a call (in Python)',
        '{"name": "Ada", "arguments": {}}',
        '{"name": "append"}',
        '{"name": "append", "description": "Append a line.", "parameters": {}}',
        f"{CALL} would do it.",
        'append(line="x") adds a line.',
        'append(line=open("x").read())',
        '```python\nappend(line="x")\n```',
        "[1] is a footnote.",
        "Write <think> and </think> around it.",
        " \n",
    ],
)
def test_a_mention_or_other_json_stays_text(text, prompted):
    events = repaired(text, prompted=prompted)
    assert (events[-1].message, joined(events)) == (Message("assistant", text), text)
    assert not slips(events)


@pytest.mark.parametrize("fields", [{"tools": ()}, {"tool_choice": "none"}])
def test_nothing_is_a_call_where_none_may_be_made(fields):
    assert repaired(TAGGED, **fields)[-1].message == Message("assistant", TAGGED)


def test_an_answer_that_is_to_look_like_a_call_is_an_answer():
    schema = {"properties": {"name": {}, "arguments": {}}}
    assert repaired(CALL, schema=schema)[-1].message == Message("assistant", CALL)


@pytest.mark.parametrize("markup", MARKUPS)
def test_no_part_of_a_call_that_was_cut_off_is_ever_run(markup):
    for end in range(len(MARKUPS[markup]) + 1):
        events = repaired(MARKUPS[markup][:end], 50, cut=True)
        assert all("length limit" in fault for _, fault in calls_of(events))
        assert not slips(events)


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "append", "arguments": {"line": "lo',
        '<tool_call>{"name": "append", "arguments": {"line": "x", "times": 5*3}}</tool_call>',
        '{"name": "append", "arguments": {"line": }}',
        "<tool_call><function=append><parameter=line>lo",
        '[TOOL_CALLS]append[ARGS]{"line": "lo',
        f"<tool_call>{CALL}}}</tool_call>",
        f"{CALL}}}",
        '<tool_call>{"name": "append", "arguments": {"line": "x"}}, "times": 2}</tool_call>',
        '<tool_call>append("x")</tool_call>',
        "<|python_tag|>append(line=5*3)",
        '<tool_call>append(line="a", line="b")</tool_call>',
        r'<tool_call>append(line="C:\data\new")</tool_call>',
        r'<tool_call>append(line="\ud800")</tool_call>',
        "<tool_call><name>append</name><line>x</line></tool_call>",
        "<function=append><parameter=line>a\n<parameter=times>2</parameter></function>",
        f"<function=append>{'<parameter=line>a</parameter>' * 2}</function>",
    ],
)
def test_a_call_that_cannot_be_read_is_refused_in_one_line_and_is_no_answer(text):
    [(name, fault)] = calls_of(events := repaired(text))
    assert (name, joined(events)) == ("append", "")
    assert re.fullmatch(".*valid JSON.*", fault)


@pytest.mark.parametrize("size", [1, 5, 1000])
@pytest.mark.parametrize(
    ("raw", "reasoning", "text"),
    [
        ("<think>1 < 2 </th</think>\n\nYes", "1 < 2 </th", "Yes"),
        ("[THINK]Hm[/THINK]Yes <think>no</think>", "Hm", "Yes <think>no</think>"),
        ("<think></think>Yes", "", "Yes"),
        ("<think>Hm, and </thi", "Hm, and </thi", ""),
        (f"<think>\n{TAGGED}\n</think>No", f"\n{TAGGED}\n", "No"),
        (
            "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>A",
            "Hm",
            "A",
        ),
    ],
)
def test_thinking_that_opens_the_text_is_reasoning(raw, reasoning, text, size):
    events = repaired(raw, size)
    assert events[-1].message == Message("assistant", text, reasoning)
    assert (joined(events, "reasoning_delta"), joined(events)) == (reasoning, text)


def test_the_end_of_a_thought_in_an_argument_is_text():
    events = repaired("<function=append><parameter=line>a\n</think>\nb</parameter></function>")
    assert calls_of(events) == [("append", {"line": "a\n</think>\nb"})]


@pytest.mark.parametrize(
    ("source", "value"),
    [
        (r'"\d+\.py"', r"\d+\.py"),
        (r'r"\d\n"', r"\d\n"),
        (r'"a\n\x41\u00e9\\"', "a\nAé\\"),
        (r'"\ud83d\ude00"', "😀"),
        ('"""say "a" """', 'say "a" '),
        ("[true, {'a': null}]", [True, {"a": None}]),
    ],
)
def test_a_value_in_python_is_read_as_it_was_meant(source, value):
    assert calls_of(repaired(f"append(line={source})")) == [("append", {"line": value})]


def test_calls_that_are_the_same_once_repaired_are_a_loop():
    end = repaired('<function=append>{"line": "x",}</function>' * 17, 50)[-1]
    assert (end.finish_reason, end.message.calls) == ("loop", ())


def test_thinking_that_the_prompt_opened_is_taken_out_of_the_finished_reply():
    assert repaired("Hm.\n</think>\n\nYes")[-1].message == Message("assistant", "Yes", "Hm.\n")


@pytest.mark.parametrize(
    "raw",
    [
        '```json\n{"a": 1}\n```',
        '```json {"a": 1}```',
        '````json\n{"a": 1}\n````',
        '<think>Hm</think>\n```\r\n{"a": 1}\r\n```\n',
        "Here it is:\n```JSON\n{'a': 1,}\n```\nEnjoy.",
    ],
)
def test_a_structured_answer_is_read_from_its_fence(raw):
    events = repaired(raw, schema={"type": "object"})
    assert events[-1].message.content == joined(events) == '{"a": 1}'


def test_the_start_of_a_number_is_not_the_language_of_its_fence():
    assert repaired("```1.5```", schema={"type": "number"})[-1].message.content == "1.5"


@pytest.mark.parametrize("raw", ["```\n1\n```\nor\n```\n2\n```", '"```\\n1\\n```"', "```\n{\n```"])
def test_fences_with_no_one_reading_are_left(raw):
    assert repaired(raw, schema={})[-1].message.content == raw


@given(st.text('ab <>[]{}`\n"/thinkool_c'), st.booleans(), st.integers(1, 9))
def test_an_answer_streams_whole_and_before_its_end(text, prompted, size):
    raw = f"So {text}."
    events = repaired(raw, size, prompted=prompted)
    assert joined(events) == events[-1].message.content == raw
    assert len(events[0].text) <= size + 1


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('{"a": [1, 2,],}', {"a": [1, 2]}),
        ("{a: 'True', 'b': True, c: None} // it's done", {"a": "True", "b": True, "c": None}),
        ('{"a": "one\ntwo\tthree"}', {"a": "one\ntwo\tthree"}),
        (r'{"a": "\d+\.py", "b": "x\ny"}', {"a": r"\d+\.py", "b": "x\ny"}),
        (r'{"a": "\ud83d\ude00 http://x",}', {"a": "😀 http://x"}),
    ],
)
def test_broken_json_with_one_reading_is_read(text, value):
    assert loads_lenient(text) == value


@pytest.mark.parametrize(
    "text",
    [
        '{"a": "lo',
        '{"a": 1',
        '{"a": }',
        '{"a": 5*3}',
        '{"a": NaN,}',
        '{"a": 1, "a": 2,}',
        r'{"a": "C:\Users\new"}',
        '{"a": "say "no" now"}',
        "[" * 5000,
    ],
    ids=lambda text: text[:20],
)
def test_broken_json_is_never_guessed_at(text):
    with pytest.raises(ValueError, match="line 1"):
        loads_lenient(text)


INTEGER, STRING, NULL = ({"type": kind} for kind in ("integer", "string", "null"))


@pytest.mark.parametrize(
    ("schema", "given", "meant"),
    [
        (INTEGER, " 3", 3),
        ({"type": "number"}, "-2.5", -2.5),
        ({"type": "boolean"}, "False", False),
        ({"enum": [1, 2]}, "2", 2),
        ({"anyOf": [INTEGER, NULL]}, "None", None),
        ({"type": "array", "items": INTEGER}, '["1", 2]', [1, 2]),
        ({"$ref": "#/$defs/point"}, {"x": "1", "y": None}, {"x": 1}),
        ({"type": "object", "additionalProperties": INTEGER}, {"k": "1"}, {"k": 1}),
        *((STRING, same, same) for same in ("3", "null", "[1]", 3)),
        *((INTEGER, same, same) for same in ("3.5", "007", "1,000", "three", "true", "", None)),
        ({"type": "boolean"}, "1", "1"),
        ({"type": ["integer", "string"]}, "3", "3"),
        ({"anyOf": [STRING, NULL]}, "null", "null"),
        ({}, "3", "3"),
    ],
)
def test_a_value_takes_its_type_only_where_there_is_one_reading(schema, given, meant):
    point = {"type": "object", "properties": {"x": INTEGER, "y": INTEGER}}
    parameters = {"properties": {"a": schema}, "required": ["a"], "$defs": {"point": point}}
    arguments, changes = coerced({"a": given}, parameters)
    assert json.dumps(arguments) == json.dumps({"a": meant})
    assert bool(changes) == (given != meant)


def test_a_null_is_left_out_only_where_it_is_not_allowed():
    parameters = {"properties": {"a": INTEGER, "b": {"type": ["integer", "null"]}}}
    assert coerced({"a": None, "b": None, "c": None}, parameters)[0] == {"b": None, "c": None}


def stops_after(deltas):
    detector = RepetitionDetector()
    return next((count for count, one in enumerate(deltas, 1) if detector.loops(one)), None)


def in_a_call(text):
    return ToolDelta(0, "write_file", json.dumps(text)[1:-1])


@pytest.mark.parametrize(
    ("delta", "most"),
    [
        (TextDelta("I will now check the file. "), 250),
        (TextDelta("我现在检查文件。"), 850),
        (ReasoningDelta("Wait, let me think again.\n"), 260),
        (TextDelta(" ".join(f"word{n}" for n in range(200))), 25),
        (TextDelta("\n" * 10), 3300),
        (in_a_call("print(1)\n"), 3300),
    ],
)
def test_a_reply_that_never_ends_is_noticed_early(delta, most):
    assert stops_after([delta] * 20_000) <= most


@pytest.mark.parametrize("kind", [TextDelta, in_a_call])
@pytest.mark.parametrize(
    "lines",
    [
        [f"| {n} | the same words in every row |\n" for n in range(5000)],
        ["| none | none | none |\n"] * 1000,
        ["0, 0, 0, 0, 0, 0, 0, 0,\n"] * 1000,
        ["unknown,none,none\n"] * 1000,
        ["I will not talk in class.\n"] * 100,
    ],
    ids=lambda lines: lines[0][:9],
)
def test_a_long_table_or_file_is_no_loop(kind, lines):
    assert stops_after(map(kind, lines)) is None


def test_only_calls_that_are_the_same_are_a_loop():
    assert stops_after(ToolDelta(n, "f", f'{{"n": {n % 2}}}') for n in range(200)) == 34
    assert stops_after(ToolDelta(n, "f", f'{{"n": {n}}}') for n in range(200)) is None
