"""What the sandbox adds to a command, in an empty workspace and in one with many folders."""

import asyncio
import os
import statistics
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from perdure.agent.settings import GuardSettings
from perdure.engine.runtime.own_files import OwnFiles
from perdure.masking import Secrets
from perdure.protocol.state import Call
from perdure.tools.tool import Internals, ToolContext
from perdure.toolsets.terminal.sandbox.bubblewrap import why_unusable
from perdure.toolsets.terminal.sandbox.planning import Sandbox
from perdure.toolsets.terminal.tool import terminal_tool

ROUNDS = 30


async def milliseconds(sandbox: Sandbox | None, workspace: Path) -> float:
    terminal, seconds = terminal_tool(Secrets().environment(), sandbox, None), []
    run = SimpleNamespace(uid="uid", id="run")
    internals = Internals(run, Call(id="1.1", tool="terminal"), workspace.with_name("scratch"))
    for _ in range(ROUNDS):
        began = time.monotonic()
        output = await terminal(ToolContext("key", "1.1", "run", workspace, 1, internals), "echo ran")
        seconds.append(time.monotonic() - began)
        assert output.text.strip() == "ran", output.text
    return 1000 * statistics.median(seconds)


async def main(folder: Path) -> None:
    os.environ["PERDURE_HOME"] = str(folder / "perdure")
    sandbox = Sandbox(GuardSettings(), [], [], lambda: OwnFiles([]))
    for count in (0, 5000):
        (workspace := folder / f"workspace-{count}").mkdir()
        for number in range(count):
            (workspace / str(number % 50) / str(number)).mkdir(parents=True)
        without, within = await milliseconds(None, workspace), await milliseconds(sandbox, workspace)
        print(f"{count:,} folders: a command takes {without:.0f} ms with no sandbox, and {within:.0f} ms in it")


if __name__ == "__main__":
    if why := why_unusable():
        print(f"Skipped: {why}")
        raise SystemExit
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(main(Path(name).resolve()))
