"""Whom a client acts for: the owner of a token, or else whoever has the store, under any name that they claim."""

from collections.abc import Mapping
from dataclasses import dataclass

from perdure.errors import Forbidden, PerdureError
from perdure.home import login_name
from perdure.protocol.people import Sender
from perdure.protocol.text import clean, preview, utc
from perdure.store.filters import Scope
from perdure.store.tokens import Person

_MAX_NAME_CHARS = 200


@dataclass(frozen=True)
class Actor:
    person: Person | None = None

    @property
    def scope(self) -> Scope:
        return self.person.scope if self.person else Scope()

    def sender(self, who: str | None = None) -> Sender:
        """Who goes on the record for a change. Raises `Forbidden` if they may make none."""
        if not (person := self.person):
            if len(who or "") > _MAX_NAME_CHARS:
                raise PerdureError(f"who: a name has at most {_MAX_NAME_CHARS} characters.")
            return Sender(who=clean(who or login_name()))
        if person.read_only:
            raise Forbidden(f"The token of {person.name} is read-only, so nothing was changed.")
        if person.has_expired:
            raise Forbidden(expired(person))
        if who and who != person.name:
            raise Forbidden(f"The token is that of {person.name}, and cannot act as {preview(who)}. Leave out `who`.")
        return person.sender

    def check_reaches_all(self, what: str) -> None:
        """For what concerns no single run, or all."""
        if self.person and self.scope:
            raise Forbidden(f"The token of {self.person.name} is held to some runs, so it cannot {what}.")

    def labels_to_start(self, agent: str, given: Mapping[str, str] | None) -> dict[str, str]:
        """With each label that the token is held to. Raises `Forbidden` for a run that they could not see."""
        labels = self.scope.fixed_labels | dict(given or {})
        if self.person and not self.scope.has(agent, labels):
            raise Forbidden(f"The token of {self.person.name} cannot start such a run ({self.person.rights}).")
        return labels


def expired(person: Person) -> str:
    return f"The token of {person.name} expired at {utc(person.expires_at)}."


def taken(name: str) -> Forbidden:
    """Names are shared by the whole store. This says nothing of what has one."""
    return Forbidden(f"Nothing was started: the name {preview(name)} is not free. Choose another.")
