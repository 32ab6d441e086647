"""What counts as the same words, and what in an answer counts as a quotation or a mark."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotseat.documents import marks
from hotseat.knowledge.splitting import split_passages
from hotseat.quotations.check import check_text
from hotseat.quotations.marks import quoted_spans, without_marks
from hotseat.quotations.matching import is_long_enough
from hotseat.quotations.sentences import closest_sentences, sentences_of
from hotseat.quotations.sources import Source

RENT = "The rent is 640 euros a month"


@pytest.mark.parametrize(
    ("source", "quotation"),
    [
        ("The rent  is\n640\u00a0euros\ta month.", RENT),
        ("The rent is 640 euros a month, payable in advance.", f"…the{RENT[3:]}."),
        ("on termi-\n  nation of the lease", "on termination of the lease"),
        ("on termi-\nnation of the lease", "on termi- nation of the lease"),
        ("on termi\u00adnation of the le\u00ad\nase", "on termination of the lease"),
        ("one three-\ndeck oven", "one three-deck oven"),
        (
            "Al\u2019s \u201cOven\u201d\u2014at 2\u20133 sites",
            "Al's 'Oven' -- at 2-3 sites",
        ),
        ("a \ufb01nal o\ufb03ce fee", "a final office fee"),
        ("le cafe\u0301 est ferme\u0301", "le café est fermé"),
        ("The **rent** is _640_ euros\n> a `month`", RENT),
        ("[page 1]\nThe rent is\n\n[page 2]\n640 euros a month", RENT),
        ("The rent[^1] is [deleted: 500][inserted: 640] euros a month", RENT),
        ("is 6[deleted by A: 5[^2]][inserted by A: 4]0 [comment by B: Hm] euros", "is 640 euros"),
        ("Rent. [comment by Bob: This seems far too low]", "This seems far too low"),
        ("The rent is [struck out: 5] 640", "The rent is [struck out: 5] 640"),
        ("租金为每月六百四十欧元\uff0c须提前\n支付。", "租金为每月六百四十欧元,须提前支付"),
        ("किराया हर महीने देना होगा।", "किराया हर महीने देना होगा"),
        ("non-refundable deposit, or a refundable deposit", "refundable deposit"),
        ("It is un**lawful** to move it", "It is unlawful to move it"),
        ("The rent is $640 a month", r"The rent is \$640 a month"),
        ("See the [house rules](http://a/b) for it", "See the house rules for it"),
        ("The rent is ~~500~~ 640 euros a month", RENT),
        (f"Pets: No\n{RENT}\nNot before May", RENT),
        ("No refund is given, not even in part", "no refund is given"),
        ("The rent is\n[highlighted by A: rent] [comment: Hm]\n640 euros a month", RENT),
        ("The rent is [image]\n[form field f[0]: Yes]\n640 euros a month", RENT),
        (f"Terms\n[form field Notes: {RENT}]", RENT),
        ("The rent is \uff3b640\uff3d euros", "The rent is [640] euros"),
    ],
)
def test_white_space_hyphenation_and_typography_may_differ(source, quotation):
    assert Source("a", source).find(quotation).found


@pytest.mark.parametrize(
    ("source", "quotation"),
    [
        (RENT, "The rent is 650 euros a month"),
        (RENT, "The rent is 640 euros a year"),
        (RENT, "The rent is 64 0 euros a month"),
        (RENT, "The rent is 64"),
        (RENT, "40 euros a month"),
        ("The rent is 6.40 euros a month", RENT),
        ("The rent is 640,000 euros", "The rent is 640"),
        ("The rent is 640 000 euros", "The rent is 640"),
        ("The rent is 640% of it", "The rent is 640"),
        ("It is 1,640 euros a month", "640 euros a month"),
        ("It is 1 640 euros a month", "640 euros a month"),
        ("It is \u22125 degrees at night", "5 degrees at night"),
        ("see items 1, 200 and 3", "see items 1,200 and 3"),
        ("within 10-\n20 days", "within 1020 days"),
        ("an area of 10\u00b2 metres", "an area of 102 metres"),
        ("The Lessor is not liable for it", "The Lessor is liable for it"),
        ("The Lessor is not liable for it", "The Lessor is ... liable for it"),
        ("The Lessor is not able to pay", "The Lessor is notable to pay"),
        ("a non-refundable deposit is due", "refundable deposit is due"),
        ("a non-\nrefundable deposit is due", "refundable deposit is due"),
        ("it is unlawful to move it", "lawful to move it"),
        ("The Bakery can\u2019t move it", "The Bakery can"),
        ("The owner must re-sign now", "The owner must resign now"),
        ("it draws 5 mW at most", "it draws 5 MW at most"),
        ("il a été payé hier", "il a été paye hier"),
        ("The rent is [deleted: 640 euros a month]", "640 euros a month"),
        ("租金为三十欧元每月支付", "十欧元每月支付"),
        ("किराया हर महीने देना होगा", "किराया हर महीने देना होग"),
        ("The rent is [moved away by A: 640 euros a month]", "640 euros a month"),
        ("The rent is 6[inserted by A: 4]0 euros", "The rent is 6"),
        (RENT, "The rent is [comment: never more than] 640 euros a month"),
        (RENT, "The rent is [deleted: not] 640 [page 3 says] euros a month"),
        (RENT, "..."),
        ("No refund is given after a week", "Refund is given after a week"),
        ("No Tenant may sublet the flat", "Tenant may sublet the flat"),
        ("The Lessor is **not**\nliable for any damage", "liable for any damage"),
        ("The Lessor isn\u2019t liable for any damage", "liable for any damage"),
        ("It is [inserted by A: not ]liable for any damage", "liable for any damage"),
        ("Der Vermieter haftet dafür nicht.", "Der Vermieter haftet dafür."),
        ("出租人不承担任何损害赔偿责任。", "承担任何损害赔偿责任"),
        ("The penalty is 5 million euros", "The penalty is 5."),
        ("The area is 10^2 metres", "The area is 10"),
        ("المبلغ المستحق هو \u0661\u066c\u0665\u0660\u0660", "المبلغ المستحق هو \u0661"),
        ("The fee is 2*3 euros", "The fee is 2 3 euros"),
        ("The fee is 2*3 euros", "The fee is 23 euros"),
        ("Orders of 50 units are free", ">50 units are free"),
        ("It is un**lawful to move it**", "lawful to move it"),
        ("The rent is ~~500 euros\na month~~ 640", "500 euros a month"),
        (RENT, "The rent [is](not) 640 euros a month"),
        ("The rent is [comment by Bob: never] 640 euros a month", "never 640 euros a month"),
    ],
)
def test_no_word_or_number_may_differ(source, quotation):
    assert Source("a", source).find(quotation) is None


@given(st.lists(st.text("abcé1", min_size=1, max_size=5), min_size=1, max_size=9), st.data())
def test_any_run_of_words_is_found_as_the_source_has_it(words, data):
    gaps = st.sampled_from([" ", "\n", "\u00a0 ", "\t"])
    middle = "".join(word + data.draw(gaps) for word in words).strip()
    assert Source("a", f"x; {middle}; y").find(" ".join(words)).passage == ("x; ", middle, "; y")


@given(*[st.text("[]: a", max_size=14)] * 3)
def test_no_bracket_or_author_moves_the_end_of_a_deletion(before, after, author):
    deleted = marks.Span(f"{before} Pets are free {after}", marks.by("deleted", author))
    source = Source("a", marks.inline([deleted, marks.Span(f" {RENT} "), deleted]))
    assert (source.find("Pets are free"), source.find(RENT).found) == (None, True)


@pytest.mark.parametrize("mark", ["deleted by Ann Lee", "comment"])
def test_a_change_or_a_comment_keeps_its_mark_in_each_passage(mark):
    text = f"Pets are free. [{mark}: {f'It is [one or two] days. {RENT}. ' * 3}] Keys are lent."
    for size in range(20, 150, 3):
        sources = [Source("a", one.text, place="p") for one in split_passages("a", text, size)]
        places = {
            words: {found.place for source in sources if (found := source.find(words))}
            for words in ("Pets", "rent", "Keys")
        }
        inside = {"p, in a comment"} if mark == "comment" else set()
        assert places == {"Pets": {"p"}, "rent": inside, "Keys": {"p"}}


def test_the_place_is_the_page_or_the_lines_of_the_whole_file():
    assert Source("a", f"[page 1]\nx\n\n[page 2]\n{RENT}").find(RENT).place == "page 2"
    assert Source("a", "x\nThe rent is\n640 euros a month", 10).find(RENT).place == "lines 11-12"


def test_the_place_says_if_the_words_are_only_a_comment():
    source = Source("a", f"{RENT} [comment by Bob: Repairs are free]")
    places = [source.find(words).place for words in (RENT, "Repairs are free")]
    assert places == ["line 1", "line 1, in a comment"]


@pytest.mark.parametrize(
    ("text", "enough"),
    [("the Oven", False), ("it is in a", False), ("Rent is 640 euros net", True), ("租金", False),
     ("租金为每月六百欧元", True)],
)  # fmt: skip
def test_a_few_words_prove_nothing(text, enough):
    assert is_long_enough(text) is enough


@pytest.mark.parametrize(
    ("text", "quoted"),
    [
        ('It says "a b" and “c d”, „e“, « f », »g« and 「h」.', ["a b", "c d", "e", "f", "g", "h"]),
        ('"a company ("the Lessor") and" then "b"', ['a company ("the Lessor") and', "b"]),
        ('A 5" pipe: "it costs 5" they say', ["it costs 5"]),
        ('Run `a "b"`\n```\n"c"\n\n```\n"d"', ["d"]),
        ("It says:\n> a b\n> c\n\nSo", ["a b\nc"]),
        ('> "a b" (clause 2)', ["a b"]),
        ('"left open\n\nand "shut"', ["left open", "shut"]),
        ('合同说"租金很高"。', ["租金很高"]),
        ("Det står ”a b” och “c d”.", ["a b", "c d"]),
        ('"a b.\n\nc d.\n\ne f", and “g\n\nh” "i"', ["a b.\n\nc d.\n\ne f", "g\n\nh", "i"]),
        ('> It says "a\n> b" and "c"', ["a\nb", "c"]),
        ('So ("...a b")', ["...a b"]),
        ("> a b\n> — lease.md", ["a b"]),
    ],
)
def test_quotations_are_what_is_in_double_quotes_or_a_block_quote(text, quoted):
    assert [words for words, _ in quoted_spans(text, bool)] == quoted


def test_a_block_quote_with_a_term_in_quotes_is_checked_whole():
    text = f'> The "Lessor" pays for all.\n> {RENT}'
    assert check_text(text, [Source("a", RENT)]).text == f"{text} [✗ not found in the sources]"


@pytest.mark.parametrize(
    "mark",
    ["[✓ a.md, line 1]", "[✔️ a.md]", "[\u200b✓ a.md]", "[**✓** a.md]", "\uff3b✓ a.md]", "[✓ a.md",
     "[[✓ x]✓ a.md]", '[✓ a.md, "Rent"]', "[\n✓ a.md]", "[&check; a.md]", "&#91;&#x2713; a.md]",
     "[&#10[✓ x]003; a.md]", "[" * 50 + "✓ a]" * 50],
)  # fmt: skip
def test_a_model_cannot_write_the_mark(mark):
    checked = check_text(f"It is 'free of all charges' {mark}", [Source("a.md", RENT)])
    assert (set(checked.text) & set("✓✔&"), checked.quotations) == (set(), ())


@given(st.lists(st.text('[]✓ a"\\\n', max_size=9), max_size=3))
def test_taking_marks_out_leaves_json_valid(texts):
    assert len(json.loads(without_marks(json.dumps(texts, ensure_ascii=False)))) == len(texts)


def test_other_ticks_and_brackets_stay():
    text = "- [✓] done, [1] and [ ] | ✓ | [a ✓] &check; &amp;"
    assert without_marks(text) == text


def test_the_closest_sentences_are_whole_and_can_be_quoted():
    text = f"[page 1]\n# Rent\n\n{RENT}, e.g. to\nDr. J. Li. Each hour costs 4.50 euros more. Yes."
    rent, hour = sentences_of(text)
    assert (rent, hour) == (f"{RENT}, e.g. to Dr. J. Li.", "Each hour costs 4.50 euros more.")
    claims = ["An hour costs 5 euros", "zzz"]
    assert [*closest_sentences(claims, [Source("a", text)]).values()] == [[hour], []]
