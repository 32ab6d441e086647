"""Decides, without any I/O, whether an answer or a set of calls is what a case wants."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

from hotseat.core.messages import ToolCall
from hotseat.core.quotation import Quotation
from hotseat.evaluation.cases import Case, WantedCall
from hotseat.tools.schemas import validation_error
from hotseat.wire.json import dumps, loads

NO_CALL = "no call"


@dataclass(frozen=True)
class Mismatch:
    """One reason why a case failed.

    `key` is the case's key that was not met, or `finish_reason`.
    """

    key: str
    wanted: str
    got: str


def grade_answer(case: Case, answer: str) -> Iterator[Mismatch]:
    """Yield each way in which an answer differs from what the case wants."""
    for text in case.contains:
        if _composed(text) not in _composed(answer):
            yield Mismatch("contains", text, answer)
    if case.equals is not None and not _equals(answer, case.equals):
        wanted = case.equals if isinstance(case.equals, str) else dumps(case.equals)
        yield Mismatch("equals", wanted, answer)
    for pattern in case.matches:
        if not re.search(_composed(pattern), _composed(answer).strip()):
            yield Mismatch("matches", pattern, answer)


def grade_quotations(quotations: Sequence[Quotation], answer: str) -> Iterator[Mismatch]:
    """Yield a mismatch if an answer quotes nothing, and one for each quotation that is not real."""
    if not quotations:
        yield Mismatch("quotations", "at least one", answer)
    for one in quotations:
        if not one.found:
            yield Mismatch("quotations", "words that are in the sources", one.text)


def grade_calls(wanted: Sequence[WantedCall], calls: Sequence[ToolCall]) -> Mismatch | None:
    """The mismatch, unless the calls are the wanted ones, one for one and in any order."""
    fitting = [[at for at, call in enumerate(calls) if _fits(call, one)] for one in wanted]
    if len(calls) == len(wanted) and _can_pair(fitting):
        return None
    expected = "\n".join(map(_describe_wanted, wanted))
    return Mismatch("calls", expected or NO_CALL, "\n".join(map(describe_call, calls)) or NO_CALL)


def describe_call(call: ToolCall) -> str:
    return f"{call.name} {dumps(call.arguments)}"


def _describe_wanted(call: WantedCall) -> str:
    if call.arguments_schema is not None:
        return f"{call.name} with arguments that fit {dumps(call.arguments_schema)}"
    return call.name if call.arguments is None else f"{call.name} {dumps(call.arguments)}"


def _composed(text: str) -> str:
    """The text with é as one character, where some programs save an e and an accent."""
    return normalize("NFC", text)


def _equals(answer: str, wanted: Any) -> bool:
    if isinstance(wanted, str):
        return _composed(answer).strip() == _composed(wanted).strip()
    try:
        return _same_json(loads(answer), wanted)
    except ValueError:
        return False


def _same_json(value: Any, other: Any) -> bool:
    """Equality as JSON has it: 1 is 1.0, but is not true."""
    return not validation_error({"const": other}, value)


def _fits(call: ToolCall, wanted: WantedCall) -> bool:
    if call.name != wanted.name or call.fault:
        return False
    if wanted.arguments_schema is not None:
        return not validation_error(wanted.arguments_schema, call.arguments)
    return wanted.arguments is None or _same_json(call.arguments, wanted.arguments)


def _can_pair(choices: Sequence[Sequence[int]]) -> bool:
    """Whether each list can be given one of its numbers for itself: a bipartite matching."""
    owners: dict[int, int] = {}

    def assign(chooser: int, tried: set[int]) -> bool:
        for number in choices[chooser]:
            if number not in tried:
                tried.add(number)
                if number not in owners or assign(owners[number], tried):
                    owners[number] = chooser
                    return True
        return False

    return all(assign(chooser, set()) for chooser in range(len(choices)))
