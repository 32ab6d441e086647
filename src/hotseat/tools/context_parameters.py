"""Which parameters of a user's function take a `ToolContext`, and what it needs of `deps`."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from hotseat.core.errors import InputError
from hotseat.tools.tool import ToolContext

Function = Callable[..., Any]

if sys.version_info >= (3, 14):  # where an annotation may name what exists only for mypy
    from annotationlib import Format

    _signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _signature = inspect.signature


def accepts(function: object, count: int) -> bool:
    """Whether something is a function that can be called with `count` arguments."""
    if not callable(function):
        return False
    try:
        _signature(function).bind(*range(count))
    except ValueError:  # some built-ins have no signature
        return True
    except TypeError:
        return False
    return True


def with_context(function: Function, argument: object, context: ToolContext) -> Callable[[], Any]:
    """The call of a function on an argument, and on the context too if it has a place for that."""
    wanted = accepts(function, 2) and (not accepts(function, 1) or _contexts_of(function))
    return partial(function, *([argument, context] if wanted else [argument]))


def is_context(hint: object) -> bool:
    """Whether an annotation is `ToolContext`, with or without its type of `deps`."""
    return any(map(_is_context, _alternatives(hint)))


def check_needs_no_deps(function: Function | None, title: str) -> None:
    """Refuse a function, in a run without `deps`, if it is annotated as needing them."""
    if function and _needs_deps(function):
        raise InputError(
            f"{title} needs `deps`, and this run has none: pass `deps=` from Python, or allow "
            "None, as in `ToolContext[MyDeps | None]`"
        )


def _needs_deps(function: Function) -> bool:
    """Whether a function takes a `ToolContext[X]`, and None is no X."""
    return any(
        not any(
            one in (Any, object, NoneType) or isinstance(one, TypeVar)
            for one in _alternatives(deps)
        )
        for context in _contexts_of(function)
        for deps in get_args(context)
    )


def _contexts_of(function: Function) -> list[object]:
    """The contexts in a function's annotations, unless those name what exists only for mypy."""
    with suppress(NameError, AttributeError, SyntaxError, TypeError, ValueError):
        parameters = inspect.signature(function, eval_str=True).parameters.values()
        return [one for p in parameters for one in _alternatives(p.annotation) if _is_context(one)]
    return []


def _is_context(hint: object) -> bool:
    kind = get_origin(hint) or hint
    return isinstance(kind, type) and issubclass(kind, ToolContext)


def _alternatives(hint: object) -> list[object]:
    """The types that an annotation allows, without its unions, metadata and aliases."""
    if get_origin(hint) in (Union, UnionType):
        return [one for member in get_args(hint) for one in _alternatives(member)]
    if get_origin(hint) is Annotated:
        return _alternatives(get_args(hint)[0])
    return _alternatives(hint.__value__) if hasattr(hint, "__value__") else [hint]
