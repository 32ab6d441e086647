"""The state of this machine's engines and circuit breakers."""

from dataclasses import asdict
from pathlib import Path

from hotseat.core.home import Home
from hotseat.core.messages import Json
from hotseat.resilience.report import Report
from hotseat.tools.notes import indexed_files


def health(home: str | Path | None = None) -> Json:
    """What `hotseat health --json` prints, about every process that shares the home folder."""
    report = Report.gather(found := Home.find(home))
    return {"verdict": report.verdict, **asdict(report), "memory_files": indexed_files(found)}
