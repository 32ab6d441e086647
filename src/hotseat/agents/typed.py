"""What a type checker knows of a run's output and `deps`. Nothing here runs."""

from typing import TYPE_CHECKING, Any, Generic, Unpack, overload

from typing_extensions import TypeForm, TypeVar

from hotseat.agents.result import OutputT, Result
from hotseat.agents.run import Run
from hotseat.agents.runnable import Input, Runnable, RunOptions
from hotseat.agents.validators import Validator
from hotseat.core.messages import Json

T = TypeVar("T")
DepsT = TypeVar("DepsT", contravariant=True, default=Any)


class TypedRunnable(Runnable, Generic[OutputT, DepsT]):
    """A `Runnable` whose output is an `OutputT`, unless a run asks for another `output`."""

    if TYPE_CHECKING:
        # fmt: off
        @overload  # type: ignore[override]
        def stream(
            self, prompt: Input = None, *, output: None = None, deps: DepsT = ...,
            **options: Unpack[RunOptions],
        ) -> Run[OutputT]: ...
        @overload
        def stream(
            self, prompt: Input = None, *, output: TypeForm[T], deps: DepsT = ...,
            validator: Validator[T, DepsT] | None = None, **options: Unpack[RunOptions],
        ) -> Run[T]: ...
        @overload
        def stream(
            self, prompt: Input = None, *, output: Json | None, deps: DepsT = ...,
            validator: Validator[Any, DepsT] | None = None, **options: Unpack[RunOptions],
        ) -> Run[Any]: ...
        def stream(self, *args: Any, **options: Any) -> Any: ...

        @overload  # type: ignore[override]
        async def run(
            self, prompt: Input = None, *, output: None = None, deps: DepsT = ...,
            **options: Unpack[RunOptions],
        ) -> Result[OutputT]: ...
        @overload
        async def run(
            self, prompt: Input = None, *, output: TypeForm[T], deps: DepsT = ...,
            validator: Validator[T, DepsT] | None = None, **options: Unpack[RunOptions],
        ) -> Result[T]: ...
        @overload
        async def run(
            self, prompt: Input = None, *, output: Json | None, deps: DepsT = ...,
            validator: Validator[Any, DepsT] | None = None, **options: Unpack[RunOptions],
        ) -> Result[Any]: ...
        async def run(self, *args: Any, **options: Any) -> Any: ...

        @overload  # type: ignore[override]
        def run_sync(
            self, prompt: Input = None, *, output: None = None, deps: DepsT = ...,
            **options: Unpack[RunOptions],
        ) -> Result[OutputT]: ...
        @overload
        def run_sync(
            self, prompt: Input = None, *, output: TypeForm[T], deps: DepsT = ...,
            validator: Validator[T, DepsT] | None = None, **options: Unpack[RunOptions],
        ) -> Result[T]: ...
        @overload
        def run_sync(
            self, prompt: Input = None, *, output: Json | None, deps: DepsT = ...,
            validator: Validator[Any, DepsT] | None = None, **options: Unpack[RunOptions],
        ) -> Result[Any]: ...
        def run_sync(self, *args: Any, **options: Any) -> Any: ...
        # fmt: on


class TypedTeam(Runnable, Generic[OutputT]):
    """A `Runnable` whose output is an `OutputT`. A run's own `output` may give several answers."""

    if TYPE_CHECKING:
        # fmt: off
        @overload  # type: ignore[override]
        def stream(
            self, prompt: Input = None, *, output: None = None, deps: object = None,
            **options: Unpack[RunOptions],
        ) -> Run[OutputT]: ...
        @overload
        def stream(
            self, prompt: Input = None, *, output: object, deps: object = None,
            validator: Validator | None = None, **options: Unpack[RunOptions],
        ) -> Run[Any]: ...
        def stream(self, *args: Any, **options: Any) -> Any: ...

        @overload  # type: ignore[override]
        async def run(
            self, prompt: Input = None, *, output: None = None, deps: object = None,
            **options: Unpack[RunOptions],
        ) -> Result[OutputT]: ...
        @overload
        async def run(
            self, prompt: Input = None, *, output: object, deps: object = None,
            validator: Validator | None = None, **options: Unpack[RunOptions],
        ) -> Result[Any]: ...
        async def run(self, *args: Any, **options: Any) -> Any: ...

        @overload  # type: ignore[override]
        def run_sync(
            self, prompt: Input = None, *, output: None = None, deps: object = None,
            **options: Unpack[RunOptions],
        ) -> Result[OutputT]: ...
        @overload
        def run_sync(
            self, prompt: Input = None, *, output: object, deps: object = None,
            validator: Validator | None = None, **options: Unpack[RunOptions],
        ) -> Result[Any]: ...
        def run_sync(self, *args: Any, **options: Any) -> Any: ...
        # fmt: on
