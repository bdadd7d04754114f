"""Who stands behind a command, and who may approve a call."""

import re
import unicodedata
from collections.abc import Collection, Sequence

from .values import Value

ANONYMOUS = "A person"
Roles = list[str] | None
"""Those of a token, which may be none. `None` says that the name beside it is only claimed."""


class Sender(Value):
    """A name is verified if it came with a token. Only then does it have roles."""

    who: str = ""
    roles: Roles = None

    @property
    def is_verified(self) -> bool:
        return self.roles is not None


def trigger_as_sender(name: str) -> Sender:
    """The record must not show a stranger's words as those of the trigger's owner."""
    return Sender(who=f"trigger {name}", roles=[])


def check_role(role: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w.-]{0,62}", role, re.ASCII):
        raise ValueError(f"the role {role[:70]!r} must be a letter, then up to 62 letters, digits, _ . or -")
    return role


def shown_name(who: str | None, is_verified: bool) -> str:
    """The mark goes on the claimed name, since anyone could type the mark of a verified one."""
    return f"{who} (claimed)" if who and who != ANONYMOUS and not is_verified else who or ""


def only_for(approvers: Sequence[str]) -> str:
    """Why a call of a tool with these `approvers` asks."""
    return f"it is for the role {' or '.join(approvers)} to approve"


def lacks_role(sender: Sender, approvers: Sequence[str]) -> str:
    """Why they have no standing for a tool with these `approvers`. Empty if they have, or it has none."""
    if not approvers or set(sender.roles or ()).intersection(approvers):
        return ""
    lack = f"the token of {sender.who} does not have it" if sender.is_verified else "no token was given"
    return f"it takes the role {' or '.join(approvers)}, and {lack}"


def may_not_approve(sender: Sender, approvers: Sequence[str], barred: Collection[str]) -> str:
    """Why not, or else empty. A claimed name bars the token of that name, since a wrong claim only bars more."""
    if why := lacks_role(sender, approvers):
        return why
    if approvers and _folded(sender.who) in map(_folded, barred):
        return f"{sender.who} had a hand in asking for it, so someone else with the role must approve it"
    return ""


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()
