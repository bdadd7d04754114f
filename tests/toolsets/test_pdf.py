"""A PDF keeps what the places of its words mean."""

import fpdf
import PIL.Image
import pytest

from perdure.toolsets.files import read_file
from tests.toolsets.workspace import document_text, put

STATEMENT = [("Details", "Paid out", "Paid in"), ("Rent of the shop", "250.00", ""), ("Refund", "", "75.00")]


@pytest.fixture
def pdf():
    (made := fpdf.FPDF(unit="pt")).set_font("helvetica", size=10)
    made.add_page()
    return made


def lines_of(pdf, folder):
    pdf.output(path := folder / "a.pdf")
    return document_text(path).splitlines()[1:]


@pytest.mark.parametrize("is_by_column", [False, True])
@pytest.mark.parametrize("degrees", [0, 90])
def test_an_amount_stands_under_its_heading(pdf, tmp_path, is_by_column, degrees):
    cells = [(column, row, text) for row, texts in enumerate(STATEMENT) for column, text in enumerate(texts)]
    with pdf.rotation(degrees, 300, 300):
        for column, row, text in sorted(cells) if is_by_column else cells:
            pdf.text(50 + column * 150 - pdf.get_string_width(text) * bool(column), 100 + 14 * row, text)
    header, rent, refund = lines_of(pdf, tmp_path)
    assert abs(rent.index("250.00") - header.index("Paid out")) < 4
    assert abs(refund.index("75.00") - header.index("Paid in")) < 4


def test_two_columns_of_prose_are_read_one_after_the_other(pdf, tmp_path):
    written = [f"this is line {row} of the column on the {side}" for side in ("left", "right") for row in range(5)]
    for number, line in enumerate(written):
        pdf.text(50 + 250 * (number // 5), 100 + 12 * (number % 5), line)
    assert lines_of(pdf, tmp_path) == written


def test_a_row_with_a_cell_of_two_lines_stays_whole_below_columns_of_prose(pdf, tmp_path):
    for number in range(10):
        pdf.text(50 + 250 * (number // 5), 100 + 12 * (number % 5), "this is one more line of a column of prose")
    for x, y, text in [(50, 300, "5 May"), (120, 300, "Refund from"), (120, 312, "the shop"), (300, 300, "75.10")]:
        pdf.text(x, y, text)
    assert [" ".join(line.split()) for line in lines_of(pdf, tmp_path)[-2:]] == ["5 May Refund from 75.10", "the shop"]


def test_the_bar_of_a_fraction_strikes_nothing_out(pdf, tmp_path):
    pdf.text(20, 100.5, "Share")
    pdf.text(50, 106, "4")
    pdf.line(49, 97, 57, 97)
    pdf.text(60, 100.5, "of it")
    assert lines_of(pdf, tmp_path) == ["Share 4 of it"]


def test_raised_and_struck_text_is_marked_and_underlined_text_is_not(pdf, tmp_path):
    pdf.write_html("10<sup>6</sup> units within <s>30</s>14 <u>days</u>")
    assert lines_of(pdf, tmp_path) == ["10⁶ units within ~~30~~14 days"]


def test_text_that_was_typed_on_is_there_once_and_so_is_a_comment(pdf, tmp_path):
    pdf.text(50, 100, "Amount:")
    pdf.free_text_annotation("250.00", x=200, y=90, w=80, h=14)
    pdf.text_annotation(300, 200, "Ask the bank")
    text = "\n".join(lines_of(pdf, tmp_path))
    assert text.count("250.00") == 1
    assert "[comment: Ask the bank]" in text


def put_pdf(context, objects):
    body = "".join(f"{number} 0 obj\n{text}\nendobj\n" for number, text in enumerate(objects, 1))
    return put(context, "a.pdf", f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF")


@pytest.mark.parametrize(("font", "shown"), [("Wingdings-Regular", "✓"), ("Unheard", "\ufffd")])
def test_a_private_code_reads_as_its_font_shows_it(context, font, shown):
    streams = ["BT/F 10 Tf 40 200 Td(a)Tj ET", "1 beginbfchar <61> <F0FC> endbfchar"]
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 300]/Contents 4 0 R"
        f"/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/{font}/ToUnicode 5 0 R>>>>>>>>",
        *(f"<</Length {len(each)}>>stream\n{each}\nendstream" for each in streams),
    ]
    assert document_text(put_pdf(context, objects)).splitlines()[1:] == [shown]


def test_a_form_says_which_box_is_ticked(context):
    box = "<</Type/Annot/Subtype/Widget/FT/Btn/F 4/T({0})/V/{0}/AS/{0}/Rect[20 {1} 30 {2}]>>".format
    words = "BT/F 10 Tf 40 202 Td(Married)Tj 0 -20 Td(Single)Tj ET"
    objects = [
        "<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[4 0 R 5 0 R]>>>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 300]/Annots[4 0 R 5 0 R]/Contents 6 0 R"
        "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>",
        box("Off", 200, 210),
        box("Yes", 180, 190),
        f"<</Length {len(words)}>>stream\n{words}\nendstream",
    ]
    text = document_text(put_pdf(context, objects))
    assert [line.split() for line in text.splitlines()[1:]] == [["☐", "Married"], ["☒", "Single"]]


@pytest.mark.parametrize("is_crossed", [False, True])
def test_a_drawn_cross_is_said_to_be_left_out_and_a_frame_is_not(pdf, context, is_crossed):
    pdf.text(70, 100, "Married")
    pdf.rect(50, 90, 10, 10)
    pdf.line(50, 90, 60, 100 if is_crossed else 90)
    lines_of(pdf, context.workspace)
    assert ("drawings" in getattr(read_file(context, "a.pdf"), "note", "")) == is_crossed


def test_a_picture_beside_text_is_said_to_be_left_out(pdf, context):
    pdf.text(50, 100, "See the scan:")
    pdf.image(PIL.Image.new("RGB", (50, 50)))
    lines_of(pdf, context.workspace)
    assert "pictures are not shown" in read_file(context, "a.pdf").note
