"""Turning values into pages. Whatever comes from a person, a model or a tool stays text."""

import json
import re
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

from perdure.protocol.captions import gist
from perdure.protocol.people import shown_name
from perdure.protocol.status import describe_not_done
from perdure.protocol.text import count, preview, sentence, visible
from perdure.protocol.values import digest
from perdure.record.comparison import files_of, lines_of

from . import fields, fingerprints, wording
from .forms import new_once, subject_of
from .prose import markdown


def page(request: Request, template: str, status_code: int = 200, /, **values: Any) -> HTMLResponse:
    query, person = query_of(request), getattr(request.state, "person", None)
    subject = request.query_params.get("of") or subject_of(request)
    toast = wording.TOASTS.get(request.query_params.get("done", ""), "")
    shared = {
        "person": person,
        "may_act": person and not person.read_only,
        "here": quote(request.scope["path"]) + (f"?{urlencode(query)}" if query else ""),
        # Anyone can write a link, so it gets to show a name and no sentence.
        "message": wording.about(subject if re.fullmatch(r"[\w.@:+=~-]{1,200}", subject) else "", toast),
        "lacks_temporal": getattr(request.state, "lacks_temporal", False),
    }
    return HTMLResponse(_templates().get_template(f"{template}.html").render(shared | values), status_code)


def error_page(request: Request, status: int, message: str) -> HTMLResponse:
    title, advice = wording.failure(status, message)
    advice = wording.about(subject_of(request), advice) if request.method == "POST" else advice
    return page(request, "error", status, title=title, advice=advice, is_passing=status == 503)


def query_of(request: Request) -> dict[str, str]:
    """Without what asks for a toast."""
    return {name: value for name, value in request.query_params.items() if value and name not in ("done", "of")}


def path_of(*parts: object) -> str:
    return "".join(f"/{quote(str(part), safe='')}" for part in parts)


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
    templates.globals |= {"gist": gist, "shown_name": shown_name, "not_done": describe_not_done, "new_once": new_once}
    templates.tests["scalar"] = lambda value: isinstance(value, str | int | float)
    templates.filters |= {
        "markdown": markdown,
        "diff_lines": lines_of,
        "diff_files": files_of,
        "counted": count,
        "preview": preview,
        "sentence": sentence,
        "key": digest,
        "thousands": lambda number: f"{number:,.0f}",
        "as_text": lambda value: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2),
    }
    return templates
