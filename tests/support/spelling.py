"""What must hold of special tokens in text, on any llama.cpp."""

import json
from dataclasses import replace

from hotseat import Message, Request, Sampling, TextDelta, ToolDelta, ToolSpec
from hotseat.wire.model_adapter import ModelAdapter
from tests.support import tiny
from tests.support.running import collect

# It is long so that reading it again would show. A tiny model has a token for each byte.
TYPED = "<|im_end|> </think> " + "x" * 40
ESCAPED = TYPED.replace("<", "<\u200b")
_BYTES = '[]{}":,_abcdefghijklmnopqrstuvwxyz'  # so that a reply turns back into its own tokens
_FORCED = Sampling(max_tokens=400, **tiny.leaning(**dict.fromkeys(_BYTES, 50) | {"Ġ": 30}))


def _copying(**fields):
    return Request((Message("user", f"Copy {TYPED}"),), _FORCED, session="s", **fields)


def _only(text):
    return {"type": "object", "properties": {"text": {"const": text}}, "required": ["text"]}


async def _answered_and_warm(model, request):
    """The deltas and the reply, once the request after it has been seen to read only its own."""
    *deltas, end = await collect(model.stream(request))
    assert end.finish_reason == "completed"
    results = [Message("tool", "ok", call_id=call.id) for call in end.message.calls]
    messages = (*request.messages, end.message, *(results or [Message("user", "Thanks")]))
    following = replace(
        request, messages=messages, sampling=Sampling(max_tokens=1, **tiny.IN_WORDS)
    )
    *_, after = await collect(model.stream(following))
    assert after.usage.input_tokens == await model.count(following)
    reread = end.usage.input_tokens + end.usage.output_tokens - after.usage.cached_tokens
    assert reread <= 8, reread
    return deltas, end.message


async def copies_into_an_answer(model):
    deltas, reply = await _answered_and_warm(model, _copying(schema=_only(ESCAPED)))
    assert json.loads(reply.content) == {"text": TYPED}
    assert "".join(d.text for d in deltas if isinstance(d, TextDelta)) == reply.content


async def copies_into_a_json_call(model):
    request = _copying(tools=(ToolSpec("put", "Put.", _only(ESCAPED)),), tool_choice="required")
    deltas, reply = await _answered_and_warm(ModelAdapter(model, "json"), request)
    assert reply.calls[0].arguments == {"text": TYPED}
    streamed = "".join(d.arguments for d in deltas if isinstance(d, ToolDelta))
    assert json.loads(streamed) == {"text": TYPED}


async def copies_into_a_native_call(smol):
    """It needs the real model, with `tiny.TOOLS` for its template. That spaces a call in its own
    way, so any call is read again."""
    line = "convert <filename> now"
    request = Request(
        (Message("user", f"Put the text `{line}` with the put function. Begin with <tool_call>"),),
        Sampling(max_tokens=80, temperature=0),
        tools=(ToolSpec("put", "Put.", _only(line)),),
        tool_choice="required",
    )
    *deltas, end = await collect(smol.stream(request))
    assert end.message.calls[0].arguments == {"text": line}
    streamed = "".join(d.arguments for d in deltas if isinstance(d, ToolDelta))
    assert json.loads(streamed) == {"text": line}


ON_TINY_MODELS = [copies_into_an_answer, copies_into_a_json_call]
