"""The Python page leads to every public name."""

import re
from pathlib import Path

import hotseat

DOCS = Path(__file__).parents[1] / "docs"
INDEX = (DOCS / "python.md").read_text("utf-8").partition("## Index")[2]


def test_the_index_has_every_export_and_nothing_else():
    assert set(re.findall(r"`(\w+)`", INDEX)) - {"type"} == set(hotseat.__all__)


def test_every_link_of_the_index_leads_somewhere():
    links = re.findall(r"\]\(([\w.]*)#?(.*?)\)", INDEX)
    assert links
    for page, anchor in links:
        titles = re.findall("^#+ (.*)", (DOCS / (page or "python.md")).read_text("utf-8"), re.M)
        anchors = [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]
        assert anchor in ["", *anchors], page
