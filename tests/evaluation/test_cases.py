"""Reading a file of cases, grading, and the statistics."""

import json

import pytest

from hotseat import (
    Case,
    CaseResult,
    Evaluation,
    FinishReason,
    InputError,
    Mismatch,
    ToolCall,
    Usage,
)
from hotseat.evaluation.cases import read_cases
from hotseat.evaluation.grading import grade_answer, grade_calls

GOOD = '{"prompt": "Hi", "contains": "a"}'


def test_a_file_reads_the_same_however_it_was_saved(tmp_path):
    (tmp_path / "menu.txt").write_text("Bread")
    clean = '{"id": "7", "prompt": "é\u2028?", "files": ["menu.txt"], "contains": ["4"]}'
    untidy = '{"ID": 7, "Prompt": "é\u2028?", "files": "menu.txt", "contains": 4, "matches": null}'
    (tmp_path / "clean.jsonl").write_text(clean, "utf-8")
    (tmp_path / "untidy.jsonl").write_bytes(f"\r\n {untidy} \r\n\r\n".encode("utf-8-sig"))
    [case] = read_cases(tmp_path / "clean.jsonl")
    assert read_cases(tmp_path / "untidy.jsonl") == [case]
    assert (case.id, case.files[0].text, case.contains) == ("7", "Bread", ("4",))


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ('{"prompt": "Hi", ', "it is not JSON"),
        (f"[{GOOD}]", "one JSON object on one line"),
        ('{"contains": "a"}', "prompt: Field required"),
        ('{"prompt": " ", "contains": "a"}', "prompt: should not be blank"),
        ('{"prompt": "Hi", "contain": "a"}', "did you mean `contains`"),
        ('{"prompt": "Hi", "contains": "a", "contains": "b"}', "`contains` is set twice"),
        ('{"prompt": "Hi", "contains": ""}', "should not be blank"),
        ('{"prompt": "Hi", "contains": []}', "nothing is wanted"),
        ('{"prompt": "Hi", "calls": null}', r"\[\] for no call"),
        ('{"prompt": "Hi", "matches": "("}', "not a regular expression"),
        ('{"prompt": "Hi", "calls": [{"name": "f", "args": {}}]}', "unknown key `args`"),
        ('{"prompt": "Hi", "calls": [3]}', "calls.0: should be a tool's name, or an object"),
        ('{"prompt": "Hi", "calls": [{"name": "f", "schema": {"type": "x"}}]}', "not a JSON sch"),
        ('{"prompt": "Hi", "calls": ["f"], "contains": "a"}', "so has no answer"),
        ('{"prompt": "Hi", "files": ["gone.txt"], "equals": "a"}', "cannot read .*gone.txt"),
        ('{"prompt": "Hi", "files": [3], "equals": "a"}', "files.0: should be a path$"),
        ('{"id": "line 1", "prompt": "Hi", "equals": "a"}', "an earlier case has the id"),
    ],
)
def test_a_bad_line_is_named_with_its_fault(tmp_path, line, fault):
    (file := tmp_path / "cases.jsonl").write_text(f"{GOOD}\n\n{line}\n")
    with pytest.raises(InputError, match=f"cases.jsonl, line 3: .*{fault}"):
        read_cases(file)


def test_a_file_without_cases_is_refused(tmp_path):
    (file := tmp_path / "cases.jsonl").write_text("\n")
    with pytest.raises(InputError, match="has no cases"):
        read_cases(file)


@pytest.mark.parametrize(
    ("wanted", "right", "wrong"),
    [
        ({"contains": ["4", "euros"]}, "It is 4 euros.", "It is 4 Euros."),
        ({"contains": "cafe\u0301"}, "A caf\u00e9", "A cafe"),
        ({"equals": "caf\u00e9"}, "cafe\u0301", "cafe"),
        ({"equals": "yes"}, " yes\n", "yes."),
        ({"equals": {"a": 1, "b": [2]}}, '{"b": [2.0], "a": 1}', '{"a": true, "b": [2]}'),
        ({"equals": False}, "false", "no"),
        ({"matches": r"(?i)^no\b"}, "\nNo, never", "Nothing"),
    ],
)
def test_an_answer_is_graded(wanted, right, wrong):
    case = Case(prompt="?", **wanted)
    assert [*grade_answer(case, right)] == []
    assert [(one.key, one.got) for one in grade_answer(case, wrong)] == [(*wanted, wrong)]


@pytest.mark.parametrize(
    ("wanted", "made", "passes"),
    [
        ("none", [], True),
        ([], [{}], False),
        (["f"], [], False),
        (["g"], [{}], False),
        (["f"], [{"a": 1}, {"a": 1}], False),
        ([{"name": "f", "arguments": {"a": 1}}], [{"a": 1, "b": 2}], False),
        ([{"name": "f", "arguments": {"a": 1}}], [{"a": "1"}], False),
        ([{"name": "f", "arguments": {"a": 1}}] * 2, [{"a": 1}, {"a": 2}], False),
        ([{"name": "f", "schema": {"required": ["a"]}}], [{"a": 1, "b": 2}], True),
        (["f", {"name": "f", "arguments": {"a": 1}}], [{"a": 1}, {"a": 2}], True),
    ],
)
def test_calls_are_paired_one_for_one_in_any_order(wanted, made, passes):
    calls = [ToolCall("f", arguments) for arguments in made]
    mismatch = grade_calls(Case(prompt="?", calls=wanted).calls, calls)
    assert (mismatch is None) == passes
    assert passes or all(json.dumps(arguments) in mismatch.got for arguments in made)


def evaluation(outcomes, repeat=1):
    def result(id, attempt, passed):
        mismatches = () if passed else (Mismatch("equals", "a", "b"),)
        return CaseResult(str(id), attempt, "", mismatches, "", (), FinishReason.LENGTH, Usage(), 0)

    return Evaluation(
        tuple(result(id, n, ok) for id, ok in enumerate(outcomes) for n in range(repeat))
    )


def bounds(estimate, digits):
    return round(estimate.low, digits), round(estimate.high, digits)


def test_the_interval_is_wilsons_and_repeats_do_not_narrow_it():
    outcomes = [True] * 81 + [False] * 182
    assert bounds(evaluation(outcomes).pass_rate, 4) == (0.2553, 0.3662)
    assert bounds(evaluation([False] * 20).pass_rate, 4) == (0, 0.1611)
    assert evaluation(outcomes, repeat=3).pass_rate == evaluation(outcomes).pass_rate


def test_a_comparison_pairs_the_cases():
    """With half a case more in each cell: 8/42 ± 1.96 * sqrt(13 - 64/42)/42."""
    ours = evaluation([True] * 10 + [False] * 2 + [True] * 28)
    theirs = evaluation([False] * 10 + [True] * 2 + [True] * 28)
    gain = ours.gain_over(theirs)
    assert (gain.value, *bounds(gain, 3)) == (0.2, 0.032, 0.349)
    assert evaluation([True] * 2).gain_over(evaluation([False] * 2)).low < 0
    with pytest.raises(InputError, match="the same cases"):
        ours.gain_over(evaluation([True]))
