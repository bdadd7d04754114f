import gc
import os
from unittest.mock import patch

import pytest

pytest_plugins = ["perdure.testing.fixtures"]
gc.set_threshold(50_000)  # As the commands do.


@pytest.fixture(autouse=True)
def own_environment():
    """`monkeypatch` and `model` both restore variables, in either order."""
    with patch.dict(os.environ):
        yield
