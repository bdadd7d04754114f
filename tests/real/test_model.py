"""Real models: SmolLM3 through Ollama, all-MiniLM-L6-v2 through ONNX, and GPT-2's vocabulary."""

import pytest

from examples import demo, local_model
from perdure.agent import load_agent
from perdure.home import cache
from perdure.models.counting import Counter, estimate
from perdure.store.memories import Shelf
from perdure.testing import call, error
from tests.helpers import ROOT

pytestmark = pytest.mark.real


@pytest.fixture
def smollm(smollm_url):
    """Only what the file sets, since the key's default variable depends on the API."""
    agent = load_agent(ROOT / "examples/approvers/small_model.toml")
    return agent.model.model_dump(exclude_unset=True) | {"base_url": smollm_url}


async def test_the_demos_task_of_three_dependent_calls_completes(stack, smollm):
    await stack.serve(demo.AGENT, model=smollm)
    status = await (await stack.submit(demo.TASK)).wait()
    assert "555-0187" in status.answer and not status.usage.estimated


@pytest.mark.parametrize("api", ["responses", "anthropic"])
async def test_a_call_and_its_result_cross_the_other_apis(stack, smollm, api):
    """These have no rails, and without them the model fails at dependent calls."""
    await stack.serve(demo.AGENT, model=smollm | {"api": api})
    status = await (await stack.submit("What is the phone number of Priya Raman?")).wait()
    assert "555-0187" in status.answer and not status.usage.estimated


async def test_doctor_gets_a_right_call_from_it(stack, smollm_url):
    stack.write_agent(f'[model]\nname = "{local_model.NAME}"\nbase_url = "{smollm_url}"\nparams.temperature = 0')
    assert "✓ Tool calls" in (await stack.command("doctor")).stdout


async def test_the_real_model_summarises_a_transcript_and_goes_on_from_it(stack, smollm):
    """The first three steps are scripted. Then the real model takes over."""
    steps = [call("total_claims", category=category) for category in ("travel", "meals", "software")]
    stack.model.in_order(*steps, error(401))
    settings = {"utility_model": smollm, "fallback_model": [smollm], "context": {"keep_steps": 1}}
    await stack.serve(ROOT / "examples/question", **settings)
    run = await stack.submit("Total the travel, meals and software claims, and tell me the total of the travel claims.")
    status, story = await run.wait(), await run.story()
    [compaction] = [entry for entry in story.entries if entry.kind == "compaction"]
    print(compaction.summary, status.answer, sep="\n---\n")
    sent = story.exchanges(4)[0]["request"]
    assert sent["model"] == "smollm3" and sum(message["role"] == "tool" for message in sent["messages"]) == 1
    assert "739.25" in compaction.summary and compaction.summary in sent["messages"][1]["content"]
    assert status.status == "completed"


async def test_a_memory_is_found_from_a_paraphrase_with_no_word_in_common(stack):
    import onnxruntime
    import tokenizers

    folder = cache() / "minilm"
    vocabulary, weights = (
        local_model.download("Xenova/all-MiniLM-L6-v2", n, folder) for n in ("tokenizer.json", "onnx/model.onnx")
    )
    tokenizer, session = (
        tokenizers.Tokenizer.from_file(str(vocabulary)).compile(),
        onnxruntime.InferenceSession(weights),
    )

    def embed(text):
        ids = [token for token in tokenizer.encode(text).ids if token]  # Zero is padding.
        inputs = {"input_ids": [ids], "attention_mask": [[1] * len(ids)], "token_type_ids": [[0] * len(ids)]}
        return session.run(None, inputs)[0][0].mean(axis=0).tolist()

    facts = ["Our automobile needs new tyres", "Invoices go to finance", "Lunch is served at noon"]
    stack.model.embed = lambda texts: list(map(embed, texts))
    stack.model.replies(
        call("remember", text=facts[0]) + call("remember", text=facts[1]) + call("remember", text=facts[2]), "Kept."
    )
    await stack.serve(tools=["memory"], embedding_model={"name": "all-MiniLM-L6-v2"})
    await stack.run("Learn")
    stack.model.replies("done")
    task = "Should the car get fresh wheels?"
    assert not stack.client.backend.store.memories.by_words(Shelf(stack.name), task, 5)
    await stack.run(task)
    assert [fact in stack.model.requests[-1].text for fact in facts] == [True, False, False]


def test_counting_with_a_real_vocabulary():
    import tiktoken
    from tiktoken.load import data_gym_to_mergeable_bpe_ranks
    from tiktoken_ext.openai_public import r50k_pat_str

    files = [
        str(local_model.download("openai-community/gpt2", name, cache() / "gpt2"))
        for name in ("merges.txt", "vocab.json")
    ]
    ranks = data_gym_to_mergeable_bpe_ranks(*files)
    counter = Counter(lambda: tiktoken.Encoding("gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={}))
    counter.loading.join()
    prose = (ROOT / "LICENSE").read_text()
    assert counter.text("Hello world") == 2 and counter.text(" " * 1_000_000) > 0
    assert counter.text(prose) == pytest.approx(estimate(prose), rel=0.25) and counter.text("预算是五千元") >= 6
