"""A Word file as lines of text. What is not known is looked into, so no text is lost for its wrapping."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO
from xml.etree.ElementTree import Element

from .formulas import formula_text
from .marks import PLAIN, Look, Remark, StyledText, in_font, written
from .office import REMOVED, Package, is_on, number_of, position_of, value_of
from .word_styles import Numbering, Properties, Styles

_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_NOT_SHOWN = {"chart": "chart", "OLEObject": "embedded object", "blip": "picture", "imagedata": "picture"}
_MAX_COLUMNS = 63
_MAX_SUBJECT_PIECES = 100


def docx_lines(file: BinaryIO) -> Iterator[str]:
    return _Reader(Package(file)).lines()


@dataclass
class _WordField:
    """Its code comes first, and then what Word shows for it."""

    code: str = ""
    is_shown: bool = False


class _Reader:
    def __init__(self, package: Package) -> None:
        self._package = package
        self._main, self._root = package.main("document")
        self._part = self._main
        self._styles = Styles(package.read_linked(self._main, "styles"))
        self._numbering = Numbering(package.read_linked(self._main, "numbering"), self._styles)
        self._fields: list[_WordField] = []
        self._notes: dict[str, dict[str, str]] = {"footnote": {}, "endnote": {}}
        """The mark of each note that the text points to, by its id."""
        self._pieces: list[str] = []
        self._commented: dict[tuple[str, str], int] = {}
        """Where in the pieces each comment's words start and end."""
        self._has_changes = False

    def lines(self) -> Iterator[str]:
        yield from self._blocks(self._root)
        for kind in ("header", "footer"):
            yield from _section(kind.title(), list(dict.fromkeys(self._margins(kind))))
        for kind in self._notes:
            yield from _section(f"{kind.title()}s", list(self._note_lines(kind)))
        yield from _section("Comments", list(self._comments()))
        if self._has_changes:
            yield Remark("It has tracked changes, which are shown as if accepted.")
        if unknown := self._numbering.unknown_formats:
            yield Remark(f"List numbers are shown as digits where Word has: {', '.join(sorted(unknown))}.")

    def _open(self, name: str) -> Element:
        self._part = name
        return self._package.read(name)

    def _open_linked(self, kind: str) -> Element:
        return self._open(next(iter(self._package.linked(self._main, kind)), ""))

    def _margins(self, kind: str) -> Iterator[str]:
        """A file may keep those of first and even pages without using them."""
        is_unused = {
            "first": not any(map(is_on, self._root.iter("titlePg"))),
            "even": not is_on(self._package.read_linked(self._main, "settings").find("evenAndOddHeaders")),
        }
        used = (each for each in self._root.iter(f"{kind}Reference") if not is_unused.get(each.get("type", "")))
        for link in dict.fromkeys(self._package.links(self._main).get(each.get("id", "")) for each in used):
            yield from self._blocks(self._open(link.target)) if link else ()

    def _note_lines(self, kind: str) -> Iterator[str]:
        notes = {note.get("id"): note for note in self._open_linked(f"{kind}s")}
        for note_id, mark in list(self._notes[kind].items()):
            if note_id in notes:
                yield f"{mark}: {self._on_one_line(notes[note_id])}"

    def _comments(self) -> Iterator[str]:
        for comment in self._open_linked("comments"):
            start = self._commented.get(("commentRangeStart", comment.get("id", "")), 0)
            end = self._commented.get(("commentRangeEnd", comment.get("id", "")), start)
            subject = "".join(self._pieces[start : min(end, start + _MAX_SUBJECT_PIECES)])
            subject += "…" * (end > start + _MAX_SUBJECT_PIECES)
            on = f', on "{subject}"' if subject.strip() else ""
            yield f"{comment.get('author') or 'Someone'}{on}: {self._on_one_line(comment)}"

    def _on_one_line(self, holder: Element) -> str:
        """With only a space between them, the lines 1 and 250 would be one number."""
        lines = "\n".join(self._blocks(holder)).splitlines()
        return "<br>".join(filter(None, (" ".join(line.split()) for line in lines)))

    def _children(self, parent: Element) -> Iterator[Element]:
        """Those that Word shows. Of two ways to say one thing, it takes the first."""
        for child in parent[:1] if parent.tag == "AlternateContent" else parent:
            is_removed = child.tag in REMOVED or (child.tag == "tr" and child.find("trPr/del") is not None)
            self._has_changes |= is_removed or child.tag in ("ins", "moveTo")
            if not is_removed and not child.tag.endswith("Pr"):
                yield child

    def _within(self, parent: Element, tag: str) -> Iterator[Element]:
        for child in self._children(parent):
            yield from [child] if child.tag == tag else self._within(child, tag)

    def _blocks(self, parent: Element) -> Iterator[str]:
        for child in self._children(parent):
            match child.tag:
                case "p":
                    yield from filter(str.strip, [self._paragraph(child)])
                case "tbl":
                    yield from map(self._row, self._within(child, "tr"))
                case "altChunk":
                    yield "[embedded document, not shown]"
                case "r" | "oMath" | "oMathPara" | "commentRangeStart" | "commentRangeEnd":
                    yield from filter(str.strip, [written(self._spans_of(child, "", PLAIN, {}))])
                case _:
                    yield from self._blocks(child)

    def _row(self, row: Element) -> str:
        """A merged cell stands once, and empty ones keep the others in their columns."""
        cells = [""] * min(number_of(row, "trPr/gridBefore"), _MAX_COLUMNS)
        for cell in self._within(row, "tc"):
            merges = [*cell.iterfind("tcPr/vMerge"), *cell.iterfind("tcPr/hMerge")]
            is_covered = any(merge.get("val") != "restart" for merge in merges)
            cells.append("" if is_covered else self._on_one_line(cell).replace("|", r"\|"))
            cells += [""] * (min(number_of(cell, "tcPr/gridSpan"), _MAX_COLUMNS) - 1)
        return f"| {' | '.join(cells)} |"

    def _paragraph(self, paragraph: Element) -> str:
        style = self._styles.of_paragraph(paragraph)
        # One whose end is deleted or hidden joins the next, and has no number of its own.
        end = self._styles.run_properties(paragraph.find("pPr/rPr"), style)
        is_joined = any(tag in end for tag in REMOVED) or (is_on(end.get("vanish")) and "specVanish" not in end)
        label = "" if is_joined else self._numbering.next_label(paragraph)
        text = written(self._spans(paragraph, style, PLAIN, {}))
        self._fields = [field for field in self._fields if field.is_shown]  # Or one left open would hide all the rest.
        level = self._styles.heading_level(style) if text.strip() else 0
        return f"{'#' * level} {label.lstrip()}{text}" if level else label + text

    def _spans(self, parent: Element, style: str, look: Look, run: Properties) -> Iterator[StyledText]:
        for child in self._children(parent):
            yield from self._spans_of(child, style, look, run)

    def _spans_of(self, element: Element, style: str, look: Look, run: Properties) -> Iterator[StyledText]:
        match element.tag:
            case "r":
                run = self._styles.run_properties(element.find("rPr"), style)
                yield from self._spans(element, style, _look_of(run), run)
            case "hyperlink":
                yield from self._spans(element, style, look, run)
                if link := self._package.links(self._part).get(element.get("id", "")):
                    yield f" <{link.target}{'#' * ('anchor' in element.attrib)}{element.get('anchor', '')}>", PLAIN
            case "rt":  # How to say the characters beneath it.
                yield f"({written(self._spans(element, style, look, run))})", look
            case "commentRangeStart" | "commentRangeEnd":
                self._commented[element.tag, element.get("id", "")] = len(self._pieces)
            case "instrText" if self._fields:
                self._fields[-1].code += element.text or ""
            case "footnoteReference" | "endnoteReference":
                notes = self._notes[kind := element.tag.removesuffix("Reference")]
                mark = f"[^{'e' * (kind == 'endnote')}{len(notes) + 1}]"
                yield notes.setdefault(element.get("id", ""), mark), look._replace(position="baseline")
            case _ if (text := self._text(element, run)) is None:
                yield from self._spans(element, style, look, run)
            case _ if text and all(field.is_shown for field in self._fields):
                self._pieces.append(text)
                yield text, look

    def _text(self, element: Element, run: Properties) -> str | None:
        """`None` for an element that only wraps others."""
        match element.tag:
            case "t":
                text = in_font(element.text or "", run["rFonts"].get("ascii", "") if "rFonts" in run else "")
                return text.upper() if is_on(run.get("caps")) else text
            case "sym" | "symEx":
                return in_font(chr(int(element.get("char", "FFFD"), 16)), element.get("font", ""))
            case "oMath" | "oMathPara":
                return formula_text(element)
            case "fldChar":
                return self._field(element)
            case "drawing" | "pict" | "object":
                return self._drawing(element)
        return _CHARACTERS.get(element.tag)

    def _field(self, mark: Element) -> str:
        """What a field shows besides its stored result."""
        if mark.get("fldCharType") == "begin":
            self._fields.append(_WordField(is_shown=bool(chosen := _chosen(mark))))
            return chosen
        if not self._fields:
            return ""
        if mark.get("fldCharType") == "separate":
            self._fields[-1].is_shown = True
            return ""
        field = self._fields.pop()
        if link := re.match(r'\s*HYPERLINK\s+"([^"]+)"', field.code):
            return f" <{link[1]}>"
        is_drawn = not field.is_shown and re.match(r"\s*(EQ|SYMBOL|MACROBUTTON)\b", field.code, re.IGNORECASE)
        return f"[field: {field.code.strip()}]" if is_drawn else ""

    def _drawing(self, drawing: Element) -> str:
        outer, self._fields = self._fields, []
        texts = [self._on_one_line(box) for box in self._within(drawing, "txbxContent")]
        self._fields = outer
        texts += [art.get("string", "") for art in self._within(drawing, "textpath")]
        links = (self._package.links(self._part).get(each.get("dm", "")) for each in drawing.iter("relIds"))
        shapes = [*(self._package.read(link.target) for link in links if link), *drawing.iter("txBody")]
        texts += ["".join(t.text or "" for t in line.iter("t")) for shape in shapes for line in shape.iter("p")]
        shown = [f"[text box: {text}]" for text in texts if text.strip()]
        kinds = (name for tag, name in _NOT_SHOWN.items() for _ in self._within(drawing, tag))
        if kind := next(kinds, None):
            about = " ".join(next((each.get("descr", "") for each in drawing.iter("docPr")), "").split())
            shown.append(f"[{kind}, not shown{': ' * bool(about)}{about}]")
        return " ".join(shown)


def _section(title: str, lines: list[str]) -> list[str]:
    return [f"## {title}", *lines] if lines else []


def _look_of(run: Properties) -> Look:
    position = position_of(run.get("vertAlign"))
    return Look(is_on(run.get("strike")) or is_on(run.get("dstrike")), is_on(run.get("vanish")), position)


def _chosen(mark: Element) -> str:
    """The state of a form's check box or list."""
    if (box := mark.find("ffData/checkBox")) is not None:
        return "☒" if is_on(box.find("default" if box.find("checked") is None else "checked")) else "☐"
    entries = [value_of(entry, ".") for entry in mark.iterfind("ffData/ddList/listEntry")]
    place = number_of(mark, "ffData/ddList/result", number_of(mark, "ffData/ddList/default"))
    return "".join(entries[place : place + 1])
