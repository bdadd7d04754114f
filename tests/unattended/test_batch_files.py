"""A batch's file as people save it gives the tasks of a clean one, or a message. Its results hold no formula."""

import csv
import io
import json
import unicodedata
from datetime import date

import pytest
from openpyxl import Workbook, load_workbook

from perdure import BatchResult, PerdureError
from perdure.client.batches import reading as batch_input
from perdure.client.batches.writing import WRITERS, check_output
from perdure.protocol.batch import RowTemplate, column_key

TEMPLATE = "Refund {amount} of {order} to {customer}"
CLEAN = 'order,customer,amount\n007,Zoë Müller,12.50\nA-2,"Peña, José",7\nA-3,"Ann ""Al"" Lee",19.99\n'
TASKS = ["Refund 12.50 of 007 to Zoë Müller", "Refund 7 of A-2 to Peña, José", 'Refund 19.99 of A-3 to Ann "Al" Lee']
LINES = (
    '{"order": "007", "customer": "Zoë Müller", "amount": 12.50}\n'
    '{"Amount": 7, "order": "A-2", "customer": "Pe\\u00f1a, José", "more": [1]}\n'
    '{"order": "A-3", "customer": "Ann \\"Al\\" Lee", "amount": "19.99"}\n'
)


def parted_by(delimiter, **options):
    csv.writer(text := io.StringIO(), delimiter=delimiter, **options).writerows(csv.reader(io.StringIO(CLEAN)))
    return text.getvalue()


def tasks_of(path, content=None, template=TEMPLATE):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = batch_input.read_table(path, parsed := RowTemplate(template))
    return [parsed.fill(list(map(column_key, table.columns)), cells) for cells in table.rows]


SAVED = {
    "clean.csv": CLEAN,
    "semicolons.csv": parted_by(";"),
    "tabs.tsv": parted_by("\t"),
    "pipes.txt": parted_by("|"),
    "all-quoted.csv": parted_by(",", quoting=csv.QUOTE_ALL),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf-16.txt": parted_by("\t").encode("utf-16"),
    "windows.csv": parted_by(";").encode("cp1252"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "accents-apart.csv": unicodedata.normalize("NFD", CLEAN),
    "title.csv": "Orders, March;;\n;;\n" + parted_by(";"),
    "sep-line.csv": "sep=;\n" + parted_by(";"),
    "empty-rows.csv": CLEAN.replace("\n", "\n\n,,\n \n"),
    "empty-column.csv": CLEAN.replace("\n", ",\n"),
    "header-case.csv": CLEAN.replace("order,customer", " ORDER , Customer"),
    "header-again.csv": CLEAN.replace("A-3", "order,customer,amount\nA-3"),
    "fenced.csv": f"```csv\n{CLEAN}```\n",
    "padded.csv": CLEAN.replace("Müller", "Müller\0\0"),
    "clean.jsonl": LINES,
    "padded.jsonl": LINES.replace("Müller", "Müller\\u0000"),
    "windows.jsonl": LINES.replace("\n", "\r\n \r\n").encode("utf-8-sig"),
    "utf-16.jsonl": LINES.encode("utf-16"),
    "fenced.txt": f"```json\n{LINES}```",
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_same_tasks(tmp_path, name):
    assert tasks_of(tmp_path / name, SAVED[name]) == TASKS


@pytest.mark.parametrize(
    ("content", "template", "tasks"),
    [
        ("question\nWhy, and how; when?\n", "{question}", ["Why, and how; when?"]),
        ("Order\n\norder,n\nA-1,2\n", "Check {order}", ["Check A-1"]),
        ('a,b\n{b},"x\r\ny"\n', "{{{a}}} {b}", ["{{b}} x\ny"]),
        ("Order  No.,a.b\n1,2\n", "{order no.} {A.B}", ["1 2"]),
        ("firm,land\nShell,NL\nTotal,FR\n", "{firm}", ["Shell", "Total"]),
        ("id,name\n,Ann\n2,Bo\n3,Cy\n", "{name}", ["Ann", "Bo", "Cy"]),
        ('{"a": null, "b": {"c": [1.5, "é"]}}', "{a}|{b}", ['|{"c": [1.5, "é"]}']),
    ],
)
def test_cells_reach_the_task_as_they_are(tmp_path, content, template, tasks):
    assert tasks_of(tmp_path / "rows.txt", content, template) == tasks


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN.replace("amount", "sum"), r"template's \{amount\}. The columns are: order, customer, sum"),
        ("a.csv", CLEAN + "Total,,39.49\n", "line 5: this looks like a row of totals"),
        ("a.csv", CLEAN.replace("007", ",,EUR\n007"), "line 2: this looks like the columns' units"),
        ("a.csv", CLEAN + "A-4,Lee, Ann,3\n", "line 5: there are more cells than the 3 of the header"),
        ("a.csv", CLEAN + 'A-4,"Lee,3\nA-5,Bo,4\n', "line 5: .* a quote that is not closed"),
        ("a.csv", CLEAN.replace("amount", "amount,Order"), 'two columns are called "order"'),
        ("a.csv", "order,customer,amount\n", "no row below the header"),
        ("a.csv", "", "it is empty"),
        ("a.csv", None, "No such file"),
        ("a.xls", b"\xd0\xcf\x11\xe0" + bytes(range(256)), "A batch takes a CSV, xlsx or JSON Lines file"),
        ("a.jsonl", LINES + '{"order": "A-4"}', 'line 4: there is no "amount"'),
        ("a.jsonl", LINES + '{"order": "A-4', "line 4: this is not JSON"),
        ("a.json", json.dumps([{"order": "A-1"}]), "line 1: .* one object on each line"),
    ],
)
def test_a_file_that_cannot_be_read_for_sure_gets_a_message_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(PerdureError, match=message):
        tasks_of(tmp_path / name, content)


@pytest.mark.parametrize("limit", ["MAX_BATCH_ROWS", "MAX_BATCH_CELLS", "MAX_BATCH_BYTES", "MAX_TASK_BYTES"])
def test_a_file_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(batch_input, limit, 2)
    with pytest.raises(PerdureError, match="over the limit of"):
        tasks_of(tmp_path / "a.csv", CLEAN)


@pytest.mark.parametrize(("text", "message"), [("Check {order", "a lone {"), ("Check {{all}}", "names no column")])
def test_a_template_that_cannot_be_meant_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        RowTemplate(text)


def test_a_workbooks_table_is_found_below_a_title_on_a_later_sheet_and_its_faults_are_named(tmp_path):
    (workbook := Workbook()).active.append(["Notes"])
    sheet, path, template = workbook.create_sheet("March"), tmp_path / "a.xlsx", "{order} {day} {amount}"
    for row in [["Orders"], [], [None, "Order", "Day", "Amount"], [None, "007", date(2026, 3, 14), 12.5], *[[]] * 9]:
        sheet.append(row)
    sheet.append([None, "A\n2", None, 7, "a note"])
    workbook.save(path)
    assert tasks_of(path, template=template) == ["007 2026-03-14 12.5", "A\n2  7"]
    sheet["D14"] = "=D4*2"
    workbook.save(path)
    with pytest.raises(PerdureError, match="row 14: a formula has no stored value"):
        tasks_of(path, template=template)
    workbook.copy_worksheet(sheet)
    workbook.save(path)
    with pytest.raises(PerdureError, match="several sheets have these columns"):
        tasks_of(path, template=template)


POLISH = "order;customer\nA-1;Łukasz Żółć\n".encode("cp1250")


def test_a_code_page_is_guessed_and_a_named_one_overrides_that(tmp_path):
    path = tmp_path / "a.csv"
    assert tasks_of(path, POLISH, "{customer}") == ["Łukasz Żółć"]
    named = batch_input.read_table(path, RowTemplate("{customer}"), "cp1252")
    assert (named.rows[0][1], named.guessed_encoding) == ("£ukasz ¯ó³æ", None)


@pytest.mark.parametrize(("encoding", "message"), [("utf-8", "line 2: this is not utf-8"), ("klingon", "no encoding")])
def test_a_named_encoding_that_does_not_fit_is_refused(tmp_path, encoding, message):
    (path := tmp_path / "a.csv").write_bytes(POLISH)
    with pytest.raises(PerdureError, match=message):
        batch_input.read_table(path, RowTemplate("{customer}"), encoding)


def test_a_very_long_cell_is_read(tmp_path):
    assert tasks_of(tmp_path / "a.csv", f"text,n\n{'x' * 150_000},1\n", "{text}") == ["x" * 150_000]


@pytest.mark.parametrize(
    ("content", "start", "is_guessed"),
    [
        ("order,customer\nA-1,Łukasz\n".encode("utf-8-sig"), "\ufefforder,customer,status", False),
        (POLISH, "\ufefforder;customer;status", True),
    ],
    ids=["with a BOM", "in a code page"],
)
async def test_results_are_written_as_the_rows_were_and_a_guess_is_said(stack, content, start, is_guessed):
    (stack.folder / "rows.csv").write_bytes(content)
    stack.write_agent("tools = []")
    await stack.serve()
    stack.model.replies("Done.")
    ended = await stack.command("batch", "rows.csv", "Greet {customer}", "--id", stack.name, "-o", "out.csv")
    assert (stack.folder / "out.csv").read_bytes().decode().startswith(start)
    assert ("read as cp1250, which is a guess" in " ".join(ended.stderr.split())) == is_guessed


FORMULAS = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", "\r=1"]


async def written(suffix, texts):
    async def results():
        for number, text in enumerate(texts, 1):
            yield BatchResult(number=number, cells={"=a": text}, status="completed", answer=text, usd=0.00002)

    await WRITERS[suffix](file := io.BytesIO(), ["=a"], results())
    return io.BytesIO(file.getvalue())


async def test_no_cell_of_a_csv_becomes_a_formula_and_a_number_stays_one():
    text = (await written(".csv", [*FORMULAS, "-5.25"])).read().decode()
    header, *rows, last = csv.reader(io.StringIO(text, newline=""))
    assert header == ["'=a", "status", "answer", "usd", "run", "detail"]
    assert [(row[0][0], row[2][0]) for row in rows] == [("'", "'")] * len(FORMULAS)
    assert last == ["-5.25", "completed", "-5.25", "0.00002", "", ""]


async def test_no_cell_of_a_workbook_becomes_a_formula_or_breaks_the_file():
    sheet = load_workbook(await written(".xlsx", [*FORMULAS, "\x1b[1m\uffff", "x" * 40_000])).active
    assert {cell.data_type for cell in (*sheet["A"], *sheet["C"])} == {"s"}
    assert (sheet["A2"].value, sheet["D2"].value) == ("=1+1", 0.00002)
    assert (len(long := sheet["C"][-1].value), long[-5:]) == (32_767, "[cut]")


async def test_json_lines_has_each_text_exactly():
    assert [json.loads(line)["answer"] for line in await written(".jsonl", FORMULAS)] == FORMULAS


@pytest.mark.parametrize(("name", "message"), [("out.pdf", "must end in one of"), ("no/out.csv", "not a folder")])
def test_a_place_that_cannot_take_the_results_is_refused_at_the_start(tmp_path, name, message):
    with pytest.raises(PerdureError, match=message):
        check_output(tmp_path / name)
