"""A workbook's looks never stop it from being read, and are heeded where they change what a cell means."""

import zipfile

import pytest
import xlsxwriter

from perdure import PerdureError
from perdure.client.batches.reading import read_table
from perdure.protocol.batch import RowTemplate
from perdure.toolsets.files import read_file
from tests.toolsets.workspace import document_text, rewrite

CODES = [
    (21340042, "00000-0000", "02134-0042"),
    (42, '"INV-"0000', "INV-0042"),
    (123456, '"INV-"0000', "INV-123456"),
    (42, r"\I\N\V\-General", "INV-42"),
    (78051120, r"000\-00\-0000", "078-05-1120"),
    (6175550142, r"[<=9999999]###\-####;\(###\)\ ###\-####", "(617) 555-0142"),
    (5550142, r"[<=9999999]###\-####;\(###\)\ ###\-####", "555-0142"),
    (1234567, r"#\ ###\ ##0", "1234567"),
    (1250, '#,##0.00 "€"', "1250 €"),
    (1250, '"CHF "0', "1250 CHF"),
    (1250, '"US$"0', "1250 US$"),
    (1250, '0,"k"', "1250"),
    (2.5, "000", "2.5"),
    (-7, "0;(0)", "-7"),
]


@pytest.fixture
def path(tmp_path):
    with xlsxwriter.Workbook(made := tmp_path / "a.xlsx") as book:
        book.add_worksheet("S").write_row(0, 0, ["tea", 3], book.add_format({"bold": True, "bg_color": "red"}))
    return made


def test_a_code_reaches_a_batch_as_its_format_shows_it_and_a_quantity_as_it_is(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        (sheet := book.add_worksheet()).write(0, 0, "code")
        for row, (number, shape, _) in enumerate(CODES, 1):
            sheet.write(row, 0, number, book.add_format({"num_format": shape}))
    assert read_table(path, RowTemplate("{code}")).rows == [[shown] for _, _, shown in CODES]


def test_a_cell_that_is_merged_downwards_reaches_each_of_its_rows_in_a_batch(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        (sheet := book.add_worksheet()).write_column(0, 0, ["order", "A-1", "A-2", None, "A-3"])
        sheet.write("B1", "customer")
        sheet.merge_range("B2:B4", "Zoë")
    assert read_table(path, RowTemplate("{order}")).rows == [["A-1", "Zoë"], ["A-2", "Zoë"], ["A-3", ""]]


def test_a_batch_refuses_a_row_that_a_filter_hides(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        (sheet := book.add_worksheet()).write_column(0, 0, ["Title", None, "order", "A-1", "A-2", "A-3"])
        for row in (0, 4):
            sheet.set_row(row, options={"hidden": True})
    with pytest.raises(PerdureError, match="row 5: it is hidden"):
        read_table(path, RowTemplate("{order}"))


def test_a_cell_that_looks_like_one_of_our_headings_is_a_row_like_any_other(tmp_path):
    cells = ["## Sheet: Other", "[9 empty rows]", "last"]
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["note", *cells])
    assert read_table(path, RowTemplate("{note}")).rows == [[cell] for cell in cells]


def test_a_workbook_in_the_strict_format_is_read(path):
    for name in zipfile.ZipFile(path).namelist():
        for usual in (b"spreadsheetml/2006", b"officeDocument/2006"):
            if (usual := b"schemas.openxmlformats.org/" + usual) in zipfile.ZipFile(path).read(name):
                rewrite(path, name, usual, b"purl.oclc.org/ooxml/" + usual.split(b"/")[1])
    assert document_text(path) == "## Sheet: S\ntea,3\n"


@pytest.mark.parametrize(
    ("member", "old", "new"),
    [
        ("xl/styles.xml", b'<family val="2"/>', b'<family val="34"/>'),
        ("xl/styles.xml", b'rgb="FFFF0000"', b'rgb="red"'),
        ("xl/styles.xml", b'<fill><patternFill patternType="gray125"/></fill>', b"<fill/>"),
        ("xl/styles.xml", b"</styleSheet>", b""),
        ("xl/worksheets/sheet1.xml", b's="1"', b's="99"'),
        ("xl/worksheets/sheet1.xml", b"<sheetView ", b'<sheetView xmlns:x="urn:x" x:new="1" later="1" '),
        ("xl/workbook.xml", b"<workbookView ", b'<workbookView later="1" '),
    ],
)
def test_looks_never_stop_a_workbook_from_being_read(path, member, old, new):
    rewrite(path, member, old, new)
    assert document_text(path) == "## Sheet: S\ntea,3\n"


def test_struck_and_raised_text_is_marked(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet, struck = book.add_worksheet(), book.add_format({"font_strikeout": True})
        sheet.write_rich_string("A1", struck, "30", "14 m", book.add_format({"font_script": 1}), "2")
        sheet.write("B1", 500, struck)
    assert document_text(path).splitlines()[1] == "~~30~~14 m²,~~500~~"


def test_what_stands_beside_the_cells_is_there_or_is_said_to_be_left_out(context):
    with xlsxwriter.Workbook(context.workspace / "a.xlsx") as book:
        (sheet := book.add_worksheet("S")).write("A1", 5, book.add_format({"num_format": "[$€-407]0.00"}))
        sheet.write_comment("A1", "Not paid")
        sheet.insert_textbox("C3", "Draft")
        (chart := book.add_chart({"type": "bar"})).add_series({"values": "=S!A1:A1"})
        sheet.insert_chart("E5", chart)
        sheet.set_row(0, options={"hidden": True})
    result = read_file(context, "a.xlsx")
    assert result.splitlines()[1:] == ["5", "[comment on A1: Not paid]", "[text box: Draft]"]
    assert [word for word in ("Charts", "€", "Hidden rows") if word not in result.note] == []
