"""What the engine's requests and replies hold beyond OpenAI's format."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hotseat.core.events import PromptProgress, Usage
from hotseat.core.messages import Json
from hotseat.core.model import Request
from hotseat.wire.openai import chat_body


@dataclass(frozen=True)
class Tuning:
    """What goes with a request: a scale for each loaded adapter, and the template's variables."""

    scales: tuple[float, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)


UNTUNED = Tuning()


def chat(request: Request, tuning: Tuning) -> Json:
    body = chat_body(request) | _adapters(tuning)
    if tuning.variables:
        body["chat_template_kwargs"] = {**body.get("chat_template_kwargs", {}), **tuning.variables}
    return body


def reading(prompt: object, tuning: Tuning) -> Json:
    # One token is drawn regardless, and some engines fail if it is half of a character.
    return {"prompt": prompt, "n_predict": 0, "logit_bias": [["a", 1000]]} | _adapters(tuning)


def _adapters(tuning: Tuning) -> Json:
    """Every request names them all: one that named none would reuse KV made under any."""
    scales = [{"id": number, "scale": scale} for number, scale in enumerate(tuning.scales)]
    return {"lora": scales} if scales else {}


def progress(chunk: Json) -> list[PromptProgress]:
    progress = chunk.get("prompt_progress")
    if not progress:
        return []
    return [PromptProgress(progress["total"], progress["cache"], progress["processed"])]


def usage(timings: Json) -> Usage:
    cached, evaluated = timings["cache_n"], timings["prompt_n"]
    return Usage(cached + evaluated, cached, timings["predicted_n"], evaluated)
