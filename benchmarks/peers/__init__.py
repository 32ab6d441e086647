"""The same agent in each framework, written as its own documentation would have it.

Each module has `build(url)`, and `run(agent, file)`, which streams one run to its end and returns
the answer. What only a store needs is imported there, so that it does not count as starting up.
"""

import random

STEPS = 200
INSTRUCTIONS, PROMPT = "Fetch every page.", "Go."


async def fetch(page: int) -> str:
    """Fetch a page by its number."""
    return random.Random(page).randbytes(500).hex()
