"""The function-calling benchmark's scoring, and a small part of it on a real model."""

import itertools
import os

import pytest

from benchmarks import bfcl
from hotseat import Tool, ToolCall
from hotseat.evaluation.grading import grade_calls

# A format that never calls is right where no tool fits, and a tiny model makes one call at most.
KINDS, PER_KIND = ("simple_python", "multiple"), 4
AT_LEAST = 3  # right answers, where 5 were measured. The date in the prompt can move that.


@pytest.fixture(scope="module")
def folder():
    return os.environ.get("HOTSEAT_BFCL") or pytest.skip("set HOTSEAT_BFCL to the cases' folder")


def first_choice(value):
    """A value of the ground truth, with the first of each key's accepted values."""
    if isinstance(value, dict):
        return {key: first_choice(some[0]) for key, some in value.items() if some[0] != ""}
    return [*map(first_choice, value)] if isinstance(value, list) else value


def test_a_case_has_valid_tools_and_accepts_its_ground_truth_alone(folder):
    for one in bfcl.problems(folder, per_kind=25):
        names = [Tool(**function, run=None).name for function in one.functions]
        truth = itertools.chain.from_iterable(call.items() for call in one.ground_truth)
        calls = [ToolCall(bfcl.tool_name(name), first_choice(values)) for name, values in truth]
        assert len(names) == len({*names, *(call.name for call in calls)}), one.case.id
        assert grade_calls(one.case.calls, calls[::-1]) is None, one.case.id
        assert grade_calls(one.case.calls, [*calls[1:], ToolCall(names[0], {"extra": 1})])


@pytest.mark.parametrize(
    ("arguments", "passes"),
    [
        ({"city": "new-york, (NY)", "at": [1.0, 2]}, True),
        ({"city": "NYC", "at": [1, 2], "unit": "km"}, True),
        ({"city": "New York", "at": [1, 2]}, False),
        ({"city": "NYC", "at": [2, 1]}, False),
        ({"city": "NYC", "at": [1]}, False),
        ({"city": "NYC", "at": [1, 2], "unit": "mi"}, False),
        ({"at": [1, 2]}, False),
    ],
)
def test_values_compare_as_on_the_leaderboard(arguments, passes):
    truth = {"city": ["New York (NY)", "NYC"], "at": [[1, 2]], "unit": ["", "km"]}
    row = {"id": "a", "question": [[{"content": "?"}]], "function": []}
    case = bfcl.problem("kind", row | {"ground_truth": [{"a.f": truth}]}).case
    assert (grade_calls(case.calls, [ToolCall("a_f", arguments)]) is None) == passes


def test_the_parts_share_no_case_and_a_larger_sample_begins_with_a_smaller(folder):
    tune, confirm = ([one.case.id for one in bfcl.problems(folder, p, 10)] for p in bfcl.PARTS)
    assert len(tune) == len(confirm) and not {*tune} & {*confirm}
    assert [one.case.id for one in bfcl.problems(folder, "tune", 1)] == tune[: len(tune) // 10]


@pytest.mark.slow
@pytest.mark.timeout(900)  # the first run downloads the model
async def test_a_small_model_still_makes_the_right_calls(folder, tmp_path):
    chosen = [one for one in bfcl.problems(folder, "tune", PER_KIND) if one.kind in KINDS]
    results = await bfcl.measure("hotseat", "smol-360m", chosen, tmp_path)
    bfcl.print_failures(chosen, "hotseat", results)
    assert sum(result.passed for result in results.values()) >= AT_LEAST
