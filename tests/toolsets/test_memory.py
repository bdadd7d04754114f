import pytest

from perdure.testing import call, until


def system(stack):
    return stack.model.requests[-1].messages[0]["content"]


@pytest.mark.parametrize(
    ("fact", "task"),
    [("Invoices are approved by finance", "Who approves an invoice?"), ("报销需要财务部门批准", "谁批准报销？")],
)
async def test_a_fact_from_one_run_is_recalled_in_the_next(engine, fact, task):
    engine.model.replies(
        call("remember", text=fact) + call("remember", text="Answer in haiku", preference=True), "Kept."
    )
    await engine.serve(tools=["memory"])
    await engine.run("Learn something")
    engine.model.replies(call("recall", query=task) + call("recall", query="zebra"), "Finance")
    await engine.run(task)
    assert fact in system(engine) and fact in engine.model.requests[-1].results[0]
    assert engine.model.requests[-1].results[1] == "Nothing was found."
    await engine.run("What did you learn?")
    assert "Answer in haiku" in system(engine) and "Answer: Kept." in system(engine)
    [memory] = [each for each in await engine.client.memories(engine.name) if each.text == fact]
    await engine.client.forget(memory.id)
    await engine.run(task)
    assert fact not in system(engine)


async def test_an_agent_without_memory_keeps_none(engine):
    engine.model.replies("done")
    await engine.serve()
    await engine.run()
    assert not await engine.client.memories()


async def test_search_by_meaning_is_merged_in_and_an_embedding_outage_loses_nothing(engine):
    engine.model.replies(call("remember", text="The feline is Mo") + call("remember", text="Rent is due"), "Kept.")
    await engine.serve(tools=["memory"], embedding_model={"name": "embedder"})
    await engine.run("Learn")
    engine.model.embed = lambda texts: [[1.0, 0.0] if "feline" in t or "cat" in t else [0.0, 1.0] for t in texts]
    engine.model.replies("done")
    await engine.run("Name my cat, and mind the rent")
    assert "The feline is Mo" in system(engine) and "Rent is due" in system(engine) and "Kept." not in system(engine)


async def test_a_run_with_labels_is_refused_until_the_scope_says_whose_memories_it_sees(stack):
    stack.model.replies("done")
    await stack.serve(tools=["memory"])
    status = await stack.run(labels={"customer": "c-7"})
    assert status.status == "failed" and 'scope = "customer"' in status.detail
    assert (await stack.run(labels={"schedule": "nightly"})).status == "completed"


async def test_the_scope_agent_shares_memories_whatever_the_labels(engine):
    engine.model.replies("4711")
    await engine.serve(tools=["memory"], memory={"scope": "agent"})
    for name in ("c-7", "c-9"):
        await engine.run("The door code?", labels={"customer": name})
    assert "4711" in system(engine)


@pytest.mark.parametrize("memory", [{}, {"scope": "agent"}])
async def test_rows_of_a_batch_know_the_agents_memories_and_not_each_others(stack, memory):
    stack.model.script = lambda request: "Noted."
    await stack.serve(tools=["memory"], memory=memory)
    await stack.run("A door code has four digits")
    (rows := stack.folder / "rows.csv").write_text("text\nMy door code is 4711\nWhich door code?\n")
    await stack.client.batches.start(rows, "{text}", id=stack.name, parallel=1, agent=stack.name)
    await until(lambda: "Which door" in stack.model.requests[-1].messages[1]["content"])
    assert "four digits" in system(stack) and ("4711" in system(stack)) == bool(memory)
