"""A model's Markdown as HTML. Only what is surely markup counts as such, so `2*3*4` and `C:\\_new_` stay as written."""

from functools import cache

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from perdure.protocol.text import visible


def markdown(text: str) -> Markup:
    """With no HTML and no images: an image would tell its host that the page was read."""
    tokens = _parser().parse(visible(text))
    for token in tokens:
        token.attrs.pop("style", None)  # A column's alignment, which the content security policy refuses.
        _keep_only_bold(children := token.children or [])
        for link in (child for child in children if child.type == "link_open"):
            link.attrs |= {"rel": "noreferrer nofollow", "title": link.attrs["href"]}
    return Markup(_parser().renderer.render(tokens, _parser().options, {}))


def _keep_only_bold(tokens: list[Token]) -> None:
    """Stars and underscores become text again, but for two stars around whole words."""
    opened = []
    for end, token in enumerate(tokens):
        if token.type in ("em_open", "strong_open"):
            opened.append(end)
        elif token.type in ("em_close", "strong_close"):
            start = opened.pop()
            before = tokens[start - 1].content[-1:] if start else ""
            after = tokens[end + 1].content[:1] if end + 1 < len(tokens) else ""
            if token.markup != "**" or before.isalnum() or after.isalnum():
                for each in (tokens[start], token):
                    each.type, each.content = "text", each.markup


@cache
def _parser() -> MarkdownIt:
    return MarkdownIt("js-default", {"breaks": True}).disable(["image", "escape", "entity", "reference"])
