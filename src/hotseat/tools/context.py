"""What a tool may know of the run that calls it."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hotseat.sessions.session import Session
from hotseat.tools.bounds import Room
from hotseat.tools.sandbox.process import CommandResult
from hotseat.tools.workspace import Workspace


class Question(BaseException):
    """Unwinds a tool that has to wait for a person. `except Exception` must not swallow it."""

    def __init__(self, text: str | None) -> None:
        self.text = text  # None if it is the tool's sub-agent that waits


class ToolContext:
    """Given to a tool that has a parameter of this type. The model does not see that parameter.

    A test can make one for itself, with the `answers` that `ask` is to return.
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
    ) -> None:
        self.workspace = workspace
        self.isolated = isolated
        self.session = session or Session()
        self.call_id = call_id
        self.run_id = run_id
        self.agent = agent
        self._answers = deque(answers)

    @property
    def cancelled(self) -> bool:
        """Whether the call has timed out or been aborted. A sync tool should look, and stop."""
        return False

    def ask(self, question: str) -> Any:
        """A person's answer. Until there is one the run pauses, and the tool is later run again
        from its start, so ask before doing anything that must not happen twice."""
        if not self._answers:
            raise Question(str(question))
        return self._answers.popleft()

    async def execute(self, command: Sequence[str], *, stdin: bytes = b"") -> CommandResult:
        """Run a program in the workspace, inside the sandbox if this call is `isolated`."""
        return await self.workspace.execute(command, stdin=stdin, isolated=self.isolated)


class CallContext(ToolContext):
    """That of a call in a run, which also knows how much of its result can be shown."""

    def __init__(self, room: Room, workspace: Workspace, **rest: Any) -> None:
        super().__init__(workspace, **rest)
        self.room = room
        self.given_up: Callable[[], bool] = lambda: False

    @property
    def cancelled(self) -> bool:
        return self.given_up()
