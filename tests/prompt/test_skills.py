"""A skill's file may come from anyone: it is read or skipped, within bounds."""

import os
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hotseat import InputError
from hotseat.prompt.skills import find_skills, parse_skill

FILE = Path("skills/folder/SKILL.md")
PIECES = [
    *"[]{},:?-|>'\"\\#%!&* \t\n\r\x85\u2028\ufeff",
    *("name: ", "description: ", "\n  ", ": ", "- ", "&a ", "*a ", "<<: ", "!!python/name:os "),
    *("---", "...", "%YAML 1.", "%TAG ", "\\x00", "\\ud800", "\\U", "99999999", "word", "é"),
]


def front(matter):
    return f"---\n{matter}\n---\nBody".encode()


scraps = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
files = st.one_of(
    st.binary(),
    scraps.map(front),
    scraps.map(lambda text: front(f"description: {text}")),
    scraps.map(lambda text: front(f'description: "{text}"')),
)


@settings(max_examples=500)
@given(files)
@example(front('description: "\\U99999999"'))
@example(front('description: "\\U00110000"'))
@example(front('description: "\\ud800"'))
@example(front('description: "\\0"'))
@example(front("%YAML 1." + "1" * 5000))
def test_any_file_is_a_skill_that_can_be_sent_or_an_error_that_names_it(data):
    try:
        skill = parse_skill(data, FILE)
    except InputError as error:
        assert str(FILE) in str(error)
    else:
        assert b"\0" not in f"{skill.description}{skill.instructions}".encode()
        assert 0 < len(skill.description.splitlines()[0]) == len(skill.description)


@given(
    st.from_regex(r"[a-z0-9-]{1,64}", fullmatch=True),
    st.lists(st.text(st.characters(categories="LNPS"), min_size=1, max_size=9), min_size=1),
    st.sampled_from([None, '"', "'", ">", "|"]),
)
def test_a_name_and_a_description_come_back_in_any_style(name, words, style):
    fields = {"name": name, "description": " ".join(words[:99])}
    written = yaml.dump(fields, default_style=style, allow_unicode=True)
    skill = parse_skill(front(written), FILE)
    assert (skill.name, skill.description, skill.body) == (*fields.values(), "Body")


@pytest.mark.parametrize(
    ("matter", "description"),
    [
        ("description: " + "word " * 300, " ".join(["word"] * 300)),
        ("description: Use when: asked", "Use when: asked"),
        ("description: Fix issue #12 in C# code", "Fix issue #12 in C# code"),
        ("description: One\n  two: three #4\n# why\nlicense: MIT", "One two: three #4"),
        ("description: See\nhttps://example.org/a", "See https://example.org/a"),
        ("description:\n  Begins below: here", "Begins below: here"),
        ("description: [Beta] *Fast* & `sure`", "[Beta] *Fast* & `sure`"),
        ('description: "Quoted: #1" # why', "Quoted: #1"),
        ('description: "Say "hi" in C:\\dir"', 'Say "hi" in C:\\dir'),
        ('description: "Review" or "audit" code: both', '"Review" or "audit" code: both'),
        ("description: 'It's yours'", "It's yours"),
        ('description: "Wraps.\nTriggers: a, b" # why\nlicense: MIT', "Wraps. Triggers: a, b"),
        ("description: 'It''s long.\nname: no'", "It's long. name: no"),
        ('title: "Unclosed\ndescription: "d"', "d"),
        ("description: |\n\tBy\n\ttabs", "By tabs"),
        ("description: >-\n  One\n  # two\n\n  name: three", "One # two name: three"),
        ("argument-hint: [a] [b: c]\ndescription: d\nmetadata:\n  description: e", "d"),
        ("  Description: Indented\n  version: 1", "Indented"),
        ("a: &a [x, x]\nb: [*a, *a]\n" + "- " * 5000 + "\ndescription: d", "d"),
    ],
    ids=lambda text: text[:30],
)
def test_front_matter_that_other_clients_load_is_read_whole(matter, description):
    assert parse_skill(front(matter), FILE).description == description


@pytest.mark.parametrize(
    ("typed", "name"),
    [("Writing Rules", "Writing Rules"), ("kit:plan # why", "kit:plan"), ("", "folder")],
)
def test_a_name_need_not_follow_the_specification(typed, name):
    data = b"<!-- generated -->\n" + front(f"name: {typed}\ndescription: d")
    assert parse_skill(data, FILE).name == name


@pytest.mark.parametrize("start", ["", "---\n---\n", "---\nname: folder\ndescription:\n---\n"])
def test_the_first_paragraph_stands_in_for_a_description(start, tmp_path, caplog):
    file = tmp_path / "folder" / "SKILL.md"
    skill = parse_skill(f"{start}# Title\n\nCount\nwords.\n\nMore".encode(), file)
    assert (skill.name, skill.description) == ("folder", "Count words.")
    assert "has no `description`" in caplog.text


@pytest.mark.parametrize(
    ("value", "offered"), [("True # why", False), ("yes", False), ("on", False), ("no", True)]
)
def test_any_of_yamls_ways_to_say_true_keeps_a_skill_from_the_model(value, offered):
    data = front(f"description: d\ndisable-model-invocation: {value}")
    assert parse_skill(data, FILE).offered is offered


def put_skill(folder, matter="description: d"):
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_bytes(front(matter))
    return folder / "SKILL.md"


def make_huge(file):
    with file.open("wb") as opened:
        opened.truncate(1 << 40)


def make_link_to_a_key(file):
    (file.parent / "key").write_text("hunter2")
    file.symlink_to("key")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "needs a `description`"),
        (b"---\ndescription: d\nBody", "a line of --- at its end"),
        (front("description: " + "a" * 20_000), "over 16,384 characters"),
        (front("description: a\nDescription: b"), "`description` is set twice"),
        (front("name: a\ndescription: d"), "has the name `a`, as"),
        (b"\0\xff", "UTF-8"),
        (make_huge, "larger than 1 MiB"),
        (os.mkfifo, "not a file"),
        (lambda file: file.symlink_to("gone"), "No such file"),
        (make_link_to_a_key, "needs a `description`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_skill_that_cannot_be_read_is_skipped_with_the_cause(tmp_path, caplog, content, cause):
    _, bad, _ = (put_skill(tmp_path / name) for name in "abc")
    bad.unlink()
    content(bad) if callable(content) else bad.write_bytes(content)
    assert [*find_skills([tmp_path])] == ["a", "c"]
    [warning] = caplog.messages
    assert "skipped" in warning
    assert str(bad) in warning
    assert cause in warning


def test_skills_are_found_in_nested_and_linked_folders(tmp_path, caplog):
    for path in ("all/a", "all/a/example", "all/.system/b", "all/node_modules/no", "other/c"):
        put_skill(tmp_path / path)
    for name, target in {"c": "../other/c", "loop": ".", "broken": "../gone"}.items():
        (tmp_path / "all" / name).symlink_to(target)
    assert [*find_skills([tmp_path / "all", tmp_path / "other"])] == ["a", "b", "c"]
    assert ["all/broken" in warning for warning in caplog.messages] == [True]


def test_an_empty_folder_stops_no_other_skill_and_each_warning_is_given_once(tmp_path, caplog):
    (tmp_path / "empty").mkdir()
    put_skill(tmp_path / "some/good")
    put_skill(tmp_path / "some/bad", "name: a\nname: b")
    for _ in ("one agent", "another"):
        assert [*find_skills([tmp_path / "empty", tmp_path / "some"])] == ["good"]
    empty, bad = caplog.messages
    assert f"there is no SKILL.md in {tmp_path / 'empty'}" in empty
    assert "`name` is set twice" in bad


def test_the_variables_for_its_folders_are_filled_in(tmp_path):
    file = put_skill(tmp_path / "skills/a")
    (tmp_path / ".claude-plugin").mkdir()
    data = front("description: d") + b" ${CLAUDE_SKILL_DIR} {baseDir} ${CLAUDE_PLUGIN_ROOT} ${A}"
    assert parse_skill(data, file).body == f"Body {file.parent} {file.parent} {tmp_path} ${{A}}"


def test_the_working_folder_can_be_a_skill_and_a_missing_one_is_named(tmp_path, monkeypatch):
    (tmp_path / "notes").mkdir()
    monkeypatch.chdir(tmp_path / "notes")
    Path("SKILL.md").write_bytes(front("description: a"))
    assert [*find_skills([Path()])] == ["notes"]
    with pytest.raises(InputError, match="missing: No such file"):
        find_skills([Path("missing")])
