"""A Word file reads as Word shows it, and says what is left out."""

import io

import docx
import PIL.Image
import pytest
from docx.enum.style import WD_STYLE_TYPE
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from perdure.toolsets.files import read_file
from tests.toolsets.workspace import document_text, rewrite

NAMESPACES = (
    nsdecls("w", "m", "r")
    + ' xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006" xmlns:v="urn:schemas-microsoft-com:vml"'
)
BY = 'w:id="1" w:author="Ada"'


def xml(text):
    return list(parse_xml(f"<w:body {NAMESPACES}>{text}</w:body>"))


def run(text, looks=""):
    return f'<w:r><w:rPr>{looks}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def bare(content):
    return f"<w:r>{content}</w:r>"


def field(code, result="", data=""):
    begin = bare(f'<w:fldChar w:fldCharType="begin">{data}</w:fldChar>') + bare(f"<w:instrText>{code}</w:instrText>")
    shown = result and bare('<w:fldChar w:fldCharType="separate"/>') + run(result)
    return begin + shown + bare('<w:fldChar w:fldCharType="end"/>')


def math(tag, **parts):
    inner = (f"<m:{name}>{v if '<' in v else f'<m:r><m:t>{v}</m:t></m:r>'}</m:{name}>" for name, v in parts.items())
    return f"<m:{tag}>{''.join(inner)}</m:{tag}>"


def lines_of(folder, body="", document=None):
    document = document or docx.Document()
    for element in xml(body):
        document.element.body.sectPr.addprevious(element)
    document.save(path := folder / "a.docx")
    return document_text(path).splitlines()


STRUCK, RAISED = "<w:strike/>", '<w:vertAlign w:val="superscript"/>'
CODE_END = "</w:instrText></w:r>"
DASH = bare("<w:noBreakHyphen/>")
BOX = f"<w:txbxContent><w:p>{run('500')}</w:p></w:txbxContent>"
PARAGRAPHS = {
    "within ~~30~~14 days": run("within ") + run("3", STRUCK) + run("0", "<w:dstrike/>") + run("14 days"),
    "is ~~not~~ included": run("is ") + run("not ", STRUCK) + run("included", '<w:strike w:val="0"/>'),
    "is [hidden: not] included": run("is ") + run("not ", "<w:vanish/>") + run("included"),
    "10-15 and -500": run("10") + DASH + run("15 and ") + DASH + run("500"),
    "10⁶, CO₂": run("10") + run("6", RAISED) + run(", CO") + run("2", '<w:vertAlign w:val="subscript"/>'),
    "1st x^(n)": run("1") + run("st", RAISED) + run(" x") + run("n", RAISED),
    "5 μg": run("5 ") + run("m", '<w:rFonts w:ascii="Symbol"/>') + run("g"),
    "≤ ☑": bare('<w:sym w:font="Symbol" w:char="F0A3"/><w:t xml:space="preserve"> </w:t>')
    + bare('<w:sym w:font="Wingdings" w:char="F0FE"/>'),
    "[symbol 33 of Webdings]": bare('<w:sym w:font="Webdings" w:char="F021"/>'),
    "ACME": run("Acme", "<w:caps/>"),
    "b a": f"<w:moveFrom {BY}>{run('a ')}</w:moveFrom>{run('b ')}<w:moveTo {BY}>{run('a')}</w:moveTo>",
    "[text box: 500]": bare(
        f'<mc:AlternateContent><mc:Choice Requires="v"><w:drawing>{BOX}</w:drawing></mc:Choice>'
        f"<mc:Fallback><w:pict>{BOX}</w:pict></mc:Fallback></mc:AlternateContent>"
    ),
    "42 terms <https://example.com/>": field("REF total", "42 ") + field('HYPERLINK "https://example.com/"', "terms"),
    "Dear Madam": field("IF ", "Dear Madam").replace(CODE_END, CODE_END + field("REF a", "F")),
    "☒ Blue": field("FORMCHECKBOX", data="<w:ffData><w:checkBox><w:checked/></w:checkBox></w:ffData>")
    + run(" ")
    + field(
        "FORMDROPDOWN",
        data='<w:ffData><w:ddList><w:result w:val="1"/><w:listEntry w:val="Red"/><w:listEntry w:val="Blue"/>'
        "</w:ddList></w:ffData>",
    ),
    "Ada Lee": f"<w:sdt><w:sdtContent>{run('Ada ')}</w:sdtContent></w:sdt><w:smartTag>{run('Lee')}</w:smartTag>",
    "5(1/(a+b))": f"{run('5')}<m:oMath>{math('f', num='1', den='a+b')}</m:oMath>",
    "√(x²)": f"<m:oMath>{math('rad', e=math('sSup', e='x', sup='2'))}</m:oMath>",
    "∫₀¹ (x)": f"<m:oMath>{math('nary', sub='0', sup='1', e=math('d', e='x'))}</m:oMath>",
}


@pytest.fixture(scope="module")
def paragraphs(tmp_path_factory):
    return lines_of(tmp_path_factory.mktemp("word"), "".join(f"<w:p>{each}</w:p>" for each in PARAGRAPHS.values()))


@pytest.mark.parametrize("shown", PARAGRAPHS)
def test_each_kind_of_run_reads_as_word_shows_it(paragraphs, shown):
    assert shown in paragraphs


def test_text_that_a_style_strikes_out_is_marked(tmp_path):
    (document := docx.Document()).styles.add_style("Gone", WD_STYLE_TYPE.CHARACTER).font.strike = True
    document.styles.add_style("Old", WD_STYLE_TYPE.CHARACTER).base_style = document.styles["Gone"]
    document.add_paragraph().add_run("30", "Old")
    assert lines_of(tmp_path, document=document) == ["~~30~~"]


def test_clauses_have_the_numbers_that_word_gives_them(tmp_path):
    levels = "".join(
        f'<w:lvl w:ilvl="{depth}"><w:start w:val="1"/><w:numFmt w:val="{shape}"/><w:lvlText w:val="{text}"/></w:lvl>'
        for depth, (shape, text) in enumerate([("decimal", "%1."), ("decimal", "%1.%2"), ("lowerRoman", "(%3)")])
    )
    (document := docx.Document()).part.numbering_part.element.extend(
        xml(
            f'<w:abstractNum w:abstractNumId="90">{levels}</w:abstractNum>'
            '<w:num w:numId="90"><w:abstractNumId w:val="90"/></w:num>'
            '<w:num w:numId="91"><w:abstractNumId w:val="90"/>'
            '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="7"/></w:lvlOverride></w:num>'
        )
    )
    clause = '<w:p><w:pPr><w:numPr><w:ilvl w:val="{}"/><w:numId w:val="{}"/></w:numPr>{}</w:pPr>{}</w:p>'.format
    places = [(0, 90), (1, 90), (0, 90), (1, 90), (2, 90), (2, 90), (1, 90), (0, 91), (0, 91)]
    deleted = clause(0, 90, f"<w:rPr><w:del {BY}/></w:rPr>", "")
    lines = lines_of(tmp_path, deleted + "".join(clause(*place, "", run("x")) for place in places), document)
    assert [line.split()[0] for line in lines] == "1. 1.1 2. 2.1 (i) (ii) 2.2 7. 8.".split()


def test_a_merged_cell_stands_once_and_the_columns_stay(tmp_path):
    table = (document := docx.Document()).add_table(3, 3)
    table.cell(0, 0).merge(table.cell(0, 1)).text = "500"
    table.cell(1, 0).merge(table.cell(2, 0)).text = "700"
    table.cell(0, 2).text, table.cell(2, 1).text = "a", "b"
    assert lines_of(tmp_path, document=document) == ["| 500 |  | a |", "| 700 |  |  |", "|  | b |  |"]


def test_the_lines_of_a_cell_stay_apart(tmp_path):
    cell = (document := docx.Document()).add_table(1, 1).cell(0, 0)
    cell.text = "1\n250"
    cell.add_paragraph("300")
    assert lines_of(tmp_path, document=document) == ["| 1<br>250<br>300 |"]


def test_a_comment_that_marks_no_words_is_there_with_the_others(tmp_path):
    (document := docx.Document()).add_comment(document.add_paragraph().add_run("30 days"), "Too long", author="Ada")
    document.comments.add_comment("Sign it", author="Bo")
    assert lines_of(tmp_path, document=document)[-2:] == ['Ada, on "30 days": Too long', "Bo: Sign it"]


def test_pictures_and_tracked_changes_are_said_to_be_left_out(context):
    PIL.Image.new("RGB", (9, 9)).save(picture := io.BytesIO(), "png")
    (document := docx.Document()).add_picture(picture)
    lines = lines_of(context.workspace, f"<w:p><w:del {BY}>{bare('<w:delText>30</w:delText>')}</w:del></w:p>", document)
    assert lines == ["[picture, not shown]"]
    assert "tracked changes" in read_file(context, "a.docx").note


def test_a_file_in_the_strict_format_is_read(tmp_path):
    lines_of(tmp_path, f"<w:p>{run('30', STRUCK)}</w:p>")
    usual, strict = b"schemas.openxmlformats.org/wordprocessingml/2006", b"purl.oclc.org/ooxml/wordprocessingml"
    rewrite(tmp_path / "a.docx", "word/document.xml", usual, strict)
    assert document_text(tmp_path / "a.docx") == "~~30~~\n"
