"""What a terminal would show of a command's output: no colours, and each redrawn line as it ended."""

import re
from dataclasses import dataclass, field

from perdure.protocol import prompts

# Colours and modes, titles and links, and the escapes of two or three characters.
_INVISIBLE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@ILMN-~]|\][^\x07\x1b\n]*+(?:\x07|\x1b\\)|[ -/]*+[0-Z\\^-~])")
_MOVE = re.compile(r"\r|\x08|\x1b\[[?]?(\d{0,9}+)[\d;]*+([A-HJK])")
_UNFINISHED = re.compile(
    rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2}"
    rb"|\x1b(?:\[[0-?]*[ -/]*|\][^\x07\x1b\n]*\x1b?|[ -/]*))\Z"
)
_MAX_UNFINISHED_BYTES = 2000
_REDRAWN = "Lines that were redrawn show as they ended. `| cat -v` shows every byte."
_MAX_COLUMNS = 2000
"""A longer line is data, which a move of the cursor leaves alone."""
_MAX_ROWS = _MAX_INDENT = 200


def finished_part(output: bytes) -> bytes:
    """Of output that goes on: without a character or an escape at its end whose rest is still to come."""
    cut = _UNFINISHED.search(output, max(0, len(output) - _MAX_UNFINISHED_BYTES))
    return output[: cut.start()] if cut else output


@dataclass
class Screen:
    lines: list[str] = field(default_factory=lambda: [""])
    row: int = 0
    column: int = 0
    is_redrawn: bool = False
    """Whether any text was written over or erased."""
    is_garbled: bool = False
    """Whether some bytes were not UTF-8."""

    @classmethod
    def of(cls, output: bytes) -> "Screen":
        text = output.decode(errors="replace")
        screen, start = cls(is_garbled=text.encode() != output), 0
        text = _INVISIBLE.sub("", text).replace("\a", "").replace("\r\n", "\n")
        for move in _MOVE.finditer(text):
            screen._write(text[start : move.start()])
            screen._move(move[2] or move[0], int(move[1] or 0))
            start = move.end()
        screen._write(text[start:])
        return screen

    @property
    def text(self) -> str:
        return "\n".join(self.lines).removesuffix("\n")

    @property
    def note(self) -> str:
        """What the text does not show."""
        return " ".join(filter(None, [_REDRAWN * self.is_redrawn, prompts.NOT_UTF_8 * self.is_garbled]))

    def _write(self, text: str) -> None:
        *ended, last = text.split("\n", len(self.lines) - self.row)
        for line in ended:
            self._put(line)
            self.row, self.column = self.row + 1, 0
        if self.row < len(self.lines):
            self._put(last)
        else:
            self.lines += last.split("\n")
            self.row, self.column = len(self.lines) - 1, len(self.lines[-1])

    def _put(self, text: str) -> None:
        if text:
            line, end = self.lines[self.row], self.column + len(text)
            self.is_redrawn |= bool(line[self.column : end].strip())
            self.lines[self.row], self.column = line[: self.column].ljust(self.column) + text + line[end:], end

    def _move(self, how: str, number: int) -> None:
        if max(self.column, len(self.lines[self.row])) > _MAX_COLUMNS:
            self.lines.insert(self.row + 1, "")
            self.row, self.column = self.row + 1, 0
        steps, bottom = max(1, number), len(self.lines) - 1
        match how:
            case "\r":
                self.column = 0
            case "\b" | "D":
                self.column = max(0, self.column - steps)
            case "C" | "G":
                self.column = min(steps - 1 if how == "G" else self.column + steps, _MAX_INDENT)
            case "A" | "F":
                self.row, self.column = max(0, bottom - _MAX_ROWS, self.row - steps), self.column * (how == "A")
            case "B" | "E":
                self.row, self.column = min(bottom, self.row + steps), self.column * (how == "B")
            case "H":  # What was on the screen stays, as it would in the scrollback.
                self.lines += [""] * bool(self.lines[-1])
                self.row, self.column = len(self.lines) - 1, 0
            case "K":
                self._erase(number)
            case "J" if not number:
                self._erase(0)
                self.is_redrawn |= any(self.lines[self.row + 1 :])
                del self.lines[self.row + 1 :]

    def _erase(self, part: int) -> None:
        """0 is the rest of the line, 1 its start, and 2 all of it."""
        line = self.lines[self.row]
        after = line[self.column + 1 :]
        self.lines[self.row] = line[: self.column] if not part else after and after.rjust(len(line)) * (part == 1)
        self.is_redrawn |= self.lines[self.row].strip() != line.strip()
