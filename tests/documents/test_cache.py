"""A document that is given again is converted once."""

from unittest.mock import Mock

import pytest

from hotseat import tenant
from hotseat.documents import cache
from tests.support.pdf import write_pdf


@pytest.fixture
def reader(monkeypatch):
    cache._readings.clear()
    monkeypatch.setattr(cache, "read_text", reader := Mock(wraps=cache.read_text))
    return reader


def test_each_tenant_converts_a_document_once_and_is_warned_each_time(reader, tmp_path, caplog):
    write_pdf(file := tmp_path / "a.pdf", ["Pay in May.", ""])
    for name, conversions in [("ann", 1), ("ann", 1), ("bob", 2), ("ann", 2)]:
        with tenant(name):
            assert "Pay in May." in cache.cached_text(file.read_bytes(), "a.pdf")
        assert reader.call_count == conversions
    assert caplog.messages == ["a.pdf has no text on page 2"] * 4


def test_other_bytes_or_another_name_give_their_own_text():
    assert cache.cached_text(b"<p>One</p>", "a.html") == "[document]\nOne"
    assert cache.cached_text(b"<p>Two</p>", "a.html") == "[document]\nTwo"
    assert cache.cached_text(b"<p>Two</p>", "a.txt") == "<p>Two</p>"


def test_a_text_that_is_longer_than_the_cache_is_kept_alone(reader):
    short, long = b"short", b"word " * (2 << 20)
    for data in (short, long, long, short):
        cache.cached_text(data, "a.txt")
    assert (reader.call_count, len(cache._readings)) == (3, 1)
