import pickle

from hotseat import ContextOverflowError


def test_an_overflow_can_cross_between_processes():
    error = ContextOverflowError(4000, 4096, exact=False, reply=256)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy)) == (ContextOverflowError, str(error))
    assert (copy.tokens, copy.context) == (4000, 4096)
