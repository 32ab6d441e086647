"""The HTTP client of one llama.cpp server."""

import json
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from typing import Any

import httpx2

from hotseat.core.errors import EngineError, InputError
from hotseat.core.events import (
    CacheReport,
    ModelEvent,
    ModelFinished,
    PromptProgress,
    Usage,
)
from hotseat.core.messages import Json
from hotseat.core.model import Request
from hotseat.wire.openai import ReplyReader, chat_body


class RefusedError(EngineError):
    """The engine is alive, and answered with an error."""


@dataclass(frozen=True)
class Timeouts:
    """In seconds. `read` bounds one silence, which a single batch on a CPU can make long."""

    connect: float = 5
    read: float = 600
    write: float = 60
    pool: float = 60


@dataclass(frozen=True)
class Properties:
    build: str
    context: int  # per slot
    calls_tools: bool  # whether the chat template has a format for them


class EngineClient:
    """Await each operation on a slot before the next: queued ones overtake each other or hang."""

    def __init__(self, url: str, key: str, timeouts: Timeouts | None = None) -> None:
        self._http = httpx2.AsyncClient(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"},
            timeout=httpx2.Timeout(**vars(timeouts or Timeouts())),
            # An idle connection would hold one of the engine's few threads.
            limits=httpx2.Limits(max_connections=512, max_keepalive_connections=0),
            trust_env=False,
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def healthy(self, within: float = 5) -> bool:
        try:
            return (await self._http.get("/health", timeout=within)).is_success
        except httpx2.HTTPError:
            return False

    async def properties(self) -> Properties:
        props = await self._call("/props")
        can = props.get("chat_template_caps", {})
        return Properties(
            props["build_info"],
            props["default_generation_settings"]["n_ctx"],
            bool(can.get("supports_tools") and can.get("supports_tool_calls")),
        )

    async def tokenize(self, text: str) -> list[int]:
        reply = await self._call("/tokenize", {"content": text, "add_special": True})
        return list(reply["tokens"])

    async def prompt_tokens(self, request: Request) -> list[int]:
        """Exactly the tokens that `chat` would give the model."""
        try:
            rendered = await self._call("/apply-template", chat_body(request))
        except RefusedError as error:
            raise InputError(f"the model's chat template rejects the messages: {error}") from error
        return await self.tokenize(rendered["prompt"])

    async def chat(
        self, request: Request, slot: int = -1, *, reuse: bool = True
    ) -> AsyncGenerator[ModelEvent, None]:
        """Stream a reply. Without `reuse`, whatever the slot holds is discarded first."""
        reader = ReplyReader()
        chunks = self._stream("/v1/chat/completions", chat_body(request), slot, reuse)
        async with aclosing(chunks):
            async for chunk in chunks:
                for event in [*_progress(chunk), *reader.read(chunk)]:
                    yield event
                if reader.finish_reason:
                    usage = _usage(chunk["timings"])
                    yield ModelFinished(reader.message, reader.finish_reason, usage, CacheReport())
                    return
        raise EngineError("the engine stopped in the middle of a reply", transient=True)

    async def read(
        self, tokens: Sequence[int], slot: int, *, reuse: bool
    ) -> AsyncGenerator[PromptProgress | Usage, None]:
        """Leave exactly these tokens in a slot. The last item is what that cost."""
        # One token is drawn regardless, and some engines fail if it is half of a character.
        body = {"prompt": list(tokens), "n_predict": 0, "logit_bias": [["a", 1000]]}
        chunks = self._stream("/completion", body, slot, reuse)
        async with aclosing(chunks):
            async for chunk in chunks:
                for event in _progress(chunk):
                    yield event
                if chunk["stop"]:
                    yield _usage(chunk["timings"] | {"predicted_n": 0})
                    return
        raise EngineError("the engine stopped in the middle of a prompt", transient=True)

    async def save(self, slot: int, filename: str) -> int:
        """Write a slot to a file, and return the size that the file should have."""
        reply = await self._call(f"/slots/{slot}?action=save", {"filename": filename})
        return int(reply["n_written"])

    async def restore(self, slot: int, filename: str) -> None:
        """Fill a slot from a file. A refusal leaves the slot empty."""
        await self._call(f"/slots/{slot}?action=restore", {"filename": filename})

    async def busy(self, slot: int) -> bool:
        return bool((await self._call("/slots"))[slot]["is_processing"])

    async def _call(self, path: str, body: Json | None = None) -> Any:
        with _translated():
            response = await self._http.request("POST" if body else "GET", path, json=body)
            await _check(response)
            return _parse(response.text)

    async def _stream(
        self, path: str, body: Json, slot: int, reuse: bool
    ) -> AsyncGenerator[Json, None]:
        # Always streamed, and with progress: only then does the engine notice that we hung up.
        options = {"stream": True, "return_progress": True, "id_slot": slot, "cache_prompt": reuse}
        with _translated():
            async with self._http.stream("POST", path, json=body | options) as response:
                await _check(response)
                # The last event of /completion repeats the whole prompt.
                async for event in httpx2.EventSource(response, max_event_size=None):
                    if event.data and event.data != "[DONE]":
                        yield _parse(event.data)


def _progress(chunk: Json) -> list[PromptProgress]:
    progress = chunk.get("prompt_progress")
    if not progress:
        return []
    return [PromptProgress(progress["total"], progress["cache"], progress["processed"])]


def _usage(timings: Json) -> Usage:
    cached, evaluated = timings["cache_n"], timings["prompt_n"]
    return Usage(cached + evaluated, cached, timings["predicted_n"], evaluated)


def _parse(text: str) -> Any:
    reply = json.loads(text)
    if isinstance(reply, dict) and "error" in reply:
        raise RefusedError(f"the engine says: {reply['error']['message'].strip()}")
    return reply


async def _check(response: httpx2.Response) -> None:
    if not response.is_success:
        await response.aread()
        if response.text.startswith('{"error"'):
            _parse(response.text)
        raise RefusedError(f"the engine answered with status {response.status_code}")


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except httpx2.TimeoutException as error:
        raise EngineError(f"the engine did not answer in time ({type(error).__name__})") from error
    except httpx2.HTTPError as error:
        lost = f"lost the connection to the engine ({type(error).__name__})"
        raise EngineError(lost, transient=True) from error
    except UnicodeEncodeError as error:
        raise InputError("the prompt is not valid Unicode: it holds a lone surrogate") from error
