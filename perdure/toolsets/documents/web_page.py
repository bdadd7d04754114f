"""A web page as Markdown, with absolute links and without what only a browser could use."""

import re
import warnings
from collections.abc import Iterator
from typing import BinaryIO
from urllib.parse import quote, urljoin

from bs4 import BeautifulSoup, Tag, UnusualUsageWarning
from bs4.element import NavigableString
from markdownify import MarkdownConverter

from .marks import Remark

_UNSEEN = ["head", "script", "style", "template", "svg"]


def html_lines(file: BinaryIO) -> Iterator[str]:
    """The file holds the page's URL on a line, and then the page in UTF-8."""
    url, _, html = file.read().decode().partition("\n")
    with warnings.catch_warnings(action="ignore", category=UnusualUsageWarning):
        page = BeautifulSoup(html, "html5lib")  # Python's own parser nests each <td> or <li> that is left open.
    title = " ".join(tag.text.split()) if (tag := page.select_one("head > title")) else ""
    _make_links_absolute(page, url)
    for tag in page.find_all(_UNSEEN):
        tag.extract()
    try:
        body = _markdown(page)
    except RecursionError:
        body = page.get_text("\n", strip=True)
        yield Remark("The page is nested too deeply for Markdown. This is its text, without links or tables.")
    if not body:
        yield Remark("The page has no text. It may need JavaScript, which is not run.")
    yield "\n\n".join(filter(None, [title and f"Title: {title}", body]))


def _markdown(page: BeautifulSoup) -> str:
    for text in page.find_all(string=re.compile(r"\|")):
        if type(text) is NavigableString and text.find_parent(["td", "th"]):  # It would start another cell.
            text.replace_with(text.replace("|", r"\|"))
    converter = MarkdownConverter(
        heading_style="atx",
        bullets="-",
        table_infer_header=True,
        escape_asterisks=False,
        escape_underscores=False,  # An address, or a name from code, must stay as it was written.
        sup_symbol="<sup>",  # Or 10² would read as 102.
        sub_symbol="<sub>",
    )
    return converter.convert_soup(page).strip()


def _make_links_absolute(page: BeautifulSoup, url: str) -> None:
    base = _absolute(url, tag, "href") if (tag := page.select_one("base[href]")) else ""
    for attribute in ("href", "src", "poster"):
        for tag in page.select(f"[{attribute}]"):
            tag[attribute] = _absolute(base or url, tag, attribute)
    for frame in page.select("iframe[src], frame[src]"):
        frame.name, frame["href"], frame.string = "a", frame["src"], "Frame"


def _absolute(base: str, tag: Tag, attribute: str) -> str:
    """Empty for a link that is broken, or that holds a script or data itself."""
    try:
        link = urljoin(base, str(tag[attribute]).strip())
    except ValueError:
        return ""
    return "" if link.lower().startswith(("javascript:", "data:")) else re.sub(r"[ ()]", lambda c: quote(c[0]), link)
