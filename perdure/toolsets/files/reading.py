"""`read_file`: text, documents, images and folders, a page at a time."""

import base64
import difflib
import re
from bisect import bisect
from pathlib import Path
from typing import Annotated

from pydantic import Field

from perdure.errors import ToolError
from perdure.models.counting import estimate
from perdure.protocol import prompts
from perdure.protocol.text import clean, count
from perdure.tools.images import Image
from perdure.tools.results import attached
from perdure.tools.tool import ToolContext, tool
from perdure.toolsets.documents import read_document, reads_as_document
from perdure.toolsets.text_file import NEWLINE, NotText, TextFile, read_bytes

from .noted import noted
from .paths import inside, is_image, unrooted
from .seen import Sight, record, version_of

_CONVERTIBLE = {".xls": "xlsx", ".xlsb": "xlsx", ".ods": "xlsx", ".doc": "docx", ".odt": "docx", ".pptx": "PDF"}


@tool(effect="read", reuse=False)
def read_file(
    context: ToolContext,
    path: str,
    offset: Annotated[int, Field(ge=0)] = 1,
    limit: Annotated[int, Field(gt=0)] | None = None,
    numbered: bool = False,
    encoding: str = "",
) -> str | Image:
    """Read a text, PDF, xlsx, docx or image file, or list a folder. Give only `path`, unless you need a part."""
    target = inside(context.workspace, path := unrooted(context.workspace, path))
    run = context.internals.run
    file = attached(run, path) if run and not target.exists() else None
    if not (file or target.exists()):
        raise ToolError(f"There is no file {path}.{_did_you_mean(context.workspace, target)}")
    if file and file.is_image:
        return Image(base64.b64decode(run.transcripts.text(file.ref)))
    if target.is_file() and is_image(target) and not encoding:
        return Image(read_bytes(target))
    text, notes, version = (run.transcripts.text(file.ref), [], "") if file else _open(target, encoding)
    if file and encoding:
        notes.append("[`encoding` has no effect on an attachment, which was decoded when it was attached.]")
    lines, first = re.findall(r"[^\n]*\n|[^\n]+", NEWLINE.sub("\n", text)), max(offset, 1)
    if first > max(len(lines), 1):
        raise ToolError(f"{path} has only {count(len(lines), 'line')}.")
    page = lines[first - 1 : first - 1 + limit if limit else None]
    if numbered:
        page = [f"{number}\t{line}" for number, line in enumerate(page, first)]
    # A script or a person has no context window to fill.
    if not (call := context.internals.call) or not (call.script_id or call.by_person):
        page = _fitting(page, context.internals.max_result_tokens)
    last = first + len(page) - 1
    if len(page) < len(lines):
        go_on = f" Go on with offset={last + 1}." if last < len(lines) else ""
        notes.insert(0, prompts.LINES_SHOWN.format(first=first, last=last, total=len(lines), go_on=go_on))
    if version:
        record(context, target, Sight(version=version, lines=(first, last), line_count=len(lines), encoding=encoding))
    return noted("".join(page), notes)


def _open(target: Path, encoding: str) -> tuple[str, list[str], str]:
    """The whole text, remarks on it, and the version of a text file."""
    if target.is_dir():
        names = sorted(clean(entry.name) + "/" * entry.is_dir() for entry in target.iterdir())
        return "".join(f"{name}\n" for name in names), [] if names else ["The folder is empty."], ""
    if not encoding and reads_as_document(target):
        return *read_document(target), ""
    try:
        file = TextFile.decode(data := read_bytes(target), target.name, encoding)
    except NotText as error:
        better = _CONVERTIBLE.get(target.suffix.lower())
        advice = f"It needs a copy saved as {better}." if better else "If it is text, name its `encoding`."
        raise ToolError(f"{error} {advice}") from None
    notes = []
    if file.is_guessed and not encoding:
        notes.append(f"[Read as {file.encoding}, which is a guess. If the text looks wrong, name its `encoding`.]")
    elif not file.is_exact:
        notes.append(f"[Read as {file.encoding}. Bytes that do not fit it are shown as \ufffd.]")
    elif file.encoding != "utf-8":
        notes.append(f"[Read as {file.encoding}.]")
    if nuls := file.text.count("\0"):
        notes.append(f"[It has {count(nuls, 'NUL')}, shown as \ufffd. If it is UTF-16, name its `encoding`.]")
    return clean(file.text), notes, version_of(data)


def _fitting(lines: list[str], max_tokens: int) -> list[str]:
    """As many whole lines as are not clipped. One line that is too long by itself is left to `read_result`."""
    counts = range(1, min(len(lines), 4 * max_tokens) + 1)
    return lines[: max(1, bisect(counts, max_tokens, key=lambda number: estimate("".join(lines[:number]))))]


def _did_you_mean(workspace: Path, target: Path) -> str:
    names = [entry.name for entry in target.parent.iterdir()] if target.parent.is_dir() else []
    close = difflib.get_close_matches(target.name, names, 1, cutoff=0.75)
    return f" Did you mean {target.with_name(close[0]).relative_to(workspace)}?" if close else ""
