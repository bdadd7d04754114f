"""Deleting leaves no text of what it names, and takes nothing else."""

import asyncio
from pathlib import Path

from perdure import tool
from perdure.testing import call, until
from tests.helpers import finished, handle, is_forgotten, pay


async def closed(stack, task="Do the task.", **options):
    await finished(run := await stack.submit(task, **options))
    await (await handle(stack, run.id)).result()
    return run


async def test_a_customer_who_is_pruned_and_then_deleted_leaves_no_text(stack):
    stack.model.replies(call("pay", cents=5), "done")
    await stack.serve(tools=[tool(key=lambda cents: "order")(pay), "memory"], memory={"scope": "agent"})
    run = await closed(stack, "Refund Zaphod", labels={"customer": "c-7"})
    await stack.client.free_key("pay", "order", reason="Zaphod's card bounced")
    assert await stack.client.prune(0) == [run.id]
    await stack.client.delete(labels={"customer": "c-7"})
    await until(lambda: is_forgotten(stack, run.id), 120)
    # Another process reads them, since closing a file would drop this one's locks on it.
    files = [str(file) for file in stack.client.backend.store.database.files if Path(file).exists()]
    search = await asyncio.create_subprocess_exec("grep", "-qi", "zaphod", *files)
    assert await search.wait() == 1


async def test_deleting_a_run_leaves_the_memories_of_a_pruned_one_with_its_id(stack):
    stack.model.replies("done")
    await stack.serve(tools=["memory"])
    await closed(stack, "The older task", id=stack.name)
    await stack.client.prune(0)
    await (await closed(stack, "The newer task", id=stack.name)).delete()
    assert [memory.text for memory in await stack.client.memories()] == ["Task: The older task Answer: done"]


async def test_a_batch_forgets_its_texts_with_its_last_run(stack):
    stack.model.replies("done")
    await stack.serve()
    (rows := stack.folder / "rows.csv").write_text("n\n1\n")
    options = {"id": stack.name, "agent": stack.name, "labels": {"customer": "Zaphod"}, "pins": ["Be kind to Zaphod"]}
    await stack.client.batches.start(rows, "Send Zaphod {n}", **options)
    await stack.client.batches.wait(stack.name, 150)
    await stack.client.delete(labels={"customer": "Zaphod"})
    [batch] = stack.client.backend.store.batches.all()
    assert "Zaphod" not in repr(batch)
