import asyncio
import threading
import time

from perdure.testing import Reply, call, say, until
from tests.helpers import finished, handle, ledger, page, pages, pay, waiting_for


def task_of(request):
    return request.messages[1]["content"].partition("\n")[0]


def delegating(count, child):
    def script(request):
        if task_of(request) != "Do the task.":
            return child(request)
        if request.results:
            return " | ".join(request.results)
        return sum((call("delegate_task", task=str(n)) for n in range(1, count + 1)), Reply())

    return script


async def test_three_children_finish_once_each_across_a_crash_and_their_usage_adds_up(stack):
    tools = """
        from perdure import tool

        @tool
        def pay(cents: int) -> None:
            with open("ledger", "a") as file:
                file.write(f"{cents}\\n")
    """
    reply = threading.Event()
    stack.write_agent('tools = ["tools.py", "delegate"]\n[timing]\nheartbeat = 2', tools)
    stack.model.script = delegating(
        3, lambda r: say(f"child {task_of(r)}").held(reply) if r.results else call("pay", cents=task_of(r))
    )
    worker = await stack.start_worker()
    run = await stack.submit()
    await until(lambda: len(stack.model.requests) == 7)
    worker.kill()
    reply.set()
    await stack.start_worker()
    status, story = await finished(run), await run.story()
    assert (status.answer, sorted(ledger(stack))) == ("child 1 | child 2 | child 3", ["1", "2", "3"])
    assert status.usage.steps == 2 + sum(child.usage.steps for child in story.children) == 8
    assert status.usage.tokens == sum(each.usage.tokens for each in [*story.steps, *story.children])
    assert all(("delegate_task" in each.tools) == ("Do the task." in each.text) for each in stack.model.requests)


async def test_children_that_never_end_cannot_take_the_tree_past_its_budget(stack):
    stack.model.script = delegating(5, pages(1000))
    await stack.serve(tools=[page, "delegate"], delegate={"max_children": 2})
    run = await stack.submit(steps=12)
    status = await finished(run)
    assert status.status == "completed" and status.answer.count("budget_exhausted") == 5
    assert status.usage.steps == sum(bool(request.tools) for request in stack.model.requests) == 12
    assert (await stack.run(steps=2)).answer.count("Too little budget") == 5


async def test_only_so_many_run_at_once_and_stop_reaches_them(stack):
    stack.model.script = delegating(5, lambda _: say("").held())
    await stack.serve(tools=["delegate"])
    run = await stack.submit()
    await until(lambda: len(stack.model.requests) == 4)
    await run.stop()
    assert (await finished(run)).status == "stopped"
    assert [child.status for child in (await run.story()).children] == ["stopped"] * 3


async def test_a_takeover_reaches_children_and_a_waiting_child_shows_in_its_parent(stack):
    reply = threading.Event()
    stack.model.script = delegating(1, lambda r: "paid" if r.results else call("pay", cents=1).held(reply))
    await stack.serve(tools=[pay, "delegate"], guard={"approve": ["pay"]})
    run = await stack.submit()
    await until(lambda: len(stack.model.requests) == 2)
    await run.takeover()
    reply.set()
    child = stack.client.run(f"{run.id}.1.1")
    await waiting_for(child, "takeover")
    await run.resume()
    status = await waiting_for(run, "approval")
    assert status.waiting_child == child.id and f"perdure approve {child.id} 1.1" in status.detail
    await run.approve()
    assert (await run.wait()).answer == "paid"


async def test_depth_can_be_raised(stack):
    def script(request):
        return (
            request.results[0]
            if request.results
            else call("delegate_task", task="On")
            if "delegate_task" in request.tools
            else "bottom"
        )

    stack.model.script = script
    await stack.serve(tools=["delegate"], delegate={"max_depth": 2})
    status = await stack.run()
    assert (status.answer, status.usage.steps) == ("bottom", 5)


async def test_a_childs_wait_for_a_person_is_not_the_parents_time(stack):
    stack.model.script = delegating(1, lambda r: r.results[0] if r.results else call("ask_user", question="?"))
    await stack.serve(tools=["ask", "delegate"])
    run = await stack.submit()
    started = time.monotonic()
    await waiting_for(run, "question")
    await asyncio.sleep(2)
    await run.resume("Yes")
    assert (await finished(run)).usage.seconds < time.monotonic() - started - 1.9


async def test_a_terminated_script_does_not_start_over_and_its_child_is_charged(stack):
    script = call("execute_code", code="pay(1)\ndelegate_task('child')")
    stack.model.script = lambda r: say("").held() if task_of(r) == "child" else "done" if r.results else script
    await stack.serve(tools=[pay, "code", "delegate"])
    run = await stack.submit()
    await until(lambda: len(stack.model.requests) == 2 and stack.client.backend.store.runs.find(run.id).status.children)
    await (await handle(stack, run.id)).terminate()
    child = await finished(stack.client.run(f"{run.id}.1.1.2"))
    await run.resume()
    status = await finished(run)
    assert (status.answer, ledger(stack)) == ("done", ["1"])
    assert status.usage.tokens == child.usage.tokens + sum(step.usage.tokens for step in (await run.story()).steps)
