"""Runs the cases of Genkit's agent conformance suite, from the file that HOTSEAT_AGENT_SPEC names.

This only translates shapes. Whatever a case observes comes from Hotseat.
"""

import os
import re
from pathlib import Path

import pytest
import yaml

from hotseat import HotseatError, Session, SessionRunner
from tests.conformance import shapes
from tests.conformance.fixtures import FIXTURES, SpecModel

SPEC = os.environ.get("HOTSEAT_AGENT_SPEC")
CASES = yaml.safe_load(Path(SPEC).read_text("utf-8"))["tests"] if SPEC else []
EXPECTATIONS = {
    f"expect{what}" for what in ("Chunks", "Error", "Output", "PreviousStatus", "Snapshot")
}
UNSET = pytest.param(None, marks=pytest.mark.skip("set HOTSEAT_AGENT_SPEC to the suite's file"))


@pytest.mark.parametrize("case", CASES or [UNSET], ids=lambda case: case and case["name"])
async def test_case(case, store):
    if case["agent"] not in FIXTURES and case.get("requires"):
        pytest.skip(f"it needs the optional fixture {case['agent']}")
    harness = Harness(case["agent"], store)
    for step in case["steps"]:
        await harness.take(harness.filled(step))


class Harness:
    def __init__(self, fixture, store):
        make, stored = FIXTURES[fixture]
        self.model = SpecModel()
        self.target = make(self.model)
        self.store = store if stored else None
        self.captured = {}

    def filled(self, value):
        match value:
            case dict():
                return {key: self.filled(item) for key, item in value.items()}
            case list():
                return [self.filled(item) for item in value]
            case str() if whole := re.fullmatch(r"\{\{(\w+)\}\}", value):
                return self.captured[whole[1]]
            case str():
                return re.sub(r"\{\{(\w+)\}\}", lambda name: self.captured[name[1]], value)
        return value

    async def take(self, step):
        assert {key for key in step if key.startswith("expect")} <= EXPECTATIONS
        act = getattr(self, re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", step["type"]))
        if (expected := step.get("expectError")) is None:
            return await act(step)
        with pytest.raises(HotseatError) as raised:
            await act(step)
        shapes.check_error(raised.value, expected)
        return None

    async def send(self, step):
        self.model.script(step.get("modelResponses", []), step.get("streamChunks", []))
        init = step.get("init") or {}
        runner = SessionRunner(
            self.target,
            store=self.store,
            session_id=init.get("sessionId"),
            snapshot_id=init.get("snapshotId"),
            state=shapes.to_state(init["state"]) if "state" in init else None,
        )
        attended, detached = shapes.to_inputs(step.get("inputs", []))
        events = [event async for event in runner.stream(attended)]
        output = await self.output_of(runner)
        if detached and output.get("finishReason") != "failed":
            run = runner.turn(*detached)
            output = {"snapshotId": await run.detach(), "finishReason": "detached"}
            events += [event async for event in run]
        output["sessionId"] = runner.session.id

        if "expectChunks" in step:
            chunks = [*filter(None, map(shapes.from_event, events))]
            assert len(chunks) == len(step["expectChunks"]), chunks
            for chunk, expected in zip(chunks, step["expectChunks"], strict=True):
                shapes.check_contains(chunk, expected)
        shapes.check_fields(output, step.get("expectOutput", {}))
        for key, name in step.items():
            if field := re.fullmatch(r"capture(\w)(\w+)", key):
                self.captured[name] = output[field[1].lower() + field[2]]

    async def output_of(self, runner):
        session, result = runner.session, runner.result
        state = shapes.from_state(session.state)
        replies = [message for message in state["messages"] if message["role"] == "model"]
        output = {"message": replies[-1] if replies else None, "artifacts": state["artifacts"]}
        output |= {"snapshotId": session.snapshot_id} if self.store else {"state": state}
        if result and result.text:
            output["message"] = {"role": "model", "content": [{"text": result.text}]}
        if result:
            reason = shapes.from_reason(result.finish_reason)
            output |= {"finishReason": reason, "error": result.error}
        return output

    async def get_snapshot_data(self, step):
        if "snapshotId" in step:
            return await self.check_snapshot(step["snapshotId"], step)
        latest = await self.store.latest(step["sessionId"])
        return await self.check_snapshot(latest.id if latest else "none", step)

    async def wait_until_completed(self, step):
        await self.store.wait(step["snapshotId"])  # pytest's own timeout stands in for `timeoutMs`
        await self.check_snapshot(step["snapshotId"], step)

    async def abort(self, step):
        before = await self.store.abort(step["snapshotId"])
        if "expectPreviousStatus" in step:
            assert (before and shapes.from_status(before)) == step["expectPreviousStatus"]

    async def check_snapshot(self, id, step):
        session = await Session(store=self.store, snapshot_id=id).load()
        snapshot = await self.store.snapshot(id)
        described = {
            "snapshotId": snapshot.id,
            "sessionId": snapshot.session_id,
            "parentId": snapshot.parent_id,
            "status": shapes.from_status(snapshot.status),
            "finishReason": shapes.from_reason(snapshot.finish_reason),
            "error": snapshot.error,
            "state": shapes.from_state(session.state),
        }
        shapes.check_fields(described, step.get("expectSnapshot", {}))
