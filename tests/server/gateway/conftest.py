import pytest

from tests.support.clients import PATHS


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture(params=PATHS)
def path(request):
    return PATHS[request.param]
