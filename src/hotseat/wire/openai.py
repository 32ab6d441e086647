"""OpenAI's chat format, with the extensions that llama.cpp and other local servers accept."""

from typing import Any

from hotseat.core.events import FinishReason, ReasoningDelta, TextDelta
from hotseat.core.messages import Message
from hotseat.core.model import Request

Json = dict[str, Any]


def chat_body(request: Request) -> Json:
    body = request.sampling.model_dump(mode="json", exclude_none=True)
    if "thinking" in body:
        body["chat_template_kwargs"] = {"enable_thinking": body.pop("thinking")}
    if "top_logprobs" in body:
        body["logprobs"] = True
    return body | {"messages": [_message(message) for message in request.messages]}


def _message(message: Message) -> Json:
    fields = {"role": message.role, "content": message.content}
    return fields | {"reasoning_content": message.reasoning} if message.reasoning else fields


class ReplyReader:
    """Turns the chunks of a streamed reply into deltas, and keeps the whole."""

    def __init__(self) -> None:
        self.finish_reason: FinishReason | None = None
        self._text: list[str] = []
        self._reasoning: list[str] = []

    @property
    def message(self) -> Message:
        return Message("assistant", "".join(self._text), "".join(self._reasoning))

    def read(self, chunk: Json) -> list[TextDelta | ReasoningDelta]:
        deltas: list[TextDelta | ReasoningDelta] = []
        for choice in chunk.get("choices", ()):
            if reasoning := choice["delta"].get("reasoning_content"):
                self._reasoning.append(reasoning)
                deltas.append(ReasoningDelta(reasoning))
            if text := choice["delta"].get("content"):
                self._text.append(text)
                deltas.append(TextDelta(text, _logprobs(choice)))
            if reason := choice.get("finish_reason"):
                cut = reason == "length"
                self.finish_reason = FinishReason.LENGTH if cut else FinishReason.COMPLETED
        return deltas


def _logprobs(choice: Json) -> tuple[tuple[str, float], ...] | None:
    if not choice.get("logprobs"):
        return None
    likeliest = choice["logprobs"]["content"][-1]["top_logprobs"]
    return tuple((option["token"], option["logprob"]) for option in likeliest)
