"""Giving people tokens, and taking them away."""

import secrets
import time
from collections.abc import Iterable, Mapping, Sequence

from pydantic import TypeAdapter

from perdure.errors import NotFound, PerdureError
from perdure.protocol.people import check_role
from perdure.protocol.run_labels import check_labels
from perdure.protocol.status import moment
from perdure.protocol.text import Seconds, clean, preview
from perdure.protocol.values import checking
from perdure.store.tokens import Person
from perdure.threads import in_thread

from .backend import Backend

_MAX_NAME_CHARS = 64
INVITATION = "once_"
"""Starts an invitation's code."""
INVITATION_MINUTES = 10


class Tokens:
    """`Client.tokens`: one token for each person or program. It verifies their name, and says what they may do."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._tokens = backend, backend.store.tokens

    async def add(
        self,
        name: str,
        *,
        read_only: bool = False,
        roles: Sequence[str] = (),
        agents: Sequence[str] = (),
        labels: Mapping[str, str | Sequence[str]] | None = None,
        expires: float | str | None = None,
    ) -> str:
        """Make a token for this name. It cannot be read again later.

        Args:
            roles: Those that a tool's `approvers` may name.
            agents: Holds it to the runs of these agents, by their names.
            labels: Holds it to the runs that have each of these labels, with that value or one of those.
            expires: How long it lasts, in seconds or as a text such as "90d".
        """
        self._backend.actor.check_reaches_all("make tokens")
        held = {label: _each(values) for label, values in (labels or {}).items()}
        with checking():
            for label, values in held.items():
                for value in values or [""]:
                    check_labels({label: value})
            if not all(each.isprintable() and each.strip() for each in _each(agents)):
                raise ValueError("An agent's name is printable, and not empty")
            roles = list(map(check_role, _each(roles)))
        with checking("expires: "):
            until = None if expires is None else moment(time.time() + TypeAdapter(Seconds).validate_python(expires))
        person = Person(_checked(name), read_only, moment(time.time()), roles, _each(agents), held, until)
        if not await in_thread(self._tokens.add, person, token := _secret(), await self._backend.sender()):
            raise PerdureError(f"{name} has a token already. To replace it, revoke it first, or choose another name.")
        return token

    async def invite(self, name: str) -> str | None:
        """While nobody has a token: a code that signs this name in to the console once, within ten minutes."""
        code = _secret(INVITATION)
        return code if await in_thread(self._tokens.invite, _checked(name), code) else None

    async def accept(self, code: str) -> str | None:
        """Trade an invitation's code for a token. Gives `None` if it is wrong, used or too old."""
        token = _secret()
        return token if await in_thread(self._tokens.accept, code, token, INVITATION_MINUTES * 60) else None

    async def list(self) -> Sequence[Person]:
        """Everyone who has a token, the oldest first."""
        self._backend.actor.check_reaches_all("list tokens")
        return await in_thread(self._tokens.people)

    async def revoke(self, name: str) -> None:
        """End this name's token, and with it their browsers' sign-ins and their open streams."""
        self._backend.actor.check_reaches_all("revoke tokens")
        if not await in_thread(self._tokens.revoke, clean(name), await self._backend.sender()):
            raise NotFound(f"There is no token for {preview(name)}. See: perdure token list")


def _each(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(dict.fromkeys(given))


def _checked(name: str) -> str:
    if not 0 < len(name) <= _MAX_NAME_CHARS or not name.isprintable() or name != name.strip():
        raise PerdureError(f"A name is 1 to {_MAX_NAME_CHARS} printable characters, with no space at either end.")
    return name


def _secret(prefix: str = "perdure_") -> str:
    return prefix + secrets.token_urlsafe(32)
