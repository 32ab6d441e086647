"""The prompt that sends an answer back for its quotations, and what holds the model to real ones.

A small model repeats its mistake when it is only told of it. So the next reply is given a grammar,
or a narrower schema, in which a quotation can only be one of the sources' own sentences.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hotseat.core.messages import Json, Message
from hotseat.core.quotation import QUOTATION_FORMAT, Quotation
from hotseat.core.text import abridged, one_line
from hotseat.quotations.marks import QUOTATION_MARKS
from hotseat.quotations.matching import MIN_WORDS, is_long_enough
from hotseat.quotations.sentences import closest_sentences, sentences_of
from hotseat.quotations.sources import Source
from hotseat.sessions.entries import RetryPrompt
from hotseat.wire.gbnf import literal
from hotseat.wire.json import loads

_MAX_NAMED = 5  # wrong quotations in one prompt
_MAX_SHOWN = 200  # characters of each
_NONE = (
    "Your reply quotes nothing. Give the whole answer again, and follow each finding with the "
    "sentence that it rests on, word for word and in double quotes."
)
_AGAIN = "Give the whole answer again. Copy each quotation word for word, and leave nothing out."
_SINGLE = str.maketrans(dict.fromkeys(QUOTATION_MARKS, "'"))


def retry_prompt(
    reply: Message,
    quotations: Sequence[Quotation],
    schema: Json | None,
    sources: Sequence[Source],
    *,
    constrains: bool,
    insists: bool,
) -> RetryPrompt:
    """Send back a reply that has a wrong quotation, or none.

    It `constrains` the next one only if the sources have sentences that are like what was said.
    If it `insists`, a text that quoted nothing must be repeated, with quotations put in.
    """
    wrong = [*dict.fromkeys(one.text for one in quotations if not one.found)]
    closest = closest_sentences([*filter(is_long_enough, wrong)], sources)
    if not (wrong and all(map(closest.get, wrong))):  # then the findings say what was meant
        texts = [reply.content] if schema is None else _strings_in(loads(reply.content))
        claims = [claim for text in texts for claim in sentences_of(text)]
        closest |= closest_sentences(claims, sources)
    faults = (_fault(text, closest.get(text, ())) for text in wrong[:_MAX_NAMED])
    message = Message("user", "\n".join([*faults, _AGAIN]) if wrong else _NONE)
    sentences = [sentence for some in closest.values() for sentence in some]
    if not (constrains and sentences):
        return RetryPrompt(message)
    allowed = [*dict.fromkeys([*(one.text for one in quotations if one.found), *sentences])]
    if schema is not None:
        return RetryPrompt(message, final=True, schema=_narrowed(schema, allowed))
    if (quotations or insists) and not reply.reasoning:  # a grammar would leave no way to think
        grammar = _any_text(allowed) if quotations else _same_text(reply.content.strip(), closest)
        return RetryPrompt(message, final=True, grammar=grammar)
    return RetryPrompt(message)


def _fault(text: str, closest: Sequence[str]) -> str:
    shown = one_line(abridged(text, _MAX_SHOWN))
    if not is_long_enough(text):
        return f'"{shown}" is too short: quote a whole sentence, of {MIN_WORDS} words or more.'
    nearest = f' The closest sentence is: "{closest[0]}"' if closest else ""
    return f'This is not in the documents: "{shown}"{nearest}'


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)


def _narrowed(schema: Any, allowed: list[str]) -> Any:
    if isinstance(schema, list):
        return [_narrowed(item, allowed) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if schema.get("format") == QUOTATION_FORMAT:
        return {"enum": allowed}
    return {key: _narrowed(value, allowed) for key, value in schema.items()}


def _any_text(allowed: Sequence[str]) -> str:
    """A grammar for any text whose quotations are among the allowed ones."""
    return f"root ::= prose ({_one_of(allowed)} prose)*\nprose ::= [^{QUOTATION_MARKS}]*\n"


def _same_text(text: str, closest: Mapping[str, Sequence[str]]) -> str:
    """A grammar for a text in which one of its closest sentences may follow each claim.

    One must follow the first. Left to choose the moment, a model would go on until `max_tokens`.
    """
    parts, start = list[str](), 0
    for claim, sentences in closest.items():
        pattern = re.compile(r"\s+".join(map(re.escape, claim.split())))
        if sentences and (found := pattern.search(text, start)):
            quotation = f'(" " {_one_of(sentences)}){"?" if parts else ""}'
            parts += [literal(text[start : found.end()]), quotation]
            start = found.end()
    return f"root ::= {' '.join(parts)} {literal(text[start:])}\n"


def _one_of(sentences: Sequence[str]) -> str:
    quoted = (f'"{sentence.translate(_SINGLE)}"' for sentence in sentences)
    return f"({' | '.join(map(literal, quoted))})"
