"""The HTTP API. Each route is one call of `Client`."""

from fastapi import APIRouter, Depends
from fastapi.security import HTTPBearer

from . import audit, commands, effects, events, runs, schedules, triggers
from .replies import failures

# The checkpoint has asked for the token already. This only puts it in the description.
_BEARER = HTTPBearer(scheme_name="token", description="From `perdure token add NAME`.", auto_error=False)

router = APIRouter(prefix="/api/v1", dependencies=[Depends(_BEARER)], responses=failures(400, 401, 422, 429, 503))
for _part in (runs, commands, events, effects, audit, schedules, triggers):
    router.include_router(_part.router)
