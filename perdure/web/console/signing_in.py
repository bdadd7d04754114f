"""Trading a token for a cookie."""

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from ..access import sign_in, sign_out
from .forms import local_path, values_of
from .rendering import page

router = APIRouter()


@router.get("/sign-in")
async def show(request: Request) -> Response:
    return page(request, "sign_in", next=local_path(request.query_params.get("next", "")), problem="")


@router.post("/sign-in")
async def enter(request: Request) -> Response:
    form = await values_of(request)
    response = RedirectResponse(target := local_path(form.get("next", "")), 303)
    try:
        await sign_in(request, response, form.get("token", ""))
    except HTTPException as error:
        return page(request, "sign_in", error.status_code, next=target, problem=error.detail)
    return response


@router.post("/sign-out")
async def leave() -> Response:
    sign_out(response := RedirectResponse("/sign-in", 303))
    return response
