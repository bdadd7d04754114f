import pytest

from perdure.tools.tool import Internals, ToolContext


@pytest.fixture
def context(tmp_path):
    (workspace := tmp_path.resolve() / "workspace").mkdir()
    return ToolContext("key", "1.1", "run", workspace, 1, Internals(None, None, tmp_path / "scratch"))
