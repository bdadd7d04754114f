"""The commands of `perdure schedule`."""

import typer

schedule = typer.Typer(help="Start runs at set times.", no_args_is_help=True)
