from contextlib import closing

import pytest

from perdure import PerdureError
from perdure.agent import load_agent
from perdure.engine.runtime import AgentRuntime
from perdure.store import Store


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_saved_on_windows_loads_with_paths_relative_to_it(tmp_path, encoding, newline):
    text = 'name = "账本"\r\nworkspace = "runs/{run_id}"\r\n[budget]\r\ntime = "1h30m"\r\n'
    (path := tmp_path / "a.toml").write_bytes(text.replace("\r\n", newline).encode(encoding))
    agent = load_agent(path)
    assert (agent.name, agent.budget.amounts()) == ("账本", {"steps": 90, "time": 5400})
    assert agent.workspace_of("x") == tmp_path / "runs/x" and agent.workspace_of("../..").parent == tmp_path / "runs"


def test_a_python_file_may_define_the_agent(tmp_path):
    (path := tmp_path / "a.py").write_text(
        "from perdure import Agent\nagent = Agent(name='books', budget={'steps': 3})"
    )
    assert (load_agent(path).budget.steps, load_agent(path).folder) == (3, tmp_path)


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ('instuctions = "x"', 'unknown key "instuctions". Did you mean "instructions"'),
        ("[budget]\nstep = 3", 'unknown key "budget.step". Did you mean "steps"'),
        ("[tool.search]\nefect = 'read'", 'Did you mean "effect"'),
        ("[[fallback_model]]\nnme = 'x'", 'Did you mean "name"'),
        ("[guard]\ntools = []", "belongs at the top"),
        ("sandbox = true", r"belongs under \[guard\]"),
        ("name = 'a'\nreview = ", "not valid TOML.*line 2|end of document"),
        ("name = ''", "name: must be 1 to 100 printable characters"),
        ("tool = ['files']", 'Did you mean "tools"'),
        ("review = 'hard'", "review: Input should be 'off', 'reflect'"),
        ("budget.steps = 0", "budget.steps: Input should be greater than 0"),
        ("budget.time = 'soon'", "not a duration"),
        ("model.base_url = 'localhost:11434'", "model.base_url: must be a URL"),
        ("model.api_key_env = 'NOT_SET_ANYWHERE'", "not set"),
        ("[mcp.git]", "either command or url"),
        ("tools = ['file']", 'Did you mean "files"'),
        ("tools = ['none.py']", "no Python file"),
        ("tools = ['broken.py']", "broken.py does not import, at line 2: ModuleNotFoundError"),
        ("tools = ['empty.py']", "has no tools"),
        ("tools = ['files', 'twin.py']", "Two tools are named read_file"),
        ("guard.approve = ['termnal']", 'guard.approve: "termnal".*Did you mean "terminal"'),
        ("workspace = 'nowhere'", "not a folder"),
        ("output_schema = 'empty.py'", "not a JSON Schema"),
        ("checks = ['empty.py:none']", "must name a function"),
    ],
)
async def test_a_wrong_agent_file_names_the_key_or_line(quick_home, tmp_path, toml, said):
    (tmp_path / "broken.py").write_text("\nimport nonesuch")
    (tmp_path / "empty.py").write_text("")
    (tmp_path / "twin.py").write_text("from perdure import tool\n@tool\ndef read_file(): ...")
    (tmp_path / "agent.toml").write_text(toml)
    with pytest.raises(PerdureError, match=said), closing(Store()) as store:
        async with AgentRuntime.open(load_agent(tmp_path), store):
            pass
