"""A `[[notify]]` table of the agent file."""

from string import Template
from typing import get_args

from pydantic import Field

from perdure.protocol.notices import Topic
from perdure.protocol.values import digest

from .table import Table


class NotifySettings(Table):
    url: str = Field(repr=False)
    """A webhook, or an Apprise URL such as `ntfy://…`. `$NAME` is taken from the worker's environment."""
    on: list[Topic] = list(get_args(Topic))
    """What it hears of."""
    secret_env: str | None = None
    """The name of the variable that holds the secret with which a webhook is signed."""

    def key(self) -> str:
        """Stays the same wherever the target stands in the file, and whatever its variables hold."""
        return digest(self.url, self.secret_env, chars=8)

    def variables(self) -> list[str]:
        """The variables that hold its secrets."""
        return [*Template(self.url).get_identifiers(), *filter(None, [self.secret_env])]
