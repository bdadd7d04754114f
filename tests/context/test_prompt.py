from perdure.testing import call


async def test_two_runs_share_their_system_prompt_and_tools_byte_for_byte(engine):
    engine.model.replies(call("terminal", command="echo $PERDURE_RUN_ID"), lambda request: request.results[0])
    await engine.serve(workspace="{run_id}")
    statuses = [await engine.run(task) for task in ("One task.", "Another.")]
    first, second = (request for request in engine.model.requests if not request.turn)
    assert first.messages[0] == second.messages[0]
    assert str(first.body["tools"]) == str(second.body["tools"])
    assert [status.answer for status in statuses] == [status.id for status in statuses]
