"""The compose file, and the build."""

import shutil
import subprocess
import sys

import yaml

from perdure.protocol.text import parse_seconds
from perdure.tools.tool import DEFAULT_TIMEOUT_SECONDS
from tests.docs.reference import every_command
from tests.helpers import ROOT


def services():
    return yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def worker():
    return services()["worker"]


def test_compose_passes_on_a_key_of_any_name_but_not_the_hosts_addresses():
    assert worker().get("env_file") == [{"path": ".env", "required": False}]
    assert all(worker()["environment"][name] for name in ("PERDURE_STORE", "TEMPORAL_ADDRESS", "PERDURE_HOME"))


def test_compose_lets_a_call_reach_its_timeout_before_it_kills_a_worker():
    default = worker()["stop_grace_period"].rpartition(":-")[2].rstrip("}")
    assert parse_seconds(default) > DEFAULT_TIMEOUT_SECONDS


def test_compose_gives_the_web_server_the_workers_store_and_temporal_but_not_their_keys():
    web, shared = services()["web"], ("PERDURE_STORE", "TEMPORAL_ADDRESS")
    assert [web["environment"][name] for name in shared] == [worker()["environment"][name] for name in shared]
    assert [each["path"] for each in web["env_file"]] == ["hooks.env"]
    name, *arguments = web["command"]
    assert web["ports"] == [f"127.0.0.1:8400:{every_command()[name].make_context(name, arguments).params['port']}"]


def test_a_clone_without_links_fails_the_build_and_says_why(tmp_path):
    (tmp_path / "perdure").mkdir()
    for name in ("workflows", "activities"):
        (tmp_path / "perdure" / name).write_text(f"../{name}")  # What git leaves in place of a link.
    shutil.copy(ROOT / "setup.py", tmp_path)
    done = subprocess.run([sys.executable, "setup.py", "bdist_wheel"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode
    assert "core.symlinks=true" in done.stderr
