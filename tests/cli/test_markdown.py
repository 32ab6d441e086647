"""Markdown as it streams, on an emulated screen."""

import io
import random
import re

import pytest
from rich.console import Console

from hotseat.cli.ui import markdown, terminal
from hotseat.cli.ui.markdown import MarkdownStream
from tests.support.terminal import Screen

REPLY = '''# Plan

Some **bold words** and *slanted* ones, with `a * b * c`, in a line that is too long for a row.

1. First, an item that is also long enough to need a second row
   - nested
> quoted

| name | size |
|---|--:|
| `a|b` | 1 | surplus |

```python
text = """
if inside
"""
if outside: pass
```
---
The end'''

DRAWN = '''Plan

Some bold words and slanted ones, with a * b * c,
in a line that is too long for a row.

1. First, an item that is also long enough to
   need a second row
   • nested
▌ quoted

name   size
─────────────────────
a|b       1   surplus

── python ──────────────────────────────
text = """
if inside
"""
if outside: pass
────────────────────────────────────────
────────────────────────────────────────
The end'''


@pytest.fixture
def draw(monkeypatch):
    """Stream pieces to a screen of 50 by 10, and return it with what was written."""

    def draw(pieces, *, close=True):
        file, screen = io.StringIO(), Screen(50, 10)
        console = Console(file=file, force_terminal=True, color_system="256", width=50, height=10)
        for module in (terminal, markdown):
            monkeypatch.setattr(module, "out", console)
        stream = MarkdownStream()
        for piece in pieces:
            stream.write(piece)
        if close:
            stream.close()
        screen.feed((written := file.getvalue()).replace("\n", "\r\n"))
        stream.close()
        return screen, written

    return draw


def in_pieces(text, size):
    return [text[at : at + size] for at in range(0, len(text), size)]


@pytest.mark.parametrize("size", [1, 3, 7, len(REPLY)])
def test_the_screen_is_the_same_however_the_text_is_split(draw, size):
    screen, _ = draw(in_pieces(REPLY, size))
    assert screen.text == DRAWN
    assert (screen.cell_at("bold").bold, screen.cell_at("slanted").italics) == (True, True)
    assert screen.cell_at("if inside").fg == screen.cell_at('"""').fg
    assert screen.cell_at("if outside").fg not in ("default", screen.cell_at("if inside").fg)


@pytest.mark.parametrize(
    ("start", "shown"),
    [
        ("Half a **bold** sent", "Half a bold sent"),
        ("```\nx = (", "x = ("),
        ("|a|\n|-|\n|b|\n", "b"),
    ],
)
def test_what_is_unfinished_is_shown_already(draw, start, shown):
    assert draw([start], close=False)[0].text.endswith(shown)


@pytest.mark.parametrize(
    "text",
    [
        "[safe.example](https://evil.example 'title')",
        "![alt](https://x.example/a_b_c.png)",
        "[ref]: https://x.example",
        "<!-- hidden --> <b>x</b> List<String>",
        "&#27;[2J &amp; [bold]x[/bold] :smile:",
        r"C:\dir\*.txt \(x\) __init__.py 2*3*4 ~~no~~",
        "src/**/*.py and *.js",
        "| not a table",
        "7. seven",
        ">= 5",
        "    # a comment",
        "    f(*a*, **b**)\n    - `x`",
    ],
)
def test_text_that_rendering_could_hide_stays_as_written(draw, text):
    screen, written = draw(text)
    assert (screen.text, "\x1b]" in written) == (text, False)


@pytest.mark.parametrize("size", [1, 100])
def test_code_keeps_its_tabs_so_that_a_makefile_can_be_copied(draw, size):
    screen, written = draw(in_pieces("```make\nall:\n\techo 'a'\t# b\n```", size))
    assert "\techo 'a'\t# b\n" in re.sub("\x1b\\[[\\d;]*[mJ]", "", written)
    assert "\nall:\n        echo 'a'        # b\n" in screen.text
    assert screen.cell_at("'a'").fg != "default"


CODE = "# rm *a*\n\nif x:\n    y"


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize(
    ("first", "others", "item"),
    [
        ("- ", "  ", "•\n"),
        ("1. ", "   ", "1.\n"),
        ("> ", "> ", ""),
        ("\t", "\t", ""),
        ("  ", "", ""),
    ],
)
def test_code_in_a_list_or_a_quotation_can_be_copied(draw, size, first, others, item):
    block = f"{first}```\n{CODE}\n```".replace("\n", f"\n{others}")
    screen, _ = draw(in_pieces(f"{block}\n**after**", size))
    assert screen.text == f"{item}{'─' * 40}\n{CODE}\n{'─' * 40}\nafter"


def test_code_ends_with_its_quotation_and_an_indent_is_code_only_outside_a_list(draw):
    screen, _ = draw("> ```\n> *a*\n- *b*\n\n    *c*\n\nd\n\n    *e*")
    assert screen.text.replace("─" * 40, "=") == "=\n*a*\n=\n• b\n\n    c\n\nd\n\n    *e*"


def test_a_shorter_or_deeper_fence_does_not_end_the_code(draw):
    code = "```\n    ````\n# *still* code"
    assert f"\n{code}\n" in draw(f"````\n{code}\n````")[0].text


@pytest.mark.parametrize("seed", range(4))
def test_no_letter_is_lost_or_repeated_among_random_marks(draw, seed):
    marks = [
        *"*_`|#>-~[]()<\\ \t\n\n",
        "```",
        "**",
        "\n|-|-|\n",
        "\n|",
        "\n- ",
        " " * 30,
        "\n```c\n",
    ]
    chosen = random.Random(seed).choices([*marks, "x", "xxx ", "語", "x" * 70], k=1000)
    shown, text = draw(chosen)[0].text, "".join(chosen)
    assert [shown.count(letter) for letter in "x語"] == [text.count(letter) for letter in "x語"]


def test_control_characters_do_not_reach_the_terminal(draw):
    text = "a\x1b]8;;x\x07b\r\x9b2J\x08\n```\x1b[2J\n\x1bc\n```\n|\x1b[H|"
    _, written = draw([text])
    assert not re.search("[\x07\x08\x1b\x9b\r]", re.sub("\x1b\\[[\\d;]*m", "", written))


LONG = {
    "a paragraph": ("", "w{} ", ""),
    "an open mark": ("`*", "w{} ", ""),
    "no spaces": ("", "語w{}語", ""),
    "a list": ("", "- **w{}** x\n", ""),
    "code": ("```c\n", "int w{} ;\n", "```"),
    "one line of code": ("```js\n", "w{},", "\n```"),
    "a table": ("|a|b|\n|-|-|\n", "|w{} |x|\n", ""),
}


@pytest.mark.parametrize("kind", LONG)
def test_a_reply_longer_than_the_screen_is_there_once_for_linear_work(draw, kind, monkeypatch):
    start, each, end = LONG[kind]
    laid_out, wrapped = [], markdown.Text.wrap

    def counted(text, *arguments, **options):
        laid_out[-1] += len(text)
        return wrapped(text, *arguments, **options)

    monkeypatch.setattr(markdown.Text, "wrap", counted)
    sizes = []
    for count in (150, 450):
        laid_out.append(0)
        screen, written = draw([start, *(each.format(f"{n:03}") for n in range(count)), end])
        words = re.findall(r"w(\d{3})", screen.text.replace("\n", ""))
        assert [*map(int, words)] == [*range(count)]
        assert max(map(int, re.findall(r"\x1b\[(\d+)A", written)), default=0) < screen.lines
        sizes.append(len(written))
    assert (sizes[1] < 4 * sizes[0], laid_out[1] < 4 * laid_out[0]) == (True, True)


def test_a_word_redraws_only_its_own_row_and_erases_nothing_first(draw):
    start = "word " * 25
    (_, before), (_, after) = draw([start], close=False), draw([start, "more"], close=False)
    assert after.removeprefix(before) == f"\r\x1b[1A{'word ' * 5}more\x1b[K\n"
