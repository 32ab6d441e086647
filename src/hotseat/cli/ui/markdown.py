"""Draws Markdown in a terminal as it streams.

Each line is drawn on its own, and only the last few rows are ever drawn again, so the work for a
delta is bounded. `rich.markdown` needs the whole text, and leaves out HTML, link titles and surplus
cells. Here only Markdown's own marks are replaced: links, HTML and backslashes stay as written.
"""

import re
from collections.abc import Sequence

from markdown_it import MarkdownIt
from rich import box
from rich.console import JustifyMethod
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from hotseat.cli.ui.terminal import open_rows, out, strip_controls

_INLINE = MarkdownIt("zero").enable(["emphasis", "backticks"])
_FENCE = re.compile(r"(\s*+)(`{3,}+(?=[^`]*$)|~{3,}+)(.*)")
_RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,} *")
_MARKS = re.compile(r"((?: {0,3}>(?: |$))*)(\s*)(?:(?<!    )(#{1,6}) +|([-*+]) +|(\d{1,9}[.)] +))?")
_MAY_BE_NO_PROSE = re.compile(r"\s*+\|.*|[-*+>\d.)\s]*+(?:```|~~~).*|[-*_+#>`~\d.)\s]*")
_OPENER = re.compile(r"`|\*\S")
_URL = r"https?://[^\s<>)]+"
_CELL = re.compile(r"((?:`[^`]*`|\\\||[^|])*+)\|")
_DELIMITER = re.compile(r":?-+:?")
_UNFINISHED_TOKENS = ("Token.Literal.String", "Token.Comment.Multiline")
_OPEN_ROWS = 6  # of a line, at most
_OPEN_TABLE_ROWS = 20
_LINE_START = 500  # characters, by which a line is told apart and previewed
_MAX_HIGHLIGHTED = 2000  # characters in a line
_MIN_COLUMN = 8  # cells, with its padding


class MarkdownStream:
    """One reply, which is given to `write` in pieces of any size, and then ended by `close`."""

    def __init__(self) -> None:
        self._done: list[Text] = []  # rows that are final, and not printed yet
        self._held: list[str] = []  # the current line, unless it is known to be prose
        self._start = ""  # the beginning of `_held`
        self._prose: _Prose | None = None
        self._code: _Code | None = None
        self._in_list = False
        self._table: list[str] = []
        self._table_preview: list[Text] = []

    def write(self, text: str) -> None:
        *lines, rest = strip_controls(text).split("\n")
        for line in lines:
            self._add(line)
            self._end_line()
        self._add(rest)
        self._draw()

    def close(self) -> None:
        if self._prose or self._start:
            self._end_line()
        self._end_table()
        self._draw()

    def _add(self, text: str) -> None:
        if self._prose:
            self._done += self._prose.add(text)
            return
        self._held.append(text)
        self._start = (self._start + text)[:_LINE_START]
        if not (self._is_code(self._start) or _MAY_BE_NO_PROSE.fullmatch(self._start)):
            self._end_table()
            self._begin_prose(self._take_line())

    def _is_code(self, line: str) -> bool:
        """Whether a line is in a fenced block, or is indented and not part of a list."""
        return bool(self._code) or (line.startswith(("    ", "\t")) and not self._in_list)

    def _take_line(self) -> str:
        line, self._held, self._start = "".join(self._held), [], ""
        return line

    def _begin_prose(self, line: str) -> None:
        self._prose = _Prose(marks := _marks(line))
        self._done += self._prose.add(line[marks.end() :])
        if marks[4] or marks[5]:
            self._in_list = True
        elif line[:1].strip():
            self._in_list = False

    def _end_line(self) -> None:
        if not self._prose:
            self._add_held_line(self._take_line())
        if self._prose:
            self._done += self._prose.rows()
            self._prose = None

    def _add_held_line(self, line: str) -> None:
        if self._code and not self._code.quotes.match(line):  # its quotation has ended
            self._end_code()
        if self._code and self._code.is_closed_by(line):
            self._end_code()
        elif self._code:
            self._done.append(self._code.add(line))
        elif line.lstrip().startswith("|"):
            self._add_table_row(line)
        else:
            self._end_table()
            marks = _marks(line)
            if not marks[3] and (fence := _FENCE.fullmatch(line, marks.end())):
                self._begin_code(marks, fence[2], fence[3].strip())
            elif self._is_code(line):
                self._done.append(Text(line))
            elif _RULE.fullmatch(line):
                self._done.append(_rule())
            else:
                self._begin_prose(line)

    def _begin_code(self, marks: re.Match[str], fence: str, info: str) -> None:
        if marks[4] or marks[5]:  # the block begins a list's item
            self._done += _Prose(marks).rows()
            self._in_list = True
        indent = marks[2] + " " * (marks.end() - marks.end(2))
        self._code = _Code(marks[1].count(">"), indent, fence, info)
        self._done.append(_rule(info))

    def _end_code(self) -> None:
        self._code = None
        self._done.append(_rule())

    def _add_table_row(self, line: str) -> None:
        """Hold a row back, since the columns' widths depend on all. The first are previewed."""
        self._table.append(line)
        if len(self._table) <= _OPEN_TABLE_ROWS:
            self._table_preview = _table_rows([row[:_LINE_START] for row in self._table])

    def _end_table(self) -> None:
        self._done += _table_rows(self._table)
        self._table, self._table_preview = [], []

    def _draw(self) -> None:
        done, self._done = self._done, []
        open_rows.draw(done, self._unfinished_rows())

    def _unfinished_rows(self) -> list[Text]:
        room = max(out.height - 2, 1)
        if self._prose:
            return self._prose.rows()[:room]
        if self._table:
            rows = self._table_preview[: room - 1]
            if len(rows) < len(self._table_preview) or len(self._table) > _OPEN_TABLE_ROWS:
                rows.append(Text(f"... {len(self._table) - 2:,} rows so far", "dim"))
            return rows
        if self._code and self._start.strip("`~ >"):
            return _wrapped(self._code.preview(self._start), _width())[: min(room, _OPEN_ROWS)]
        return []


class _Prose:
    """A line of a paragraph, a heading, a list or a quotation, wrapped at words.

    `_settled` is the styled text of the row that is being filled. `_source` is the Markdown after
    it, which may yet turn out to be emphasis or code.
    """

    def __init__(self, marks: re.Match[str]) -> None:
        quotes, indent, heading, bullet, number = marks.groups("")
        bars = Text("▌ " * quotes.count(">"), "dim")
        item = "• " if bullet else number
        self._lead = Text.assemble(bars, indent.expandtabs(4), (item, "cyan"))
        self._hanging = Text.assemble(bars, " " * (len(self._lead) - len(bars)))
        self._style = ("bold underline" if len(heading) < 3 else "bold") if heading else ""
        self._settled, self._source = Text(), ""
        if len(self._lead) > _width() // 2:  # too deep to hang: the marks are wrapped as text
            self._settled, self._lead, self._hanging = self._lead, Text(), Text()

    def add(self, text: str) -> list[Text]:
        """Take more of the line, and return the rows that can no longer change."""
        done: list[Text] = []
        most = _width() * max(min(_OPEN_ROWS, out.height // 4), 1) // 2
        for piece in re.findall(r"\s|\S{1,20}", text):
            is_long = len(self._source) > most
            if (piece.isspace() and self._source) or len(self._source) > most + _width() // 2:
                styled, may_change = _inline(self._source)
                if is_long or not may_change:
                    done += self._settle(styled)
            self._source += " " if piece == "\t" else piece
        return done

    def rows(self) -> list[Text]:
        """The rows that `add` has not returned."""
        return self._led(self._wrap(self._settled + _inline(self._source)[0]))

    def _settle(self, styled: Text) -> list[Text]:
        self._settled.append_text(styled)
        self._source = ""
        if self._settled.cell_len <= _width() - len(self._lead):
            return []
        *full, self._settled = self._wrap(self._settled)
        rows = self._led(full)
        self._lead = self._hanging if rows else self._lead
        return rows

    def _wrap(self, text: Text) -> list[Text]:
        return _wrapped(text, _width() - len(self._lead))

    def _led(self, rows: Sequence[Text]) -> list[Text]:
        for row in rows:
            row.rstrip()
            row.stylize_before(self._style)
        return [(self._hanging if at else self._lead) + row for at, row in enumerate(rows)]


class _Code:
    """A fenced block, inside `depth` quotations.

    So that its lines can be copied, they keep their tabs, are not wrapped, and lose the fence's
    own `indent` and marks of quotation.
    """

    def __init__(self, depth: int, indent: str, fence: str, info: str) -> None:
        self.quotes = re.compile("^" + " {0,3}> ?" * depth)
        self._indent = indent
        self._closing_indent = len(indent) + 3  # at most
        self._fence = fence
        self._lexer = Syntax("", info.partition(" ")[0] or "text", tab_size=0).lexer
        self._syntax = Syntax("", self._lexer or "text", theme="ansi_dark")
        self._opening = ""  # the line that began a string or a comment which is still open

    def is_closed_by(self, line: str) -> bool:
        if not (fence := _FENCE.fullmatch(self.quotes.sub("", line))) or fence[3].strip():
            return False
        return fence[2].startswith(self._fence) and len(fence[1]) <= self._closing_indent

    def preview(self, start: str) -> Text:
        return self._highlighted(self.quotes.sub("", start).removeprefix(self._indent))

    def add(self, line: str) -> Text:
        line = self.quotes.sub("", line)
        if line.strip() and not line.startswith(self._indent):  # only the fence was indented
            self._indent = ""
        row = self._highlighted(line := line.removeprefix(self._indent))
        if self._lexer and len(line) <= _MAX_HIGHLIGHTED:
            kinds = [str(kind) for kind, _ in self._lexer.get_tokens(f"{self._opening}{line}\n")]
            is_open = kinds and kinds[-1].startswith(_UNFINISHED_TOKENS)
            self._opening = (self._opening or f"{line}\n") if is_open else ""
        return row

    def _highlighted(self, line: str) -> Text:
        if len(line) > _MAX_HIGHLIGHTED:
            return Text(line)
        rows = self._syntax.highlight(f"{self._opening}{line}\n").split()
        return rows[-1] if rows[-1].plain == line else Text(line)  # a lexer may alter its input


def _marks(line: str) -> re.Match[str]:
    marks = _MARKS.match(line)
    assert marks
    return marks


def _inline(source: str) -> tuple[Text, bool]:
    """Style code and emphasis, and say whether a mark is left that later text could close.

    The marks in `__init__` and in `2*3*4` are kept, since they are seldom meant as emphasis.
    """
    text, may_change = Text(), False
    opened: list[tuple[int, bool]] = []  # where each emphasis began, and whether its marks are kept
    for token in _INLINE.parseInline(source)[0].children or ():
        if token.nesting > 0:
            is_kept = "_" in token.markup or bool(re.match(r"[\w/.)\\*]", text.plain[-1:], re.A))
            opened.append((len(text), is_kept))
            text.append(token.markup if is_kept else "")
        elif token.nesting < 0:
            start, is_kept = opened.pop()
            if is_kept:
                text.append(token.markup)
            else:
                text.stylize("bold" if token.tag == "strong" else "italic", start)
        elif token.type == "code_inline":
            text.append(token.content, "cyan")
        else:
            text.append(token.content)
            may_change = may_change or bool(_OPENER.search(token.content))
    text.highlight_regex(_URL, "underline")
    return text, may_change


def _table_rows(lines: Sequence[str]) -> list[Text]:
    """Lay out lines that begin with `|`. They stay as written if they are no table, or too wide."""
    rows = [_cells(line) for line in lines]
    columns = max(map(len, rows), default=0)
    is_table = len(rows) > 1 and rows[1] and all(map(_DELIMITER.fullmatch, rows[1]))
    if not is_table or columns * _MIN_COLUMN > _width():
        return [row for line in lines for row in _wrapped(Text(line), _width())]
    header, delimiters, *body = ([*row, *[""] * (columns - len(row))] for row in rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading, delimiter in zip(header, delimiters, strict=True):
        justify: JustifyMethod = "left"
        if delimiter.endswith(":"):
            justify = "center" if delimiter.startswith(":") else "right"
        table.add_column(_inline(heading)[0], justify=justify, overflow="fold")
    for row in body:
        table.add_row(*(_inline(cell)[0] for cell in row))
    drawn = out.render_lines(table, out.options.update(width=_width()), pad=False)
    return [Text.assemble(*((one.text, one.style or "") for one in line)) for line in drawn]


def _cells(line: str) -> list[str]:
    cells = [cell.strip().replace("\\|", "|") for cell in _CELL.findall(f"{line.strip()[1:]} |")]
    return cells if cells[-1] else cells[:-1]


def _rule(label: str = "") -> Text:
    return Text((f"── {label} " if label else "").ljust(min(_width(), 40), "─"), "dim")


def _wrapped(text: Text, width: int) -> list[Text]:
    return list(text.wrap(out, max(width, 2), overflow="fold"))


def _width() -> int:
    """The cells that a row may fill. Terminals differ in where a full row leaves the cursor."""
    return out.width - 1
