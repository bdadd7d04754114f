"""What the tables of the agent file share."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict

from perdure.protocol.text import parse_seconds


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)


def seconds_between_calls(rate: str) -> float:
    found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*/\s*(\d*)\s*(s|min|m|h|d)\s*", rate)
    if not found or not float(found[1]) or not int(found[2] or 1):
        raise ValueError(f'"{rate}" is not a rate. Write it like "10/s", "60/m" or "5/10s"')
    return float(parse_seconds(f"{found[2] or 1}{found[3]}") / float(found[1]))


def _checked_rate(rate: str) -> str:
    seconds_between_calls(rate)
    return rate


def checked_url(url: str) -> str:
    if not re.fullmatch(r"https?://(?:[^\s/@]+@)?(?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d{1,5})?(?:[/?]\S*)?", url):
        raise ValueError("must be a URL that starts with http:// or https://")
    return url


Rate = Annotated[str, AfterValidator(_checked_rate)]
Url = Annotated[str, AfterValidator(checked_url)]
