"""Turning values into pages. Whatever comes from a person, a model or a tool stays text."""

import json
import re
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse
from markdown_it import MarkdownIt
from markupsafe import Markup

from perdure.protocol.text import count, preview, visible
from perdure.protocol.values import digest

from . import fields, fingerprints, wording


def page(request: Request, template: str, status_code: int = 200, /, **values: Any) -> HTMLResponse:
    query = {name: value for name, value in request.query_params.items() if name != "done"}
    person = getattr(request.state, "person", None)
    shared = {
        "person": person,
        "may_act": person and not person.read_only,
        "here": quote(request.scope["path"]) + (f"?{urlencode(query)}" if query else ""),
        "notice": wording.NOTICES.get(request.query_params.get("done", "")),
    }
    return HTMLResponse(_templates().get_template(f"{template}.html").render(shared | values), status_code)


def error_page(request: Request, status: int, message: str) -> HTMLResponse:
    title, advice = wording.failure(status, message)
    return page(request, "error", status, title=title, advice=advice, is_passing=status == 503)


def path_of(*parts: object) -> str:
    return "".join(f"/{quote(str(part), safe='')}" for part in parts)


def _markdown(text: str) -> Markup:
    """With no HTML and no images: an image would tell its host that the page was read."""
    tokens = _parser().parse(visible(text))
    for token in tokens:
        token.attrs.pop("style", None)  # A column's alignment, which the content security policy refuses.
        for link in (child for child in token.children or () if child.type == "link_open"):
            link.attrs |= {"rel": "noreferrer nofollow", "title": link.attrs["href"]}
    return Markup(_parser().renderer.render(tokens, _parser().options, {}))


def _diff_lines(diff: str) -> list[tuple[str, str]]:
    """Each line with its CSS class. The headings of files and hunks are put into plain words."""
    lines, in_hunk = [], False
    for line in diff.removesuffix("\n").split("\n"):
        if hunk := re.match(r"@@ -\S+ \+(\d+)", line):
            in_hunk = True
            lines += [("hunk", f"From line {hunk[1]}")] * (int(hunk[1]) > 1)
        elif in_hunk := in_hunk and not line.startswith("diff "):
            lines.append(({"+": "added", "-": "deleted", "\\": "hunk"}.get(line[:1], ""), line))
        elif named := re.match(r'(?:diff --git .* |\+\+\+ )"?b/(.*?)"?\t?$', line):
            lines += [("file", named[1])] * (line.startswith("diff ") or not lines)
        elif not line.startswith(("--- ", "+++ ", "index ", "new file mode", "deleted file mode")):
            lines.append(("hunk", line))
    return lines


@cache
def _parser() -> MarkdownIt:
    return MarkdownIt("js-default", {"breaks": True}).disable("image")


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals |= {"path": path_of, "words": wording, "fields": fields, "fingerprints": fingerprints}
    templates.tests["gist"] = lambda value: isinstance(value, str | int | float)
    templates.filters |= {
        "markdown": _markdown,
        "diff_lines": _diff_lines,
        "counted": count,
        "preview": preview,
        "key": digest,
        "thousands": lambda number: f"{number:,.0f}",
        "as_text": lambda value: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2),
    }
    return templates
