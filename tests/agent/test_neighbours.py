"""Two agents in one process, whose folders hold modules of the same names."""

import subprocess
import sys

import pytest

from perdure.testing import call, until

ASK_EACH = """
import sys
from pathlib import Path
from perdure.agent import load_agent, load_module
folders = [load_agent(Path(name)).folder for name in sys.argv[1:]]
modules = [load_module(folder / "tools.py") for folder in folders]
print(*[module.whose() for module in reversed(modules)][::-1])
"""
WHOSE = "\ndef whose(): return NAME"
LAYOUTS = {
    "a module": {"tools.py": "from config import NAME" + WHOSE, "config.py": "NAME = '$'"},
    "inside a function": {"tools.py": "def whose():\n import config\n return config.NAME", "config.py": "NAME = '$'"},
    "through a module that only one has": {
        "tools.py": "from only_$ import NAME" + WHOSE,
        "only_$.py": "from config import NAME",
        "config.py": "NAME = '$'",
    },
    "through a package that only one has": {
        "tools.py": "from only_$.deep import whose",
        "only_$/__init__.py": "",
        "only_$/deep.py": "def whose():\n from config import NAME\n return NAME",
        "config.py": "NAME = '$'",
    },
    "a package": {
        "tools.py": "import shop.api\ndef whose(): return shop.api.NAME",
        "shop/__init__.py": "",
        "shop/api.py": "from .keys import NAME",
        "shop/keys.py": "from shop import config as c\nNAME = c.NAME",
        "shop/config.py": "NAME = '$'",
    },
    "a folder with no __init__": {"tools.py": "from lib.config import NAME" + WHOSE, "lib/config.py": "NAME = '$'"},
    "tools.py itself": {"tools.py": "NAME = '$'\ndef whose():\n import tools\n return tools.NAME"},
    "pickled": {
        "tools.py": "import pickle, config\ndef whose(): return pickle.loads(pickle.dumps(config.Shop())).name",
        "config.py": "class Shop: name = '$'",
    },
}


def lay_out(folder, files):
    for name, text in {"agent.toml": "", **files}.items():
        (path := folder / name.replace("$", folder.name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace("$", folder.name))


def printed(folder, *arguments, program=ASK_EACH):
    done = subprocess.run([sys.executable, "-c", program, *arguments], cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_agent_imports_its_own_modules(tmp_path, layout):
    for name in "abc":
        lay_out(tmp_path / name, LAYOUTS[layout])
    assert printed(tmp_path, *"abc") == list("abc")


def test_so_it_does_when_python_was_started_in_the_other_agents_folder(tmp_path):
    for name in "ab":
        lay_out(tmp_path / name, LAYOUTS["a module"])
    assert printed(tmp_path / "b", "../a", ".") == ["a", "b"]


def test_a_later_package_does_not_displace_a_folder_with_no_init(tmp_path):
    files = {"tools.py": "def whose():\n from lib.config import NAME\n return NAME", "lib/config.py": "NAME = '$'"}
    lay_out(tmp_path / "a", files)
    lay_out(tmp_path / "b", files | {"lib/__init__.py": ""})
    assert printed(tmp_path, *"ab") == ["a", "b"]


def test_a_neighbour_never_hides_an_installed_module(tmp_path):
    for name in "ab":
        lay_out(tmp_path / name, {"tools.py": "import yaml\ndef whose(): return yaml.safe_load('$')", "yaml.py": "1/0"})
    assert printed(tmp_path, *"ab") == ["a", "b"]


def test_a_module_whose_name_is_free_is_shared_with_the_program_that_serves(tmp_path):
    for name in "ab":
        lay_out(tmp_path / name, {"tools.py": "import db_$\ndef whose(): return db_$.NAME", "db_$.py": "NAME = '$'"})
    program = ASK_EACH + "import db_b; db_b.NAME = 'patched'; print(modules[1].whose())"
    assert printed(tmp_path, *"ab", program=program) == ["a", "b", "patched"]


def test_one_agents_folders_share_their_modules(tmp_path):
    files = {
        "tools.py": WHOSE + "\nNAME = 'a'",
        "billing.py": "RATE = 7",
        "more/billing.py": "from billing import RATE",
    }
    lay_out(tmp_path / "a", files)
    assert printed(tmp_path, "a", program=ASK_EACH + "print(load_module(Path('a/more/billing.py')).RATE)") == ["a", "7"]


async def test_one_worker_gives_each_agent_its_own_config(stack):
    tools = "from perdure import tool\nimport config\n@tool(effect='read')\ndef whose(): return config.NAME"
    for name in "ab":
        toml = f"name = '{stack.name}-$'\ntools = ['tools.py']"
        lay_out(stack.folder / name, {"agent.toml": toml, "tools.py": tools, "config.py": "NAME = 'shop $'"})
    stack.model.script = lambda request: request.results[0] if request.results else call("whose")
    worker = stack.start("worker", "--agent", "a", "--agent", "b")
    await until(lambda: "worker ready" in worker.log.read_text())
    assert [(await stack.run(agent=f"{stack.name}-{name}")).answer for name in "ab"] == ["shop a", "shop b"]
