import pytest

from perdure.agent.model import ModelSettings
from perdure.models.endpoint import Endpoint
from tests.models.conversation import Conversation


@pytest.fixture
async def endpoint(model):
    """Opens an endpoint. With a name for the model, that sends nothing."""
    endpoints = []

    async def opened(settings=None, **keys):
        endpoints.append(each := Endpoint(settings or ModelSettings(**keys)))
        await each.open()
        return each

    yield opened
    for each in endpoints:
        await each.close()


@pytest.fixture
def talk(model, endpoint):
    async def started(*responses, **keys):
        model.in_order(*responses)
        return Conversation(await endpoint(**keys))

    return started
