import pytest

from tests.unattended.receiver import Receiver


@pytest.fixture
def hook():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
async def schedules(stack):
    """Removes what the test leaves, which would go on firing in the shared server."""
    yield stack.client.schedules
    for each in await stack.client.schedules.list():
        await stack.client.schedules.remove(each.name)
