"""The checks of `hotseat doctor`, which try each thing that a configuration relies on."""

import asyncio
import secrets
import sys
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ByteSize

from hotseat.agents.toolset import BUILT_IN
from hotseat.app.app import App
from hotseat.app.config import Config
from hotseat.app.tool_loader import ToolLoader
from hotseat.core.errors import EngineError, HotseatError
from hotseat.core.events import CacheSource, ModelFinished, Usage
from hotseat.core.home import Home
from hotseat.core.messages import Message, ToolCall
from hotseat.core.model import OnProgress, Request, Sampling, ToolSpec
from hotseat.core.text import abridged, one_line
from hotseat.engine import platform
from hotseat.engine.devices import Gpu, list_gpus, unused_gpu_remedy
from hotseat.engine.launch import engine_name
from hotseat.host.backend import LoadedModel
from hotseat.host.cache.entry import MIN_REUSE
from hotseat.host.host import ModelHost
from hotseat.host.memory.system import MemoryReading, system_memory
from hotseat.host.settings import HostSettings
from hotseat.host.tokenize.template import TemplateTraits
from hotseat.sessions.store.store import Store
from hotseat.tools.builtin.shell import in_shell
from hotseat.tools.mcp.server import McpServer
from hotseat.tools.workspace import Workspace
from hotseat.weights.library import Library
from hotseat.wire.model_adapter import ModelAdapter

_AGENT = "hotseat doctor"
_TOOL = ToolSpec("add", "Add the numbers.", {"type": "object", "properties": {}})
_QUESTION = Message("user", "Add these. " + " ".join(map(str, range(40))))
_LAST_LINES = 3  # of a failing check's output
_CALLS = 3  # enough for the engine to give up the checkpoints of the first request
_PROMPT = "Count on from here. " + " ".join(map(str, range(40)))


@dataclass(frozen=True)
class Finding:
    """The result of one check. A `note` is a limit that stops nothing in this configuration."""

    subject: str
    status: Literal["ok", "note", "fault"]
    detail: str
    remedy: str = ""


async def examine(config: Config, file: Path, on_progress: OnProgress) -> AsyncIterator[Finding]:
    """Check the local models, the tools, the sandbox, tasks' checks, MCP servers and the store.

    `file` must be absolute. One fault never hides the next. No remote model is called.
    """
    folder, reported = file.parent, set()
    for name in config.model_names:
        if name in config.local_models or name not in config.models:
            async for finding in _check_model(name, config, folder, on_progress):
                reported.add(finding.detail)
                yield finding
    try:
        loader = ToolLoader(config, file, ())
    except HotseatError as error:
        yield Finding("tools", "fault", str(error), f"correct {file}")
    else:
        app = None
        try:
            app = App(config, file, loader=loader)
        except HotseatError as error:
            if str(error) not in reported:  # already, as a model's fault
                yield Finding("agents", "fault", str(error), f"correct {file}")
        yield await _check_sandbox(config, loader.workspace)
        if app is not None:
            async for finding in _try_checks(config, app, loader):
                yield finding
        for finding in await asyncio.gather(*map(_check_mcp_server, loader.servers.values())):
            yield finding
    yield await _check_store(config, folder)


async def _check_model(
    name: str, config: Config, folder: Path, on_progress: OnProgress
) -> AsyncIterator[Finding]:
    """Load a local model, and check its engine, weights, memory, template and cache."""
    label = name if name in config.models else Path(name).name
    try:
        settings = config.host_settings(name, folder)
        try:
            gpus = await asyncio.to_thread(list_gpus, settings.binary)
        except EngineError as error:
            fault, _, remedy = str(error).rpartition(". ")
            yield Finding(f"{label} engine", "fault", fault, remedy)
            return
        yield _check_engine(f"{label} engine", settings, gpus)
        if pulls := _pull_commands(settings):
            yield Finding(f"{label} weights", "fault", "they are not on this machine yet", pulls)
            return
        memory = system_memory()
        shared = any(gpu.kind == "integrated" for gpu in gpus)
        async with ModelHost(**dict(settings), on_progress=on_progress) as host:
            model = await host.open()
            yield _check_memory(f"{label} memory", model, memory, shared)
            if model.dimensions:
                yield _check_embedding(f"{label} embeddings", model, name, config)
                return
            if name in config.embedding_model_names:
                fault = "it is a chat model, and cannot embed"
                remedy = "set `embedding_model` to an embedding model, such as `minilm`"
                yield Finding(f"{label} embeddings", "fault", fault, remedy)
            traits = await host._template_traits()
            yield _check_template(f"{label} template", model, _wants_native_calls(name, config))
            yield _check_reasoning(f"{label} reasoning", traits)
            yield _check_follow_up(f"{label} follow-up", await _measure_follow_up(host), traits)
            yield await _check_disk_cache(f"{label} cache", host, settings)
    except HotseatError as error:
        yield Finding(label, "fault", str(error), "correct its settings, or use another model")


def _check_engine(subject: str, settings: HostSettings, listed: list[Gpu]) -> Finding:
    gpus = [] if settings.gpu_layers == 0 else listed
    devices = ", ".join(f"{gpu.name} ({_size(gpu.free)} free)" for gpu in gpus) or "the CPU"
    detail = f"{engine_name(settings.binary)}, on {devices}"
    if not gpus and settings.gpu_layers != 0 and (vendor := platform.gpu_vendor()):
        unused = f"{detail}, though this machine has an {vendor} GPU"
        return Finding(subject, "fault", unused, unused_gpu_remedy(vendor, settings.binary))
    return Finding(subject, "ok", detail)


def _pull_commands(settings: HostSettings) -> str:
    """Return the commands that would fetch missing weights. The doctor downloads nothing."""
    library = Library(Home.find())
    return " && ".join(
        f"hotseat pull {source}" if part == "model" else f"hotseat pull {source} --part {part}"
        for source, part in settings.sources
        if library.must_download(source, part)
    )


def _check_memory(subject: str, model: LoadedModel, memory: MemoryReading, shared: bool) -> Finding:
    """Check that a model fits. With `shared`, what goes on the GPU must fit in RAM too."""
    plan = f"{model.slots} x {model.context:,} tokens"
    if not (need := model.estimate):
        remedy = "set `context` to what fits, or give an `need`"
        return Finding(subject, "note", f"{plan}, and what they take is unknown", remedy)
    total = need.total(model.slots, model.context)
    kv = total - need.weights - need.buffers
    detail = (
        f"{plan}: {_size(need.weights)} of weights, {_size(kv)} of KV and {_size(need.buffers)} "
        f"of buffers, with {_size(memory.available)} of RAM available"
    )
    if model.offloaded_layers:
        detail += f" and {model.offloaded_layers} of {model.layers} layers on the GPU"
    if model.cpu_experts:
        detail += f", but for the experts of {model.cpu_experts}"
    if model.reason:
        detail += f" ({model.reason})"
    if total * (1 if shared else 1 - model.offloaded_layers / model.layers) > memory.available:
        remedy = "free some memory, or use fewer `slots`, a smaller `kv_type` or a smaller model"
        return Finding(subject, "fault", detail, remedy)
    partial = model.device != "CPU" and (model.cpu_experts or model.offloaded_layers < model.layers)
    if partial and model.reason:
        remedy = "for more speed, free some of the GPU's memory, or use a smaller quantisation"
        return Finding(subject, "note", detail, remedy)
    return Finding(subject, "ok", detail)


def _check_embedding(subject: str, model: LoadedModel, name: str, config: Config) -> Finding:
    """Check that nothing would chat with an embedding model. Loading it has embedded a text."""
    agents = config.agents.values()
    if name == config.default_model or any(name in (a.model, *a.fallbacks) for a in agents):
        remedy = "name a chat model as `model`, and in `fallbacks`"
        return Finding(subject, "fault", "it is an embedding model, and cannot chat", remedy)
    detail = f"{model.dimensions:,} dimensions, for texts of up to {model.context:,} tokens"
    return Finding(subject, "ok", detail)


def _wants_native_calls(name: str, config: Config) -> bool:
    users = (a for a in config.agents.values() if (a.model or config.default_model) == name)
    return any(agent.tool_call_mode == "native" for agent in users)


def _check_template(subject: str, model: LoadedModel, native: bool) -> Finding:
    if model.calls_tools:
        return Finding(subject, "ok", "it has a format for tool calls, so they are native")
    if native:
        remedy = 'remove `tool_call_mode = "native"`, or set a `template` that has one'
        return Finding(subject, "fault", "it has no format for tool calls", remedy)
    return Finding(subject, "note", "it has no format for tool calls, so they are made as JSON")


def _check_reasoning(subject: str, traits: TemplateTraits) -> Finding:
    if not traits.thinks:
        return Finding(subject, "ok", "its template has no place for reasoning")
    if traits.keeps_reasoning:
        return Finding(subject, "ok", "its template keeps the reasoning of earlier turns")
    detail = "its template drops the reasoning of earlier turns, so each turn is read once more"
    return Finding(subject, "note", detail)


@dataclass(frozen=True)
class _FollowUp:
    """The token counts of a follow-up prompt after tool calls.

    `first` is the size of the prompt before any call, `total` is the follow-up's, and `reused` is
    how much of that came from the cache.
    """

    first: int
    total: int
    reused: int

    @property
    def is_warm(self) -> bool:
        return self.reused >= self.first - MIN_REUSE


async def _measure_follow_up(host: ModelHost) -> _FollowUp:
    """Measure how much of the cache a follow-up prompt reuses after tool calls.

    The calls are made up, since a model may not make any. No KV is left behind.
    """
    model, tenant = ModelAdapter(host), secrets.token_hex(8)

    async def ask(messages: list[Message]) -> Usage:
        sampling = Sampling(max_tokens=4, temperature=0)
        request = Request(tuple(messages), sampling, _AGENT, tenant=tenant, tools=(_TOOL,))
        async with aclosing(model.stream(request)) as events:
            *_, finished = [event async for event in events]
        assert isinstance(finished, ModelFinished)
        return finished.usage

    try:
        first = await ask(messages := [_QUESTION])
        for _ in range(_CALLS):
            call = ToolCall(_TOOL.name)
            messages.append(Message("assistant", "", "I will add them.", calls=(call,)))
            messages.append(Message("tool", "780", call_id=call.id))
            await ask(messages)
        last = await ask([*messages, Message("assistant", "780"), Message("user", "Go on.")])
    finally:
        await host.unregister(_AGENT)
    return _FollowUp(first.input_tokens, last.input_tokens, last.cached_tokens)


def _check_follow_up(subject: str, follow_up: _FollowUp, traits: TemplateTraits) -> Finding:
    counts = (
        f"after tool calls, a follow-up reused {follow_up.reused} of its {follow_up.total} tokens"
    )
    if follow_up.is_warm:
        return Finding(subject, "ok", f"warm: {counts}")
    cause = ", since its template rewrites the question before" if traits.rewrites_turns else ""
    return Finding(subject, "note", f"not warm: {counts}{cause}")


async def _check_disk_cache(subject: str, host: ModelHost, settings: HostSettings) -> Finding:
    """Check that a conversation's KV is restored from disk after the engine restarts."""
    if not settings.disk_cache:
        return Finding(subject, "note", "no KV outlives the engine", "set `disk_cache` above 0")
    tenant, question = secrets.token_hex(8), Message("user", _PROMPT)

    async def ask(*messages: Message) -> ModelFinished:
        request = Request(messages, Sampling(max_tokens=4, temperature=0), _AGENT, tenant=tenant)
        async with aclosing(host.stream(request)) as events:
            *_, finished = [event async for event in events]
        assert isinstance(finished, ModelFinished)
        return finished

    try:
        first = await ask(question)
        await host.unload()
        second = await ask(question, first.message, Message("user", "Go on."))
    finally:
        await host.unregister(_AGENT)
    total, reused = first.usage.input_tokens, second.usage.cached_tokens
    detail = f"after a restart, {min(reused, total)} of a prompt's {total} tokens were reused"
    if second.cache.source is CacheSource.DISK and reused >= total - MIN_REUSE:
        return Finding(subject, "ok", detail)
    remedy = "update `binary`, or leave it out to use the embedded engine"
    if not settings.binary or second.cache.miss_reason in ("evicted", "damaged"):
        remedy = (
            f"see that {Home.find().root / 'kv'} can be written, and that `disk_cache` has room"
        )
    return Finding(subject, "fault", f"{detail} ({second.cache.miss_reason})", remedy)


async def _check_sandbox(config: Config, workspace: Workspace) -> Finding:
    """Try the sandbox. A failure is only a note if no agent needs it."""
    needed = any(
        (agent.sandbox != "direct" and BUILT_IN.keys() & tools)
        or (sys.platform == "win32" and "shell" in tools)
        for agent in config.agents.values()
        for tools in [set(map(str.lower, agent.tools or ()))]
    )
    try:
        failures = await workspace._sandbox_failures()
    except HotseatError as error:
        fault, _, remedy = str(error).rpartition(". ")
        return Finding("sandbox", "fault" if needed else "note", fault, remedy)
    if failures:
        remedy = "add the folders that it needs to `read` in [sandbox]"
        if sys.platform == "darwin":
            remedy = f"run `xcode-select --install` if it asks for developer tools, or {remedy}"
        return Finding("sandbox", "fault" if needed else "note", "; ".join(failures), remedy)
    return Finding("sandbox", "ok", "it ran a command, and stopped a forbidden write")


async def _try_checks(config: Config, app: App, loader: ToolLoader) -> AsyncIterator[Finding]:
    """Run the check of each team's tasks in the sandbox, as a run of that team would."""
    for name, team in config.teams.items():
        workspace = loader.workspace._with_protected([*map(loader.in_workspace, team.protected)])
        is_direct = all(agent.settings.sandbox == "direct" for agent in app[name]._agents())
        subjects: dict[str, str] = {}  # by command, since tasks often share one
        for task in team.tasks:
            if task.check:
                subjects.setdefault(task.check, f"check {name}.{task.id}")
        for command, subject in subjects.items():
            if is_direct:
                yield Finding(subject, "note", "it was not tried, as it runs outside the sandbox")
            else:
                yield await _try_check(subject, command, workspace)


async def _try_check(subject: str, command: str, workspace: Workspace) -> Finding:
    """Run a check. That it fails is no fault, since the team's job is to make it pass."""
    try:
        done = await workspace.execute(in_shell(command), isolated=True)
    except HotseatError as error:
        return Finding(subject, "fault", f"it cannot be run: {error}", "mend the sandbox first")
    if not done._failed:
        return Finding(subject, "ok", f"`{command}` passes in the sandbox")
    said = abridged(one_line(" ".join(done.output.strip().splitlines()[-_LAST_LINES:])), 300)
    detail = f"`{command}` fails in the sandbox ({done._cause}): {said or 'no output'}"
    if done.hints:
        return Finding(subject, "fault", detail, "; ".join(done.hints))
    if done.limit:
        remedy = "raise `timeout`, `memory` or `max_output` in [sandbox]"
        return Finding(subject, "fault", detail, remedy)
    if done._could_not_run:
        return Finding(subject, "fault", detail, "put the program on PATH, or correct `check`")
    return Finding(subject, "note", detail, "see that this is the failure that the team is to mend")


async def _check_mcp_server(server: McpServer) -> Finding:
    subject, remedy = f"mcp {server.name}", "correct or disable it in the `mcp` file"
    try:
        tools = await server.tools()
    except HotseatError as error:
        return Finding(subject, "fault", str(error), remedy)
    finally:
        await server.close()
    if not tools:  # an optional server that fails has none
        return Finding(subject, "fault", "it offers no tools", remedy)
    return Finding(subject, "ok", f"it answers, and its tools number {len(tools)}")


async def _check_store(config: Config, folder: Path) -> Finding:
    try:
        async with Store(config.store_location(folder)) as store:
            await store.sessions(limit=1)
            return Finding("store", "ok", f"{store._database.name} answers")
    except HotseatError as error:
        return Finding("store", "fault", str(error), "correct `store`, or start its server")


def _size(count: int) -> str:
    return ByteSize(count).human_readable(separator=" ")
