"""`hotseat init`: writes a starter configuration, or copies of the bundled prompts."""

import json
from importlib.resources import files
from pathlib import Path
from string import Template

from hotseat.app.config import Config
from hotseat.app.project_file import FILENAME
from hotseat.cli.ui.terminal import note
from hotseat.core.errors import InputError
from hotseat.prompt.templates import BUNDLED, bundled_source
from hotseat.weights.sources import DEFAULT_SOURCE


def write_starter(source: str | None) -> None:
    source = source or DEFAULT_SOURCE
    Config().host_settings(source, Path())  # raises if the source is mistyped
    template = Template(files("hotseat.cli").joinpath("starter.toml").read_text("utf-8"))
    text = template.substitute(source=json.dumps(source, ensure_ascii=False))
    try:
        with Path(FILENAME).open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{FILENAME} is already here: edit it, or move it away first") from None
    note(
        f'Wrote {FILENAME}. Try: hotseat run -a pitch "A slogan for a bicycle repair shop"', "none"
    )


def write_prompts() -> None:
    files = {mode: Path("prompts", f"{mode}.md") for mode in BUNDLED}
    for file in files.values():
        if file.exists():
            raise InputError(f"{file} is already here: edit it, or move it away first")
    Path("prompts").mkdir(exist_ok=True)
    for mode, file in files.items():
        file.write_text(bundled_source(mode), "utf-8")
    note('Wrote prompts/. To use one, give an agent prompt_files = ["prompts/native.md"]', "none")
