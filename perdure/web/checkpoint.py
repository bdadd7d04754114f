"""What every request passes before it is routed, so that no route can forget it."""

from fastapi import HTTPException, Request
from starlette.datastructures import MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from perdure.protocol.limits import MAX_BODY_BYTES

from .access import reader, writer
from .failures import EXPECTED, SIGN_IN, answer_failure
from .hooks import HOOKS
from .origins import check_host, check_origin

STATIC = "/static"
_PUBLIC = ("/healthz", "/openapi.json", SIGN_IN)
_SIGN_OUT = "/sign-out"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "manifest-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # With `no-referrer`, browsers hide the origin of our own forms.
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Checkpoint:
    def __init__(self, app: ASGIApp) -> None:
        self._unlimited, self._app = app, RequestBodyLimitMiddleware(app, MAX_BODY_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_static = scope["path"].startswith(f"{STATIC}/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                (headers := MutableHeaders(scope=message)).update(_HEADERS)
                headers.setdefault("Cache-Control", "no-cache" if is_static else "no-store")
            await send(message)

        if scope["path"].startswith(HOOKS):  # It has a signature and a limit of its own, and may come by any name.
            return await self._unlimited(scope, receive, send_with_headers)
        request = Request(scope)
        try:
            await _admit(request, is_public=is_static or scope["path"] in _PUBLIC)
        except EXPECTED as error:
            answer: ASGIApp = await answer_failure(request, error)
        else:
            answer = self._app
        return await answer(scope, receive, send_with_headers)


async def _admit(request: Request, *, is_public: bool) -> None:
    only_reads = request.method in ("GET", "HEAD")
    check_host(request)
    if not only_reads:
        check_origin(request)
    if not is_public:
        await (reader if only_reads or request.scope["path"] == _SIGN_OUT else writer)(request)
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise HTTPException(413)
