"""The `Tool` type, the context that a call is given, and the rules for sandboxing calls."""

import re
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, Literal, cast

from typing_extensions import TypeVar

from hotseat.core.errors import HotseatError, InputError, ToolError
from hotseat.core.messages import Json
from hotseat.sessions.entries import CallPaused, Decision
from hotseat.sessions.session import Session
from hotseat.tools.result_limits import ResultBudget, ResultLimit
from hotseat.tools.sandbox.process import CommandResult
from hotseat.tools.schemas import PydanticSchema, check_schema
from hotseat.tools.workspace import Workspace

SandboxMode = Literal["direct", "auto", "sandboxed"]
DepsT = TypeVar("DepsT", covariant=True, default=Any)


@dataclass(frozen=True, eq=False)
class Tool:
    """A function that a model can call. Make one from a Python function with `@tool`.

    `run` is given arguments that fit `parameters`, a JSON schema, and fails by raising. Read-only
    calls run together. An `idempotent` one is repeated if a crash leaves its outcome unknown, and a
    `risky` one needs approval by default. `timeout` and `max_result` override the agent's.

    `sandbox` is for a tool whose work is to run code, through `ToolContext.execute`. With `"auto"`
    that code is isolated whenever the shell is, and with `"required"` always.
    """

    name: str
    description: str
    parameters: Json
    run: Callable[[Json, "ToolContext"], Awaitable[str]]
    _: KW_ONLY
    read_only: bool = False
    idempotent: bool = False
    risky: bool = False
    sandbox: Literal["auto", "required"] | None = None
    timeout: float | None = None
    max_result: int | str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise InputError(
                f"`{self.name}` cannot name a tool: use up to 64 of A-Z, a-z, 0-9, _ and -"
            )
        if self.sandbox not in (None, "auto", "required"):
            raise InputError(
                f"tool {self.name}: `sandbox` is `auto` or `required`, not `{self.sandbox}`"
            )
        timeout = self.timeout
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise InputError(f"tool {self.name}: `timeout` must be over 0 seconds, not {timeout!r}")
        if self.max_result is not None:
            ResultLimit.parse(self.max_result)
        self._check_parameters()

    def _check_parameters(self) -> None:
        if not isinstance(self.parameters, dict):
            raise InputError(f"tool {self.name}: `parameters` must be a JSON schema, as a dict")
        if not isinstance(self.parameters, PydanticSchema):
            try:
                check_schema(self.parameters)
            except InputError as error:
                raise InputError(f"tool {self.name}: `parameters` is {error}") from None


@dataclass(frozen=True, eq=False)
class ServerListing:
    """What the tools of an MCP `server` that were listed together have in common.

    If the list `can_change` in a run, `is_stale` says whether the server has reported that it did.
    """

    server: str = ""
    instructions: str = ""
    can_change: bool = False
    is_stale: Callable[[], bool] = lambda: False


@dataclass(frozen=True, eq=False)
class McpTool(Tool):
    """A tool of an MCP server."""

    listing: ServerListing = field(default_factory=ServerListing, kw_only=True)

    def _check_parameters(self) -> None:
        """Accept any schema. The user cannot fix it, so `McpServer` warns of faults instead."""


class InternalTool(Tool):
    """A built-in tool that needs no sandbox: it touches only the conversation, notes or skills."""


class FileTool(Tool):
    """A built-in file tool.

    It acts only through `ToolContext.execute`, but runs no code that a model wrote.
    """


class ToolContext(Generic[DepsT]):
    """A tool call's access to its workspace, its session, the user, and the run's `deps`.

    A tool gets one by having a parameter of this type, which the model does not see. In
    `ToolContext[X]`, X is the type of `deps`. A test can make its own, with the `answers` that
    `ask` is to return.
    """

    def __init__(
        self,
        workspace: Workspace,
        *,
        isolated: bool = False,
        session: Session | None = None,
        call_id: str = "",
        run_id: str = "",
        agent: str = "",
        answers: Iterable[Any] = (),
        deps: DepsT | None = None,
    ) -> None:
        self.deps = cast(DepsT, deps)
        self.workspace = workspace
        self.isolated = isolated
        self.session = session or Session()
        self.call_id = call_id
        self.run_id = run_id
        self.agent = agent
        self._answers = deque(answers)

    @property
    def cancelled(self) -> bool:
        """Whether the call has timed out or been aborted. A sync tool should check, and stop."""
        return False

    def ask(self, question: str) -> Any:
        """Ask a person a question, and return the answer.

        Until there is an answer the run pauses. The tool is later run again from its start, so ask
        before doing anything that must not happen twice.
        """
        if self.run_id and not self.call_id:
            raise HotseatError("only a tool can ask a person, since only a call can be paused")
        if not self._answers:
            raise Question(str(question))
        return self._answers.popleft()

    async def execute(self, command: Sequence[str], *, stdin: bytes = b"") -> CommandResult:
        """Run a program in the workspace, inside the sandbox if this call is `isolated`."""
        return await self.workspace.execute(command, stdin=stdin, isolated=self.isolated)


class CallContext(ToolContext):
    """The `ToolContext` of a call in a real run, which adds cancellation and a result budget.

    `answered` is the call's last form, with the decision about it. `on_progress` takes the fields
    of a `ToolProgress`, on any thread.
    """

    def __init__(
        self,
        budget: ResultBudget,
        workspace: Workspace,
        *,
        warn: Callable[[str], None],
        **options: Any,
    ) -> None:
        super().__init__(workspace, **options)
        self.warn = warn  # tells the user, and not the model
        self.budget = budget
        self.is_cancelled: Callable[[], bool] = lambda: False
        self.answered: tuple[CallPaused, Decision] | None = None
        self.on_progress: Callable[[float, float | None, str], None] = lambda *_: None

    @property
    def cancelled(self) -> bool:
        return self.is_cancelled()


class Question(BaseException):
    """The exception that unwinds a tool which has to wait for a person.

    It is a `BaseException`, so that a tool's `except Exception` does not swallow it.
    """

    def __init__(
        self,
        text: str | None,
        *,
        form: Json | None = None,
        url: str | None = None,
        state: Json | None = None,
    ) -> None:
        self.text = text  # None if it is the tool's sub-agent that waits
        self.form, self.url, self.state = form, url, state  # as in `CallPaused`


def is_isolated(tool: Tool, mode: SandboxMode) -> bool:
    """Whether calls of the tool must run in the sandbox, under an agent's sandbox `mode`."""
    match mode:
        case "direct":
            return tool.sandbox == "required"
        case "auto":
            return tool.sandbox is not None
        case "sandboxed":
            return not isinstance(tool, InternalTool)


def confines_commands(tool: Tool, mode: SandboxMode) -> bool:
    """Whether the commands that a tool starts are sandboxed, although the tool itself cannot be.

    A Python function runs in this process, but what it gives to `ToolContext.execute` does not.
    """
    return _cannot_be_confined(tool) and mode != "direct"


def check_isolable(tool: Tool) -> None:
    """Raise `ToolError` if the tool cannot run in a sandbox."""
    if _cannot_be_confined(tool):
        raise ToolError(
            f'`sandbox` is "sandboxed", and a sandbox cannot hold {tool.name}, which is a Python '
            'function or belongs to an MCP server: set `sandbox` to "auto", or remove the tool'
        )


def _cannot_be_confined(tool: Tool) -> bool:
    """Whether the tool's own code runs in this process or on an MCP server."""
    return not (tool.sandbox or isinstance(tool, InternalTool | FileTool))
