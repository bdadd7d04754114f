"""The list of commands."""

import typer

from . import controlling, keeping, reading, starting

_GROUPS = {
    "Start": [starting.run, starting.submit, starting.worker],
    "Follow": [
        reading.wait,
        reading.watch,
        reading.status,
        reading.list_,
        reading.show,
        reading.report,
        reading.export,
    ],
    "Control": [
        controlling.stop,
        controlling.takeover,
        controlling.call,
        controlling.finish,
        controlling.resume,
        controlling.steer,
        controlling.approve,
        controlling.deny,
        controlling.resolve,
        controlling.fork,
    ],
    "Set up and tidy": [keeping.init, keeping.doctor, keeping.server, keeping.memory, keeping.prune],
}

app = typer.Typer(
    help="Run tool-using agents that survive crashes, and stay in control of them.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _panel, _commands in _GROUPS.items():
    for _command in _commands:
        app.command(_command.__name__.rstrip("_"), rich_help_panel=_panel)(_command)  # type: ignore[type-var]
