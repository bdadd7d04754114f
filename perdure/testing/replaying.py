"""Saved cases as tests."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from perdure.agent import Agent
from perdure.protocol.text import visible


def replay_tests(folder: str | Path, *, agent: Agent | str | Path | None = None, times: int = 1) -> Callable[..., None]:
    """A test for pytest to run once for each saved case: `test_case = replay_tests("cases", agent="agent.toml")`.

    It asks the agent's own model, and passes if the verdict is `same`.
    """
    import pytest

    from perdure.replay.files import case_files
    from perdure.replay.running import replay_saved

    files = case_files(Path(folder).absolute())

    @pytest.mark.parametrize("case", files, ids=[file.stem for file in files])
    def test(case: Path) -> None:
        [found] = asyncio.run(replay_saved(case, agent=agent, times=times)).cases
        if found.verdict != "same":
            pytest.fail(visible(f"{found.title}: {found.verdict}\n{found.describe()}"), pytrace=False)

    return test
