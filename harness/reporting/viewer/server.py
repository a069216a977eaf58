"""Serves the viewer's page and its data, to this machine only."""

import asyncio
import re
import socket
import webbrowser
from pathlib import Path
from threading import Thread

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from harness.core.errors import HarnessError
from harness.core.run_folder import RunFolder
from harness.reporting.viewer.episodes import Episodes, Place, Search

ADDRESS = "127.0.0.1"
ASSETS = Path(__file__).with_name("assets")
_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def serve(folder: RunFolder, port: int, *, open_browser: bool) -> None:
    """Until interrupted. Port 0 is any free one."""
    app = _application(Episodes(folder))
    try:
        listener = socket.create_server((ADDRESS, port))
    except OSError as error:
        raise HarnessError(f"Cannot listen on port {port}: {error.strerror}") from error
    url = f"http://{ADDRESS}:{listener.getsockname()[1]}/"
    print(f"Showing {folder.path} at {url} (Ctrl-C stops it)", flush=True)
    if open_browser:  # a terminal's browser does not return until it is closed
        Thread(target=webbrowser.open, args=(url,), daemon=True).start()
    web.run_app(app, sock=listener, print=None)


def _application(episodes: Episodes) -> web.Application:
    async def page(request: web.Request) -> web.FileResponse:
        return web.FileResponse(ASSETS / "index.html")

    async def overview(request: web.Request) -> web.Response:
        return web.json_response(episodes.overview())

    async def search(request: web.Request) -> web.Response:
        wanted = Search.model_validate(dict(request.query))
        return web.json_response(await asyncio.to_thread(episodes.search, wanted))

    async def episode(request: web.Request) -> web.Response:
        place = Place.model_validate(dict(request.query))
        return web.json_response(await asyncio.to_thread(episodes.episode, place))

    app = web.Application(middlewares=[_guard])
    app.add_routes(
        [
            web.get("/", page),
            web.static("/assets", ASSETS),
            web.get("/api/run", overview),
            web.get("/api/episodes", search),
            web.get("/api/episode", episode),
        ]
    )
    return app


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    # Another site could point its own name at this address, and then read the answers.
    if not _LOCAL_HOST.fullmatch(request.headers.get("Host", "")):
        raise web.HTTPForbidden(text=f"The viewer answers only as {ADDRESS} or localhost.")
    try:
        response = await handler(request)
    except HarnessError as error:
        response = web.Response(status=400, text=str(error))
    except ValidationError as error:
        first = error.errors()[0]
        response = web.Response(status=400, text=f"{first['loc'][0]}: {first['msg']}")
    response.headers.update(_HEADERS)
    return response
