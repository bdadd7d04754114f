import codecs
import os

import PIL.Image
import pytest

from perdure import NotHappened, ToolError
from perdure.tools.results import fitting_chars
from perdure.toolsets.files import edit_file, proposed_change, read_file, search_files, write_file
from tests.toolsets.workspace import put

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


def test_a_path_that_takes_the_workspace_for_the_root_is_read_and_not_written(context):
    (context.workspace / "claims-of-march.txt").write_text("C-103")
    assert read_file(context, "/claims-of-march.txt") == "C-103"
    with pytest.raises(ToolError, match=r"outside the workspace\. Did you mean claims-of-march\.txt"):
        write_file(context, "/claims-of-march.txt", "x")
    assert read_file(context, "/workspace/claims-of-march.txt") == "C-103"
    assert search_files(context, "C-1", path="/workspace/claims-of-march.txt") == "claims-of-march.txt:1: C-103"


@pytest.mark.parametrize(
    ("path", "advice"),
    [("/path/to/a.txt", "Did you mean a.txt?"), ("/path/to/b.txt", "Use a relative path"), ("../b.txt", "Only paths")],
)
def test_a_made_up_folder_gets_advice(context, path, advice):
    (context.workspace / "a.txt").write_text("a")
    with pytest.raises(ToolError, match=advice):
        read_file(context, path)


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


def test_an_edit_with_the_wrong_spacing_is_told_where_to_look(context):
    (context.workspace / "f").write_text("a\nb\nif x:\n\n\ty()\n")
    with pytest.raises(ToolError, match="different spacing, at line 3"):
        edit_file(context, "f", "if x:\n    y()", "new")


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
    for path, why in [("binary", "not text"), ("pipe", "not a file"), ("none", "no file")]:
        with pytest.raises(ToolError, match=why):
            read_file(context, path)


def test_a_small_file_comes_back_with_nothing_added(context):
    put(context, "f", "one\r\ntwo")
    assert (type(text := read_file(context, "f")), text) == (str, "one\ntwo")


def test_a_range_says_which_lines_it_is_and_how_to_go_on(context):
    put(context, "f", "x\n" * 5644)
    assert read_file(context, "f", limit=400).note == "[This is lines 1-400 of 5,644. Go on with offset=401.]"
    assert read_file(context, "f", offset=5640).note == "[This is lines 5,640-5,644 of 5,644.]"


@pytest.mark.parametrize("line", ["an ordinary line of code", "报销单据", "", "x" * 90 + "\0" * 9])
def test_the_pages_of_a_long_file_are_never_clipped_and_make_up_the_file(context, line):
    put(context, "f", text := "".join(f"{number}{line}\n" for number in range(900)))
    context.internals.max_result_tokens, pages = 300, []
    while not pages or "Go on" in pages[-1].note:
        pages.append(read_file(context, "f", offset=1 + "".join(pages).count("\n")))
    assert "".join(pages) == text.replace("\0", "\ufffd")
    assert all(fitting_chars(page, 300) >= len(page) for page in pages)


def test_lines_are_numbered_from_the_start_of_the_file(context):
    put(context, "f", "a\nb\nc\n")
    assert read_file(context, "f", offset=2, numbered=True) == "2\tb\n3\tc\n"


def test_a_folder_gives_its_listing(context):
    put(context, "src/b.py", "")
    put(context, "src/a/deep.py", "")
    assert read_file(context, "src") == "a/\nb.py\n"


def test_a_misspelt_name_gets_the_nearest(context):
    put(context, "src/report.txt", "")
    with pytest.raises(ToolError, match="Did you mean src/report"):
        read_file(context, "src/reprot.txt")


def test_an_image_comes_back_as_an_image(context):
    PIL.Image.new("RGB", (4, 4)).save(file := context.workspace / "photo.PNG")
    assert read_file(context, "photo.PNG").data == file.read_bytes()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("姓名,金额\n张三,100\n", "gb18030"),
        ("你好\n世界\n", "gb18030"),
        ("£3", "cp1252"),
        ("£3\n", "cp1252"),
        ("Müller;12,50 €\n", "cp1252"),
        ("x,1\n" * 100 + "José,£3\n", "cp1252"),
        ("名前,金額\n田中,100\n", "cp932"),
        ("이름,금액\n김철수,100\n", "cp949"),
        ("Имя,Сумма\nИван,100\n", "cp1251"),
        ("name\nŁukasz Żółć\n", "cp1250"),
        ("item,price\ntea,£3.50\ncake,£2.10\n", "cp1252"),
        ("name,total\nZoë,100\n", "utf-16-le"),
    ],
    ids=lambda value: ascii(value[:9]),
)
def test_a_short_legacy_file_is_read_rightly_and_its_encoding_is_named(context, text, encoding):
    put(context, "f", text.encode(encoding))
    assert (result := read_file(context, "f")) == text
    assert f"Read as {encoding}, which is a guess" in result.note


def test_a_name_that_was_saved_with_its_accents_apart_is_found_and_gets_no_twin(context):
    (folder := context.workspace / "Re\u0301sume\u0301s").mkdir()
    (folder / "Zoe\u0308.txt").write_text("a\n")
    assert read_file(context, "Résumés/Zoë.txt") == "a\n"
    write_file(context, "Résumés/Zoë.txt", "b\n")
    assert [file.read_text() for file in context.workspace.glob("R*/*")] == ["b\n"]


def test_utf_16_that_is_also_valid_utf_8_gets_advice_that_works(context):
    put(context, "f", "Ada,100\n".encode("utf-16-le"))
    assert "If it is UTF-16, name its `encoding`" in read_file(context, "f").note
    assert read_file(context, "f", encoding="utf-16-le") == "Ada,100\n"


def test_a_named_encoding_overrides_the_guess(context):
    put(context, "f", "Łódź\n".encode("cp1250"))
    assert read_file(context, "f", encoding="windows-1250") == "Łódź\n"


def test_a_log_with_a_bad_byte_can_be_read_as_utf_8(context):
    put(context, "f", "日志\n".encode() + b"\x81\n")
    assert (result := read_file(context, "f", encoding="utf-8")) == "日志\n\ufffd\n"
    assert "do not fit" in result.note


@pytest.mark.parametrize("encoding", ["klingon", "hex", "a\0"])
def test_an_unknown_encoding_is_an_error(context, encoding):
    put(context, "f", "x")
    with pytest.raises(ToolError, match="no encoding"):
        read_file(context, "f", encoding=encoding)


def test_replace_all_changes_each_place_and_takes_the_new_text_as_it_is(context):
    file = put(context, "f", "a = 1\r\nb = a\r\n")
    assert edit_file(context, "f", "a", r"\1", replace_all=True) == "Edited f in 2 places, at lines 1, 2."
    assert file.read_bytes() == b"\\1 = 1\r\nb = \\1\r\n"


def test_line_ends_that_are_kept_are_named_and_can_be_changed(context):
    file = put(context, "run.sh", "#!/bin/sh\r\nls\r\n")
    assert "CRLF" in write_file(context, "run.sh", "#!/bin/sh\nls\n")
    assert "stay CRLF" in edit_file(context, "run.sh", "\r\n", "\n", replace_all=True)
    assert write_file(context, "run.sh", "#!/bin/sh\nls\n", line_ends="LF") == "Wrote run.sh."
    assert file.read_bytes() == b"#!/bin/sh\nls\n"


def test_an_encoding_that_is_kept_is_named_and_can_be_changed(context):
    file = put(context, "f", "a\n".encode("utf-16"))
    assert "utf-16-le with a BOM" in write_file(context, "f", "b\n")
    write_file(context, "f", "→\n", encoding="utf-8")
    assert file.read_bytes() == "→\n".encode()
    write_file(context, "f", "→\n", encoding="utf-8-sig")
    assert file.read_bytes() == "→\n".encode("utf-8-sig")


@pytest.mark.parametrize("change", [lambda c: write_file(c, "f", "b"), lambda c: edit_file(c, "f", "a", "b")])
def test_a_read_only_file_is_left_alone(context, change):
    (file := put(context, "f", "a")).chmod(0o444)
    with pytest.raises(ToolError, match="read-only"):
        change(context)
    assert file.read_text() == "a"


def test_a_write_says_that_it_parted_a_hard_link(context):
    (context.workspace / "twin").hardlink_to(put(context, "f", "a"))
    assert "hard link" in write_file(context, "f", "b")


def test_a_write_says_that_it_replaced_what_was_not_text(context):
    put(context, "f", bytes(range(256)))
    assert "was not text" in write_file(context, "f", "b")


def test_a_write_moves_the_time_that_make_goes_by(context):
    os.utime(file := put(context, "f", "a"), (1, 1))
    write_file(context, "f", "")
    assert file.stat().st_mtime > 1


@pytest.mark.parametrize(
    ("name", "arguments", "change"),
    [
        ("edit_file", {"path": "f", "old": "b", "new": "c"}, ("a\na\nb\n", "a\na\nc\n")),
        ("edit_file", {"path": "f", "old": "a", "new": "", "replace_all": True}, ("a\na\nb\n", "\n\nb\n")),
        ("write_file", {"path": "f", "content": "x"}, ("a\na\nb\n", "x")),
        ("write_file", {"path": "new/f", "content": "x"}, ("", "x")),
        ("edit_file", {"path": "f", "old": "a", "new": "c"}, None),
        ("edit_file", {"path": "none", "old": "a", "new": "c"}, None),
        ("write_file", {"path": "../f", "content": "x"}, None),
        ("write_file", {"path": "a\0", "content": "x"}, None),
        ("write_file", {"path": 5}, None),
        ("write_file", {"path": ".", "content": "x"}, None),
        ("terminal", {"command": "ls"}, None),
    ],
)
def test_a_change_can_be_worked_out_without_being_made(context, name, arguments, change):
    file = put(context, "f", "a\na\nb\n")
    assert proposed_change(name, arguments, context.workspace) == change
    assert [(path, path.read_text()) for path in context.workspace.iterdir()] == [(file, "a\na\nb\n")]


def test_an_edit_names_a_difference_that_nobody_can_see(context):
    put(context, "f", "Jose\u0301\u00a0Ortega")
    with pytest.raises(ToolError, match="no-break spaces or in how accents"):
        edit_file(context, "f", "Jos\u00e9 Ortega", "x")
