"""`hotseat health`."""

import json
from dataclasses import asdict

from hotseat.cli.terminal import out, table, write
from hotseat.core.home import Home
from hotseat.resilience.report import Report
from hotseat.tools.notes import indexed_files

_MEANINGS = {
    "healthy": "every engine is up and every circuit breaker is closed",
    "unhealthy": "an engine is down, or a model keeps failing",
    "idle": "no process has a model loaded or a failure to report",
}


def show_health(*, as_json: bool) -> int:
    report, notes = Report.gather(Home.find()), indexed_files(Home.find())
    if as_json:
        write(
            json.dumps({"verdict": report.verdict, **asdict(report), "memory_files": notes}) + "\n"
        )
    else:
        write(f"Indexed memory files: {notes:,}\n" * bool(notes))
        _print(report)
    return 1 if report.verdict == "unhealthy" else 0


def _print(report: Report) -> None:
    engines = [(e.model, str(e.pid), e.state, e.restarts, e.cause or "") for e in report.engines]
    breakers = [
        (b.model, str(b.pid), b.scope, b.state, b.failures, b.cause) for b in report.breakers
    ]
    if engines:
        out.print(table(("model", ">process", "engine", ">restarts", "last fault"), engines), "")
    if breakers:
        columns = ("model", ">process", "scope", "breaker", ">failures", "last fault")
        out.print(table(columns, breakers), "")
    write(f"{report.verdict}: {_MEANINGS[report.verdict]}\n")
