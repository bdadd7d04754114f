"""A PDF's pages as text. PDFium gives each character and its place, and `page_layout.py` makes lines of them."""

import ctypes
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, BinaryIO, NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

from perdure.errors import ToolError

from . import NO_TEXT
from .marks import Look, Position, Remark, in_font, written
from .page_layout import Piece, laid_out

_LINE_END_HYPHENS = ("\x02", "\ufffe")
_WITHOUT_REMARK = (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP, raw.FPDF_ANNOT_WIDGET)
_BOXES = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_MAX_STROKE_POINTS = 3
_SYMBOL_FONT = re.compile(rb"(symbol|w[a-z]+dings) ?(\d?)", re.IGNORECASE)

Strokes = dict[int, list[tuple[float, float]]]
"""The two ends of each level line, by its height on the page."""


class _Letter(NamedTuple):
    text: str
    left: float
    right: float
    y: float
    height: float
    turns: int


def pdf_lines(file: BinaryIO) -> Iterator[str]:
    try:
        pdf = pdfium.PdfDocument(file)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise ToolError("is encrypted. It needs a copy without the password.") from None
        raise
    pdf.init_forms()
    for index in range(len(pdf)):
        yield f"## Page {index + 1} of {len(pdf)}"
        try:
            yield from _page_lines(pdf, index)
        except pdfium.PdfiumError:
            yield "[This page is broken, and cannot be read.]"
    if pdf.count_attachments():
        yield Remark("The files that are attached to it are not shown.")
    if pdf.get_formtype() == raw.FORMTYPE_XFA_FULL:
        yield Remark("Its form is in Adobe's XFA format, whose content is not shown.")


def _page_lines(pdf: Any, index: int) -> Iterator[str]:
    strokes: Strokes = defaultdict(list)
    with closing(pdf[index]) as page:
        typed, remarks = _annotations(pdf, page, strokes)
        if raw.FPDFPage_GetAnnotCount(page):
            raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)  # What was typed on or filled in joins the page.
    with closing(pdf[index]) as page, closing(page.get_textpage()) as text:
        has_pictures = _find_strokes(page, strokes)
        pieces = [_piece(letters, strokes) for letters in _runs(_letters(text, page.get_bbox()))]
    words = "".join("".join(piece.text for piece in pieces).split())
    pieces += [each for each in typed if each.text in "☒☐" or "".join(each.text.split()) not in words]
    yield from laid_out(pieces) if pieces else [NO_TEXT]
    yield from remarks
    if has_pictures and pieces:
        yield Remark("Its pictures are not shown, nor any text in them, nor drawings such as charts and ticks.")
    if "\ufffd" in words:
        yield Remark("Characters whose meaning the file does not give are shown as \ufffd.")


def _letters(text: Any, page_box: tuple[float, float, float, float]) -> Iterator[_Letter | str]:
    """Those on the page. White space comes as it is, since it has no place."""
    box, matrix, x, y, handle = raw.FS_RECTF(), raw.FS_MATRIX(), ctypes.c_double(), ctypes.c_double(), text.raw
    for index in range(text.count_chars()):
        letter = chr(raw.FPDFText_GetUnicode(handle, index))
        if letter.isspace():
            yield letter
            continue
        raw.FPDFText_GetLooseCharBox(handle, index, box)
        if box.right < page_box[0] or box.top < page_box[1] or box.left > page_box[2] or box.bottom > page_box[3]:
            continue
        raw.FPDFText_GetMatrix(handle, index, matrix)
        raw.FPDFText_GetCharOrigin(handle, index, x, y)
        size = raw.FPDFText_GetFontSize(handle, index)
        turns = round(math.atan2(matrix.b * size, matrix.a * size) / (math.pi / 2)) % 4
        ends = ((box.left, box.right), (box.bottom, box.top), (-box.right, -box.left), (-box.top, -box.bottom))[turns]
        baseline = (y.value, -x.value, -y.value, x.value)[turns]
        height = abs(size) * math.hypot(matrix.c, matrix.d)
        letter = "-" if letter in _LINE_END_HYPHENS else letter if letter >= " " else "\ufffd"
        letter = _symbol(handle, index, letter) if "\uf020" <= letter <= "\uf0ff" else letter
        # A font that is drawn by the file itself may state any size.
        is_plausible = (box_size := max(box.top - box.bottom, box.right - box.left, 0.1)) < 4 * height
        yield _Letter(letter, *ends, baseline, height if is_plausible else box_size, turns)


def _symbol(handle: Any, index: int, letter: str) -> str:
    """Office stores a tick or a μ from a font of symbols under a code that means nothing without that font."""
    name = ctypes.create_string_buffer(200)
    raw.FPDFText_GetFontInfo(handle, index, name, len(name), None)
    font = _SYMBOL_FONT.search(name.value)
    return in_font(letter, b" ".join(font.groups()).decode().strip()) if font else "\ufffd"


def _runs(letters: Iterator[_Letter | str]) -> Iterator[list[_Letter]]:
    """Parted at each new line and each wide gap."""
    run, space = list[_Letter](), ""
    for letter in letters:
        if isinstance(letter, str):
            space += letter
            continue
        if run and not _goes_on(run[-1], letter, space):
            yield run
            run = []
        if run and space and (" " in space or letter.left - run[-1].right > letter.height / 6):
            run.append(run[-1]._replace(text=" "))
        run.append(letter)
        space = ""
    yield from [run] if run else ()


def _goes_on(last: _Letter, letter: _Letter, space: str) -> bool:
    height = max(last.height, letter.height)
    gap = max(letter.left - last.right, last.left - letter.right)
    is_level = abs(letter.y - last.y) < 0.6 * height or not space  # With no space, it is slanted or runs downwards.
    # Only a script that is read from the right jumps back within a line.
    is_mixed = letter.left < last.left and abs(letter.y - last.y) < 0.1 * height and _is_from_right(last, letter)
    return letter.turns == last.turns and is_level and (gap < 0.9 * height or is_mixed)


def _is_from_right(*letters: _Letter) -> bool:
    return any("\u0590" <= each.text <= "\u08ff" or "\ufb1d" <= each.text <= "\ufefc" for each in letters)


def _piece(letters: list[_Letter], strokes: Strokes) -> Piece:
    left, right = min(each.left for each in letters), max(each.right for each in letters)
    main = max(letters, key=lambda letter: (letter.text.isalnum(), letter.height))
    levels = range(math.ceil(main.y + 0.15 * main.height), math.floor(main.y + 0.5 * main.height) + 1)
    # A line that runs on far past the text is a chart's or a table's.
    through = [
        (start, end, level)
        for level in (levels if strokes and not main.turns and main.height < 200 else ())
        for start, end in strokes.get(level, ())
        if left - main.height < start and end < right + main.height
    ]

    def is_struck(letter: _Letter) -> bool:
        """The bar of a fraction passes above its letters."""
        middle, top = (letter.left + letter.right) / 2, letter.y + 0.75 * letter.height
        return any(start < middle < end and level < top for start, end, level in through)

    spans = ((each.text, Look(is_struck(each), position=_position(each, main))) for each in letters)
    return Piece(written(spans), left, right, main.y, main.height, main.turns)


def _position(letter: _Letter, main: _Letter) -> Position:
    rise = (letter.y - main.y) / main.height
    if not 0.45 < letter.height / main.height < 0.85 or -0.05 < rise < 0.15:
        return "baseline"
    return "superscript" if rise > 0 else "subscript"


def _find_strokes(page: Any, strokes: Strokes) -> bool:
    """Gives whether the page has pictures or drawings."""
    has_pictures = False
    for drawn in page.get_objects(filter=(raw.FPDF_PAGEOBJ_PATH, raw.FPDF_PAGEOBJ_IMAGE)):
        has_pictures = has_pictures or drawn.type == raw.FPDF_PAGEOBJ_IMAGE or _is_drawing(drawn.raw)
        with suppress(pdfium.PdfiumError):
            left, bottom, right, top = drawn.get_bounds()
            if (
                drawn.type == raw.FPDF_PAGEOBJ_PATH
                and not drawn.level
                and top - bottom < min(_MAX_STROKE_POINTS, right - left)
            ):
                strokes[round((bottom + top) / 2)].append((left, right))
    return has_pictures


def _is_drawing(path: Any) -> bool:
    """Rules and frames have only level and upright lines."""
    x, y = ctypes.c_float(), ctypes.c_float()
    for index in range(raw.FPDFPath_CountSegments(path)):
        last_x, last_y, segment = x.value, y.value, raw.FPDFPath_GetPathSegment(path, index)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        is_slanted = min(abs(x.value - last_x), abs(y.value - last_y)) > 1
        if is_slanted and raw.FPDFPathSegment_GetType(segment) != raw.FPDF_SEGMENT_MOVETO:
            return True
    return False


def _annotations(pdf: Any, page: Any, strokes: Strokes) -> tuple[list[Piece], list[str]]:
    """What was typed onto the page or ticked, and the remarks beside it. Strike-outs are added to `strokes`."""
    typed, remarks, box = list[Piece](), list[str](), raw.FS_RECTF()
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        note = raw.FPDFPage_GetAnnot(page, index)
        kind, text = raw.FPDFAnnot_GetSubtype(note), " ".join(_value(note, b"Contents").split())
        if is_box := bool(pdf.formenv) and raw.FPDFAnnot_GetFormFieldType(pdf.formenv, note) in _BOXES:
            text = "☐" if (_value(note, b"AS") or _value(note, b"V")) in ("", "Off") else "☒"
        if raw.FPDFAnnot_GetFlags(note) & raw.FPDF_ANNOT_FLAG_HIDDEN:
            kind, is_box = raw.FPDF_ANNOT_POPUP, False
        if text and (is_box or kind == raw.FPDF_ANNOT_FREETEXT) and raw.FPDFAnnot_GetRect(note, box):
            height = min(abs(box.top - box.bottom), 14)
            typed.append(Piece(text, box.left, box.right, max(box.top, box.bottom) - 0.8 * height, height))
        elif text and kind not in _WITHOUT_REMARK:
            author = " ".join(_value(note, b"T").split())
            remarks.append(f"[comment{' by ' * bool(author)}{author}: {text}]")
        if kind == raw.FPDF_ANNOT_STRIKEOUT:
            _add_strike_outs(note, strokes)
        if is_box:  # Or its tick would come again, as some letter of a font of symbols.
            raw.FPDFAnnot_SetFlags(note, raw.FPDF_ANNOT_FLAG_HIDDEN)
        raw.FPDFPage_CloseAnnot(note)
    return typed, remarks


def _add_strike_outs(note: Any, strokes: Strokes) -> None:
    corners = raw.FS_QUADPOINTSF()
    for index in range(raw.FPDFAnnot_CountAttachmentPoints(note)):
        raw.FPDFAnnot_GetAttachmentPoints(note, index, corners)
        xs, middle = (corners.x1, corners.x2, corners.x3, corners.x4), (corners.y1 + corners.y3) / 2
        strokes[round(middle)].append((min(xs), max(xs)))


def _value(note: Any, key: bytes) -> str:
    buffer = ctypes.create_string_buffer(size := raw.FPDFAnnot_GetStringValue(note, key, None, 0))
    raw.FPDFAnnot_GetStringValue(note, key, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw[:-2].decode("utf-16-le", "replace")
