"""What a browser posts, and where it is sent afterwards."""

import re
import secrets
import time
from dataclasses import dataclass, field
from typing import Annotated, Any
from urllib.parse import urldefrag, urlencode

from fastapi import Depends, Request
from fastapi.responses import RedirectResponse

from perdure.client import Client
from perdure.errors import PerdureError
from perdure.protocol.values import digest
from perdure.store.commands import Command

from ..access import ClientOf, Writer
from .fields import number
from .wording import TOP_UPS


@dataclass
class Form:
    client: Client
    who: str
    values: dict[str, str]
    subject: str = ""
    """The run, schedule or batch that it is about."""
    id: str = field(init=False)
    """The same for a form that is sent again as it was, so that it counts once."""

    def __post_init__(self) -> None:
        self.id = digest(self.who, self.values if self["once"] else secrets.token_hex(), chars=16)

    def __getitem__(self, name: str) -> str:
        return self.values.get(name, "")

    @property
    def signed(self) -> dict[str, Any]:
        """The keywords that every command takes."""
        return {"who": self.who, "id": self.id}

    @property
    def new_run_id(self) -> str:
        """It has the day on which the form was shown, so that it is the same after midnight."""
        day = re.match("[0-9]{4}", self["once"])
        return f"{day[0] if day else time.strftime('%m%d')}-{self.id[:8]}"

    def step(self) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text := self["step"].strip()):
            raise PerdureError("Give the number of a step. 0 is the start.")
        return int(text)

    def limits(self) -> dict[str, Any]:
        """The amounts of budget that were filled in."""
        amounts: dict[str, Any] = {}
        for limit, (unit, _) in TOP_UPS.items():
            if text := self[limit].strip():
                amount, is_whole = number(unit.capitalize(), text), limit in ("steps", "tokens")
                if amount <= 0 or (is_whole and not isinstance(amount, int)):
                    raise PerdureError(f"The {unit} must be a {'whole ' * is_whole}number above 0.")
                amounts[limit] = amount * (60 if limit == "time" else 1)
        return amounts

    def done(self, toast: str, sent: Command | None = None, *, at: str | None = None) -> RedirectResponse:
        """Back to the form's page, or on to `at`, with one of `wording.TOASTS`."""
        target, toast = at or local_path(self["next"]), "queued" if sent and sent.verdict == "queued" else toast
        query = urlencode({"done": toast} | ({"of": self.subject} if self.subject and not at else {}))
        return RedirectResponse(f"{target}{'&' if '?' in target else '?'}{query}", 303)


def new_once() -> str:
    """What tells one showing of a form from the next."""
    return f"{time.strftime('%m%d')}-{secrets.token_hex(8)}"


def subject_of(request: Request) -> str:
    return str(next(iter(request.path_params.values()), ""))


def local_path(text: str) -> str:
    """Only a page of this server, so that a link cannot send a person elsewhere."""
    return urldefrag(text).url if re.fullmatch(r"/(?![/\\])[!-~]*", text) else "/"


async def values_of(request: Request) -> dict[str, str]:
    """Browsers send each line's end as CRLF."""
    return {name: str(value).replace("\r\n", "\n") for name, value in (await request.form(max_files=0)).items()}


async def _posted(request: Request, client: ClientOf, person: Writer) -> Form:
    return Form(client, person.name, await values_of(request), subject_of(request))


Posted = Annotated[Form, Depends(_posted)]
