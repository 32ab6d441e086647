"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

Name = Annotated[
    str | None,
    Parameter(("--agent", "-a"), help="An agent or team of the configuration."),
]
Files = Annotated[
    list[Path] | None,
    Parameter(("--file", "-f"), help="A text or PDF file to attach. May be repeated."),
]
ModelName = Annotated[
    str | None,
    Parameter(
        ("--model", "-m"),
        help="The model for all agents: a name from the configuration, an alias, "
        "`hf:OWNER/REPO[:QUANT]`, `ollama:NAME`, a GGUF file or a safetensors folder.",
    ),
]
ConfigPath = Annotated[
    Path | None, Parameter("--config", help="A configuration other than ./hotseat.toml.")
]
Stats = Annotated[bool, Parameter(help="End with a table of what each agent read and reused.")]
Json = Annotated[bool, Parameter(help="Print JSON, one object a line.")]
Count = Annotated[int, Parameter(validator=validators.Number(gte=1))]
SessionId = Annotated[
    str | None, Parameter("--session", help="The id of a session to continue, or to create.")
]
Detach = Annotated[
    bool, Parameter(help="Print the session's id at once, and go on after the terminal closes.")
]
Port = Annotated[
    int | None,
    Parameter(
        validator=validators.Number(gte=0, lt=2**16),
        help="The port to listen on, in place of 8377. 0 takes any that is free.",
    ),
]
