"""The list of commands."""

import typer

from .commands import admin, batch, control, follow, many, outside, schedule, start, web, workspace

_GROUPS = {
    "Start": [start.run, start.submit, batch.batch, start.worker, web.web],
    "Follow": [
        follow.wait,
        follow.watch,
        follow.status,
        follow.list_,
        follow.show,
        workspace.diff,
        follow.report,
        follow.export,
    ],
    "Control": [
        control.send,
        control.stop,
        control.takeover,
        control.call,
        control.finish,
        control.resume,
        control.steer,
        control.approve,
        control.deny,
        control.resolve,
        workspace.undo,
        control.fork,
        outside.event,
        outside.free,
    ],
    "Set up and tidy": [admin.init, admin.doctor, admin.server, admin.memory, admin.prune, many.delete],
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
app.add_typer(schedule.schedule, name="schedule", rich_help_panel="Start")
app.add_typer(web.token, name="token", rich_help_panel="Set up and tidy")
