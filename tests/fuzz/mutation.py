"""Damages an input. Changing bytes alone would seldom leave JSON that gets past its syntax."""

import json
from copy import deepcopy

_NUMBERS = [0, 1, -1, 2, 0.5, 4096, 2**31, 2**63 - 1, -(2**63), 2**64, float("inf"), float("nan")]
_TEXTS = ["", " ", "/", "x", "{", "}", '"', "\\", "\0", "\ud83d", "\ude00", "😀", "7", "x" * 300]
_ODD = [None, True, [], {}, [0], [[]], ["x"], {"x": 1}, [2**31] * 2, *_NUMBERS, *_TEXTS]
_BYTES = [
    b"\0",
    b"\xff",
    b"\xff" * 8,
    b" ",
    b'"',
    b"\\",
    b"{",
    b"}",
    b"[" * 70,
    b"\\ud83d",
    b"e999",
]


def parsed(data):
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def mutated(data, random):
    value = parsed(data)
    if random.random() < 0.8 and (places := _places(value)):
        (holder, key), (other, other_key) = random.choices(places, k=2)
        match random.randrange(6):
            case 0:
                del holder[key]
            case 1:
                holder[key] = deepcopy(other[other_key])
            case 2 if isinstance(holder, list):
                holder.insert(key, random.choice(holder))
            case 2 | 3 if isinstance(text := holder[key], str):
                at = random.randint(0, len(text))
                holder[key] = text[:at] + random.choice(_TEXTS) + text[at:]
            case _:
                holder[key] = random.choice(_ODD)
        return json.dumps(value).encode()
    at = random.randint(0, len(data))
    new = random.choice([*_BYTES, b"", random.randbytes(1)])
    return data[:at] + new + data[at + random.choice([0, 1, len(new), len(new), len(data)]) :]


def _places(value, depth=0):
    if not isinstance(value, dict | list) or depth > 20:
        return []
    keys = list(value) if isinstance(value, dict) else range(len(value))
    return [place for key in keys for place in [(value, key), *_places(value[key], depth + 1)]]
