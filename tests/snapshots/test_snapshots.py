"""Snapshots and undoing, on real folders and both kinds of store."""

import os
import shutil
import subprocess
from contextlib import closing
from itertools import count

import pytest
import sqlalchemy as sql
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from perdure.masking import Secrets
from perdure.snapshots import scanner
from perdure.snapshots.history import Edit, net_changes
from perdure.snapshots.recorder import Recorder
from perdure.snapshots.restore import undo
from perdure.snapshots.trees import free_unused
from perdure.snapshots.unified import is_spelled_out, unified
from perdure.store import Store, tables
from tests.helpers import tree_of


class Bench:
    """A workspace, and a run's calls in it as shell commands."""

    def __init__(self, store, folder):
        self.store, self.folder, self.edits, self._keys = store, folder, [], count()
        self.recorder = Recorder(store, Secrets())

    def person(self, command):
        subprocess.run(["sh", "-ec", command], cwd=self.folder, check=True)

    def begin(self):
        return self.recorder.begin("uid", 0, "1.1", f"{self.folder} {next(self._keys)}", 0, self.folder)

    def call(self, command):
        row = self.begin()
        self.person(command)
        self.edits.append(Edit(len(self.edits) + 1, self.recorder.end(row)))

    def undo(self):
        return undo(self.recorder.trees, self.edits, self.begin().before, self.folder)

    def diff(self):
        trees = self.recorder.trees
        return "".join(part for each in net_changes(trees, self.edits) if each.is_held for part in unified(trees, each))

    def blobs(self):
        return self.store.database.read(lambda db: db.scalar(sql.select(sql.func.count()).select_from(tables.blobs)))


@pytest.fixture
def bench(tmp_path, quick_home):
    with closing(Store()) as store:
        yield Bench(store, tmp_path)


START = """
mkdir -p src/deep empty nested/.git; echo one > src/a; echo two > src/deep/b; printf 'x\\r\\n' > dos; echo 1 > nested/c
echo key > private; chmod 600 private; echo run > tool; chmod 4755 tool; ln -s src/a link; chmod 750 src/deep
"""


@pytest.mark.parametrize(
    "command",
    [
        "sed -i s/one/uno/ src/a; echo new > src/new; chmod 644 private",
        "rm -rf src empty link tool",
        "rm -r src; echo file > src; rm dos; mkdir dos; echo in > dos/in",
        "rm link; echo real > link; rm private; ln -s /etc/hostname private",
        "mv src moved; ln -s moved src",
        "echo in > src/deep/new; chmod 555 src/deep",
        "echo 2 > nested/c; printf x > \"$(printf 'bad\\377name\\nline')\"",
    ],
)
def test_undo_restores_every_byte_and_mode(bench, command):
    bench.person(START)
    before = tree_of(bench.folder)
    bench.call(command)
    assert tree_of(bench.folder) != before
    assert bench.undo().kept == {}
    assert tree_of(bench.folder) == before


NAMES = st.sampled_from(["a", "b", "a/a", "a/b", "a/a/a", "b/a"])
COMMANDS = st.one_of(
    st.builds("rm -rf {}".format, NAMES),
    st.builds("mkdir -p {}".format, NAMES),
    st.builds("echo {} > {}".format, st.integers(0, 2), NAMES),
    st.builds("mv {} {}".format, NAMES, NAMES),
    st.builds("ln -s {} {}".format, NAMES, NAMES),
    st.builds("chmod {} {}".format, st.sampled_from([700, 755]), NAMES),
).map("({}) 2>/dev/null || true".format)


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(COMMANDS, max_size=6), st.lists(COMMANDS, min_size=1, max_size=6))
def test_any_calls_can_be_undone(bench, tmp_path_factory, start, calls):
    bench = Bench(bench.store, tmp_path_factory.mktemp("any"))
    bench.person("\n".join(["mkdir a; echo 0 > a/b", *start]))
    before = tree_of(bench.folder)
    for command in calls:
        bench.call(command)
    bench.undo()
    assert tree_of(bench.folder) == before


def test_what_a_person_did_survives(bench):
    bench.person("echo 0 > both; echo 0 > between; echo 0 > theirs")
    bench.call("echo run > both; echo run > between; mkdir made; echo run > made/run")
    bench.person("echo person > between")
    bench.call("echo again >> between")
    bench.person("echo person >> both; echo person > theirs; echo person > made/person")
    undone = bench.undo()
    assert {name: text for name, (_, text) in tree_of(bench.folder).items() if text} == {
        "both": b"run\nperson\n",
        "between": b"person\n",
        "theirs": b"person\n",
        "made/person": b"person\n",
    }
    assert list(undone.kept) == ["between", "both", "made"]
    assert "+person" not in bench.diff()


def test_undo_deletes_nothing_that_no_snapshot_holds(bench):
    bench.person("echo data/ > .gitignore; mkdir data; echo rows > data/db")
    bench.call("echo '*.log' > .gitignore; echo text > new.log")
    assert list(bench.undo().kept) == ["data", "new.log"]
    assert (bench.folder / "data/db").read_text() == "rows\n"
    assert (bench.folder / "new.log").exists()


@pytest.mark.parametrize("line", ["bin\\", "!", "[z-a]"])
def test_a_line_of_gitignore_that_makes_no_sense_is_passed_over(bench, line):
    (bench.folder / ".gitignore").write_text(f"{line}\n*.log\n")
    bench.call("echo text > new.txt; echo text > new.log")
    undone = bench.undo()
    assert (undone.deleted, list(undone.kept)) == (["new.txt"], ["new.log"])


def test_undo_does_not_write_through_a_link(bench, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    bench.person("mkdir src; echo 1 > src/a")
    bench.call("rm src/a")
    bench.person(f"rmdir src; ln -s {outside} src")
    assert list(bench.undo().kept) == ["src/a"]
    assert tree_of(outside) == {}


def test_what_is_left_out_is_listed_and_never_stored(bench, monkeypatch):
    os.environ.update(A_TOKEN="t0ken-0f-the-w0rker")
    monkeypatch.setattr(scanner, "MAX_SNAPSHOT_FILE_BYTES", 100)
    bench.person("mkdir .git; echo '*.db' > .gitignore; touch a.db; mkfifo pipe; seq 100 > big; echo $A_TOKEN > env")
    row = (recorder := Recorder(bench.store, Secrets())).begin("uid", 0, "1.1", "key", 0, bench.folder)
    assert dict(recorder.trees.left_out(row.before)) == {
        ".git": "ignored",
        "a.db": "ignored",
        "big": "too large",
        "env": "holds a secret",
        "pipe": "not a regular file",
    }
    assert [recorder.holds(row, bench.folder / name) for name in (".gitignore", "a.db", "env")] == [True, False, False]
    assert bench.blobs() == 2


def test_a_store_inside_the_workspace_is_no_part_of_it(tmp_path):
    os.environ.update(PERDURE_HOME=str(tmp_path / "home"))
    with closing(Store(f"sqlite:///{tmp_path}/store.db")) as store:
        (bench := Bench(store, tmp_path)).call("echo 1 > a; echo 1 > home/b")
        assert [change.path for change in net_changes(bench.recorder.trees, bench.edits)] == ["a"]


def test_the_diff_is_one_that_git_applies(bench, tmp_path_factory):
    bench.person(START + "rm -r nested; printf end > bare; echo 1 > 'two words'")
    copy = shutil.copytree(bench.folder, tmp_path_factory.mktemp("copy") / "copy", symlinks=True)
    bench.call("sed -i s/one/uno/ src/a; printf 'y\\r\\n' >> dos; printf more >> bare; rm src/deep/b link")
    bench.call("echo 2 >> 'two words'; echo 你好 > 'new\"é'; chmod 755 src/a; ln -s dos link; touch src/deep/blank")
    subprocess.run(["git", "apply"], input=bench.diff().encode(), cwd=copy, check=True, capture_output=True)
    contents = [{name: text for name, (_, text) in tree_of(folder).items()} for folder in (copy, bench.folder)]
    assert contents[0] == contents[1]


def test_files_that_a_printed_diff_cannot_give_exactly_are_known(bench):
    bench.person(r"printf 'caf\351' > moded; printf 'caf\351' > gone")
    bench.call(r"printf 'caf\351' > legacy; printf 'a\fb' > paged; chmod 700 moded; rm gone")
    bench.call(r"printf 'café\t\r\n' > plain; printf '\0\351' > binary; mkdir folder")
    changes = net_changes(trees := bench.recorder.trees, bench.edits)
    assert [change.path for change in changes if is_spelled_out(trees, change)] == ["gone", "legacy", "paged"]


def test_an_unchanged_file_is_not_read_again_and_a_changed_one_is(bench, monkeypatch):
    monkeypatch.setattr(scanner, "_SETTLED_NANOSECONDS", -(10**9))
    bench.person("echo 1 > same; echo 1 > changed")
    bench.begin()
    opened, really_open = [], scanner._open_as_it_is
    monkeypatch.setattr(scanner, "_open_as_it_is", lambda *given: opened.append(given[0]) or really_open(*given))
    bench.call("echo 2 > new; touch -r changed new; mv new changed")
    assert opened == [str(bench.folder / "changed")]


def test_content_is_stored_once_and_freed_with_its_last_run(store, tmp_path_factory, model):
    first, second = (Bench(store, tmp_path_factory.mktemp("work")) for _ in range(2))
    first.call(START)
    stored = first.blobs()
    second.call(START)
    assert second.blobs() == stored
    free_unused(store.snapshots)
    assert first.blobs() == stored
    store.database.write(lambda db: db.execute(tables.snapshots.delete()))
    free_unused(store.snapshots)
    assert first.blobs() == 0


def test_a_sweep_during_a_snapshot_costs_it_nothing(store, tmp_path_factory, model, monkeypatch):
    bench, save, sweeps = Bench(store, tmp_path_factory.mktemp("work")), store.snapshots.save, [free_unused]
    monkeypatch.setattr(
        store.snapshots, "save", lambda *given: (sweeps and sweeps.pop()(store.snapshots)) or save(*given)
    )
    bench.person("echo precious > a")
    bench.call("rm a")
    bench.undo()
    assert (bench.folder / "a").read_text() == "precious\n"
