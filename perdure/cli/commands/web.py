"""The web server, and its tokens."""

import typer

token = typer.Typer(help="Give people access to the web server.", no_args_is_help=True)


def web() -> None:
    """Serve the HTTP API and the console."""
