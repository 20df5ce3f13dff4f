"""The web application: the API, the pages, and how errors are answered."""

import logging
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from stream_nb.errors import InvalidInput, StreamNBError, Unavailable
from stream_nb.kafka.client import TooLarge
from stream_nb.service.deployment import Deployment
from stream_nb.store.build import Superseded
from stream_nb.store.follower import Diverged
from stream_nb.store.replica import Replica
from stream_nb.web import api
from stream_nb.web.access import Access
from stream_nb.web.bodies import MAX_LIST, body_limit
from stream_nb.web.console_api import add_console
from stream_nb.web.feed import Feed
from stream_nb.web.provenance_api import add_provenance
from stream_nb.web.replies import JsonReply, Refused
from stream_nb.web.schema import Shapes
from stream_nb.web.scoring import Scorer

log = logging.getLogger(__name__)

STATIC = Path(__file__).with_name("static")
PAGES = {"console.html": "/", "docs.html": "/docs"}
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
PAGE_HEADERS = {
    # With Trusted Types required and no policy, the browser refuses to parse any string as markup.
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
STATUSES = ((TooLarge, 413), (InvalidInput, 422), (Unavailable, 503), (StreamNBError, 409))


def create_app(deployment: Deployment, replicas: Mapping[str, Replica]) -> ASGIApp:
    settings = deployment.settings
    app = FastAPI(
        title="stream-nb",
        version=version("stream-nb"),
        description=f"A body may have {body_limit(settings):,} bytes, a list {MAX_LIST:,} items, "
        f"and a document {settings.limits.document_bytes:,} bytes.",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    shapes, scorer, feed = Shapes(), Scorer(settings, replicas), Feed(deployment, replicas)
    predict = api.add_scoring(app, shapes, deployment, scorer, feed)
    api.add_labeling(app, shapes, deployment, feed)
    api.add_queries(app, shapes, deployment, scorer, feed)
    add_provenance(app, shapes, deployment, replicas, feed.ledgers)
    add_console(app, shapes, deployment, feed)

    @app.get("/healthz", include_in_schema=False)
    async def alive() -> Response:
        return JsonReply({"status": "ok"})

    @app.get("/readyz", include_in_schema=False)
    async def ready() -> Response:
        if any(replica.model is None for replica in replicas.values()):
            raise Unavailable("a model is not ready; see `stream-nb status`")
        return await alive()

    public = {"/openapi.json", *(_add_file(app, file) for file in STATIC.iterdir() if file.suffix in MEDIA_TYPES)}
    expected = StreamNBError, RequestValidationError, HTTPException, Superseded, Diverged
    for kind in (*expected, Exception):
        app.add_exception_handler(kind, _answer_error)
    shapes.add_to(app)
    return Access(_with_shortcut(app, api.PREDICT_PATH, predict), settings.token, public)


def _with_shortcut(app: FastAPI, path: str, handler: api.Handler) -> ASGIApp:
    """Return an app that serves one POST route directly, as FastAPI's layers cost more than scoring a document."""

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] != path or scope["method"] != "POST":
            return await app(scope, receive, send)
        try:
            reply = await handler(Request(scope, receive))
        except Exception as error:
            reply = _refusal(error).reply()
        await reply(scope, receive, send)

    return dispatch


def _add_file(app: FastAPI, file: Path) -> str:
    path, content = PAGES.get(file.name, f"/static/{file.name}"), file.read_bytes()

    async def serve_file(request: Request) -> Response:
        return Response(content, headers=PAGE_HEADERS, media_type=MEDIA_TYPES[file.suffix])

    app.add_route(path, serve_file, include_in_schema=False)
    return path


async def _answer_error(request: Request, error: Exception) -> Response:
    reply = _refusal(error).reply()
    if isinstance(error, HTTPException):
        reply.headers.update(error.headers or {})
    return reply


def _refusal(error: Exception) -> Refused:
    match error:
        case Refused():
            return error
        case Superseded() | Diverged():
            return Refused(503, "the model was being replaced; try again")
        case StreamNBError():
            return Refused(next(status for kind, status in STATUSES if isinstance(error, kind)), str(error))
        case RequestValidationError():
            return Refused(422, "; ".join(f"`{found['loc'][-1]}`: {found['msg']}" for found in error.errors()))
        case HTTPException():
            return Refused(error.status_code, f"{error.detail.lower()}; /docs lists the API")
    log.error("a request failed", exc_info=error)
    return Refused(500, "the request failed; the server's log has the stack")
