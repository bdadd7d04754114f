from perdure.client import delivery
from tests.helpers import finished


async def test_resume_reaches_a_finished_run_whose_workflow_was_open_when_it_looked(stack, monkeypatch):
    stack.model.replies("One.", "Two.")
    await stack.serve(tools=[])
    status = await finished(run := await stack.submit())

    async def seen_open(*_):
        return status.model_copy(update={"status": "running", "wait_id": ""})

    monkeypatch.setattr(delivery, "status_of", seen_open)
    await run.resume("Go on")
    assert (await finished(run)).answer == "Two."
