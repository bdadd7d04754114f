"""Retakes the docs' pictures, on a scripted model: make screenshots. `ARGS=run` or `ARGS=console` takes one set."""

import asyncio
import io
import shutil
import subprocess
import sys

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from examples.demo_web import shop
from perdure.hosting.server import EmbeddedServer
from perdure.record.report import render
from perdure.testing import Stack, call, error, say, until
from perdure.testing.isolation import scratch_world
from tests.chromium import DESKTOP, PHONE, chromium
from tests.helpers import ROOT

IMAGES = ROOT / "docs/images"
AGENT = """name = "refunds"
tools = ["tools.py", "update_plan"]
model = { context_window = 32_000, price = { input = 1, output = 5 } }
budget = { steps = 15, usd = 0.05 }
"""


def plan(reason, *statuses):
    titles = ("Check both orders", "Refund them", "Confirm the refunds")
    return call(
        "update_plan", stages=[{"title": t, "status": s} for t, s in zip(titles, statuses, strict=True)], reason=reason
    )


REPLIES = [
    plan("Two orders, so one stage at a time", "active", "pending", "pending"),
    call("find_order", number="A-17") + call("find_order", number="B-02"),
    error(429, "Rate limit reached"),
    say("The lamp cost 9000 cents.") + call("refund", order="A-17", cents=9000),
    say("Now I will refund the bulb as well, which").held(),
    call("list_refunds", order="A-17"),
    "I refunded 9000 cents for the lamp, and nothing for the bulb.",
]


async def act_in_a_terminal(folder):
    def tmux(*arguments):
        return subprocess.run(
            ["tmux", "-S", folder / "tmux", *arguments], capture_output=True, text=True, check=True
        ).stdout

    shell = f"PATH={sys.prefix}/bin:$PATH LOGNAME=operator PS1='$ ' bash --norc"
    tmux("new-session", "-d", "-x", "110", "-y", "40", "-c", folder, shell)
    command = 'perdure run "Orders A-17 and B-02 arrived broken. Refund them." --id ticket-42'
    typing = [
        ("$", command),
        ("[y]es", "y"),
        ("as well", "C-c"),
        ("[r]edirect", "r"),
        ("Tell the agent", "The bulb was replaced. Skip it."),
    ]
    try:
        for prompt, keys in typing:
            await until(lambda: prompt in tmux("capture-pane", "-p"))  # noqa: B023
            tmux("send-keys", keys, *["Enter"] * (keys != "C-c"))
        await until(lambda: "nothing for the bulb" in tmux("capture-pane", "-p"))
        return tmux("capture-pane", "-p", "-e").rstrip()
    finally:
        tmux("kill-server")


async def of_a_run(folder, model):
    shutil.copy(ROOT / "examples/refunds/tools.py", folder)
    (folder / "agent.toml").write_text(AGENT)
    model.in_order(*REPLIES)
    console = Console(record=True, width=110, file=io.StringIO())
    console.print(Text.from_ansi(await act_in_a_terminal(folder)))
    html = console.export_html(theme=MONOKAI, inline_styles=True).replace("<pre ", '<pre id="screen" ')
    async with Stack(folder, model) as stack, chromium() as browser:
        tab = await browser.new_page(viewport={"width": 1200, "height": 900})
        await tab.route(lambda url: not url.startswith("http://127.0.0.1"), lambda route: route.abort())
        await tab.set_content(
            html + "<style>pre { display: inline-block; padding: 1em } * { font: 15px monospace }</style>"
        )
        await tab.locator("#screen").screenshot(path=IMAGES / "terminal.png")
        await tab.set_content(render(await stack.client.run("ticket-42").story()))
        await tab.screenshot(path=IMAGES / "report.png", full_page=True)
        await tab.set_viewport_size({"width": 1400, "height": 1400})
        await tab.goto(f"{EmbeddedServer().known().ui}/namespaces/default/workflows/ticket-42")
        await tab.get_by_text("refund A-17").first.wait_for()
        await tab.screenshot(path=IMAGES / "temporal.png")


async def of_the_console(folder, model):
    views = {
        "inbox": ("/", PHONE | {"viewport": {"width": 375, "height": 744}, "device_scale_factor": 2}),
        "run": ("/runs/ticket-42", DESKTOP | {"viewport": {"width": 1140, "height": 914}}),
        "runs": ("/runs", DESKTOP | {"viewport": {"width": 1140, "height": 650}, "color_scheme": "dark"}),
    }
    async with shop(folder, model) as (client, url), chromium() as browser:
        token = await client.tokens.add("you")
        for name, (path, device) in views.items():
            tab = await browser.new_page(**device)
            await tab.goto(f"{url}/sign-in?next={path}#token={token}")
            await tab.wait_for_url(url + path)
            await tab.screenshot(path=IMAGES / f"console-{name}.png", animations="disabled")
            await tab.close()


if __name__ == "__main__":
    takers = {"run": of_a_run, "console": of_the_console}
    for name in sys.argv[1:] or takers:
        with scratch_world() as world:
            asyncio.run(takers[name](*world))
