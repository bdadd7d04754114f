"""Batches: their progress, their rows' runs and their results."""

import tempfile
from functools import partial
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from starlette.background import BackgroundTask

from perdure.protocol.options import Filters

from ..access import ClientOf, Reader
from .forms import Posted
from .rendering import page
from .run_list import page_of_runs

router = APIRouter(prefix="/batches")
_CHUNK_BYTES = 1 << 16


@router.get("")
async def show_all(request: Request, client: ClientOf, _: Reader) -> Response:
    return page(request, "batches", batches=await client.batches.list())


@router.get("/{name}")
async def show(request: Request, name: str, client: ClientOf, _: Reader) -> Response:
    batch = await client.batches.get(name)
    runs, older = await page_of_runs(request, client, Filters(labels={"batch": batch.name}))
    has_worker = await client.overview.is_batch_served(batch.name)
    return page(request, "batch", batch=batch, runs=runs, older=older, has_worker=has_worker)


@router.get("/{name}/results")
async def results(name: str, client: ClientOf, _: Reader) -> Response:
    """They go through a file, so that a fault is an error page and never half a table."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        await client.batches.write(name, file)
    except BaseException:
        file.close()
        raise
    file.seek(0)
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}.csv"}
    chunks = iter(partial(file.read, _CHUNK_BYTES), b"")
    return StreamingResponse(chunks, headers=headers, media_type="text/csv", background=BackgroundTask(file.close))


@router.post("/{name}/stop")
async def stop(name: str, form: Posted) -> Response:
    await form.client.batches.stop(name, who=form.who)
    return form.done("stop_batch")
