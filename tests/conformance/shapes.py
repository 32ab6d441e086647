"""The suite's shapes to and from ours, and its ways of matching."""

import json
from dataclasses import replace

from hotseat import (
    Artifact,
    BusyError,
    Decision,
    InputError,
    Message,
    NotFoundError,
    SessionState,
    ToolCall,
)

ERRORS = {
    "INVALID_ARGUMENT": InputError,
    "FAILED_PRECONDITION": (InputError, BusyError),
    "NOT_FOUND": NotFoundError,
}
REASONS = {"completed": "stop", "paused": "interrupted", "rejected": "failed"}


def from_reason(reason):
    return reason and REASONS.get(reason, reason)


def from_status(status):
    """The suite tells a turn that waits from one that is done by its finish reason alone."""
    return "completed" if status == "paused" else status


def to_messages(message):
    parts = message.get("content", [])
    if responses := [part["toolResponse"] for part in parts if "toolResponse" in part]:
        return [Message("tool", _as_text(r.get("output")), call_id=r["ref"]) for r in responses]
    requests = [part["toolRequest"] for part in parts if "toolRequest" in part]
    calls = [ToolCall(request["name"], request.get("input") or {}) for request in requests]
    calls = [
        replace(call, id=r.get("ref", call.id)) for call, r in zip(calls, requests, strict=True)
    ]
    role = "assistant" if message["role"] == "model" else message["role"]
    return [Message(role, text_of(parts), calls=tuple(calls))]


def from_messages(messages):
    names = {call.id: call.name for message in messages for call in message.calls}
    translated = []
    for message in messages:
        if message.role == "tool":
            if translated[-1]["role"] != "tool":
                translated.append({"role": "tool", "content": []})
            response = _response(names[message.call_id], message.call_id, message.content)
            translated[-1]["content"].append(response)
            continue
        parts = [{"text": message.content}] if message.content else []
        parts += [
            {"toolRequest": {"name": call.name, "input": call.arguments, "ref": call.id}}
            for call in message.calls
        ]
        role = "model" if message.role == "assistant" else message.role
        translated.append({"role": role, "content": parts})
    return translated


def to_inputs(inputs):
    """Those to attend, and the one to detach, if any. A bare `detach` is about the one before."""
    turns = []
    for given in inputs:
        if not (given.get("detach") and len(given) == 1 and turns):
            turns.append(_to_input(given))
    detaches = [bool(given.get("detach")) for given in inputs]
    assert not any(detaches[:-1]), "nothing can follow a detach"
    return (turns[:-1], turns[-1:]) if any(detaches) else (turns, [])


def _to_input(given):
    resume = given.get("resume") or {}
    decisions = [
        Decision(response.get("ref", ""), "respond", response.get("output"), name=response["name"])
        for response in (part["toolResponse"] for part in resume.get("respond", []))
    ]
    for part in resume.get("restart", []):
        request, answer = part["toolRequest"], part.get("metadata", {}).get("resumed", True)
        call = {"name": request["name"], "arguments": request.get("input")}
        decisions.append(Decision(request.get("ref", ""), "answer", answer, **call))
    messages = [given["message"]] if given.get("message") else given.get("messages", [])
    return decisions or [ours for message in messages for ours in to_messages(message)] or None


def to_state(state):
    return replace(
        SessionState.from_dict(state.get("hotseat", {})),
        messages=[message for given in state.get("messages", []) for message in to_messages(given)],
        artifacts=[
            Artifact(given["name"], text_of(given["parts"]), given.get("metadata", {}))
            for given in state.get("artifacts", [])
        ],
        custom=state.get("custom"),
        session_id=state.get("sessionId"),
    )


def from_state(state):
    return {
        "sessionId": state.session_id,
        "messages": from_messages(state.messages),
        "artifacts": [*map(_from_artifact, state.artifacts)],
        "custom": state.custom,
        "hotseat": state.to_dict(),
    }


def from_event(event):
    match event.type:
        case "text_delta":
            return {"modelChunk": {"index": 0, "role": "model", "content": [{"text": event.text}]}}
        case "tool_finished":
            response = _response(event.name, event.call_id, event.content)
            return {"modelChunk": {"role": "tool", "content": [response]}}
        case "artifact_added":
            return {"artifact": _from_artifact(event)}
        case "custom_patched":
            return {"customPatch": list(event.patch)}
        case "run_finished":
            reason = from_reason(event.finish_reason)
            return {"turnEnd": {"finishReason": reason, "snapshotId": event.snapshot_id}}
    return None


def text_of(parts):
    return "".join(part.get("text", "") for part in parts)


def _as_text(output):
    return output if isinstance(output, str) else json.dumps(output)


def _response(name, ref, text):
    try:
        output = json.loads(text)
    except ValueError:
        output = text
    return {"toolResponse": {"name": name, "ref": ref, "output": output}}


def _from_artifact(artifact):
    parts = [{"text": artifact.content}]
    return {"name": artifact.name, "parts": parts, "metadata": artifact.metadata}


def contains(actual, expected):
    """A mapping holds the keys that are given, and a list the items, in order."""
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            key in actual and contains(actual[key], value) for key, value in expected.items()
        )
    if isinstance(expected, list):
        rest = iter(actual if isinstance(actual, list) else ())
        return all(any(contains(item, wanted) for item in rest) for wanted in expected)
    return actual == expected


def check_contains(actual, expected):
    assert contains(actual, expected), f"{actual} does not contain {expected}"


def check_error(error, expected):
    """Our own wording differs, so an error with a status is judged by its type. A snapshot keeps
    only an error's text, and there such a one is judged only by being there."""
    assert error
    if not isinstance(expected, dict):
        return
    if not (kind := ERRORS.get(expected.get("status"))):
        assert expected.get("message", "") in str(error)
    elif isinstance(error, Exception):
        assert isinstance(error, kind), repr(error)
        assert isinstance(error, NotFoundError) == (kind is NotFoundError), repr(error)


def check_fields(actual, expected):
    for key, value in expected.items():
        if key.startswith("has"):
            assert bool(actual.get(key[3].lower() + key[4:])) == value, key
        elif key == "errorContains":
            check_error(actual.get("error"), value)
        elif key == "message":
            assert {name: actual[key][name] for name in value} == value
        elif key == "artifactsContain":
            for artifact in value:
                check_contains(actual["artifacts"], [artifact])
        else:
            check_contains(actual.get(key.removesuffix("Contains")), value)
