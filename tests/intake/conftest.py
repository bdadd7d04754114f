import os

import pytest

from tests.intake.github import SECRET, VARIABLE
from tests.intake.slack import StandIn
from tests.unattended.conftest import hook, schedules
from tests.web.conftest import open_tab, visit, web

__all__ = ["hook", "open_tab", "schedules", "visit", "web"]


@pytest.fixture(autouse=True)
def secret(own_environment):
    os.environ[VARIABLE] = SECRET


@pytest.fixture
def slack(model):
    with StandIn() as stand_in:
        os.environ.update(stand_in.environment)
        yield stand_in
    assert stand_in.violations == []
