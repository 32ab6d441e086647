"""Collects what the readers of documents log, for a caller who must pass it on."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_lists: ContextVar[tuple[list[str], ...]] = ContextVar("warnings", default=())


class _Collector(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        for warnings in _lists.get():
            warnings.append(record.getMessage())


logging.getLogger("hotseat.documents").addHandler(_Collector(logging.WARNING))


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """A list that receives the block's warnings, such as of a page without text."""
    warnings: list[str] = []
    token = _lists.set((*_lists.get(), warnings))
    try:
        yield warnings
    finally:
        _lists.reset(token)
