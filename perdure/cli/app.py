"""The list of commands."""

from collections.abc import Callable
from typing import Any

import typer

from .commands import (
    admin,
    apply,
    audit,
    batch,
    control,
    effects,
    follow,
    many,
    outside,
    replay,
    schedule,
    start,
    token,
    trigger,
    web,
    worker,
    workspace,
)
from .invoking import as_command

Commands = list[Callable[..., Any]]
_GROUPS: dict[str, Commands] = {
    "Start": [start.run, start.submit, batch.batch, replay.replay, worker.worker, web.web],
    "Follow": [
        follow.wait,
        follow.watch,
        follow.status,
        follow.list_,
        follow.show,
        effects.effects,
        audit.audit,
        workspace.diff,
        workspace.files,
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
        apply.apply,
        workspace.undo,
        control.fork,
        outside.event,
        outside.free,
    ],
    "Set up and tidy": [admin.init, admin.doctor, admin.server, admin.memory, admin.prune, many.delete],
}
_NESTED: dict[str, tuple[str, str, Commands]] = {
    "schedule": ("Start", "Start runs at set times.", schedule.COMMANDS),
    "trigger": ("Start", "Start runs from webhooks.", trigger.COMMANDS),
    "token": ("Set up and tidy", "Say who people are, and what they may do.", token.COMMANDS),
}


def _add(to: typer.Typer, commands: Commands, panel: str | None = None) -> None:
    for each in commands:
        to.command(each.__name__.rstrip("_"), rich_help_panel=panel)(as_command(each))


app = typer.Typer(
    help="Run tool-using agents that survive crashes, and stay in control of them.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _panel, _commands in _GROUPS.items():
    _add(app, _commands, _panel)
for _name, (_panel, _help, _commands) in _NESTED.items():
    _add(_inner := typer.Typer(help=_help, no_args_is_help=True), _commands)
    app.add_typer(_inner, name=_name, rich_help_panel=_panel)
