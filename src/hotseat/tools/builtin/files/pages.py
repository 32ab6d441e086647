"""Fitting the lines that `read_file` has read to the room that a result has."""

from contextlib import suppress

from hotseat.core.errors import HotseatError
from hotseat.core.messages import Json
from hotseat.tools.builtin.files.script.reading import Page
from hotseat.tools.result_limits import ResultBudget
from hotseat.wire.json import dumps


async def fitted(page: Page, note: str, arguments: Json, budget: ResultBudget | None) -> str:
    """As many whole lines as fit. If more were asked for, a note gives the call that goes on.

    A first line that does not fit is given all the same, to be shortened as any long result is.
    """
    text, first = page["text"], int(arguments.get("start_line", 1))
    if not text:
        return "(the file is empty)"
    first_end = text.find("\n") + 1 or len(text)

    def render(characters: int) -> str:
        end = len(text) if characters >= len(text) else text.rfind("\n", 0, characters) + 1
        shown, notes = text[: max(end, first_end)], [note] if note else []
        if page["more"] or len(shown) < len(text):
            last = first + shown.count("\n") - 1
            total = page["total"] or "a very large file"
            call = dumps(arguments | {"start_line": last + 1})
            notes.append(f"[Lines {first}-{last} of {total}. To go on, call read_file {call}]")
        return "\n".join([shown.removesuffix("\n"), *notes]) if notes else shown

    if not budget:
        return render(len(text))
    with suppress(HotseatError):  # if the model is down, the next request will say so
        return await budget.fit(render, len(text))
    return budget.fit_bytes(render, len(text))
