"""Real models' chat templates, which are not ours to keep, on the real engine.

HOTSEAT_TEMPLATE_MATRIX names the program that puts each through its scenarios. It needs g++.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

MATRIX = os.environ.get("HOTSEAT_TEMPLATE_MATRIX")
GUIDE = "... (one for each call)"
REPLIES = (
    'calls = J([{"name": name, "arguments": given} for name, given in say.calls]); '
    'forms = [f"<tool_call>{calls}</tool_call>", calls] if say.calls else [say.text]; '
    'forms.append(f"```json\\n{forms[-1]}\\n```"); '
    'forms += [] if say.calls else [f"<tool_call>[]</tool_call>\\n{say.text}"]; '
    "bodies = [f.opening + form + f.eos for form in forms]"
)


def _in_our_json_format(original, copy):
    """A copy of the program whose models write JSON calls in today's format."""
    source = original.read_text("utf-8").replace("Reply with one JSON object", GUIDE)
    source, count = re.subn(r'body = J\(\{"tool".*\n.*', lambda _: REPLIES, source)
    assert count == 1, "the program has changed: see how it writes a JSON call"
    copy.write_text(source.replace("Path(__file__)", f"Path({str(original.resolve())!r})"), "utf-8")
    return copy


@pytest.mark.skipif(not MATRIX, reason="set HOTSEAT_TEMPLATE_MATRIX to the matrix's program")
@pytest.mark.timeout(1800)
def test_every_family_has_right_prompts_and_reads_them_once(tmp_path):
    program = _in_our_json_format(Path(MATRIX), tmp_path / "matrix.py")
    done = subprocess.run(
        [sys.executable, "-B", program, Path(sys.executable).with_name("hotseat")],
        env=os.environ | {"MATRIX_BUILD": str(tmp_path / "build"), "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
