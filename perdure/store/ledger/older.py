"""Entering the runs that were stored before there was a ledger, from their transcripts and their claims.

Such a claim has only a hash of its call. Where a person wrote the arguments, the transcript may lack what was hashed.
"""

import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sql

from perdure.protocol.activities import CallOutcome
from perdure.protocol.effects import HELD_BACK, Deed, EffectOutcome, deed_of, outcome_of_claim, outcome_of_result
from perdure.protocol.transcript import Entry, Happening, Result, calls_of, edited_arguments, with_times
from perdure.protocol.values import Json

from ..database import Database
from ..objects import Objects
from ..tables import claims, heads, objects, runs
from .writing import call_key, enter, held_back

_RUNS_AT_ONCE = 50
_DUE = sql.select(runs.c.uid).where(runs.c.is_in_ledger == sql.false()).limit(_RUNS_AT_ONCE)
_PLACES = sql.select(*runs.c["uid", "family", "created_at"], heads.c.head).where(runs.c.uid == heads.c.uid)
_STARTED = claims.c.process.is_not(None) | claims.c.outcome.is_not(None)
_CLAIMS = claims.select().where(claims.c.family == sql.bindparam("f"), _STARTED).with_for_update()
_NOT_KEPT = "its arguments were changed, and the release that ran it did not keep them"
Claim = sql.Row[Any]


def catch_up(database: Database, stored: Objects, uids: list[str] | None) -> None:
    """Those runs, or all. It works in short transactions, so workers go on, and an interruption loses nothing."""

    def write(db: sql.Connection) -> None:
        # With the heads and the claims locked, a worker's next word finds the rows.
        for run in db.execute(_PLACES.where(runs.c.uid.in_(due)).order_by(heads.c.uid).with_for_update(of=heads)).all():
            started = {claim.key: claim for claim in db.execute(_CLAIMS, {"f": run.family})}
            entries = with_times(stored.transcripts(run.family).entries(run.head), run.created_at)
            for key, deed, outcome, at in _OlderRun(db, run.uid, run.family, _own(entries), started).rows():
                enter(database, db, key, run.uid, deed, outcome, at)
        db.execute(runs.update().where(runs.c.uid.in_(due)).values(is_in_ledger=True))

    while due := database.values(_DUE if uids is None else _DUE.where(runs.c.uid.in_(uids))):
        database.write(write)


def _own(entries: list[Entry]) -> list[Entry]:
    forks = [index for index, entry in enumerate(entries) if isinstance(entry, Happening) and entry.what == "fork"]
    return entries[max(forks, default=0) :]


@dataclass
class _OlderRun:
    db: sql.Connection
    uid: str
    family: str
    entries: list[Entry]
    claims: dict[str, Claim]
    """The family's started ones, as far as no call has been found for them."""

    def rows(self) -> Iterator[tuple[str, Deed, EffectOutcome, float]]:
        deeds = list(self._deeds())
        found = [self.claims.pop(self._key(deed), None) for deed, _, _ in deeds]
        for claim, (deed, result, at) in zip(found, deeds, strict=True):
            if result and result.outcome in HELD_BACK and not claim:
                if held := held_back(deed, result):
                    yield self._key(held), held, outcome_of_result(result), at
            elif claim := claim or self._mended(deed, result):
                outcome = outcome_of_claim(_outcome(claim))
                is_settled = outcome == "unknown" and result and result.ok  # By a person, or an event.
                yield claim.key, deed, "happened" if is_settled else outcome, claim.watched_at or at

    def _deeds(self) -> Iterator[tuple[Deed, Result | None, float]]:
        """Each call, with its result and the time of the last word on it."""
        entries, edited = self.entries, edited_arguments(self.entries)
        ends = {entry.call: index for index, entry in enumerate(entries) if isinstance(entry, Result)}
        for call in (call for entry in entries for call in calls_of(entry)):
            last = entries[end := ends.get(call.id, len(entries) - 1)]
            result = last if call.id in ends and isinstance(last, Result) else None
            deed = deed_of(call.id, map(entries.__getitem__, range(end, -1, -1)))
            if deed and not (result and result.repeat):
                deed.call.arguments = edited.get(call.id, call.arguments)
                yield deed, result, last.at

    def _key(self, deed: Deed, arguments: Json | None = None) -> str:
        return call_key(self.uid, deed.call.id, deed.call.tool, deed.call.arguments if arguments is None else arguments)

    def _mended(self, deed: Deed, result: Result | None) -> Claim | None:
        """The claim of a call that a person made or approved, and that ran with other arguments than the deed's."""
        is_a_persons = deed.call.effect != "read" and (deed.caller.who or deed.approver.who)
        if not (is_a_persons and self.claims) or (result and not result.ran):
            return None
        for arguments in self._kept_arguments():
            if claim := self.claims.pop(self._key(deed, arguments), None):
                deed.call.arguments = arguments
                return claim
        claim = next((each for each in self.claims.values() if self._fits(each, deed, result)), None)
        if claim and not (deed.caller.who or deed.call.id in edited_arguments(self.entries)):
            deed.call.arguments, deed.reason = {}, _NOT_KEPT
        return self.claims.pop(claim.key) if claim else None

    def _kept_arguments(self) -> Iterator[Json]:
        """The run's state has those of its open calls, and long ones are objects of their own."""
        state = json.loads(self.db.scalar(sql.select(runs.c.state).where(runs.c.uid == self.uid)) or "{}")
        yield from (call.get("edit") or call.get("arguments", {}) for call in state.get("calls", ()))
        for body in self.db.scalars(sql.select(objects.c.body).where(objects.c.family == self.family)).all():
            with suppress(ValueError):
                if isinstance(value := json.loads(zlib.decompress(body)), dict):
                    yield value

    def _fits(self, claim: Claim, deed: Deed, result: Result | None) -> bool:
        """By its name, by its result, or else because both are in doubt."""
        if claim.uid:
            return (claim.uid, claim.call) == (self.uid, deed.call.id)
        if (recorded := _outcome(claim).result) and result:
            return (recorded.text, recorded.ref, recorded.ok) == (result.text, result.ref, result.ok)
        notes = (entry for entry in self.entries if isinstance(entry, Happening) and entry.call == deed.call.id)
        is_in_doubt = not result or result.outcome == "unknown" or any(note.what == "resolve" for note in notes)
        return is_in_doubt and not recorded


def _outcome(claim: Claim) -> CallOutcome:
    return CallOutcome.model_validate_json(claim.outcome or "{}")
