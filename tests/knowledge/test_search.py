"""What a search finds."""

# ruff: noqa: RUF001

import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import knowledge as benchmark
from hotseat import Agent, InputError, Team
from hotseat.knowledge.splitting import split_passages
from hotseat.testing import ScriptedModel
from tests.support.knowledge import ask, put, search, warnings_in
from tests.support.pdf import write_pdf

SCRIPTS = {  # a text, and a query that has its word in another form
    "en": ("The tenant may terminate the lease.", "Terminating leases"),
    "de": ("Die Kündigungsfrist beträgt drei Monate.", "Frist"),
    "fr": ("Le café ferme à l'aube.", "CAFE"),
    "tr": ("İstanbul'daki kitaplarımız", "ISTANBUL"),
    "ru": ("Договор аренды расторгнут.", "аренда"),
    "zh": ("租户可以提前终止合同。", "合同什么时候终止？"),
    "ja": ("猫の名前はミソです。", "ﾐｿ"),
    "ko": ("계약은 내년에 끝납니다.", "계약이"),
    "th": ("ผู้เช่าสามารถยกเลิกสัญญาได้", "สัญญาหมดอายุเมื่อไร"),
    "ar": ("يمكن للمستأجر إنهاء العَقْدِ", "مستاجر"),
    "he": ("הַחוֹזֶה הסתיים", "החוזה"),
    "hi": ("किरायेदार किताबें लौटा सकता है।", "किताब"),
    "fa": ("سال ۱۹۴۶", "1946"),
}


async def test_a_word_is_found_in_another_form_in_any_script(papers):
    for language, (text, _) in SCRIPTS.items():
        put(papers / f"{language}.txt", text)
    for language, (text, query) in SCRIPTS.items():
        first = f"Passage papers/{language}.txt, line 1:\n```\n{text}\n```"
        assert (await search(query)).startswith(first)


@pytest.mark.parametrize("query", ['"', "lease OR (", "NEAR(a b) *", "text:x -y ^", "\0", "\ud800"])
async def test_a_query_is_only_text(papers, query):
    put(papers / "a.txt", "A lease")
    assert ("A lease" in await search(query)) == ("lease" in query)


async def test_a_number_or_a_word_that_is_only_near_is_no_match(papers):
    put(papers / "a.txt", "Invoice 20231 for the station")
    assert await search("20232 information") == "No passage matches."


async def test_copies_of_one_passage_do_not_crowd_out_the_others(papers):
    for number in range(30):
        put(papers / f"{number}.txt", "This lease renews.")
    put(papers / "gym.txt", "The contract with the gym renews in May.")
    found = await search("lease renews")
    assert (found.count("This lease"), "the gym" in found) == (1, True)


async def test_a_passage_has_its_page_or_its_lines(papers):
    write_pdf(papers / "a.pdf", ["Apples grow", "Pears fall"])
    put(papers / "deep/b.md", "word " * 150 + "\n\n\nPlums ripen\nslowly " + "word " * 20)
    assert (await search("pears")).startswith("Passage papers/a.pdf, page 2:\n")
    assert (await search("plums")).startswith("Passage papers/deep/b.md, lines 4-5:\n```\nPlums")


async def test_an_office_file_is_searched_as_its_reader_sees_it(papers):
    shutil.copy(Path(__file__).parents[1] / "documents/saved/talk.pptx", papers)
    assert (await search("talk")).startswith("Passage papers/talk.pptx, slide ")


@given(st.text("ab .\n#語。", max_size=300), st.integers(4, 60))
def test_passages_keep_to_their_size_and_lose_no_text(text, size):
    texts = [passage.text for passage in split_passages("f", text, size)]
    assert all(0 < len(one.encode()) <= size and one in text for one in texts)
    assert "".join("".join(texts).split()) == "".join(text.split())


async def test_a_result_has_whole_passages_within_its_bound_or_else_the_best_part(papers):
    for number in range(9):
        put(papers / f"{number}.txt", f"Filler {number} is here. " * 20 + "The rent is due. Bye.")
    assert (await search("rent")).count("Passage") == 5
    two = await search("rent", max_result=1000)
    assert (two.count("Bye.\n```"), len(two) <= 1000) == (2, True)
    part = await search("rent", max_result=200)
    assert ("The rent is due." in part, part.endswith("```"), len(part) <= 200) == (True,) * 3


@pytest.mark.parametrize(
    ("knowledge", "found"),
    [
        (["papers"], "a B c d"),
        (["papers/*.md"], "a B"),
        (["papers/**/*.md"], "a B d"),
        (["papers/**"], "a B c d"),
        (["*/sub", "papers/c.txt", "papers/sub"], "c d"),
        (["old [1]"], "e"),
    ],
)
async def test_folders_files_and_patterns_choose_the_files(project, knowledge, found):
    files = ["a.md", "B.MD", "c.txt", "sub/d.md", ".git/f.md", "~$g.md", "../old [1]/e.md"]
    for file in map((project / "papers").joinpath, files):
        put(file, f"common <{file.stem}>")
    result = await search("common", knowledge)
    assert [name for name in "aBcdefg" if f"<{name}>" in result] == found.split()


async def test_a_path_that_is_missing_is_refused_and_a_pattern_without_files_is_warned_of():
    with pytest.raises(InputError, match="paprs, which does not exist"):
        Agent("a", ScriptedModel(), knowledge="paprs")
    with pytest.raises(InputError, match="paprs, which does not exist"):
        Team("t", [Agent("a", ScriptedModel())], knowledge=["paprs"])
    assert "has no file at" in warnings_in((await ask("Hello", "later/*.md"))[1])


async def test_a_rare_word_is_found_among_thousands_of_passages_that_have_the_others(papers):
    common = "alpha beta gamma delta " * 20
    put(papers / "a.txt", "".join(f"{common}n{number}\n\n" for number in range(1500)))
    assert "n777\n" in (await search("alpha beta gamma delta n777")).split("Passage")[1]


@pytest.mark.slow
@pytest.mark.parametrize("language", ["en", "de", "zh"])
async def test_nine_answers_in_ten_are_found_in_xquad(project, language):
    if not os.environ.get("HOTSEAT_XQUAD"):
        pytest.skip("set HOTSEAT_XQUAD, as benchmarks/knowledge.py describes")
    benchmark.write_articles(project / "x", articles := benchmark.articles(language))
    sample = benchmark.questions(articles)[::8]
    assert min(await benchmark.recall(project / "x", sample, max_result=2500)) >= 0.9


async def test_an_invoices_number_counts_as_much_as_a_word_of_its_length(papers):
    for number in range(20):
        put(papers / f"{number}.txt", f"No. A7310{number}: flour, 90 euros")
    put(papers / "terms.txt", "State the amount.")
    assert (await search("the amount of A731015")).startswith("Passage papers/15.txt")
