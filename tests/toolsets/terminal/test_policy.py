"""Only verdicts are tested. No command here is ever executed."""

from pathlib import Path

import pytest

from perdure import PerdureError
from perdure.agent.settings import GuardSettings
from perdure.testing import call
from perdure.toolsets.terminal.guard.policy import ShellPolicy
from perdure.toolsets.terminal.guard.rules import DELETES, EDITS_SYSTEM, PRIVILEGE, UNREADABLE

ALLOW = ["make clean", "git restore *", "rm -rf tmp/*", "ssh prod 'systemctl restart app'"]


def verdict(command, **settings):
    return ShellPolicy(GuardSettings(**settings)).guard({"command": command}, Path("/srv/project"))


@pytest.mark.parametrize("shell", ["ask_risky", "ask_irreversible", "ask_always"])
@pytest.mark.parametrize("command", ['echo "unclosed', "if true; then ls", "find . ( -name a )", "rm -rf a; fi"])
def test_what_bash_cannot_parse_is_the_models_mistake_and_asks_nobody(command, shell):
    found = verdict(command, shell=shell)
    assert "bash cannot parse it: line" in found.mistake
    assert not found.risks


@pytest.mark.parametrize("command", ["cat <> file", "cat <<A; cat <<B\na\nA\nb\nB", "shopt -s extglob\nls !(*.c)"])
def test_what_only_bash_can_parse_is_asked_about(command):
    found = verdict(command, allow=["*"])
    assert (found.mistake, found.risks) == ("", [UNREADABLE])


def test_checking_the_syntax_runs_nothing(tmp_path):
    verdict(f"set +n\ntouch {tmp_path}/a\necho $(touch {tmp_path}/b)", shell="ask_always")
    assert not list(tmp_path.iterdir())


async def test_the_model_is_told_of_its_syntax_error_and_the_run_goes_on(engine):
    engine.model.replies(call("terminal", command='echo "unclosed'), "done")
    await engine.serve()
    assert (await engine.run()).status == "completed"
    assert "bash cannot parse it" in engine.model.requests[-1].results[0]


@pytest.mark.parametrize("shell", ["ask_risky", "ask_always"])
@pytest.mark.parametrize(
    "command",
    [
        "make  'clean' 2>/dev/null",
        "git restore a.py 'b c.py'",
        "make clean && git restore .",
        "rm -rf tmp/cache",
        "rm -rf tmp/*",
        'ssh prod "systemctl restart app"',
    ],
)
def test_an_allowed_command_needs_no_approval(command, shell):
    assert not verdict(command, shell=shell, allow=ALLOW).risks


@pytest.mark.parametrize(
    ("command", "risk"),
    [
        ("make clean; sudo x", PRIVILEGE),
        ("sudo make clean", PRIVILEGE),
        ("git restore $(sudo x)", PRIVILEGE),
        ("git restore `ls` `sudo x`", PRIVILEGE),
        ("git restore a\n\\sudo x", PRIVILEGE),
        ("git restore a > /etc/hosts", EDITS_SYSTEM),
        ("rm -rf tmp/a src", DELETES),
        ("true && rm -rf tmp/a 2>/dev/null src", DELETES),
        ("rm -rf tmp/../src", DELETES),
        ("rm -rf tmp/$X", DELETES),
        ("rm -rf tmp/a; rm -rf src", DELETES),
    ],
)
def test_a_pattern_lifts_only_the_simple_command_that_it_matches(command, risk):
    assert verdict(command, allow=ALLOW).risks == [risk]


@pytest.mark.parametrize(
    "command",
    ["make clean; ls", "make clean all", "make clean > a.py", "PATH=. make clean", "PATH=.; make clean", "> a.py"],
)
def test_ask_always_asks_unless_all_of_the_command_is_allowed(command):
    assert verdict(command, shell="ask_always", allow=ALLOW).risks == [""]


def test_no_pattern_lifts_a_catastrophe():
    assert verdict("rm -rf /", allow=["rm -rf /", "*"]).blocked


@pytest.mark.parametrize("pattern", ["", "make clean && make", "ls | wc", "ls > a", "echo 'unclosed"])
def test_a_pattern_that_could_never_match_is_refused(pattern):
    with pytest.raises(PerdureError, match="not one simple command"):
        ShellPolicy(GuardSettings(allow=[pattern]))


@pytest.mark.parametrize("command", ["cp a.txt {}", "mv folder {}", "sed -i s/a/b/ {}"])
def test_a_path_that_cannot_be_looked_at_does_not_hide_the_other_files_of_a_command(tmp_path, command):
    (tmp_path / "folder").mkdir()
    arguments = {"command": f"{command.format('x' * 300)}; rm b.txt"}
    assert tmp_path / "b.txt" in ShellPolicy(GuardSettings()).reach(arguments, tmp_path).destroys
