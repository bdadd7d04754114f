"""Giving people access to the web server, and taking it away."""

import secrets
from collections.abc import Sequence

from perdure.errors import NotFound, PerdureError
from perdure.protocol.text import clean, preview
from perdure.store.tokens import Person
from perdure.threads import in_thread

from .backend import Backend

_MAX_NAME_CHARS = 64
INVITATION = "once_"
"""Starts an invitation's code."""
INVITATION_MINUTES = 10


class Tokens:
    """`Client.tokens`: one token for each person or program that may use `perdure web`."""

    def __init__(self, backend: Backend) -> None:
        self._tokens = backend.store.tokens

    async def add(self, name: str, *, read_only: bool = False) -> str:
        """Make a token for this name. It cannot be read again later."""
        if not await in_thread(self._tokens.add, _checked(name), token := _secret(), read_only=read_only):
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
        return await in_thread(self._tokens.people)

    async def revoke(self, name: str) -> None:
        """End this name's token, and with it their browsers' sign-ins and their open streams."""
        if not await in_thread(self._tokens.revoke, clean(name)):
            raise NotFound(f"There is no token for {preview(name)}. See: perdure token list")

    async def owner(self, token: str) -> Person | None:
        """Whose token this is, if it is valid."""
        return await in_thread(self._tokens.owner, token)


def _checked(name: str) -> str:
    if not 0 < len(name) <= _MAX_NAME_CHARS or not name.isprintable() or name != name.strip():
        raise PerdureError(f"A name is 1 to {_MAX_NAME_CHARS} printable characters, with no space at either end.")
    return name


def _secret(prefix: str = "perdure_") -> str:
    return prefix + secrets.token_urlsafe(32)
