import codecs
import os

import pytest

from perdure import NotHappened, ToolError
from perdure.toolsets.files import edit_file, read_file, search_files, write_file

ENGLISH, CHINESE = (
    "Café menu, with crème brûlée\nprice: 5\nend\n",
    "这是一个关于报销的文件，请仔细阅读。\nprice: 5\n结束\n",
)


def test_no_path_leads_out_of_the_workspace(context):
    (secret := context.workspace.parent / "secret").write_text("secret")
    (context.workspace / "link").symlink_to(secret)
    (context.workspace / "folder").symlink_to(secret.parent)
    (context.workspace / "dangling").symlink_to(secret.parent / "new")
    for path in ("../secret", str(secret), "link", "folder/secret", "dangling"):
        for use in (read_file, lambda c, p: write_file(c, p, "x"), lambda c, p: edit_file(c, p, "secret", "x")):
            with pytest.raises(ToolError, match="outside the workspace"):
                use(context, path)
    assert search_files(context, "secret") == "" and secret.read_text() == "secret"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "mark", "encoding"),
    [
        (CHINESE, b"", "utf-8"),
        (CHINESE, codecs.BOM_UTF8, "utf-8"),
        (CHINESE, codecs.BOM_UTF16_LE, "utf-16-le"),
        (CHINESE, codecs.BOM_UTF16_BE, "utf-16-be"),
        (CHINESE, b"", "gbk"),
        (ENGLISH, b"", "cp1252"),
    ],
)
def test_a_file_keeps_its_encoding_line_ends_and_mode(context, text, mark, encoding, newline):
    def saved(content):
        return mark + content.replace("\n", newline).encode(encoding)

    (file := context.workspace / "f").write_bytes(saved(text))
    file.chmod(0o751)
    assert read_file(context, "f") == text
    edit_file(context, "f", "\r\nprice: 5\n", "\nprice: 6\nnew\n")
    assert file.read_bytes() == saved(text.replace("5", "6\nnew"))
    write_file(context, "f", "\ufeff" + text * 2)
    assert file.read_bytes() == saved(text * 2) and file.stat().st_mode & 0o777 == 0o751


@pytest.mark.parametrize(
    ("old", "why"),
    [("aa", "more than once"), ("x", "lines 2, 3"), ("zzz", "not found"), ("x  = 1", "different spacing")],
)
def test_an_edit_changes_one_exact_match_or_says_why_not(context, old, why):
    (file := context.workspace / "f").write_text(before := "aaa\nx = 1\nx = 2\n")
    with pytest.raises(ToolError, match=why):
        edit_file(context, "f", old, "new")
    assert file.read_text() == before


def test_mixed_line_ends_elsewhere_are_left_alone(context):
    (file := context.workspace / "f").write_bytes(b"a\r\nb\nc\r\n")
    edit_file(context, "f", "c", "d")
    assert file.read_bytes() == b"a\r\nb\nd\r\n"


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(context, monkeypatch):
    write_file(context, "deep/f", "old")
    monkeypatch.setattr(os, "fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        write_file(context, "deep/f", "new")
    assert [(path.name, path.read_text()) for path in (context.workspace / "deep").iterdir()] == [("f", "old")]


def test_a_write_knows_afterwards_whether_it_happened(context):
    (file := context.workspace / "f").write_text("old")
    with pytest.raises(NotHappened):
        write_file.reconciler(context, "f")
    context.internals.keep_note = lambda note: setattr(context.internals, "note", note)
    write_file(context, "f", "new")
    assert write_file.reconciler(context, "f") == "Wrote f."
    file.write_text("someone else's")
    assert write_file.reconciler(context, "f") is None
    file.write_text("old")
    with pytest.raises(NotHappened):
        write_file.reconciler(context, "f")


def test_reading_and_searching(context):
    write_file(context, "src/a.py", "one\nTwo (2)\nthree\n")
    write_file(context, ".git/config", "two")
    (context.workspace / "binary").write_bytes(bytes(range(256)) + b"two")
    os.mkfifo(context.workspace / "pipe")
    assert read_file(context, "src/a.py", offset=2, limit=1) == "Two (2)\n"
    assert search_files(context, "^two") == search_files(context, "two (") == "src/a.py:2: Two (2)"
    assert search_files(context, glob="**/*.py") == "src/a.py"
    for path, why in [("binary", "not text"), ("pipe", "not a file"), ("src", "not a file"), ("none", "no file")]:
        with pytest.raises(ToolError, match=why):
            read_file(context, path)
