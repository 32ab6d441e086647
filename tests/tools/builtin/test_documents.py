"""The file tools on documents, and on text that is not UTF-8."""

import os

import pytest

from hotseat.core.errors import ToolError
from hotseat.documents import read_text
from hotseat.tools.builtin.files import FILES
from hotseat.tools.tool import ToolContext
from hotseat.tools.workspace import Workspace
from tests.support.documents import archive, saved


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def caller(root, isolated=False, **settings):
    context = ToolContext(Workspace(root, **settings), isolated=isolated)
    return lambda name, **arguments: next(t for t in FILES if t.name == name).run(
        arguments, context
    )


async def test_a_document_is_read_in_the_sandbox_by_its_rules(root):
    data = archive({"picture.png": os.urandom(1 << 20)}, saved("contract.docx"))
    for path in (root / "a.docx", root / "secret.docx", root.parent / "outside.docx"):
        path.write_bytes(data)
    (root / "link.docx").symlink_to("../outside.docx")
    call = caller(root, isolated=True, hide=["secret.docx"], max_output="64KiB")
    assert await call("read_file", path="a.docx") == read_text(data, "a.docx")
    assert (
        await call("read_file", path="a.docx", start_line=2, end_line=2) == "# Supply agreement\n"
    )
    for path, reason in [("secret.docx", "hidden"), ("link.docx", "outside the workspace")]:
        with pytest.raises(ToolError, match=reason):
            await call("read_file", path=path)


@pytest.mark.parametrize("name", ["budget.xlsx", "contract.pdf", "contract.doc"])
async def test_a_document_is_never_changed(root, name):
    (root / name).write_bytes(saved(name))
    edit = {"old_text": "a", "new_text": "b"}
    for tool, arguments in [("write_file", {"content": "x"})] * 2 + [("edit_file", edit)]:
        with pytest.raises(ToolError, match="only read_file"):
            await caller(root)(tool, path=name, **arguments)
    assert (root / name).read_bytes() == saved(name)


async def test_a_small_page_is_source_and_a_large_one_is_text_unless_asked(root):
    call, large = caller(root), f"<p>Hi</p>\n<style>{'a{}' * 20_000}</style>"
    (root / "small.html").write_text("<p>Hi</p>")
    (root / "large.html").write_text(large)
    assert await call("read_file", path="small.html") == "<p>Hi</p>"
    text = await call("read_file", path="large.html")
    assert text.startswith("[document]\nHi\n") and '"raw": true' in text
    with pytest.raises(ToolError, match="without its markup"):
        await call("write_file", path="large.html", content=text)
    assert await call("read_file", path="large.html", raw=True) == large


async def test_text_is_read_and_changed_in_its_own_encoding(root):
    call, text = caller(root), "Имя;Город\r\nИван;Москва\r\n"  # noqa: RUF001
    (root / "a.csv").write_bytes(text.encode("cp1251"))
    await call("edit_file", path="a.csv", old_text="Иван", new_text="Пётр")
    read = await call("read_file", path="a.csv")
    assert read.endswith("Москва\n[The file is not UTF-8, so it is read as Windows-1251.]")
    await call("write_file", path="a.csv", content=read.replace("Москва", "Тверь"))
    expected = text.replace("Иван", "Пётр").replace("Москва", "Тверь")
    assert (root / "a.csv").read_bytes() == expected.encode("cp1251")


async def test_text_that_could_not_be_saved_as_it_was_is_only_read(root):
    call = caller(root)
    (root / "wide").write_bytes("name,city\n".encode("utf-16-le"))
    (root / "twice").write_bytes("名前,住所\n山田太郎,東京都".encode("cp932") + b"\x87\x90")
    for path, word, reason in [("wide", "city", "UTF-16"), ("twice", "住所", "other characters")]:
        assert word in await call("read_file", path=path)
        with pytest.raises(ToolError, match=reason):
            await call("edit_file", path=path, old_text=word, new_text="x")
