"""The package that an xlsx or docx file is: a zip of XML parts that point to each other."""

import posixpath
import zipfile
from collections.abc import Iterator
from functools import cache
from typing import BinaryIO, NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element, iterparse

from perdure.errors import ToolError
from perdure.protocol.limits import MAX_DOCUMENT_BYTES

from .marks import Position

REMOVED = ("del", "moveFrom")
"""The tags of what a tracked change took out."""
_POSITIONS: dict[str, Position] = {"superscript": "superscript", "subscript": "subscript"}
_OLE_MARK = b"\xd0\xcf\x11\xe0"
"""Office wraps an encrypted file in its old format."""


class Link(NamedTuple):
    kind: str
    target: str
    """A part's name, or a URL."""


class Package:
    """Elements and attributes lose their namespaces, so the Strict format and any prefixes read alike."""

    def __init__(self, file: BinaryIO) -> None:
        if file.read(len(_OLE_MARK)) == _OLE_MARK:
            raise ToolError("is encrypted, or in Office's old format. It needs a copy saved anew, without a password.")
        self._archive = zipfile.ZipFile(file)
        if (size := sum(member.file_size for member in self._archive.infolist())) > MAX_DOCUMENT_BYTES:
            raise ToolError(f"unpacks to {size:,} bytes, over the limit of {MAX_DOCUMENT_BYTES:,}.")
        self._members = {_plain(member.filename): member for member in self._archive.infolist()}
        self._links: dict[str, dict[str, Link]] = {}

    def main(self, tag: str) -> tuple[str, Element]:
        name = next(iter(self.linked("", "officeDocument")), "")
        if (root := self.read(name)).tag != tag:
            raise ValueError(f"it holds no {tag}")
        return name, root

    def has(self, name: str) -> bool:
        return _plain(name) in self._members

    def stream(self, name: str) -> Iterator[Element]:
        """Each element once it is whole, so the root comes last."""
        with self._archive.open(self._members[_plain(name)]) as part:
            for _, element in iterparse(part):
                element.tag = _local(element.tag)
                for key in [key for key in element.keys() if key[0] == "{"]:  # noqa: SIM118
                    element.set(_local(key), element.attrib.pop(key))
                yield element

    def read(self, name: str) -> Element:
        """A part that is not there is empty."""
        root = Element("missing")
        for root in self.stream(name) if self.has(name) else ():  # noqa: B007
            pass
        return root

    def links(self, name: str) -> dict[str, Link]:
        """By the ids that the part knows them under."""
        if name not in self._links:
            folder, file = posixpath.split(name)
            self._links[name] = {
                each.get("Id", ""): Link(each.get("Type", "").rpartition("/")[2], _target(folder, each))
                for each in self.read(posixpath.join(folder, "_rels", f"{file}.rels"))
            }
        return self._links[name]

    def linked(self, name: str, kind: str) -> list[str]:
        return [link.target for link in self.links(name).values() if link.kind == kind]

    def read_linked(self, name: str, kind: str) -> Element:
        return self.read(next(iter(self.linked(name, kind)), ""))


def value_of(parent: Element | None, path: str, default: str = "") -> str:
    """The `val` of the element at that path."""
    found = None if parent is None else parent.find(path)
    return default if found is None else found.get("val", default)


def number_of(parent: Element | None, path: str, default: int = 0) -> int:
    return int(text) if (text := value_of(parent, path)).isdecimal() else default


def is_on(element: Element | None) -> bool:
    return element is not None and element.get("val") not in ("0", "false", "off")


def position_of(alignment: Element | None) -> Position:
    return _POSITIONS.get(value_of(alignment, "."), "baseline")


def _target(folder: str, link: Element) -> str:
    target = link.get("Target", "")
    if link.get("TargetMode") == "External":
        return target
    return posixpath.normpath(posixpath.join(folder, target.replace("\\", "/"))).lstrip("/")


def _plain(name: str) -> str:
    return unquote(name).replace("\\", "/").lstrip("/").lower()


@cache
def _local(name: str) -> str:
    return name.rpartition("}")[2]
