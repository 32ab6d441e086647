"""How many of a model's quotations are real, with and without `quotations = true`.

    HOTSEAT_XQUAD=FOLDER python benchmarks/quotations.py OUT --documents 3
    cd OUT && hotseat eval cases.jsonl -a asked -a checked -m smol-360m

This writes the cases, which are those of layout.py, and two agents with the same prompt.
"""

import argparse
import json
import os
from pathlib import Path

from layout import cases

from hotseat.prompt.layout import with_quotations

ROLE = "You answer questions about a document, in one sentence."
CONFIG = f"""[agents.asked]
instructions = {json.dumps(with_quotations(ROLE))}
temperature = 0
max_tokens = 200

[agents.checked]
instructions = {json.dumps(ROLE)}
temperature = 0
max_tokens = 200
quotations = true
"""


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("--documents", type=int, default=3)
    options = parser.parse_args()
    folder = os.environ.get("HOTSEAT_XQUAD") or parser.error("set HOTSEAT_XQUAD to XQuAD's folder")
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "hotseat.toml").write_text(CONFIG)
    numbers = {}
    with (options.out / "cases.jsonl").open("w") as lines:
        for case in cases(Path(folder, "en.json"), options.documents):
            [document] = case.files
            name = f"article{numbers.setdefault(document, len(numbers) + 1)}.txt"
            (options.out / name).write_text(document.text, "utf-8")
            wanted = {"matches": case.matches, "quotations": True}
            print(json.dumps({"prompt": case.prompt, "files": name, **wanted}), file=lines)


if __name__ == "__main__":
    main()
