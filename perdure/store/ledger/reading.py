"""Finding effects. Each filter has an index that also gives the order, so a page costs the same in any store."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sql

from perdure.errors import PerdureError
from perdure.protocol.effects import EffectRecord
from perdure.protocol.status import moment
from perdure.protocol.text import preview
from perdure.protocol.values import Json

from ..database import Database
from ..filters import RunFilter
from ..objects import Objects
from ..tables import effect_labels, effects, heads, runs
from .older import catch_up

_FEW_RUNS = 200
_RUN_ID = sql.select(runs.c.id).where(runs.c.uid == effects.c.uid).scalar_subquery().label("run")
_UIDS = sql.select(runs.c.uid).join_from(runs, heads, runs.c.uid == heads.c.uid)


@dataclass
class EffectFilter:
    runs: RunFilter
    """Its `since` and `until` go by the effect's time."""
    tool: str | None = None
    uids: list[str] | None = None
    is_oldest_first: bool = False


class Ledger:
    def __init__(self, database: Database, objects: Objects) -> None:
        self._database, self._objects = database, objects

    def page(self, wanted: EffectFilter, limit: int | None = None, cursor: str | None = None) -> list[EffectRecord]:
        """Where the store cannot know a run's state for sure, its effects are included."""
        query, at, number = self._narrowed(wanted)
        if wanted.runs.since is not None:
            query = query.where(at >= wanted.runs.since)
        if wanted.runs.until is not None:
            query = query.where(at < wanted.runs.until)
        if cursor:
            place, last = sql.tuple_(at, number), self._place_of(cursor)
            query = query.where(place > last if wanted.is_oldest_first else place < last)
        query = query.order_by(*(each if wanted.is_oldest_first else each.desc() for each in (at, number)))
        self.catch_up(wanted.uids)
        return list(map(_record, self._database.rows(query.limit(limit))))

    def catch_up(self, uids: list[str] | None = None) -> None:
        """Enter those runs, or all, if an earlier release stored them."""
        catch_up(self._database, self._objects, uids)

    def of_run(self, uid: str) -> list[EffectRecord]:
        """Without its children's, the oldest first."""
        return self.page(EffectFilter(RunFilter(), uids=[uid], is_oldest_first=True))

    def arguments_of(self, uid: str, calls: Collection[str]) -> dict[str, Json]:
        """Those of these calls that are in the ledger, as they ran."""
        if not calls:
            return {}
        query = sql.select(effects.c.call, effects.c.arguments).where(effects.c.uid == uid, effects.c.call.in_(calls))
        self.catch_up([uid])
        return {row.call: json.loads(row.arguments) for row in self._database.rows(query.order_by(effects.c.number))}

    def _place_of(self, cursor: str) -> sql.Tuple:
        """A cursor does not hold the row's number, which would tell how many effects others have had."""
        if not (found := re.fullmatch(r"([0-9]{1,12}\.[0-9]{1,20})-([0-9a-z]{1,32})", cursor)):
            raise PerdureError(f'"{preview(cursor, 40)}" is not the cursor of an effect.')
        number = self._database.value(sql.select(effects.c.number).where(effects.c.key == found[2]))
        return sql.tuple_(sql.literal(float(found[1])), sql.literal(number or 0))

    def _narrowed(self, wanted: EffectFilter) -> tuple[sql.Select[Any], sql.ColumnElement[Any], sql.ColumnElement[Any]]:
        """Also gives the columns of the order that lie in the best index."""
        query, order, given = sql.select(effects, _RUN_ID), effects.c, wanted.runs
        of_runs = list(replace(given, since=None, until=None).queries(_UIDS, None))
        is_by_state, uids = bool(given.status or given.went_wrong or given.search or given.scope), wanted.uids
        if is_by_state and uids is None:
            uids = self._if_few(of_runs)
        if is_by_state or uids is not None:
            own = (each.order_by(None).where(runs.c.uid == effects.c.uid).limit(1) for each in of_runs)
            query = query.where(sql.or_(*(each.scalar_subquery().is_not(None) for each in own)))
        if uids is not None:  # Adding to a column keeps SQLite from choosing its index.
            query = query.where(effects.c.tool + "" == wanted.tool) if wanted.tool else query
            return query.where(effects.c.uid.in_(uids)), order.at + 0, order.number
        for position, (name, value) in enumerate(given.labels.items()):
            label = effect_labels.alias()
            query = query.join_from(effects, label, label.c.number == effects.c.number)
            query, order = query.where(label.c.name == name, label.c.value == value), order if position else label.c
        query = query.where(effects.c.tool == wanted.tool) if wanted.tool else query
        return query if given.agent is None else query.where(effects.c.agent == given.agent), order.at, order.number

    def _if_few(self, of_runs: list[sql.Select[Any]]) -> list[str] | None:
        """A run's state changes, so no index of the ledger has it. Many such runs are soon met in going back."""
        uids = [uid for query in of_runs for uid in self._database.values(query.limit(_FEW_RUNS))]
        return uids if len(uids) < _FEW_RUNS else None


def _record(row: sql.Row[Any]) -> EffectRecord:
    fields = {name: None if value == "" else value for name, value in row._asdict().items()}
    fields |= {"arguments": json.loads(row.arguments), "at": moment(row.at), "rehearsal": row.mode == "rehearsal"}
    return EffectRecord.model_validate(fields | {"cursor": f"{float(row.at)!r}-{row.key}"})
