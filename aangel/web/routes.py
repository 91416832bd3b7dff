"""The dashboard's web server. It only reads, and only for those who have the token."""

import asyncio
import contextlib
import hmac
import json
import logging
import socket

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST

from aangel.web.board import Board
from aangel.web.metrics import exposition
from aangel.web.page import render

_UPDATE_INTERVAL_S, _FAREWELL_S = 1.0, 0.5
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_UNHEARD = logging.Logger(__name__, logging.CRITICAL)
"""A stranger's malformed request must not print among the job's output."""


async def serve(listening: socket.socket, token: str, board: Board, ended: asyncio.Event) -> None:
    @web.middleware
    async def check_token(request: web.Request, handler: Handler) -> web.StreamResponse:
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        shown = request.query.get("token", bearer)
        if not hmac.compare_digest(*(each.encode(errors="replace") for each in (shown, token))):
            raise web.HTTPUnauthorized(
                text="Use the address that the job printed, with its token.\n",
                headers={"WWW-Authenticate": "Bearer"},
            )
        return await handler(request)

    async def page(_: web.Request) -> web.Response:
        return _response(render(board.status()), "text/html; charset=utf-8")

    async def status(_: web.Request) -> web.Response:
        return _response(json.dumps(board.status()).encode(), "application/json")

    async def metrics(_: web.Request) -> web.Response:
        return _response(exposition(board.status()), CONTENT_TYPE_LATEST)

    async def updates(request: web.Request) -> web.StreamResponse:
        stream = web.StreamResponse(headers=_HEADERS | {"Content-Type": "text/event-stream"})
        with contextlib.suppress(ConnectionError):
            await stream.prepare(request)
            while True:
                is_last = ended.is_set()
                await stream.write(f"data: {json.dumps(board.status())}\n\n".encode())
                if is_last:
                    break
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(ended.wait(), _UPDATE_INTERVAL_S)
        return stream

    application = web.Application(middlewares=[check_token])
    routes = {"/": page, "/status": status, "/metrics": metrics, "/updates": updates}
    application.add_routes(web.get(path, handler) for path, handler in routes.items())
    runner = web.AppRunner(
        application, access_log=None, logger=_UNHEARD, shutdown_timeout=_FAREWELL_S
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listening).start()
        await ended.wait()
    finally:
        await runner.cleanup()


def _response(body: bytes, kind: str) -> web.Response:
    return web.Response(body=body, headers=_HEADERS | {"Content-Type": kind})
