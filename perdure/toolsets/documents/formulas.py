"""A formula of Word's on one line, as in (1/2)x²."""

import re
from xml.etree.ElementTree import Element

from .marks import Position, off_the_line
from .office import REMOVED, is_on, value_of


def formula_text(element: Element | None) -> str:
    if element is None or element.tag in REMOVED or element.tag.endswith("Pr"):
        return ""

    def part(name: str) -> str:
        return formula_text(element.find(name))

    def script(name: str, position: Position) -> str:
        return off_the_line(part(name), position)

    def setting(name: str, default: str = "") -> str:
        return value_of(element, f"{element.tag}Pr/{name}", default)

    match element.tag:
        case "t":
            return element.text or ""
        case "f" if setting("type") == "noBar":
            return f"({part('num')}; {part('den')})"
        case "f":
            return f"({_operand(part('num'))}/{_operand(part('den'))})"
        case "sSup" | "sSub" | "sSubSup":
            return _operand(part("e")) + script("sub", "subscript") + script("sup", "superscript")
        case "sPre":
            return script("sub", "subscript") + script("sup", "superscript") + _operand(part("e"))
        case "limLow" | "limUpp":
            return part("e") + script("lim", "subscript" if element.tag == "limLow" else "superscript")
        case "nary":
            return f"{setting('chr', '∫')}{script('sub', 'subscript')}{script('sup', 'superscript')} {part('e')}"
        case "rad":
            return f"root({part('deg')}, {part('e')})" if part("deg") else f"√({part('e')})"
        case "d":
            inner = setting("sepChr", "|").join(map(formula_text, element.findall("e")))
            return setting("begChr", "(") + inner + setting("endChr", ")")
        case "func":
            return f"{part('fName')} {_operand(part('e'))}"
        case "acc" | "bar":
            return _operand(part("e")) + setting("chr", "\u0302" if element.tag == "acc" else "\u0305")
        case "m":
            return f"[{'; '.join(', '.join(map(formula_text, row.findall('e'))) for row in element.findall('mr'))}]"
        case "eqArr" | "oMathPara":
            return "; ".join(filter(None, map(formula_text, element)))
        case "phant" if (show := element.find("phantPr/show")) is not None and not is_on(show):
            return ""
    return "".join(map(formula_text, element))


def _operand(text: str) -> str:
    return text if re.fullmatch(r".?|[\d.]+|\([^()]*\)", text) else f"({text})"
