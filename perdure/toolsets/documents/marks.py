"""How the looks of a text are written down, where they change what it means."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Literal, NamedTuple

_PLAIN = "0123456789+-−=()"
_SMALL = {"superscript": "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁼⁽⁾", "subscript": "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎"}
_SAME_ON_THE_LINE = re.compile(r"st|nd|rd|th|\W*")
_SYMBOL = {
    **dict(zip(b"abcdefghijklmnopqrstuvwxyz", "αβχδεφγηιϕκλμνοπθρστυϖωξψζ", strict=True)),
    **dict(zip(b"ABCDEFGHIJKLMNOPQRSTUVWXYZ", "ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ", strict=True)),
    **dict(zip(range(0xA0, 0xBD), "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…", strict=True)),
    **dict(zip(range(0xC4, 0xE6), "⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊〈®©™∑", strict=True)),
    **dict(zip(b"\"$'@\\^~\xf1\xf2", "∀∃∋≅∴⊥∼〉∫", strict=True)),
    **{code: chr(code) for code in b" !#%&()*+,-./0123456789:;<=>?[]_{|}"},
}
_FONTS = {
    "symbol": _SYMBOL,
    "wingdings": dict(
        zip(
            b" (*JKLlnopqrx\x9f\xa7\xa8\xab\xd8\xdf\xe0\xe7\xe8\xf0\xfb\xfc\xfd\xfe",
            " ☎✉☺😐☹●■☐☐☐☐☒•▪☐★➢←→←→⇨✗✓☒☑",
            strict=True,
        )
    ),
    "wingdings 2": dict(zip(b" OPQRST\xa3", " ✗✓☒☑☒☒☐", strict=True)),
    "wingdings 3": {32: " "},
    "webdings": dict(zip(b" acr", " ✓☐✗", strict=True)),
}

Position = Literal["baseline", "superscript", "subscript"]


class Remark(str):
    """What a reader says of its own result, such as what it left out. It is no part of the text."""


class Look(NamedTuple):
    is_struck: bool = False
    is_hidden: bool = False
    position: Position = "baseline"


StyledText = tuple[str, Look]
PLAIN = Look()


def written(spans: Iterable[StyledText]) -> str:
    """Neighbours that look alike are marked as one."""
    runs = groupby((span for span in spans if span[0]), key=lambda span: span[1])
    return "".join(_marked("".join(text for text, _ in alike), look) for look, alike in runs)


def _marked(text: str, look: Look) -> str:
    if look == PLAIN or not (words := text.strip()):
        return text
    before, _, after = text.partition(words)
    words = off_the_line(words, look.position)
    words = f"~~{words}~~" if look.is_struck else words
    return before + (f"[hidden: {words}]" if look.is_hidden else words) + after


def off_the_line(text: str, position: Position) -> str:
    """As 10⁶ where Unicode has the characters, and else as x^(n)."""
    if position == "baseline":
        return text
    if set(text) <= set(_PLAIN):
        return text.translate(str.maketrans(_PLAIN, _SMALL[position]))
    return text if _SAME_ON_THE_LINE.fullmatch(text) else f"{'^' if position == 'superscript' else '_'}({text})"


def in_font(text: str, font: str) -> str:
    """A font of symbols shows other characters than those that are stored: an m in Symbol is a μ."""
    if (symbols := _FONTS.get(font.lower())) is None:
        return text

    def shown(code: int) -> str:
        if code > 0xFF and code >> 8 != 0xF0:
            return chr(code)
        return symbols.get(code & 0xFF) or f"[symbol {code & 0xFF} of {font}]"

    return "".join(map(shown, map(ord, text)))
