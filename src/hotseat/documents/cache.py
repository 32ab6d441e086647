"""The texts of recent documents, for callers that are given the same one again and again.

A client resends a document with each turn, and a model reads a long one in many calls.
"""

import hashlib
import logging
import threading
from typing import NamedTuple

from cachetools import LRUCache

from hotseat.core.tenant import current_tenant
from hotseat.documents.reader import read_text
from hotseat.documents.warnings import collected_warnings

log = logging.getLogger(__name__)

_MOST_CHARACTERS = 8 << 20
_MOST_DOCUMENTS = 256


class _Reading(NamedTuple):
    text: str
    warnings: list[str]

    def size(self) -> int:
        """Its share of the cache. A text that is longer than the cache is kept alone."""
        return min(max(len(self.text), _MOST_CHARACTERS // _MOST_DOCUMENTS), _MOST_CHARACTERS)


_readings = LRUCache[tuple[str, str, bytes], _Reading](_MOST_CHARACTERS, _Reading.size)
_lock = threading.Lock()


def cached_text(data: bytes, name: str) -> str:
    """The result of `read_text`, with the same warnings each time."""
    # Tenants share nothing, or a quick answer would tell one that another has the document.
    key = current_tenant(), name, hashlib.sha256(data).digest()
    with _lock:
        known = _readings.get(key)
    if known:
        for warning in known.warnings:
            log.warning("%s", warning)
        return known.text
    with collected_warnings() as warnings:
        text = read_text(data, name)
    with _lock:
        _readings[key] = _Reading(text, warnings)
    return text
