"""The `[slack]` table of the agent file."""

import re
from typing import Annotated, get_args

from pydantic import AfterValidator, Field

from perdure.protocol.notices import Topic

from .table import Table


def _id_of(what: str, letters: str, where: str) -> AfterValidator:
    def check(given: str) -> str:
        if not re.fullmatch(f"[{letters}][A-Z0-9]+", given):
            raise ValueError(f"must be Slack's id of a {what}, such as {letters[0]}0123456, which is in {where}")
        return given

    return AfterValidator(check)


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("must be the name of a variable, and not the token")
    return name


class SlackSettings(Table):
    channel: Annotated[str, _id_of("channel", "CG", "its details")]
    """The id of the channel in which each run gets a thread."""
    people: dict[Annotated[str, _id_of("member", "UW", "their profile's menu")], str] = {}
    """Slack's user ids, each with the name of that person's token. Nobody else's clicks and messages count."""
    bot_token_env: Annotated[str, AfterValidator(_variable)] = "SLACK_BOT_TOKEN"
    """The worker's variable that holds the token which starts with `xoxb-`."""
    app_token_env: Annotated[str, AfterValidator(_variable)] = "SLACK_APP_TOKEN"
    """The same for the one that starts with `xapp-`."""
    on: list[Topic] = list(get_args(Topic))
    """What opens a thread. A run that has one tells it of each wait and ending."""
    mentions: bool = True
    """Whether a mention in the channel starts a run. Of agents that share a channel, only one may have this."""
    api_url: str = Field("https://slack.com/api/", pattern=r"^https?://\S+$")
    """Another address, such as a stand-in's."""
