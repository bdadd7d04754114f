import io
import zipfile

import docx
import openpyxl
import pytest
from fpdf import FPDF
from PIL import Image

from perdure.errors import ToolError
from perdure.testing import call
from perdure.toolsets.documents.parser import parsed

GENERIC = "application/octet-stream"


def markdown(html):
    """With its remarks, by the parser alone."""
    return parsed("html", io.BytesIO(f"https://site.test/docs/page\n{html}".encode())).decode().strip()


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def test_a_page_loses_its_scripts_styles_and_comments():
    page = (
        "<title>Prices</title><style>p{}</style><h1>Tea</h1><script>run()</script><!-- x --><svg><text>y</text></svg>"
    )
    assert markdown(page) == "Title: Prices\n\n# Tea"


def test_a_comment_in_a_cell_stays_out():
    assert "hidden" not in markdown("<table><tr><td>a<!-- hidden | text --></table>")


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ('<a href="../a b">A</a>', "[A](https://site.test/a%20b)"),
        ('<base href="/v2/"><a href="a">A</a>', "[A](https://site.test/v2/a)"),
        ('<img alt="Map" src="//cdn.test/m.png">', "![Map](https://cdn.test/m.png)"),
        ('<iframe src="inner"></iframe>', "[Frame](https://site.test/docs/inner)"),
        ('<img alt="Map" src="data:image/png;base64,AAAA">', "![Map]()"),
        ('<a href="javascript:run()">A</a> <a href="http://[">B</a>', "A B"),
    ],
)
def test_links_are_absolute_or_left_out(html, expected):
    assert markdown(html) == expected


def test_a_table_keeps_its_cells_even_if_their_tags_are_left_open():
    table = "<table><tr><th>Type<th>Size<tr><td>int | None<td>10<sup>2</sup></table>"
    assert markdown(table) == "| Type | Size |\n| --- | --- |\n| int \\| None | 10<sup>2</sup> |"


def test_code_and_addresses_stay_as_written():
    page = "<p>ada_l@site.test</p><pre><code>if a &lt; b:\n    c_d *= 2</code></pre>"
    assert markdown(page) == "ada_l@site.test\n\n```\nif a < b:\n    c_d *= 2\n```"


async def test_a_page_that_is_nested_too_deeply_still_gives_its_text(site):
    site.put("<span>" * 3000 + "deep")
    output = await site.fetch()
    assert output.text.strip() == "deep"
    assert "nested too deeply" in output.note


async def test_a_page_with_no_text_says_so(site):
    site.put("<div id=app></div><script>draw()</script>")
    assert "may need JavaScript" in (await site.fetch()).note


async def test_a_page_that_is_too_much_for_the_parser_is_an_error(site, monkeypatch):
    monkeypatch.setattr("perdure.toolsets.documents.MAX_DOCUMENT_SECONDS", 1)
    with pytest.raises(ToolError, match=r"The page .*too large or broken"):
        await site.read("<p>a" * 2_000_000)


async def test_json_comes_as_it_is_and_never_as_a_record(site):
    site.put(body := '{"iban":  "DE02", "name": "Zoë <b>"}', "application/json")
    output = await site.fetch()
    assert output.text == body
    assert not output.is_json
    assert site.tool.untrusted is True


@pytest.mark.parametrize(
    ("text", "encoding", "kind"),
    [
        ("Zoë paid €5", "utf-8", "text/plain"),
        ("Zoë paid €5", "utf-8", "text/plain; charset=nonsense"),
        ("Zoë paid €5", "cp1252", "text/plain; charset=ISO-8859-1"),
        ("Zoë paid €5", "utf-16", "text/plain; charset=ISO-8859-1"),
        ("Zoë paid €5", "utf-8-sig", "text/csv; charset=ISO-8859-1"),
        ('<?xml version="1.0" encoding="UTF-16"?><a>Zoë</a>', "utf-8", "application/xml"),
        ("価格", "shift_jis", 'text/plain; charset="Shift_JIS"'),
    ],
)
async def test_text_is_decoded_as_a_browser_would(site, text, encoding, kind):
    assert await site.read(text.encode(encoding), kind) == text


async def test_a_page_may_name_its_own_encoding_and_need_not_name_its_type(site):
    assert (await site.read('<html><meta charset="koi8-r"><p>Да'.encode("koi8-r"), "")).strip() == "Да"


def a_pdf():
    (pdf := FPDF()).add_page()
    pdf.set_font("helvetica")
    pdf.cell(text="Total 42")
    return bytes(pdf.output())


def a_docx():
    (document := docx.Document()).add_paragraph("Total 42")
    return saved(document.save)


def an_xlsx():
    (workbook := openpyxl.Workbook()).active.append(["Total 42"])
    return saved(workbook.save)


@pytest.mark.parametrize("make", [a_pdf, a_docx, an_xlsx])
async def test_a_document_is_read_whatever_its_type_is_said_to_be(site, make):
    assert "Total 42" in await site.read(make(), GENERIC)


async def test_a_broken_document_says_so(site):
    with pytest.raises(ToolError, match="The download is broken"):
        await site.read(a_docx()[:-200], GENERIC)


async def test_other_content_is_an_error_that_names_its_type(site):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", "a")
    with pytest.raises(ToolError, match=r"application/zip.* is not text"):
        await site.read(file.getvalue(), "application/zip")


async def test_the_model_sees_an_image(engine, site):
    site.put(picture := saved(lambda file: Image.new("RGB", (8, 8)).save(file, "png")), GENERIC)
    await engine.serve(tools=[site.tool])
    engine.model.replies(call("fetch_url", url=site.url), "Black.")
    await engine.run(f"Look at {site.url}")
    assert engine.model.requests[-1].images == [picture]


async def test_the_model_reads_on_in_a_long_page_with_no_second_download(stack, site):
    site.put("".join(f"<p>Line {number} of the terms.</p>" for number in range(5000)))
    await stack.serve(tools=[site.tool])
    search = call("read_result", call="1.1", pattern="Line 2500 ")
    stack.model.replies(call("fetch_url", url=site.url), search, "Found.")
    await stack.run(f"Read {site.url}")
    first, second = stack.model.requests[-1].results
    assert "Line 2500 " not in first
    assert "Line 2500 of the terms." in second
    assert len(site.requests) == 1
