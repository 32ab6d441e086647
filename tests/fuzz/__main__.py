"""Fuzzes our parsers: `python -m tests.fuzz [SECONDS [TARGET]...]`, after `pip install atheris`.

Each target runs alone, in a child with caps on memory and on the time for one input. An input that
breaks a check or a cap is left in the working folder, as TARGET-crash-*, -oom-* or -timeout-*.
"""

import logging
import os
import random
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris

_CAPS = ["-rss_limit_mb=512", "-malloc_limit_mb=128", "-timeout=5", "-max_len=4096"]
_CHILD = "--child"


def main(seconds="60", *names):
    from tests.fuzz.targets import TARGETS

    seeds_of, failed = {check.__name__: seeds for check, seeds in TARGETS.items()}, False
    for name in names or seeds_of:
        with TemporaryDirectory() as corpus:
            for number, seed in enumerate(seeds_of[name]):
                Path(corpus, str(number)).write_bytes(seed)
            flags = [*_CAPS, f"-max_total_time={seconds}", f"-artifact_prefix={name}-"]
            command = [sys.executable, "-m", "tests.fuzz", _CHILD, name, corpus, *flags]
            # A child that is stopped at a cap cannot remove its own temporary files.
            with TemporaryDirectory() as scratch:
                env = os.environ | {"TMPDIR": scratch}
                done = subprocess.run(command, env=env, capture_output=True, errors="replace")
        last = (done.stderr + done.stdout).splitlines()[-60 if done.returncode else -1 :]
        print(f"{name}:", "\n".join(last), flush=True)
        failed |= bool(done.returncode)
    return int(failed)


def fuzz(name, *flags):
    with atheris.instrument_imports(include=["hotseat"]):
        from tests.fuzz.mutation import mutated
        from tests.fuzz.targets import TARGETS

    def mutate(data, most, seed):
        return mutated(data, random.Random(seed))[:most] if seed % 2 else atheris.Mutate(data, most)

    logging.disable()
    [check] = (check for check in TARGETS if check.__name__ == name)
    atheris.Setup([name, *flags], check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    sys.exit(fuzz(*sys.argv[2:]) if sys.argv[1:2] == [_CHILD] else main(*sys.argv[1:]))
