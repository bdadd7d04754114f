"""Starting, finding, reading and deleting runs."""

from collections.abc import Sequence
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from perdure.protocol.limits import MAX_PAGE_RUNS
from perdure.protocol.options import Filters
from perdure.protocol.run_labels import labels_from
from perdure.protocol.status import Finished, RunStatus
from perdure.protocol.text import Seconds
from perdure.record.changes import Diff
from perdure.store.commands import Command

from ..access import ClientOf
from ..downloads import BYTES, download
from .bodies import NewRun, Step
from .replies import CHANGING, Deleted, RunPage, failures

router = APIRouter(prefix="/runs", tags=["runs"])


class RunQuery(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    status: Literal["running", "waiting", Finished] | None = None
    agent: str | None = None
    label: list[str] = []
    """KEY=VALUE. It repeats."""
    since: Seconds | None = None
    waiting: bool = False
    went_wrong: bool = False
    limit: int = Field(50, ge=1, le=MAX_PAGE_RUNS)
    cursor: str | None = None
    """The `next` of the page before."""

    def filters(self) -> Filters:
        given = Filters(status=self.status, agent=self.agent, labels=labels_from(self.label), since=self.since)
        return given | Filters(waiting=self.waiting, went_wrong=self.went_wrong)


@router.post("", status_code=201, responses=CHANGING | {200: {"model": RunStatus, "description": "The id is known"}})
async def submit(body: NewRun, client: ClientOf, response: Response) -> RunStatus:
    """Start a run."""
    run = await client.submit(**dict(body))
    response.status_code = 201 if run.is_new else 200
    return await run.status()


@router.get("", responses=failures(404))
async def list_runs(query: Annotated[RunQuery, Query()], client: ClientOf) -> RunPage:
    """List runs, the newest first."""
    found = await client.list(limit=query.limit + 1, before=query.cursor, **query.filters())
    page = list(found[: query.limit])
    return RunPage(runs=page, next=page[-1].id if len(found) > len(page) else None)


@router.get("/{run_id}", responses=failures(404))
async def status(run_id: str, client: ClientOf) -> RunStatus:
    """Say where a run stands."""
    return await client.run(run_id).status()


@router.delete("/{run_id}", responses=CHANGING | failures(404, 409))
async def delete(run_id: str, client: ClientOf) -> Deleted:
    """Delete a finished run for good, with its children and forks."""
    return Deleted(deleted=list(await client.run(run_id).delete()))


@router.get("/{run_id}/commands", responses=failures(404))
async def commands(run_id: str, client: ClientOf) -> Sequence[Command]:
    """List the commands that a run was sent, each with its sender and its verdict."""
    return await client.run(run_id).commands()


@router.get("/{run_id}/diff", responses=failures(404))
async def diff(run_id: str, client: ClientOf, step: Step | None = None) -> Diff:
    """Say what a run, or one step of it, did to the workspace."""
    return await client.run(run_id).diff(step)


@router.get(
    "/{run_id}/files/{name}", response_class=Response, responses=failures(404) | {200: {"content": {BYTES: {}}}}
)
async def delivered_file(run_id: str, name: str, client: ClientOf) -> Response:
    """Download one of the status's `files`."""
    return download(name, await client.run(run_id).read_file(name))
