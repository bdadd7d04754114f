"""How a failure is answered: as JSON to programs, and as a page to people."""

from urllib.parse import quote, urlencode

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException
from temporalio.service import RPCError

from perdure.errors import Forbidden, NotDelivered, NotFound, PerdureError, Refused, Unavailable
from perdure.log import logger
from perdure.protocol.limits import MAX_BODY_BYTES
from perdure.protocol.text import clean, preview
from perdure.store.database import StoreUnavailable
from perdure.store.runs import UnknownRun

from .access import COOKIE, sign_out
from .console import error_page

EXPECTED = (HTTPException, RequestValidationError, PerdureError, RPCError, UnknownRun)
SIGN_IN = "/sign-in"
_FOR_PROGRAMS = ("/api/", "/hooks/", "/healthz", "/openapi.json")
_NOT_JSON = "The body must be JSON, sent as Content-Type: application/json"


async def answer_failure(request: Request, error: Exception) -> Response:
    status, message = _explain(error)
    path, message = request.scope["path"], clean(message).replace(request.app.state.client.store_name, "the store")
    if status == 503:
        logger.warning("request failed in an outage", path=path, cause=str(error))
    if path.startswith(_FOR_PROGRAMS):
        response: Response = JSONResponse({"error": message}, status)
    elif status == 401 and path != SIGN_IN:
        return _to_sign_in(request)
    else:
        response = error_page(request, status, error.why if isinstance(error, Refused) else message)
    response.headers.update(getattr(error, "headers", None) or {})
    if status == 405 and (methods := _methods_of(request)):
        response.headers["Allow"] = ", ".join(methods)
    response.headers.update({401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}.get(status, {}))
    return response


def _explain(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException(status_code=413):
            return 413, f"The request is over the limit of {MAX_BODY_BYTES:,} bytes. Put the bulk in a file."
        case HTTPException(status_code=400, __cause__=ValueError() | RecursionError()):  # FastAPI could not parse it.
            return 422, f"{_NOT_JSON}."
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            return 422, "; ".join(map(_wrong_field, error.errors()[:5])) + "."
        case NotFound():
            return 404, str(error)
        case UnknownRun():
            return 404, "The run has just been deleted."
        case Forbidden():
            return 403, str(error)
        case NotDelivered():
            return 409, str(error)
        # Their own messages name addresses, and the sender may have no token.
        case StoreUnavailable():
            return 503, "The store cannot be used just now. Try again soon. The server's log has the cause."
        case Unavailable() | RPCError():
            return 503, "Temporal cannot be reached just now. Try again soon. The server's log has the cause."
        case PerdureError():
            return 422, str(error)
    return 500, "Perdure has met a bug of its own. The server's log has the details."


def _wrong_field(problem: dict[str, object]) -> str:
    where = problem["loc"]
    assert isinstance(where, tuple)
    if problem["type"] == "json_invalid" or isinstance(problem.get("input"), bytes):
        return _NOT_JSON
    name = preview(".".join(map(str, where[1:] or where)), 80)
    return f"{name}: {str(problem['msg']).removeprefix('Value error, ')}"


def _methods_of(request: Request) -> list[str]:
    """The router names only those of the first route with this path."""
    routes = iter_route_contexts(request.app.routes)
    same = [each for each in routes if each.methods and each.path_regex.match(request.scope["path"])]
    return sorted({method for each in same for method in each.methods or ()})


def _to_sign_in(request: Request) -> Response:
    query = request.scope["query_string"].decode("latin-1")
    page = quote("/" + request.scope["path"].lstrip("/")) + (query and f"?{query}")
    response = RedirectResponse(f"{SIGN_IN}?{urlencode({'next': page if request.method == 'GET' else '/'})}", 303)
    if COOKIE in request.cookies:
        sign_out(response)
    return response
