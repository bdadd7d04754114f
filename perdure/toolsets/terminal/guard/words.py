"""What a shell word stands for: roughly, to find risks, or exactly, to name the files that it means."""

import glob
import os
import re
from collections.abc import Mapping
from pathlib import Path

from tree_sitter import Node

from .syntax import text

UNKNOWN = "\x00"
"""Stands for an expansion whose value cannot be known."""
FOUND = "\x01"
"""Stands for the name of a file that `find` finds."""

_PIECE = re.compile(
    r"""'(?P<single>[^']*)'|"(?P<double>(?:[^"\\`$]|\$\w+|\$\{\w+\})*)"|\\(?P<escaped>.)"""
    r"""|(?P<variable>\$\w+|\$\{\w+\})|(?P<wildcard>[*?]|\[\w+\])|\{(?P<choices>[\w./*-]*(?:,[\w./*-]*)+)\}"""
    r"""|(?P<plain>\{\}|[^\s'"\\`$*?\[{()<>|&;~]+|(?<=[^=:])~)"""
)
_MAX_CHOICES = 100


class Unknowable(Exception):
    """What a command would touch is only known when it runs."""


def rough_value(node: Node, variables: Mapping[str, str]) -> str:
    """The word without its quotes, with wildcards as they are, and `UNKNOWN` for what cannot be told."""
    source = text(node)
    match node.type:
        case "word" | "number":
            if (tilde := re.match(r"~([\w.-]*)(?=/|$)", source)) and _starts_word(node):
                source = (f"/home/{tilde[1]}" if tilde[1] else str(Path.home())) + source[tilde.end() :]
            return re.sub(r"\\(.)", r"\1", source)
        case "raw_string":
            return source[1:-1]
        case "string_content":
            return re.sub(r'\\(["\\$`])', r"\1", source)
        case "ansi_c_string" if "\\" not in source:
            return source[2:-1]
        case "command_name" | "concatenation":
            return "".join(rough_value(part, variables) for part in node.named_children)
        case "string":
            return _rough_string(node, variables)
        case "simple_expansion" | "expansion":
            name = re.fullmatch(r"\s*\$\{?(\w+)(:?\?[^}]*)?\}?", source)
            return variables.get(name[1], UNKNOWN) if name else UNKNOWN
    return UNKNOWN


def _starts_word(node: Node) -> bool:
    return not node.prev_sibling or not node.parent or node.parent.type != "concatenation"


def _rough_string(node: Node, variables: Mapping[str, str]) -> str:
    """The grammar leaves a string's line ends out of its parts."""
    value, row = "", node.start_point.row
    for part in node.named_children:
        value += "\n" * (part.start_point.row - row) + rough_value(part, variables)
        row = part.end_point.row
    return value


def expand(word: str, variables: Mapping[str, str], folder: Path, workspace: Path) -> list[str]:
    """The arguments that bash makes of a word in this folder. Raises `Unknowable`."""
    arguments = []
    for literal, pattern in _spellings(word, variables):
        if pattern == glob.escape(literal):
            arguments += [literal] if literal or re.search("['\"]", word) else []
        elif Path(os.path.normpath(folder / pattern)).is_relative_to(workspace):
            arguments += sorted(glob.glob(pattern, root_dir=folder)) or [literal]  # noqa: PTH207 (hides dot files)
        else:
            raise Unknowable
    return arguments


def assigned_value(word: str, variables: Mapping[str, str]) -> str:
    """What `NAME=word` assigns. Raises `Unknowable`."""
    literal, *others = (literal for literal, _ in _spellings(word, variables))
    if others:
        raise Unknowable
    return literal


def _spellings(word: str, variables: Mapping[str, str]) -> list[tuple[str, str]]:
    """For each choice that its braces give, the word as text and as a pattern."""
    word, spellings, position = re.sub(r"^~(?=/|$)", '"$HOME"', word), [("", "")], 0
    while position < len(word):
        if not (piece := _PIECE.match(word, position)) or len(spellings) > _MAX_CHOICES:
            raise Unknowable
        endings = _piece_spellings(piece, variables)
        spellings = [(literal + more, pattern + tail) for literal, pattern in spellings for more, tail in endings]
        position = piece.end()
    return spellings


def _piece_spellings(piece: re.Match[str], variables: Mapping[str, str]) -> list[tuple[str, str]]:
    def value_of(name: re.Match[str]) -> str:
        if (value := variables.get(name[0].strip("${}"))) is None:
            raise Unknowable
        return value

    kind = piece.lastgroup or ""
    literal = piece[kind]
    if kind in ("wildcard", "choices"):
        return [(choice, choice) for choice in literal.split(",")]
    if kind in ("double", "variable"):
        literal = re.sub(r"\$\w+|\$\{\w+\}", value_of, literal)
    # Bash splits and expands a bare variable's value, and lets a brace that follows add to its name.
    if kind == "variable" and (re.search(r"[\s*?\[]", literal) or piece.string.startswith("{", piece.end())):
        raise Unknowable
    return [(literal, glob.escape(literal))]
