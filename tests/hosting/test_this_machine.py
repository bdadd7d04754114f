"""Perdure's processes and files on one machine."""

import json
import os
import socket
import stat
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from perdure import PerdureError
from perdure.home import home
from perdure.hosting.launches import Launch
from perdure.hosting.server import EmbeddedServer, Server
from perdure.processes import may_be_at_work, this_process
from perdure.store import Store

on_linux = pytest.mark.skipif(not psutil.LINUX, reason="only Linux works out a process's start from the clock")


@pytest.fixture
def step_clock(monkeypatch):
    """A test may not set the clock. All that Linux tells of a step is that the time of the boot has moved."""
    booted_at = psutil.boot_time()
    return lambda seconds: monkeypatch.setattr(psutil._pslinux, "boot_time", lambda: booted_at + seconds)


@pytest.fixture
def embedded(tmp_path):
    before = set(psutil.Process().children())
    yield EmbeddedServer(tmp_path, Server(port=0, ui_port=0))
    for process in set(psutil.Process().children()) - before:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture
def other_process():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        yield psutil.Process(process.pid)
        process.kill()


@pytest.fixture
def open_home(tmp_path, monkeypatch):
    (folder := tmp_path / "home").mkdir()
    folder.chmod(0o755)
    monkeypatch.setenv("PERDURE_HOME", str(folder))
    monkeypatch.delenv("PERDURE_STORE", raising=False)
    umask = os.umask(0o022)
    yield folder
    os.umask(umask)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def open_to_others(paths):
    return [path.name for path in paths if mode(path) & 0o077]


@on_linux
@pytest.mark.parametrize("noted_by", ["this version", "version 0.1"])
def test_a_step_of_the_clock_starts_no_second_server(embedded, tmp_path, step_clock, noted_by):
    first = embedded.start()
    if noted_by == "version 0.1":
        noted = first.model_dump(include={"port", "ui_port", "pid", "started_at"})
        (tmp_path / "server.json").write_text(json.dumps(noted))
    step_clock(3)
    assert embedded.start().pid == first.pid
    assert embedded.stop()


def test_a_process_that_has_got_the_servers_pid_is_left_alone(embedded, tmp_path, other_process):
    (tmp_path / "server.json").write_text(json.dumps({"pid": other_process.pid, "started_at": 1.0}))
    assert not embedded.stop()
    assert other_process.is_running()


@on_linux
@pytest.mark.parametrize("seconds", [3, -3, 86_400])
def test_a_frozen_worker_is_still_known_after_a_step_of_the_clock(step_clock, seconds):
    name = this_process()
    step_clock(seconds)
    assert may_be_at_work(name)
    assert this_process() == name


@on_linux
def test_a_claim_of_version_0_1_names_its_worker_until_that_ends(other_process, step_clock):
    name = f"{socket.gethostname()} {other_process.pid} {other_process.create_time():.0f}"
    step_clock(3)
    assert may_be_at_work(name)
    other_process.kill()
    other_process.wait()
    assert not may_be_at_work(name)


def test_a_pid_that_was_used_again_is_another_worker():
    host, _, birth = this_process().rsplit(" ", 2)
    assert not may_be_at_work(f"{host} {os.getppid()} {birth}")


def test_own_files_are_private_in_a_home_that_is_not(open_home):
    home("calls")
    Launch(folder=open_home).save()
    with closing(Store()):
        assert {"store.db-wal", "store.db-shm", "calls", "launches"} <= {path.name for path in open_home.iterdir()}
        assert open_to_others(open_home.iterdir()) == []
    assert mode(open_home) == 0o755


def test_what_an_earlier_version_left_open_is_made_private(open_home):
    (users := open_home / "notes").mkdir()
    for name in ("server", "launches", "calls"):
        (open_home / name).mkdir()
    with closing(Store()):
        for path in open_home.glob("store.db*"):
            path.chmod(0o644)
        Store().close()
        assert open_to_others(open_home.iterdir()) == [users.name]


@pytest.mark.parametrize("name", ["runs.db", "link.db"])
def test_a_store_elsewhere_is_private_and_its_folder_is_left_alone(open_home, name):
    (open_home / "link.db").symlink_to("runs.db")
    with closing(Store(f"sqlite:///{open_home}/{name}")):
        assert open_to_others(open_home.iterdir()) == []
    assert mode(open_home) == 0o755


@pytest.mark.parametrize("make", [Path.mkdir, lambda path: path.write_text("Not a database. " * 100)])
def test_what_is_named_as_a_store_by_mistake_keeps_its_mode(open_home, make):
    make(path := open_home / "mine")
    before = mode(path)
    with pytest.raises(PerdureError, match="Cannot use the store"):
        Store(f"sqlite:///{path}")
    assert mode(path) == before


def test_a_folder_that_the_home_only_links_to_keeps_its_mode(open_home, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    (open_home / "server").symlink_to(disk)
    assert mode(home("server")) == 0o755


def test_temporals_database_and_log_are_private_in_any_folder(open_home, embedded, tmp_path):
    embedded.start()
    files = [path for path in tmp_path.iterdir() if path.is_file()]
    assert {"temporal.db", "server.log"} <= {path.name for path in files}
    assert open_to_others(files) == []
