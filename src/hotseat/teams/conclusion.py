"""A team's output, made of its members' answers."""

from collections.abc import Mapping, Sequence

from hotseat.agents.output import Shape
from hotseat.agents.result import Outcome
from hotseat.core.events import FinishReason
from hotseat.sessions.entries import Answer
from hotseat.wire.arguments import dumps, loads


def conclude(
    answers: Sequence[Answer], final: Answer | Sequence[Answer], shapes: Mapping[str, Shape | None]
) -> Outcome:
    """Several answers stand under their speakers' names: as one object if all are structured."""
    cut = any(answer.finish_reason is FinishReason.LENGTH for answer in answers)
    reason = FinishReason.LENGTH if cut else FinishReason.COMPLETED
    if isinstance(final, Answer):
        shape = shapes[final.speaker]
        return Outcome(reason, final.text, value=(shape.read(final.text),) if shape else None)
    values = {a.speaker: shape.read(a.text) for a in final if (shape := shapes[a.speaker])}
    if len(values) == len(final):
        return Outcome(reason, dumps({a.speaker: loads(a.text) for a in final}), value=(values,))
    return Outcome(reason, "\n\n".join(f"## {a.speaker}\n\n{a.text}" for a in final))
