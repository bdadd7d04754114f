import pytest

from perdure.toolsets.terminal.screen import Screen


@pytest.mark.parametrize(
    ("printed", "shown", "is_redrawn"),
    [
        ("a\n\n\tb \n\n", "a\n\n\tb \n", False),
        ("a\r\nb\r\r\n", "a\nb", False),
        ("\x1b[1;31mred\x1b(B\x1b[m\x1b[K\x07", "red", False),
        ("\x1b]0;title\x07\x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\\x1b[?25l", "link", False),
        ("10%\r100%\r", "100%", True),
        ("loading\rok", "okading", True),
        ("loading\r\x1b[Kok", "ok", True),
        ("loading\x1b[2K\x1b[1Gok", "ok", True),
        ("abcd\x1b[2D\x1b[1K", "   d", True),
        ("wait |\b/\b-\bdone", "wait done", True),
        ("top\na 1\nb 1\n\x1b[2Aa 2\nb 2\nend\nmore", "top\na 2\nb 2\nend\nmore", True),
        ("top\na\nb\n\x1b[2F\x1b[Jdone", "top\ndone", True),
        ("a\nb\n\x1b[2Ax\x1b[2B\rc", "x\nb\nc", True),
        ("error\n\x1b[H\x1b[2Jagain", "error\nagain", False),
        ("\x1b[999999999Aa\x1b[999999999Bb\x1b[999999999Cc", "ab" + " " * 198 + "c", False),
        ("x" * 3000 + "\ry", "x" * 3000 + "\ny", False),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_output_is_what_a_terminal_would_show(printed, shown, is_redrawn):
    screen = Screen.of(printed.encode())
    assert screen.text == shown
    assert screen.is_redrawn == is_redrawn
