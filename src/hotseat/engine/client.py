"""The HTTP client of one llama.cpp server, which is called the engine.

The host uses three groups of its routes. `render` and `tokenize` give a request's exact tokens.
`chat` and `prefill` evaluate a prompt in a chosen slot, where the engine reuses the KV of whatever
prefix that slot holds already. `save`, `restore` and `erase` move a slot's KV to and from files.
An embedding model needs only `tokenize` and `embed`.
"""

import asyncio
import json
from base64 import b64decode
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import httpx2

from hotseat.core.errors import EngineError, InputError
from hotseat.core.events import (
    ModelEvent,
    ModelFinished,
    PromptProgress,
    SpeculationReport,
    Usage,
)
from hotseat.core.messages import Json
from hotseat.core.model import Request
from hotseat.wire.call_format import CallFormat, CallReader
from hotseat.wire.openai.client import ReplyReader, chat_body

# The variables by which templates are asked to keep the reasoning of earlier turns. Newer engines
# set them from `preserve_reasoning`, and older ones do not.
_KEEP_REASONING = {
    "preserve_thinking": True,
    "clear_thinking": False,
    "drop_thinking": False,
    "truncate_history_thinking": False,
}
_ASCII = r"root ::= [\t\n -~]*"  # older engines refuse a reply that ends in half of a character


@dataclass(frozen=True)
class RequestOverrides:
    """What the host adds to a request for the engine.

    `scales` has one for each loaded LoRA adapter, and `variables` go to the chat template.
    `call_format` is set if the engine cannot parse the model's tool calls, so that the client must.
    """

    scales: tuple[float, ...] = ()
    variables: Mapping[str, object] = field(default_factory=dict)
    call_format: CallFormat | None = None


NO_OVERRIDES = RequestOverrides()


class RefusedError(EngineError):
    """The engine is alive, and answered with an error."""


@dataclass(frozen=True)
class Timeouts:
    """HTTP timeouts in seconds. `read` bounds one silence, which a batch on a CPU can make long."""

    connect: float = 5
    read: float | None = 600
    write: float = 60
    pool: float = 60


@dataclass(frozen=True)
class EngineProperties:
    """What a running engine reports about itself and its model."""

    build: str
    context: int  # per slot
    calls_tools: bool  # whether the chat template has a format for them
    image_marker: str  # stands for an image in a rendered prompt


@dataclass(frozen=True)
class Speed:
    """The tokens a second at which the engine read one prompt and wrote its reply."""

    read: float
    write: float


class EngineClient:
    """A client of one engine. Failures are raised as `EngineError`.

    Await each operation on a slot before the next: queued ones overtake each other or hang.
    """

    def __init__(self, url: str, key: str, timeouts: Timeouts | None = None) -> None:
        self._http = httpx2.AsyncClient(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"},
            timeout=httpx2.Timeout(**vars(timeouts or Timeouts())),
            # An idle connection would hold one of the engine's few threads.
            limits=httpx2.Limits(max_connections=512, max_keepalive_connections=0),
            trust_env=False,
        )
        self.replies = 0  # completed so far
        self._pending = 0  # operations that only the engine's inference loop can end
        self._progressed = False  # that loop has answered since `made_progress` was last called
        self._counters: list[object] | None = None

    async def render(self, request: Request, overrides: RequestOverrides = NO_OVERRIDES) -> str:
        """Apply the chat template, giving exactly the text that `chat` would give the model."""
        try:
            reply = await self._call("/apply-template", _completion_body(request, overrides))
        except RefusedError as error:
            raise InputError(f"the model's chat template rejects the messages: {error}") from error
        return str(reply["prompt"])

    async def tokenize(
        self, text: str, *, add_special: bool = True, parse_special: bool = True
    ) -> list[int]:
        """Tokenise a text. `add_special` adds the tokens that open a prompt, such as BOS.

        Without `parse_special`, the spelling of a control token is only text.
        """
        options = {"add_special": add_special, "parse_special": parse_special}
        return list((await self._call("/tokenize", {"content": text} | options))["tokens"])

    async def embed(self, inputs: Sequence[Sequence[int]]) -> list[bytes]:
        """The vector of each list of tokens, as 32-bit floats, scaled to length 1."""
        body = {"input": inputs, "encoding_format": "base64", "embd_normalize": 2}
        reply = await self._slot_call("/v1/embeddings", body)
        self.replies += 1
        return [b64decode(row["embedding"]) for row in reply["data"]]

    async def count(self, request: Request) -> int:
        """Count a prompt's tokens, including its images'. Older engines refuse."""
        reply = await self._call("/v1/chat/completions/input_tokens", chat_body(request))
        return int(reply["input_tokens"])

    async def chat(
        self,
        request: Request,
        slot: int = -1,
        *,
        reuse: bool = True,
        overrides: RequestOverrides = NO_OVERRIDES,
    ) -> AsyncGenerator[ModelEvent, None]:
        """Stream a reply: progress through the prompt, deltas, and then one `ModelFinished`.

        A `slot` of -1 lets the engine choose. Without `reuse`, the slot's KV is discarded first.
        Closing the stream stops the engine at its next batch.
        """
        format = _unparsed_format(request, overrides)
        calls = CallReader(format) if format else None
        async with aclosing(self._chat(request, slot, reuse, overrides)) as events:
            async for event in events:
                for ready in calls.read(event) if calls else [event]:
                    yield ready

    async def _chat(
        self, request: Request, slot: int, reuse: bool, overrides: RequestOverrides
    ) -> AsyncGenerator[ModelEvent, None]:
        reader = ReplyReader()
        body = _completion_body(request, overrides)
        chunks = self._stream("/v1/chat/completions", body, slot, reuse)
        async with aclosing(chunks):
            async for chunk in chunks:
                for event in [*_read_progress(chunk), *reader.read(chunk)]:
                    yield event
                if reader.finish_reason:
                    self.replies += 1
                    yield ModelFinished(
                        reader.message,
                        reader.finish_reason,
                        _read_usage(chunk["timings"]),
                        speculation=_read_speculation(chunk["timings"]),
                    )
                    return
        raise EngineError("the engine stopped in the middle of a reply", transient=True)

    async def prefill(
        self,
        prompt: Sequence[int] | Json,
        slot: int,
        *,
        reuse: bool,
        overrides: RequestOverrides = NO_OVERRIDES,
    ) -> AsyncGenerator[PromptProgress | Usage, None]:
        """Evaluate a prompt without generating, so that the slot holds exactly its KV.

        It yields progress, and then the `Usage`.
        """
        body = _prefill_body(prompt if isinstance(prompt, dict) else list(prompt), overrides)
        chunks = self._stream("/completion", body, slot, reuse)
        async with aclosing(chunks):
            async for chunk in chunks:
                for event in _read_progress(chunk):
                    yield event
                if chunk["stop"]:
                    yield _read_usage(chunk["timings"] | {"predicted_n": 0})
                    return
        raise EngineError("the engine stopped in the middle of a prompt", transient=True)

    async def multimodal_prefix(
        self, request: Request, end: Sequence[int], overrides: RequestOverrides
    ) -> Json:
        """A prompt with images, less its last tokens `end`, in the form that `prefill` takes."""
        text = await self.render(request, overrides)
        cut = len((await self._call("/detokenize", {"tokens": list(end)}))["content"])
        images = [image.data for message in request.messages for image in message.images]
        return {"prompt_string": text[:-cut], "multimodal_data": images}

    async def predict(
        self, tokens: Sequence[int], slot: int, *, reuse: bool, overrides: RequestOverrides
    ) -> tuple[Usage, list[float]]:
        """Prefill tokens, and return the log-probabilities of the likeliest next ones."""
        options = {"id_slot": slot, "cache_prompt": reuse, "n_probs": 5}
        reply = await self._slot_call(
            "/completion", _prefill_body(list(tokens), overrides) | options
        )
        [drawn] = reply["completion_probabilities"]
        return _read_usage(reply["timings"]), [
            option["logprob"] for option in drawn["top_logprobs"]
        ]

    async def speed(self, tokens: Sequence[int], reply: int, slot: int = 0) -> Speed:
        """Time a prompt from a cold slot, and a greedy reply of exactly `reply` tokens."""
        body = {"prompt": list(tokens), "n_predict": reply, "ignore_eos": True, "temperature": 0}
        options = {"id_slot": slot, "cache_prompt": False, "grammar": _ASCII}
        timings = (await self._slot_call("/completion", body | options))["timings"]
        return Speed(timings["prompt_per_second"], timings["predicted_per_second"])

    async def save(self, slot: int, filename: str) -> int:
        """Write a slot's KV to a file in the stash, and return the size that it should have."""
        reply = await self._slot_call(f"/slots/{slot}?action=save", {"filename": filename})
        return int(reply["n_written"])

    async def restore(self, slot: int, filename: str) -> None:
        """Load a slot's KV from a file in the stash. A refusal leaves the slot empty."""
        await self._slot_call(f"/slots/{slot}?action=restore", {"filename": filename})

    async def erase(self, slot: int) -> None:
        await self._slot_call(f"/slots/{slot}?action=erase", {})

    async def reset(self, slot: int, overrides: RequestOverrides) -> int:
        """Clear the state that a restore would leave in a slot, and return the tokens evaluated.

        Only evaluating a prompt replaces a slot's checkpoints and its adapter scales, and only
        erasing empties a draft model's KV, which would otherwise fail the next batch.
        """
        body = _prefill_body("a", overrides) | {"id_slot": slot, "cache_prompt": False}
        usage = _read_usage((await self._slot_call("/completion", body))["timings"])
        await self.erase(slot)
        return usage.evaluated_tokens

    async def until_free(self, slot: int) -> None:
        """Wait until the engine has stopped working in a slot."""
        with self._while_pending():
            while (await self._call("/slots"))[slot]["is_processing"]:  # noqa: ASYNC110
                await asyncio.sleep(0.02)

    async def properties(self) -> EngineProperties:
        props = await self._call("/props")
        can = props.get("chat_template_caps", {})
        return EngineProperties(
            props["build_info"],
            props["default_generation_settings"]["n_ctx"],
            bool(can.get("supports_tools") and can.get("supports_tool_calls")),
            props.get("media_marker", ""),
        )

    async def speculates(self) -> bool:
        """Whether speculative decoding is on."""
        return bool((await self._call("/slots"))[0].get("speculative"))

    async def healthy(self, within: float = 5) -> bool:
        try:
            return (await self._http.get("/health", timeout=within)).is_success
        except httpx2.HTTPError:
            return False

    async def ready(self) -> bool:
        """Whether a server that knows our key is healthy. Another one may have taken the port."""
        with suppress(httpx2.HTTPError):
            return await self.healthy() and (await self._http.get("/props", timeout=5)).is_success
        return False

    async def made_progress(self, within: float) -> bool:
        """Whether the engine has made progress since the last call, or has no work.

        The supervisor polls this to detect a hang.
        """
        progressed, self._progressed = self._progressed, False
        if progressed or not self._pending:
            return True
        # A stream is also silent while the engine holds back text that it cannot parse yet.
        with suppress(EngineError, TimeoutError):
            slots = await asyncio.wait_for(self._call("/slots"), within)
            earlier, self._counters = self._counters, [slot.get("next_token") for slot in slots]
            return earlier not in (None, self._counters)
        return False

    async def aclose(self) -> None:
        await self._http.aclose()

    @contextmanager
    def _while_pending(self) -> Iterator[None]:
        """Count the block as work that the engine owes, for `made_progress`."""
        self._pending += 1
        try:
            yield
        finally:
            self._pending -= 1

    async def _slot_call(self, path: str, body: Json) -> Any:
        """Make a call that the engine's inference loop must answer."""
        with self._while_pending():
            reply = await self._call(path, body)
        self._progressed = True
        return reply

    async def _call(self, path: str, body: Json | None = None) -> Any:
        with _translating_errors(self._http):
            response = await self._http.request("GET" if body is None else "POST", path, json=body)
            await _check_response(response)
            return _parse_json(response.text)

    async def _stream(
        self, path: str, body: Json, slot: int, reuse: bool
    ) -> AsyncGenerator[Json, None]:
        """Post a request for a slot, and yield the server-sent events of the response."""
        # Always streamed, and with progress: only then does the engine notice that we hung up.
        options = {"stream": True, "return_progress": True, "id_slot": slot, "cache_prompt": reuse}
        with _translating_errors(self._http), self._while_pending():
            async with self._http.stream("POST", path, json=body | options) as response:
                await _check_response(response)
                # The last event of /completion repeats the whole prompt.
                async for event in httpx2.EventSource(response, max_event_size=None):
                    if event.data and event.data != "[DONE]":  # a ping proves nothing
                        self._progressed = True
                        yield _parse_json(event.data)


def _completion_body(request: Request, overrides: RequestOverrides) -> Json:
    """The body of a chat completion, in llama.cpp's dialect of OpenAI's format."""
    body = chat_body(request) | _adapters(overrides)
    variables = {**_KEEP_REASONING, **body.get("chat_template_kwargs", {}), **overrides.variables}
    if effort := body.pop("reasoning_effort", None):
        variables["reasoning_effort"] = effort
    if budget := body.pop("reasoning_budget", None):  # older engines know only the second name
        body["reasoning_budget_tokens"] = body["thinking_budget_tokens"] = budget
    if request.grammar:
        body["grammar"] = request.grammar
    if format := _unparsed_format(request, overrides):
        body["tool_choice"] = "none"  # the tools stay in the prompt, and calls come as text
        if request.tool_choice == "required":
            body["grammar"] = format.grammar(tool.name for tool in request.tools)
    return body | {"chat_template_kwargs": variables}


def _unparsed_format(request: Request, overrides: RequestOverrides) -> CallFormat | None:
    """The format of the tool calls that the client must parse from the reply's text, if any."""
    format = overrides.call_format
    if not (format and request.tools) or request.tool_choice == "none":
        return None
    # A call with no marker troubles the engine only if the reply may be an answer instead.
    return format if format.is_marked or request.tool_choice == "auto" else None


def _prefill_body(prompt: object, overrides: RequestOverrides) -> Json:
    # One token is sampled regardless, and some engines fail if it is half of a character.
    return {"prompt": prompt, "n_predict": 0, "logit_bias": [["a", 1000]]} | _adapters(overrides)


def _adapters(overrides: RequestOverrides) -> Json:
    """The adapter scales of a body. One that named none would reuse KV made under any."""
    scales = [{"id": number, "scale": scale} for number, scale in enumerate(overrides.scales)]
    return {"lora": scales} if scales else {}


def _read_progress(chunk: Json) -> list[PromptProgress]:
    progress = chunk.get("prompt_progress")
    if not progress:
        return []
    return [PromptProgress(progress["total"], progress["cache"], progress["processed"])]


def _read_usage(timings: Json) -> Usage:
    """The usage that the engine's timings give. `cache_n` is the proof of how much was reused."""
    cached, evaluated = timings["cache_n"], timings["prompt_n"]
    return Usage(cached + evaluated, cached, timings["predicted_n"], evaluated)


def _read_speculation(timings: Json) -> SpeculationReport | None:
    if not timings.get("draft_n"):
        return None
    return SpeculationReport(timings["draft_n"], timings["draft_n_accepted"])


def _parse_json(text: str) -> Any:
    """Parse a response, and raise `RefusedError` if it is an error."""
    reply = json.loads(text)
    if isinstance(reply, dict) and "error" in reply:
        raise RefusedError(f"the engine says: {reply['error']['message'].strip()}")
    return reply


async def _check_response(response: httpx2.Response) -> None:
    if not response.is_success:
        await response.aread()
        if response.text.startswith('{"error"'):
            _parse_json(response.text)
        raise RefusedError(f"the engine answered with status {response.status_code}")


@contextmanager
def _translating_errors(http: httpx2.AsyncClient) -> Iterator[None]:
    """Raise the HTTP library's errors as Hotseat's."""
    if http.is_closed:
        raise EngineError("the engine has been replaced", transient=True)
    try:
        yield
    except httpx2.TimeoutException as error:
        raise EngineError(f"the engine did not answer in time ({type(error).__name__})") from error
    except httpx2.HTTPError as error:
        lost = f"lost the connection to the engine ({type(error).__name__})"
        raise EngineError(lost, transient=True) from error
    except UnicodeEncodeError as error:
        raise InputError("the prompt is not valid Unicode: it holds a lone surrogate") from error
