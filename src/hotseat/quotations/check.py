"""Looks up the quotations in an answer, and writes what was found into it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from hotseat.core.messages import Json
from hotseat.core.quotation import QUOTATION_FORMAT, Quotation
from hotseat.quotations.marks import quoted_spans, without_marks
from hotseat.quotations.matching import is_long_enough
from hotseat.quotations.sources import Source
from hotseat.tools.schemas import paths_with_format
from hotseat.wire.json import dumps, loads


@dataclass(frozen=True)
class CheckedAnswer:
    """An answer's `text` with what was found written into it, and its quotations in order."""

    text: str
    quotations: tuple[Quotation, ...]


def check_text(text: str, sources: Sequence[Source]) -> CheckedAnswer:
    """Put a mark after each quotation in a text. A few words in quotes are no quotation."""
    text, look_up = without_marks(text), cache(lambda words: _look_up(words, sources))
    parts, quotations, start = [], [], 0
    for words, end in quoted_spans(text, is_long_enough):
        quotations.append(quotation := look_up(words))
        apart = " " * text.startswith("(", end)  # or else Markdown would make it a link
        parts += [text[start:end], " ", quotation.mark, apart]
        start = end
    return CheckedAnswer("".join([*parts, text[start:]]), tuple(quotations))


def check_json(
    text: str, schema: Json, sources: Sequence[Source], *, in_strings: bool
) -> CheckedAnswer:
    """Turn each quotation in an answer that fits a schema into an object that says where it is.

    Of an object that the model wrote there, only the text is believed. With `in_strings`, the
    other strings are checked as texts are.
    """
    # Written out again, the JSON has no escapes that could hide a mark.
    answer, quotations = loads(without_marks(dumps(loads(text)))), list[Quotation]()
    fields = paths_with_format(schema, answer, QUOTATION_FORMAT)

    def checked(value: Any, path: tuple[str | int, ...]) -> Any:
        if path in fields:
            words = value if isinstance(value, str) else value["text"]
            quotations.append(one := _look_up(words, sources))
            return {"text": one.text, "found": one.found, "file": one.file, "place": one.place}
        if isinstance(value, str) and in_strings:
            quotations.extend((inner := check_text(value, sources)).quotations)
            return inner.text
        if isinstance(value, dict):
            return {key: checked(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [checked(item, (*path, at)) for at, item in enumerate(value)]
        return value

    return CheckedAnswer(dumps(checked(answer, ())), tuple(quotations))


def _look_up(words: str, sources: Sequence[Source]) -> Quotation:
    found = (source.find(words) for source in sources if is_long_enough(words))
    return next(filter(None, found), Quotation(words))
