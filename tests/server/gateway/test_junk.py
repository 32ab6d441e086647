"""Whatever a request holds, the real engine answers it or the client is told what is wrong."""

import copy
import random

import pytest

from tests.support import tiny
from tests.support.clients import PARAMETERS, PATHS, custom, function, gateway

pytestmark = pytest.mark.slow

JUNK = [
    *(None, True, 0, -1, 0.5, 1e-300, 1e300, 2**31, 10**30),
    *("", " ", "\0", "é\u2028<|im_end|>", "{{ x }}", "user", "system", "tool", "assistant"),
    *([], [None], [[]], ["a"], {}, {"type": "text"}, {"type": []}, {"$ref": "#"}, {"$schema": 1}),
]
SHARED = {"model": "m", "max_tokens": 2, "stream": False, "temperature": 0, "top_p": 1, "top_k": 1}
OPENAI = {
    **SHARED,
    "seed": 1,
    "stop": ["x"],
    "min_p": 0,
    "repeat_penalty": 1,
    "presence_penalty": 0,
    "logit_bias": {"9": 100, "99999": 1},
    "reasoning_effort": "low",
    "tools": [function("pick")],
    "tool_choice": "auto",
    "response_format": {"type": "json_schema", "json_schema": {"schema": PARAMETERS}},
    "messages": [
        {"role": "system", "content": "S"},
        {"role": "user", "content": [{"type": "text", "text": "U"}]},
        {
            "role": "assistant",
            "reasoning_content": "R",
            "tool_calls": [{"id": "c", "function": {"name": "pick", "arguments": "{}"}}],
        },
        {"role": "tool", "tool_call_id": "c", "content": "T"},
    ],
}
ANTHROPIC = {
    **SHARED,
    "system": [{"type": "text", "text": "S"}],
    "stop_sequences": ["x"],
    "thinking": {"type": "enabled"},
    "tools": [custom("pick")],
    "tool_choice": {"type": "tool", "name": "pick"},
    "messages": [
        {"role": "user", "content": "U"},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "c", "name": "pick", "input": {}}],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "T"}]},
    ],
}
RESPONSES = {
    **SHARED,
    "max_output_tokens": 2,
    "instructions": "S",
    "previous_response_id": None,
    "metadata": {"a": "b"},
    "include": ["reasoning.encrypted_content"],
    "reasoning": {"effort": "low", "summary": "auto"},
    "tools": [
        {"type": "function", "name": "pick", "parameters": PARAMETERS},
        {
            "type": "namespace",
            "name": "n",
            "tools": [{"type": "custom", "name": "c", "format": {}}],
        },
    ],
    "tool_choice": {"type": "allowed_tools", "tools": [{"type": "function", "name": "pick"}]},
    "text": {"format": {"type": "json_schema", "schema": PARAMETERS}},
    "input": [
        {"role": "user", "content": [{"type": "input_file", "filename": "a", "file_data": "VQ=="}]},
        {"type": "reasoning", "summary": [{"text": "R"}], "encrypted_content": "hotseat:Ug=="},
        {"type": "function_call", "call_id": "c", "name": "pick", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "T"},
    ],
}
BODIES = {PATHS["openai"]: OPENAI, PATHS["anthropic"]: ANTHROPIC, "/v1/responses": RESPONSES}


def spoilt(value):
    """Every copy of a value in which one part is junk or is missing."""
    yield from JUNK
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        if key in ("max_tokens", "max_output_tokens"):  # or random weights fill the window
            continue
        without = copy.copy(value)
        del without[key]
        yield without
        for part in spoilt(value[key]):
            changed = copy.copy(value)
            changed[key] = part
            yield changed


@pytest.mark.parametrize("path", BODIES)
@pytest.mark.parametrize("template", [tiny.CHATML, tiny.TOOLS], ids=["json", "native"])
async def test_junk_gets_4xx_and_never_5xx(tmp_path, path, template):
    model = tiny.write_model(tmp_path / "m.gguf", template=template)
    bodies = [*spoilt(BODIES[path])]
    statuses, faults = set(), []
    async with gateway(tmp_path, config=f'[models.m]\nsource = "{model}"') as clients:
        for body in random.Random(0).sample(bodies, 200):
            response = await clients.http.post(path, json=body)
            statuses.add(response.status_code)
            if response.is_server_error:
                faults.append((body, response.text))
            elif response.is_client_error:
                assert response.json()["error"]["message"]
    assert faults == []
    assert statuses >= {200, 400}
