import pytest

from perdure import ToolError
from perdure.protocol.limits import MAX_RESULT_BYTES
from perdure.toolsets.files import search_files
from tests.toolsets.workspace import put


@pytest.mark.parametrize("code", ["sum(items)", "rows[0]", "a + b", "$total", "f(*args)", "x ** 2", "items)", "a?.b"])
def test_code_is_found_as_it_is_written(context, code):
    put(context, "f", line := "sum(items), rows[0], a + b, $total, f(*args), x ** 2, a?.b")
    assert search_files(context, code) == f"f:1: {line}"


@pytest.mark.parametrize("pattern", [r"(o)\1", "(?i)FO+", r"^f\w{2}$", "foo|zzz", r"^\s*foo", "[^,]*foo", r"foo\s+bar"])
def test_a_regular_expression_gives_the_line_that_is_meant(context, pattern):
    put(context, "f", "x\n\nfoo\nbar\n")
    assert search_files(context, pattern) == "f:3: foo"


@pytest.mark.parametrize(
    ("pattern", "why"), [(r"sum(\w):", "backslash"), (r"a\|b", "plain bar"), ("a(|b(", "plain text")]
)
def test_a_pattern_that_cannot_mean_what_it_seems_to_is_explained(context, pattern, why):
    put(context, "f", "def sum(a):x\n")
    assert why in search_files(context, pattern).note


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ({"glob": "*.{ts,tsx}"}, "a.ts src/[id].tsx src/b.ts src/deep/c.ts"),
        ({"glob": "src/*.ts"}, "src/b.ts"),
        ({"glob": "./src/**/*.ts"}, "src/b.ts src/deep/c.ts"),
        ({"glob": "deep/*.ts", "path": "src"}, "src/deep/c.ts"),
        ({"glob": "src/deep/*.ts", "path": "src"}, "src/deep/c.ts"),
        ({"glob": "[id].tsx"}, "src/[id].tsx"),
        ({"glob": "[ab].ts"}, "a.ts src/b.ts"),
        ({"glob": "*.md"}, "README.MD"),
        ({"glob": "!*.ts"}, "README.MD src/[id].tsx"),
        ({"path": "src/b.ts"}, "src/b.ts"),
    ],
)
def test_globs_work_as_in_a_shell(context, arguments, names):
    for name in ("a.ts", "README.MD", "src/b.ts", "src/[id].tsx", "src/deep/c.ts"):
        put(context, name, "")
    assert search_files(context, **arguments).split() == names.split()


def test_a_glob_that_matches_no_file_is_named(context):
    put(context, "a.py", "x")
    assert 'No file matches the glob "*.py,*.md"' in search_files(context, "x", glob="*.py,*.md").note


def test_a_glob_that_would_explode_is_refused(context):
    with pytest.raises(ToolError, match="too many"):
        search_files(context, glob="{a,b}" * 30)


def test_context_is_shown_as_grep_shows_it(context):
    put(context, "f", "hit\na\nhit\nb\nc\nd\nhit\n")
    expected = ["f:1: hit", "f-2- a", "f:3: hit", "f-4- b", "--", "f-6- d", "f:7: hit"]
    assert search_files(context, "hit", context=1).splitlines() == expected


def test_a_limit_counts_matches_across_files_and_says_when_there_are_more(context):
    put(context, "a", "x\nx\n")
    put(context, "b", "x\nx\n")
    assert search_files(context, "x", limit=3).splitlines()[2:] == ["b:1: x", "[There are more. Narrow the search.]"]
    assert search_files(context, "x", limit=4).splitlines()[2:] == ["b:1: x", "b:2: x"]
    assert search_files(context, "x", files_only=True) == "a\nb"


def test_a_long_line_says_that_it_was_shortened(context):
    put(context, "f", "a" * 1000 + "hit" + "b" * 1000)
    assert search_files(context, "hit").count("characters are not shown") == 2


def test_what_git_ignores_is_left_out_but_named_and_can_be_asked_for(context):
    put(context, ".gitignore", "build/\n*.log\n")
    for name in ("a.py", "app.log", "build/deep/b.py", "node_modules/c.js"):
        put(context, name, f"hit {name}")
    assert search_files(context, "hit") == "a.py:1: hit a.py"
    assert "app.log, build, node_modules" in search_files(context, "hit app").note
    assert "app.log" in search_files(context, "hit", glob="*.{py,log}").note
    found = [search_files(context, "hit", path, files_only=True) for path in ("app.log", "build", "node_modules")]
    assert found == ["app.log", "build/deep/b.py", "node_modules/c.js"]


def test_a_log_with_a_few_nuls_is_searched(context):
    put(context, "log", b"started\n\0\0\0\nERROR disk\n")
    assert search_files(context, "error") == "log:3: ERROR disk"


def test_each_file_that_is_skipped_is_named_even_if_others_match(context):
    put(context, "a", "hit")
    put(context, "blob", bytes(range(256)))
    put(context, "broken.xlsx", "hit")
    with put(context, "big.log", "").open("wb") as file:
        file.truncate(MAX_RESULT_BYTES + 1)
    assert search_files(context, "hit").note == (
        "[Skipped as over 32,000,000 bytes: big.log.] [Skipped as not text: blob.] "
        "[Skipped as unreadable (read_file says why): broken.xlsx.]"
    )


def test_a_search_that_finds_nothing_is_no_progress_whatever_it_notes(context):
    put(context, "blob", bytes(range(256)))
    assert (result := search_files(context, "hit")).note.startswith("Nothing was found.")
    assert not result.progress_key


def test_a_match_names_an_encoding_other_than_utf_8(context):
    put(context, "f", "tea,£3\n".encode("cp1252"))
    assert search_files(context, "£").note == "[Read as cp1252: f.]"


def test_differences_that_nobody_can_see_do_not_hide_a_match(context):
    put(context, name := "cafe\u0301.txt", line := "Jose\u0301\u00a0Ortega")
    assert search_files(context, "Jos\u00e9 Ortega", glob="caf\u00e9.*") == f"{name}:1: {line}"
