"""What a model or a user wrote stays text in Temporal's UI and in a chat."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from markdown_it import MarkdownIt
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.client import Client

from perdure import tool
from perdure.protocol import captions
from perdure.testing import call, until
from tests.helpers import histories, waiting_for

MARKUP = "<!channel> \x1b[2J ![i](//x.test/a) @here"


def as_shown(markdown):
    """The text that a Markdown reader shows, if it finds nothing but text."""
    [line] = MarkdownIt().enable("strikethrough").parseInline(markdown)
    assert {token.type for token in line.children} == {"text"}, markdown
    return "".join(token.content for token in line.children)


@pytest.mark.parametrize(
    "text", ["![i](u)", "<img src=u>", "<http://u>", "**b** `c` ~~s~~", "__init__.py", "_a_", "&#27; &lt;", "\\[a](u)"]
)
def test_a_summary_shows_as_it_was_written(text):
    assert as_shown(captions.plain_markdown(text)) == text


@pytest.mark.parametrize(
    ("text", "live"),
    [
        ("<@U123> <http://x.test|bank>", "<"),
        ("a &lt;b", "&lt;"),
        ("@channel, (@all) and_@team", "@c @a @t"),
        ("x@everyone", "@everyone"),
        ("[bank](http://x.test)", "]("),
        ("![i][r]\n\n[r]: http://x.test", "]:"),
        ("\u202egnp.exe\x07", "\u202e \x07"),
    ],
)
def test_a_chat_finds_no_mention_or_hidden_link(text, live):
    assert [part for part in live.split() if part in captions.plain_chat(text)] == []


def test_plain_words_are_left_as_they_are():
    text = 'Mail ann@shop.test? To answer: perdure resume my_run "your answer"'
    assert captions.plain_chat(text) == text
    assert captions.plain_markdown(text) == text


async def test_every_summary_is_inert(stack):
    @tool(effect="read")
    def look(query: str, page: int) -> str:
        return f"page {page}"

    stack.model.replies(*(call("look", query=MARKUP, page=page) for page in range(3)), "done")
    await stack.serve(tools=[look])
    [history] = await histories(stack, (await stack.run(MARKUP + "\x1b" * 100)).id)
    summaries = [json.loads(data) for event in history.events if (data := event.user_metadata.summary.data)]
    shown = [as_shown(summary) for summary in summaries if "channel" in summary]
    assert len(shown) >= 4
    assert all("<!channel> \\u001b[2J ![i](//x.test/a)" in text for text in shown)


async def test_the_details_are_inert(stack):
    stack.model.replies(call("ask_user", question=MARKUP))
    await stack.serve()
    await waiting_for(run := await stack.submit(), "question")
    plain = await Client.connect((await stack.client.backend.connection()).address)
    about = await plain.get_workflow_handle(run.id).query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
    assert "\x1b" not in about.current_details


async def test_a_webhooks_text_is_inert_and_its_detail_is_exact(stack):
    bodies = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    stack.model.replies(call("ask_user", question=MARKUP))
    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, args=(0.02,), daemon=True).start()
        await stack.serve(notify=[{"url": f"http://127.0.0.1:{hook.server_port}"}])
        await stack.submit()
        [body] = await until(lambda: bodies)
        hook.shutdown()
    assert [part for part in ("<!channel>", "\x1b", "![i](", "@here") if part in body["text"]] == []
    assert MARKUP in body["detail"]
