"""What a tool may know of the run that calls it."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from hotseat.sessions.session import Session
from hotseat.tools.bounds import MAX_RESULT, Bound, Room
from hotseat.tools.workspace import Execution, Workspace


class Question(BaseException):
    """Unwinds a tool that has to wait for a person. `except Exception` must not swallow it."""

    def __init__(self, text: str | None) -> None:
        self.text = text  # None if it is the tool's sub-agent that waits


class ToolContext:
    """Given to a tool that has a parameter of this type. The model does not see that parameter."""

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
        room: Room | None = None,
    ) -> None:
        self.workspace = workspace
        self.isolated = isolated
        self.session = session or Session()
        self.call_id = call_id
        self.run_id = run_id
        self.agent = agent
        self._answers = deque(answers)
        self._room = room or Room(Bound(MAX_RESULT, in_tokens=False))

    def ask(self, question: str) -> Any:
        """A person's answer. Until there is one the run pauses, and the tool is later run again
        from its start, so ask before doing anything that must not happen twice."""
        if not self._answers:
            raise Question(str(question))
        return self._answers.popleft()

    async def execute(self, command: Sequence[str], stdin: bytes = b"") -> Execution:
        """Run a program in the workspace, inside the sandbox if this call is `isolated`."""
        return await self.workspace.execute(command, stdin, isolated=self.isolated)
