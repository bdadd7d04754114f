import pytest

from examples import local_model


@pytest.fixture(scope="module")
def smollm_url():
    with local_model.serving() as url:
        yield url
