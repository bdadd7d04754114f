"""A `[[notify]]` table of the agent file."""

from pydantic import BaseModel, ConfigDict


class NotifySettings(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)

    url: str
    """A webhook."""
    on: list[str] = []
    """What it hears of."""

    def variables(self) -> list[str]:
        """The variables that hold its secrets."""
        return []
