import os
from unittest.mock import patch

import pytest

pytest_plugins = ["perdure.testing.fixtures"]


@pytest.fixture(autouse=True)
def own_environment():
    """`monkeypatch` and `model` both restore variables, in either order."""
    with patch.dict(os.environ):
        yield
