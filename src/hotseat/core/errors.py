"""Every error that Hotseat raises on purpose, named by its cause."""


class HotseatError(Exception):
    """The base of all Hotseat errors. The message says what happened and what to do."""


class InputError(HotseatError):
    """A prompt, file, argument or setting cannot be used as given."""


class ContextOverflowError(InputError):
    """A prompt leaves no room for a reply in the model's window."""

    def __init__(self, tokens: int, context: int, *, exact: bool = True, reply: int = 0) -> None:
        needs = f", of which the reply needs {reply:,}" if 0 < context - tokens < reply else ""
        super().__init__(
            f"the prompt is {'' if exact else 'at least '}{tokens:,} tokens and the window "
            f"{context:,}{needs}: attach less, or raise `context` if the model and memory allow"
        )
        self.tokens = tokens
        self.context = context

    def __reduce__(self) -> tuple[object, ...]:
        """Support pickling. The default would pass the message to the constructor."""
        return type(self), (self.tokens, self.context), {**vars(self), "args": self.args}


class TextTooLongError(ContextOverflowError):
    """The text at `index`, among those to embed, has more `tokens` than the model's `context`.

    `most` is the largest `context` that the model can be given.
    """

    def __init__(
        self, tokens: int, context: int, *, index: int = 0, exact: bool = True, most: int = 0
    ) -> None:
        super().__init__(tokens, context)
        self.index = index
        other = f", or raise `context`, up to {most:,}" if most > context else ""
        self.args = (
            f"input {index} is {'' if exact else 'at least '}{tokens:,} tokens, and the model "
            f"embeds at most {context:,}: split it into shorter texts{other}",
        )


class NotFoundError(InputError):
    """A session or snapshot does not exist, or belongs to another tenant."""


class ToolsUnsupportedError(InputError):
    """A model was sent tools that it has no format for."""


class OutputError(HotseatError):
    """The model kept replying with nothing, or with something that will not do.

    Raised in a validator, it sends the answer back to the model with its message as the reason.
    """


class StoppedError(HotseatError):
    """A run ended without an answer: it paused, met a limit, looped or gave up."""


class DownloadError(HotseatError):
    """Weights could not be fetched."""


class EngineError(HotseatError):
    """The llama.cpp process failed to start, died, or could not serve a request.

    A `transient` fault is a death or a lost connection, which a restarted engine may not repeat.
    """

    def __init__(self, message: str, *, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient


class ProviderError(HotseatError):
    """A remote model could not be reached, or failed to answer.

    A `transient` fault may pass if it is tried again, after `retry_after` seconds if that is known.
    A request that the provider rejects for what it holds is an `InputError` instead.
    """

    def __init__(
        self, message: str, *, transient: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.transient = transient
        self.retry_after = retry_after


class UnsuitableModelError(InputError):
    """This model cannot be sent the conversation or the texts, though another might."""


class StoreError(HotseatError):
    """The session store could not be opened, read or written."""


class StoreOutageError(StoreError):
    """A database server is out of reach, and may be back soon."""


class BusyError(HotseatError):
    """A session already has a writer, or a model's queue is full."""


class SessionBusyError(BusyError):
    """A session already has a writer."""


class ConflictError(HotseatError):
    """An undo would lose somebody else's edits. `conflicts` has the reason for each path."""

    def __init__(self, conflicts: dict[str, str]) -> None:
        super().__init__(conflicts)
        self.conflicts = conflicts

    def __str__(self) -> str:
        lines = [f"{path!r}: {reason}" for path, reason in self.conflicts.items()]
        more = [f"and {len(lines) - 20:,} more"] if len(lines) > 20 else []
        heading = "nothing was changed, since these files must first be kept or overwritten:"
        return "\n  ".join([heading, *lines[:20], *more])


class ClosedError(HotseatError):
    """The host, MCP server or store has been closed."""


class ToolError(HotseatError):
    """A tool could not do what it was asked. Raised in a tool, its message is the call's result."""


def public_name(error: BaseException) -> str:
    """The name of an error's class or, if that is internal, of its exported base class."""
    internal = (SessionBusyError, StoreOutageError)
    return next(kind.__name__ for kind in type(error).__mro__ if kind not in internal)
