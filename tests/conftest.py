import gc
import os
import signal
import zlib
from contextlib import closing
from unittest.mock import patch

import pytest
import structlog

from perdure.store import Store
from perdure.toolsets.terminal.sandbox.bubblewrap import why_unusable
from tests.postgres import Postgres

pytest_plugins = ["perdure.testing.fixtures", "tests.shortcuts", "tests.direct"]
SLOW_FILES = ("test_chaos", "test_crashes", "test_schedules")
gc.set_threshold(50_000)  # As the commands do.
os.environ["GOMAXPROCS"] = "1"  # Several Temporal servers share the cores, and each would spin on all of them.
# A shell starts a background job with Ctrl-C ignored, and each process that a test starts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def own_environment():
    """`monkeypatch` and `model` both restore variables, in either order."""
    with patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def standard_logging():
    """Capturing structlog's lines leaves it configured, and a later test's lines would go there."""
    structlog.reset_defaults()


@pytest.fixture
def bubblewrap():
    if why := why_unusable():
        pytest.skip(why)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request):
    return request.getfixturevalue(f"new_{request.param}_store")()


@pytest.fixture
def store(url):
    with closing(Store(url)) as opened:
        yield opened


def pytest_collection_finish():
    gc.freeze()  # What was imported is never garbage.


def pytest_collection_modifyitems(items):
    """Tests that wait for processes go first, mixed so that not all wait at once. Short ones fill up the end."""
    slow = {item for item in items if "stack" in item.fixturenames or item.path.stem in SLOW_FILES}
    items.sort(key=lambda item: (0, zlib.crc32(item.nodeid.encode())) if item in slow else (1, 0))
