"""The diff that is shown for a pending edit."""

import pytest

from hotseat.cli.ui.edit_preview import preview_edit
from hotseat.sessions.approvals import PendingCall


@pytest.fixture
def preview(tmp_path):
    (workspace := tmp_path.resolve() / "project").mkdir()
    (tmp_path / "outside").write_text("a\nprivate\n")
    (workspace / "link").symlink_to(tmp_path / "outside")
    for name, data in {
        ".env": b"a\nprivate\n",
        "twice": b"a\na\n",
        "binary": b"a\n\xff",
        "large": b"a\n" + b"b\n" * 200_000,
        "windows": b"\xef\xbb\xbfa\r\nb\r\n",
    }.items():
        (workspace / name).write_bytes(data)
    return lambda tool, **given: preview_edit(PendingCall("c", tool, given, "coder"), workspace)


@pytest.mark.parametrize("path", ["../outside", "link", ".env", "binary", "large", ".", "a\0"])
def test_of_a_file_that_is_not_to_be_shown_there_is_only_what_the_call_gives(preview, path):
    assert preview("edit_file", path=path, old_text="a", new_text="z") == ["-a", "+z"]
    assert preview("write_file", path=path, content="z") is None


def test_an_edit_that_has_no_one_place_is_shown_on_its_own(preview):
    assert preview("edit_file", path="twice", old_text="a", new_text="a\nz") == [" a", "+z"]


def test_a_write_is_compared_with_the_file_whatever_its_line_ends(preview):
    changed = preview("write_file", path="windows", content="a\nc\n")
    assert changed == ["@@ -1,2 +1,2 @@", " a", "-b", "+c"]
    assert preview("write_file", path="new", content="a\n") == ["@@ -0,0 +1 @@", "+a"]


def test_a_call_with_other_arguments_is_left_to_be_shown_in_full(preview):
    assert preview("write_file", path="new", content="a", mode="777") is None
    assert preview("write_file", path="new", content=["a"]) is None
