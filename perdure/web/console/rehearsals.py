"""What a rehearsal or a batch of them would do, with a tick for each effect, and applying those."""

from fastapi import APIRouter, Request, Response

from ..access import ClientOf, Reader
from ..background import in_background, is_at_work
from .forms import Posted
from .rendering import page

router = APIRouter(prefix="/rehearsals/{name}")
_MAX_EFFECTS = 900
"""A form has at most a thousand fields."""
_PATIENCE_SECONDS = 10


@router.get("")
async def show(request: Request, name: str, client: ClientOf, _: Reader) -> Response:
    is_busy, is_batch = is_at_work(name), await client.batches.is_batch(name)
    listed = await client.rehearsal(name)
    is_served = await (client.overview.is_batch_served if is_batch else client.overview.is_served)(name)
    facts = {"is_busy": is_busy or bool(listed.waiting), "is_batch": is_batch, "is_served": is_served}
    return page(request, "rehearsal", listed=listed, max_effects=_MAX_EFFECTS, **facts)


@router.post("/apply")
async def apply(name: str, form: Posted) -> Response:
    """What is not ticked is left out. A tick only brings back what its page showed as left out."""
    names = [each.name for each in (await form.client.rehearsal(name)).effects]
    ticked, unticked = ([each for each in names if form[f"apply {each}"] == value] for value in ("skipped", ""))
    work = form.client.apply(name, skip=unticked, also=ticked, seen=form["seen"], reason=form["text"])
    done = await in_background(name, work, _PATIENCE_SECONDS)
    return form.done("applying" if not done or done.waiting else "apply_in_part" if done.exit_code else "apply")
