"""The `@tool` decorator, which makes a `Tool` from a Python function.

A sync function runs in a thread of its own. A thread cannot be stopped, so it goes on after its
call has timed out or been aborted, and until it ends no other call of that function starts. A
thread that hangs blocks no pool, and delays the process's exit only briefly.
"""

import asyncio
import atexit
import contextvars
import inspect
import json
import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal, TypedDict, Unpack, get_type_hints, overload

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic_core import to_jsonable_python

from hotseat.core.errors import InputError, ToolError
from hotseat.core.messages import Image, Json
from hotseat.core.settings import suggest
from hotseat.tools.context_parameters import Function, is_context
from hotseat.tools.images import ResultText, take_images
from hotseat.tools.schemas import PydanticSchema, describe_errors
from hotseat.tools.tool import Tool, ToolContext
from hotseat.wire.json import dumps

log = logging.getLogger(__name__)

_EXIT_SECONDS = 5
_POLL_SECONDS = 0.02


class _Options(TypedDict, total=False):
    """The keyword arguments of `tool`."""

    name: str
    description: str
    read_only: bool
    idempotent: bool
    risky: bool
    timeout: float
    max_result: int | str
    sandbox: Literal["auto", "required"]


@dataclass(frozen=True, eq=False, kw_only=True)
class PythonTool(Tool):
    """A tool made from a function. It can still be called as that function."""

    function: Function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


@overload
def tool(function: Function, /, **options: Unpack[_Options]) -> PythonTool: ...
@overload
def tool(**options: Unpack[_Options]) -> Callable[[Function], PythonTool]: ...
def tool(function: Function | None = None, /, **options: Unpack[_Options]) -> Any:
    """Make a `Tool` from a function. Agents take plain functions too: use this to set options."""
    return partial(_make_tool, **options) if function is None else _make_tool(function, **options)


def _make_tool(
    function: Function,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Any,
) -> PythonTool:
    if isinstance(function, type):
        raise InputError(f"{function.__name__} is a class: a tool is a function, or a bound method")
    name = name or _underlying(function).__name__.replace("__call__", type(function).__name__)
    for unknown in options.keys() - _Options.__annotations__.keys():
        raise InputError(
            f"tool {name}: no option `{unknown}`: {suggest(unknown, _Options.__annotations__)}"
        )
    try:
        signature = _Signature(function)
    except (NameError, PydanticUserError, TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name} cannot be a tool: {cause}") from error
    summary = signature.summary if description is None else description
    run = partial(signature.call, name, bool(options.get("read_only") or options.get("idempotent")))
    python_tool = PythonTool(name, summary, signature.schema, run, function=function, **options)
    if python_tool.sandbox and not signature.context_parameters:
        raise InputError(
            f"a sandbox cannot hold the Python function {name}: give it a ToolContext parameter, "
            "and have it run its code with `await context.execute(...)`"
        )
    return python_tool


class _Signature:
    """A function's parameters as a JSON schema, and the way to call it with JSON arguments."""

    def __init__(self, function: Function) -> None:
        import docstring_parser

        self._function = function
        self._signature = inspect.signature(function)
        source = _underlying(function)
        if inspect.isasyncgenfunction(source):
            raise TypeError("a tool must return its result, not yield it")
        if next(iter(self._signature.parameters), None) in ("self", "cls"):
            raise TypeError("it is a method: give `tool` that of an instance, as in `shop.price`")
        docstring = docstring_parser.parse(inspect.getdoc(source) or "")
        descriptions = {param.arg_name: param.description for param in docstring.params}
        hints = get_type_hints(source, include_extras=True)
        fixed = function.keywords if isinstance(function, partial) else {}
        self.summary = (docstring.description or "").strip()
        self.context_parameters = [name for name, hint in hints.items() if is_context(hint)]
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        for name, parameter in self._signature.parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(f"a model cannot fill `{parameter}`")
            if name not in self.context_parameters and name not in fixed:
                # Under its own name, a parameter could clash with an attribute of the model.
                self._names[key := f"field{len(fields)}"] = name
                fields[key] = _field(parameter, hints.get(name, Any), descriptions.get(name))
        self._model: type[BaseModel] = create_model(
            "arguments", __config__=ConfigDict(extra="forbid"), **fields
        )
        self.schema = PydanticSchema(self._model.model_json_schema())

    async def call(self, name: str, repeatable: bool, arguments: Json, context: ToolContext) -> str:
        """Validate the arguments, call the function, and return its result as text."""
        try:
            values = self._model.model_validate_json(dumps(arguments))
        except ValidationError as error:
            raise ToolError(f"invalid arguments: {describe_errors(error)}") from None
        bound = self._signature.bind_partial()
        bound.arguments |= {original: getattr(values, key) for key, original in self._names.items()}
        bound.arguments |= dict.fromkeys(self.context_parameters, context)
        work = partial(self._function, *bound.args, **bound.kwargs)
        if inspect.iscoroutinefunction(self._function):
            result = work()
        else:
            result = await _run_in_thread(work, self._function, name, repeatable=repeatable)
        return as_text(await result if inspect.isawaitable(result) else result)


def as_text(result: object) -> str:
    """Convert a tool's return value to the text that the model reads, with any images."""
    if result is None:
        return "Done."
    if isinstance(result, str):
        return result
    if isinstance(result, bytes):
        return result.decode(errors="backslashreplace")
    images: list[Image] = []
    value = take_images(to_jsonable_python(result, fallback=str, bytes_mode="base64"), images)
    is_line = isinstance(result, Image) and isinstance(value, str)
    return ResultText(value if is_line else json.dumps(value, ensure_ascii=False), images)


def _field(parameter: inspect.Parameter, hint: Any, description: str | None) -> Any:
    """The pydantic field definition for a parameter."""
    if description:
        info = Field(alias=parameter.name, description=description)
    else:
        info = Field(alias=parameter.name)
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[hint, info], default


def _underlying(function: Function) -> Function:
    """The function that has a callable's name, docstring and annotations."""
    if isinstance(function, partial):
        return _underlying(function.func)
    return function if inspect.isroutine(function) else type(function).__call__


@dataclass(eq=False)
class _ThreadCall:
    """A call of a sync tool in a thread. It is `abandoned` once nobody waits for its `future`."""

    function: object
    name: str
    future: Future[object] = field(default_factory=Future)
    abandoned: bool = False


_running: dict[_ThreadCall, threading.Thread] = {}


async def _run_in_thread(
    work: Callable[[], object], function: object, name: str, *, repeatable: bool
) -> object:
    """Run `work`, a call of the tool `name`, in a thread of its own.

    While an abandoned call of the same `function` is running, a `repeatable` call waits for it. Any
    other is refused, since waiting would only repeat the effect afterwards.
    """
    function = _identity(function)
    while any(call.abandoned and call.function == function for call in list(_running)):
        if not repeatable:
            raise ToolError(
                f"{name} was not run: an earlier call of it has timed out or been stopped, but is "
                "still running and may yet take effect"
            )
        await asyncio.sleep(_POLL_SECONDS)
    call = _ThreadCall(function, name)
    call.future.set_running_or_notify_cancel()
    context = contextvars.copy_context()
    _running[call] = thread = threading.Thread(
        target=context.run, args=[_thread_main, call, work], daemon=True
    )
    try:
        thread.start()
    except RuntimeError:
        del _running[call]
        raise
    try:
        return await asyncio.wrap_future(call.future)
    except asyncio.CancelledError:
        call.abandoned = True
        raise


def _thread_main(call: _ThreadCall, work: Callable[[], object]) -> None:
    try:
        call.future.set_result(work())
    except StopIteration as error:  # which a future cannot hold
        call.future.set_exception(RuntimeError(repr(error)))
    except BaseException as error:
        call.future.set_exception(error)
    finally:
        _running.pop(call, None)


def _identity(function: object) -> object:
    """A key for a function. A top-level function keeps its key when its file is loaded again."""
    if inspect.isfunction(function) and function.__qualname__.isidentifier():
        return function.__module__, function.__qualname__
    return function


@atexit.register
def _wait_at_exit() -> None:
    """Give running calls a few seconds to finish, and warn about those that do not."""
    deadline = time.monotonic() + _EXIT_SECONDS
    try:
        for thread in list(_running.values()):
            thread.join(max(deadline - time.monotonic(), 0))
    finally:
        for call in list(_running):
            log.warning(
                "a call of %s was still running at exit, and has been cut: check what it left",
                call.name,
            )


if hasattr(os, "register_at_fork"):  # a fork inherits none of the threads
    os.register_at_fork(after_in_child=_running.clear)
