"""What was downloaded, as text or an image. The bytes count for more than the type that a server names."""

import re

from perdure.errors import ToolError
from perdure.protocol.text import clean, preview
from perdure.tools.images import is_image
from perdure.tools.results import Output
from perdure.toolsets.documents import read_download
from perdure.toolsets.text_file import NotText, TextFile

from .fetching import Download

_NAME = "The download"
_HTML_TYPES = {"text/html", "application/xhtml+xml"}
_GENERIC_TYPES = {"", "application/octet-stream", "binary/octet-stream"}
_HTML_START = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)\b", re.IGNORECASE)
_OFFICE_PARTS = {b"word/document": "docx", b"xl/workbook.xml": "xlsx"}
"""A zip holds the names of its members as they are."""


def output_of(download: Download) -> Output:
    """Never a JSON result, since a field of one could pass for a record of the owner's."""
    if is_image(download.body):
        return Output("An image.", progress_key=str(download.url), note=download.note, images=[download.body])
    try:
        text, notes = _read(download)
    except ToolError as error:
        raise ToolError(f"{download.note} {error}".strip()) from None
    if not text.strip():
        return Output("", "empty", note=" ".join([download.note, *(notes or ["The server sent no content."])]).strip())
    return Output(text, progress_key=text, note=" ".join([download.note, *notes]).strip())


def _read(download: Download) -> tuple[str, list[str]]:
    body, media_type = download.body, download.media_type
    if kind := _document_kind(body):
        return read_download(kind, body, _NAME)
    is_html = media_type in _HTML_TYPES or (media_type in _GENERIC_TYPES and bool(_HTML_START.match(body)))
    file = _decoded(download, is_html)
    text, notes = clean(file.text), list[str]()
    if is_html:
        text, notes = read_download("html", f"{download.url}\n{text}".encode(), "The page")
    return text, notes + [f"Bytes that are not {file.encoding} are shown as \ufffd."] * ("\ufffd" in file.text)


def _document_kind(body: bytes) -> str:
    if body.startswith(b"PK\x03\x04"):
        return next((kind for part, kind in _OFFICE_PARTS.items() if part in body), "")
    return "pdf" if body.lstrip().startswith(b"%PDF-") else ""


def _decoded(download: Download, is_html: bool) -> TextFile:
    """By its byte order mark, the server's word, its own word or a guess. Names mean what they do in a browser."""
    from bs4.dammit import EncodingDetector
    from webencodings import lookup

    body = download.body
    own = EncodingDetector.find_declared_encoding(body[:4096], is_html, search_entire_document=True) or ""
    # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    labels = [EncodingDetector.strip_byte_order_mark(body[:4])[1], download.charset, own.replace("utf-16", "utf-8")]
    known = (found.codec_info.name for label in labels if label and (found := lookup(label)))
    try:
        file = TextFile.decode(body, _NAME, next(known, ""))
        if is_html or "\0" not in file.text:
            return file
    except NotText:
        pass
    raise ToolError(
        f"The content ({preview(download.media_type) or 'no type'}, {len(body):,} bytes) is not text, "
        "a web page, a PDF, an xlsx or docx file, or an image."
    )
