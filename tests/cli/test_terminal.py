"""`perdure run` on a pseudo-terminal."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

from perdure.testing import call, say, until


async def test_run_streams_asks_in_place_and_takes_over_on_ctrl_c(stack):
    stack.write_agent('guard.approve = ["write_file"]')
    steps = [call("write_file", path="f", content="x"), call("ask_user", question="Which colour?")]
    stack.model.in_order(*steps, say("Thinking \x1b]0;title\x07 aloud").held(), "The end.")
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}

    def perdure(*arguments):
        argv = [sys.executable, "-m", "perdure", *arguments]
        return subprocess.Popen(argv, cwd=stack.folder, env=os.environ | {"TERM": "xterm"}, **streams)

    process, screen = perdure("run", "Go", "--id", stack.name), bytearray()

    async def sees(text):
        def shown():
            with suppress(BlockingIOError):
                screen.extend(os.read(ours, 65536))
            return text.encode() in screen

        await until(shown)

    try:
        await sees("[y]es")
        os.write(ours, b"l\n")
        await sees("perdure approve")
        await until(lambda: process.poll() == 3)
        screen.clear()
        process = perdure("resume", stack.name)
        for prompt, typed in [("[y]es", b"e\n"), ("as JSON", b'{"path": "g"}\n'), ("Your answer", b"Blue\n")]:
            await sees(prompt)
            os.write(ours, typed)
        await sees("aloud")
        process.send_signal(signal.SIGINT)
        for prompt, typed in [("[r]edirect", b"r\n"), ("Tell the agent", b"Wrap up\n")]:
            await sees(prompt)
            os.write(ours, typed)
        await sees("The end.")
        await until(lambda: process.poll() is not None)
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
    assert (stack.folder / "g").read_text() == "x"
    assert process.returncode == 0 and b"/90 steps" in screen and b"\x1b]0;" not in screen
    assert stack.model.requests[-1].results[1] == "Blue" and stack.model.requests[-1].text.endswith("Wrap up")
