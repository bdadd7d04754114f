import zipfile
from datetime import date, datetime, time, timedelta

import docx
import fpdf
import openpyxl
import PIL.Image
import pytest
import xlsxwriter
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from perdure import ToolError
from perdure.toolsets import documents
from perdure.toolsets.documents import office, parser, read_document
from perdure.toolsets.files import edit_file, read_file, search_files, write_file
from tests.toolsets.workspace import document_text, put, rewrite


def make_pdf(path, *pages, **encryption):
    pdf = fpdf.FPDF()
    pdf.set_font("helvetica")
    if encryption:
        pdf.set_encryption(owner_password="owner", **encryption)
    for page in pages:
        pdf.add_page()
        pdf.multi_cell(0, text=page) if page else pdf.image(PIL.Image.new("RGB", (50, 50)))
    pdf.output(path)
    return path


def make_xlsx(path, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


def test_a_pdf_has_page_numbers_and_a_scanned_page_says_that_it_has_no_text(context):
    make_pdf(context.workspace / "a.pdf", "Café\nTotal £3", None)
    expected = ["## Page 1 of 2", "Café", "Total £3", "## Page 2 of 2", documents.NO_TEXT]
    assert read_file(context, "a.pdf").splitlines() == expected
    assert "no text to search: a.pdf" in search_files(context, "zzz").note


def test_a_pdf_is_known_without_its_suffix(context):
    make_pdf(context.workspace / "invoice", "Total 5")
    assert read_file(context, "invoice") == "## Page 1 of 1\nTotal 5\n"


def test_what_was_typed_into_a_pdf_form_is_read(context):
    objects = [
        "<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[4 0 R]/DA(/F 12 Tf)/DR<</Font<</F 5 0 R>>>>>>>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 300]/Annots[4 0 R]>>",
        "<</Type/Annot/Subtype/Widget/FT/Tx/F 4/T(name)/V(Ada Lovelace)/Rect[20 20 200 50]/DA(/F 12 Tf)>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    body = "".join(f"{number} 0 obj\n{text}\nendobj\n" for number, text in enumerate(objects, 1))
    assert "Ada Lovelace" in document_text(put(context, "form.pdf", f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF"))


def test_a_workbook_gives_every_sheet_with_each_value_as_it_is_meant(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet("Claims")
        sheet.merge_range("A1:C1", "March, 报销")
        cells = [
            (date(2026, 3, 1), "dd/mm/yy"),
            (datetime(2026, 3, 1, 9, 30), "m/d/yy h:mm"),
            (time(9, 30), "h:mm"),
            (timedelta(hours=26), "[h]:mm"),
            (0.237, "0%"),
            (5, '0"%"'),
            (123, "00000"),
            (0.1 + 0.2, "$0.00"),
            (True, ""),
        ]
        for column, (value, shape) in enumerate(cells):
            sheet.write(2, column, value, book.add_format({"num_format": shape}))
        sheet.write_formula("B4", "=6*7", None, 42)
        sheet.write("A1000", "end")
        (hidden := book.add_worksheet("Rates")).write("A1", 7)
        hidden.hide()
    assert document_text(path).splitlines() == [
        "## Sheet: Claims",
        '"March, 报销"',
        "",
        "2026-03-01,2026-03-01 09:30:00,09:30:00,26:00:00,23.7%,5,00123,0.3,TRUE",
        ",42,,,,,,,",
        "[995 empty rows]",
        "end,,,,,,,,",
        "## Sheet: Rates (hidden)",
        "7",
    ]


def test_a_formula_that_was_never_calculated_says_so(tmp_path):
    with xlsxwriter.Workbook(zero := tmp_path / "zero.xlsx") as book:
        book.add_worksheet().write_row(0, 0, [2, "=A1*2"])
    for path in (zero, make_xlsx(tmp_path / "none.xlsx", [2, "=A1*2"])):
        assert document_text(path).splitlines()[1] == "2,[no stored value: =A1*2]"


def test_a_formula_that_excel_found_to_be_zero_or_empty_has_that_value(tmp_path):
    path = make_xlsx(tmp_path / "a.xlsx", ["=0", "=T(1)", 1])
    rewrite(path, "xl/workbook.xml", b'fullCalcOnLoad="1"', b"")
    rewrite(path, "xl/worksheets/sheet1.xml", b"<f>0</f><v></v>", b"<f>0</f><v>0</v>")
    rewrite(path, "xl/worksheets/sheet1.xml", b'r="B1"', b'r="B1" t="str"')
    assert document_text(path).splitlines()[1] == "0,,1"


def test_a_sheet_that_understates_its_size_is_read_whole(tmp_path):
    rewrite(path := make_xlsx(tmp_path / "a.xlsx", [1, 2], [3, 4]), "xl/worksheets/sheet1.xml", b"A1:B2", b"A1:A1")
    assert document_text(path).splitlines()[1:] == ["1,2", "3,4"]


def test_a_word_file_gives_its_tables_in_place_and_tracked_changes_as_accepted(tmp_path):
    document = docx.Document()
    document.add_heading("Terms", 1)
    paragraph = document.add_paragraph("Pay in ")
    for change in ("w:del {}><w:r><w:delText>30</w:delText></w:r></w:del", "w:ins {}><w:r><w:t>60</w:t></w:r></w:ins"):
        paragraph._p.append(parse_xml(f"<{change.format(nsdecls('w'))}>"))
    document.add_comment(paragraph.add_run(" days"), "Too long", author="Ada")
    table = document.add_table(2, 2)
    for index, text in enumerate(["Item", "Price", "Tea\nor coffee", "3"]):
        table.cell(*divmod(index, 2)).text = text
    document.add_paragraph("Signed")
    document.sections[0].footer.paragraphs[0].text = "Draft"
    document.save(path := tmp_path / "a.docx")
    assert document_text(path).splitlines() == [
        "# Terms",
        "Pay in 60 days",
        "| Item | Price |",
        "| Tea<br>or coffee | 3 |",
        "Signed",
        "## Footer",
        "Draft",
        "## Comments",
        'Ada, on " days": Too long',
    ]


def test_documents_are_searched_by_the_lines_that_a_read_gives(context):
    make_xlsx(context.workspace / "a.xlsx", ["id"], ["C-7", 5])
    make_pdf(context.workspace / "b.pdf", "Receipt C-7")
    assert search_files(context, "c-7") == "a.xlsx:3: C-7,5\nb.pdf:2: Receipt C-7"
    assert read_file(context, "a.xlsx", offset=3) == "C-7,5\n"


def test_a_document_that_changes_is_read_afresh(tmp_path):
    read_document(make_xlsx(tmp_path / "a.xlsx", ["old"]))
    assert "newer" in read_document(make_xlsx(tmp_path / "a.xlsx", ["newer"])).text


def test_text_cannot_ruin_a_document(context):
    for file in (make_xlsx(context.workspace / "a.xlsx", [1]), make_pdf(context.workspace / "a.pdf", "1")):
        before = file.read_bytes()
        for change in (lambda name: write_file(context, name, "2"), lambda name: edit_file(context, name, "1.", "2")):
            with pytest.raises(ToolError, match="would ruin"):
                change(file.name)
        assert file.read_bytes() == before


def test_text_under_a_documents_name_is_said_to_be_text(context):
    assert "will not open as .xlsx" in write_file(context, "a.xlsx", "a,b\n")
    assert read_file(context, "a.xlsx", encoding="utf-8") == "a,b\n"


@pytest.mark.parametrize(
    ("name", "data", "why"),
    [
        ("a.pdf", b"%PDF-1.4\ncut", "broken"),
        ("a.xlsx", b"PK\x03\x04cut", "broken"),
        ("a.docx", b"", "broken"),
        ("a.xlsx", b"\xd0\xcf\x11\xe0" + bytes(600), "encrypted"),
        ("a.docx", b"\xd0\xcf\x11\xe0" + bytes(600), "encrypted"),
        ("a.xls", b"\xd0\xcf\x11\xe0" + bytes(600), "saved as xlsx"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_document_that_cannot_be_read_says_why(context, name, data, why):
    put(context, name, data)
    with pytest.raises(ToolError, match=why):
        read_file(context, name)


def test_only_a_pdf_that_needs_a_password_is_refused(tmp_path):
    assert "Open" in document_text(make_pdf(tmp_path / "a.pdf", "Open", user_password=""))
    with pytest.raises(ToolError, match="encrypted"):
        document_text(make_pdf(tmp_path / "b.pdf", "Closed", user_password="word"))


def test_a_zip_bomb_is_refused_unopened(tmp_path, monkeypatch):
    monkeypatch.setattr(office, "MAX_DOCUMENT_BYTES", 2_500_000)
    path = make_xlsx(tmp_path / "a.xlsx")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive, archive.open("x", "w") as member:
        member.writelines([bytes(1_000_000)] * 3)
    with pytest.raises(ToolError, match="unpacks to 3,0"):
        document_text(path)


def test_a_small_workbook_of_endless_text_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(parser, "MAX_RESULT_BYTES", 320_000)
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["x" * 32_000] * 11)
    with pytest.raises(ToolError, match="too much to read"):
        document_text(path)


def test_a_parser_is_held_to_its_time(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_DOCUMENT_SECONDS", 1)
    docx.Document().save(path := tmp_path / "a.docx")
    rewrite(path, "word/document.xml", b"<w:body>", b"<w:body>" + b"<w:p/>" * 8_000_000)
    with pytest.raises(ToolError, match="takes over 1 s"):
        read_document(path)


@pytest.mark.skipif("sys.platform != 'linux'")
def test_a_parser_is_held_to_its_memory(tmp_path, monkeypatch):
    docx.Document().save(path := tmp_path / "a.docx")
    rewrite(path, "word/document.xml", b"<w:body>", b"<w:body>" + b"<w:p/>" * 3_000_000)
    monkeypatch.setattr(documents, "MAX_DOCUMENT_MEMORY_BYTES", 150_000_000)
    with pytest.raises(ToolError, match="bytes of memory"):
        read_document(path)


def test_the_parser_imports_nothing_from_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "openpyxl.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    assert "fine" in read_document(make_xlsx(tmp_path / "a.xlsx", ["fine"])).text
