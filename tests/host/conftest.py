from functools import partial

import pytest

from hotseat import ModelHost
from tests.support import tiny


@pytest.fixture(params=[*tiny.KINDS, "binary"])
def any_host(request, models):
    """Makes a host of each kind of model on the embedded engine, and a dense one on a binary."""
    if request.param == "binary":
        return partial(ModelHost, models["dense"], binary=request.getfixturevalue("llama_server"))
    return partial(ModelHost, models[request.param])
