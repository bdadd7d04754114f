"""`make bench` loses nothing to a scenario that fails or hangs."""

import sys

import psutil

from benchmarks.__main__ import run_missing


def python(code):
    return [sys.executable, "-c", code]


def test_only_what_has_no_result_is_run_again(tmp_path, capsys):
    wanted = {"bad": python("print('half'); exit(3)"), "good": python("print('7 ms')")}
    assert run_missing(wanted, tmp_path) == ["bad"]
    assert [each.name for each in tmp_path.glob("*.txt")] == ["good.txt"]
    capsys.readouterr()
    assert run_missing({"bad": python("print('whole')"), "good": python("exit(1)")}, tmp_path) == []
    assert {"whole", "7 ms"} <= set(capsys.readouterr().out.splitlines())


def test_one_that_hangs_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.__main__._CLEANUP_SECONDS", 0)
    assert run_missing({"hung": ["sleep", "600"]}, tmp_path, seconds=0) == ["hung"]
    assert not psutil.wait_procs([each for each in psutil.Process().children() if each.name() == "sleep"], 60)[1]
