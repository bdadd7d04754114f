import threading

import pytest
import tiktoken

from perdure.models.counting import Counter, corrected, estimate
from perdure.models.messages import ModelMessage, ToolSpec
from perdure.protocol.transcript import Reply


def bytewise():
    ranks = {bytes([byte]): byte for byte in range(256)}
    return tiktoken.Encoding(
        "bytes", pat_str=r"\s+(?!\S)|\s+|\S+", mergeable_ranks=ranks, special_tokens={"<|endoftext|>": 256}
    )


def test_the_estimate_knows_that_chinese_is_dense():
    assert (estimate("word " * 80), estimate("预算" * 50)) == (100, 100)


def test_no_count_waits_for_the_vocabulary_or_fails_without_it():
    arrived = threading.Event()
    counter = Counter(lambda: arrived.wait() and bytewise())
    assert counter.text("abcdefgh") == 2
    arrived.set()
    counter.loading.join()
    assert counter.text("abcdefgh") == 8
    offline = Counter(lambda: 1 / 0)
    offline.loading.join()
    assert offline.text("abcdefgh") == 2


def test_special_tokens_and_a_million_spaces_are_only_text():
    counter = Counter(bytewise)
    counter.loading.join()
    assert (counter.text("<|endoftext|>"), counter.text(" " * 1_000_000)) == (13, 1_000_000)


def test_tool_schemas_are_counted(model):
    hello, tool = [ModelMessage("user", "hi")], ToolSpec(name="t", description="word " * 80, parameters={})
    assert Counter().request(hello, [tool]) > Counter().request(hello, []) + 100


@pytest.mark.parametrize(("reported", "expected"), [(0, 2000), (1500, 3000), (800, 1600), (100, 2000), (5000, 7000)])
def test_the_servers_count_corrects_ours_unless_it_looks_truncated(reported, expected):
    assert corrected(2000, Reply(counted_tokens=1000, reported_tokens=reported)) == expected
