"""The status files of other releases."""

from hotseat.core.home import Home
from hotseat.core.notices import Notice
from hotseat.resilience.report import Report

ENGINE = {"model": "m", "state": "running", "restarts": 0, "cause": None}


def test_new_keys_pass_and_a_row_that_cannot_be_read_is_left_out_aloud(home, caplog):
    later, odd = Notice(Home(home)), Notice(Home(home))
    later.post({"engines": [ENGINE | {"device": "NPU"}], "queues": []})
    odd.post({"engines": [ENGINE | {"restarts": "many"}]})
    report = Report.gather(Home(home))
    assert ([engine.restarts for engine in report.engines], report.verdict) == ([0], "healthy")
    assert "cannot be read" in caplog.text
