"""What schedules and triggers share: each keeps an input under a name, and starts runs from it later."""

import re

from perdure.errors import PerdureError
from perdure.protocol.options import RunOptions
from perdure.protocol.people import Sender
from perdure.protocol.state import RunInput
from perdure.protocol.transcript import Attachment
from perdure.store import Store
from perdure.store.runs import family_of

from .acting import Actor
from .starting import checked_input, keep_attachments, labelled, read_attachments, signed


def first_input(actor: Actor, kind: str, name: str, task: str, agent: str, options: RunOptions) -> RunInput:
    """`kind` is "schedule" or "trigger", and also the label that its runs get."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise PerdureError(f"A {kind}'s name starts with a letter or digit, has at most 64, and may hold . _ -")
    return signed(checked_input(labelled(options, kind, name), task=task), actor, agent)


def edited_input(old: RunInput, kind: str, name: str, task: str | None, options: RunOptions) -> RunInput:
    """What is given replaces what was there."""
    changes = options if options.get("labels") is None else labelled(options, kind, name)
    return checked_input(changes, **old.model_dump() | ({} if task is None else {"task": task}))


def sign_edit(given: RunInput, actor: Actor, sender: Sender, old: RunInput, agent: str) -> None:
    """Its runs are now the editor's. Those who wrote it before still had a hand in them."""
    given.coauthors, given.who = sorted({*given.coauthors, old.who} - {sender.who}), sender.who
    signed(given, actor, agent)


def keep_files(store: Store, uid: str, options: RunOptions) -> list[Attachment]:
    return keep_attachments(store, family_of(uid), read_attachments(options.get("attach")))
