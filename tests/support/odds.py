"""Tells whether two replies came from the same KV."""

_DRIFT = 0.05  # in log-probability: reading in other batches moves it by less, and other KV by more


def same_odds(ours, theirs, drift=_DRIFT):
    """Compares the likeliest first tokens of two replies' `logprobs`.

    They are compared by rank, since a near tie may swap two and every half of a character reads
    alike. A missing figure is the engine's NaN.
    """
    pairs = zip(ours[0], theirs[0], strict=True)
    if not all(a[1] is not None and abs(a[1] - b[1]) < drift for a, b in pairs):
        return False
    return len({token for token, _ in ours[0]} - {token for token, _ in theirs[0]}) <= 1
