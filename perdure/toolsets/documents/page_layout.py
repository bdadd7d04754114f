"""The pieces of text on a page as lines, with spaces that keep the columns of a table apart."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

_PROSE_EMS = 10
_PROSE_LINES = 4
_NEAR_LINES = 3
_MAX_COLUMN = 400


@dataclass
class Piece:
    """Text with no wide gap in it. Its place is as the text is read: `y` is its baseline, and grows upwards."""

    text: str
    left: float
    right: float
    y: float
    height: float
    turns: int = 0
    """Quarter turns against the page."""


def laid_out(pieces: list[Piece]) -> Iterator[str]:
    """`pieces` are in the order in which the file has them."""
    for turns in dict.fromkeys(piece.turns for piece in pieces):
        alike = [piece for piece in pieces if piece.turns == turns]
        # A file has prose in the order of reading, but may have a table in any.
        prose = [piece for row in _rows(alike) for piece in _unjustified(row)]
        yield from _spaced(_rows(prose if _has_columns_of_prose(prose) else sorted(alike, key=lambda each: -each.y)))


def _rows(pieces: list[Piece]) -> list[list[Piece]]:
    """After a cell of a few lines, the next cell goes back up to its row."""
    rows: list[list[Piece]] = []
    for piece in pieces:
        for row in rows[:-_PROSE_LINES:-1]:
            if abs(row[0].y - piece.y) < 0.4 * min(row[0].height, piece.height):
                row.append(piece)
                break
        else:
            rows.append([piece])
    return [sorted(row, key=lambda piece: piece.left) for row in rows]


def _unjustified(row: list[Piece]) -> list[Piece]:
    """A narrow line that is stretched to both margins has fallen into words, with one gap between them all."""
    gaps = [after.left - piece.right for piece, after in pairwise(row)]
    if len(row) < 3 or max(gaps) > 1.25 * min(gaps) or not any(piece.text.isalpha() for piece in row[1:]):
        return row
    return [replace(row[0], text=" ".join(piece.text for piece in row), right=row[-1].right)]


def _has_columns_of_prose(pieces: list[Piece]) -> bool:
    """Whether one run of long lines is followed by another that starts beside it."""
    runs: list[list[Piece]] = [[]]
    for piece in pieces:
        is_long = piece.right - piece.left > _PROSE_EMS * piece.height
        if runs[-1] and not (is_long and piece.y < runs[-1][-1].y):
            runs.append([])
        runs[-1] += [piece] * is_long
    blocks = [run for run in runs if len(run) >= _PROSE_LINES]
    return any(later[0].y >= earlier[-1].y for earlier, later in pairwise(blocks))


def _spaced(rows: list[list[Piece]]) -> Iterator[str]:
    """A line far from any table starts at the margin, which saves tokens."""
    tabular = [row for row in rows if len(row) > 1]
    margin, unit = min(row[0].left for row in rows), _unit(tabular)
    for number, row in enumerate(rows):
        is_placed = any(len(near) > 1 for near in rows[max(0, number - _NEAR_LINES) : number + _NEAR_LINES + 1])
        line = ""
        for piece in row:
            column = min(round((piece.left - margin) / unit), _MAX_COLUMN) if is_placed else 0
            line = (line + "  " * bool(line)).ljust(column) + piece.text
        yield line


def _unit(rows: list[list[Piece]]) -> float:
    """The width of one character: so small that no cell pushes the next out of its column, within reason."""
    if not rows:
        return 1
    usual = median((piece.right - piece.left) / len(piece.text) for row in rows for piece in row)
    tightest = min((after.left - piece.left) / (len(piece.text) + 2) for row in rows for piece, after in pairwise(row))
    return max(min(usual, tightest), usual / 2, 0.1)
