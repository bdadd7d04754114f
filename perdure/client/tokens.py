"""Giving people access to the web server, and taking it away."""

import secrets
from collections.abc import Sequence

from perdure.errors import NotFound, PerdureError
from perdure.protocol.text import clean, preview
from perdure.store.tokens import Person
from perdure.threads import in_thread

from .backend import Backend

_MAX_NAME_CHARS = 64


class Tokens:
    """`Client.tokens`: one token for each person or program that may use `perdure web`."""

    def __init__(self, backend: Backend) -> None:
        self._tokens = backend.store.tokens

    async def add(self, name: str, *, read_only: bool = False) -> str:
        """Make a token for this name. It cannot be read again later."""
        if not 0 < len(name) <= _MAX_NAME_CHARS or not name.isprintable() or name != name.strip():
            raise PerdureError(f"A name is 1 to {_MAX_NAME_CHARS} printable characters, with no space at either end.")
        token = f"perdure_{secrets.token_urlsafe(32)}"
        if not await in_thread(self._tokens.add, name, token, read_only=read_only):
            raise PerdureError(f"{name} has a token already. To replace it, revoke it first, or choose another name.")
        return token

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
